"""Stock kube-apiserver and etcd, on the loopback of a machine. Nothing runs the pods."""

import json
import os
import pwd
import shutil
from pathlib import Path

import pytest

from tests.system.idle import outcome
from tools.harness.host import finish, wait_until

PROGRAMS = Path(pwd.getpwuid(os.geteuid()).pw_dir) / ".cache/freeflow/kubernetes/bin"
TOKEN = "of-the-administrator"


class ApiServer:
    def __init__(self, machine):
        if not (PROGRAMS / "kube-apiserver").exists():
            assert not shutil.which("micromamba"), "no kube-apiserver; run `tools/setup test`"
            pytest.skip("tools/setup gets kube-apiserver only where there is micromamba")
        self.machine = machine
        self.folder = machine.scratch / "kubernetes"
        self.folder.mkdir()
        (self.folder / "tokens").write_text(f"{TOKEN},admin,1,system:masters\n")
        machine.run("openssl", "genrsa", "-out", self.folder / "key", 2048)
        self._logged("etcd", "--data-dir=/run/etcd")
        self.admin = self.kubeconfig("admin", TOKEN)
        self.start()

    def _logged(self, *command):
        return self.machine.spawn(
            ["sh", "-c", 'exec "$@" >>"$0" 2>&1', self.folder / "log", *command]
        )

    def start(self):
        flags = {
            "etcd-servers": "http://127.0.0.1:2379",
            "bind-address": "127.0.0.1",
            "advertise-address": "192.0.2.1",
            "cert-dir": self.folder,
            "token-auth-file": self.folder / "tokens",
            "authorization-mode": "RBAC",
            "service-account-issuer": "test",
            "service-account-key-file": self.folder / "key",
            "service-account-signing-key-file": self.folder / "key",
            "service-cluster-ip-range": "10.96.0.0/24",
            # No controller makes each namespace's account.
            "disable-admission-plugins": "ServiceAccount",
        }
        words = (f"--{name}={value}" for name, value in flags.items())
        self.process = self._logged(PROGRAMS / "kube-apiserver", *words)
        wait_until(lambda: outcome(self._kubectl("get", "--raw=/readyz"))[0] == 0, "the API server")

    def kubeconfig(self, name, token):
        cluster = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": str(self.folder / "apiserver.crt"),
        }
        text = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": token}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "c",
        }
        (self.folder / name).write_text(json.dumps(text))
        return self.folder / name

    def _kubectl(self, *arguments):
        flags = [f"--kubeconfig={self.admin}", "--cache-dir=/run/kubectl"]
        return self.machine.spawn([PROGRAMS / "kubectl", *flags, *arguments])

    def kubectl(self, *arguments, text=None):
        return finish(self._kubectl(*arguments), text=text)

    def create(self, kind, metadata, spec=None):
        version = "networking.k8s.io/v1" if kind == "NetworkPolicy" else "v1"
        item = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec or {}}
        self.kubectl("create", "--validate=false", "-f", "-", text=json.dumps(item))
