"""Kubernetes's control plane and CoreDNS, as plain processes at the sandbox's own address."""

from __future__ import annotations

import hashlib
import json
import secrets
import subprocess
from pathlib import Path
from typing import Any

from tools.harness.host import finish
from tools.harness.kubernetes.daemon import Daemon, flags
from tools.harness.kubernetes.machine import GATEWAY
from tools.harness.kubernetes.sandbox import Sandbox

SERVER_URL = f"https://{GATEWAY}:6443"
SERVICES = "10.96.0.0/24"
SERVER_NAMES = f"IP:{GATEWAY},IP:10.96.0.1,DNS:kubernetes.default,DNS:kubernetes.default.svc"
COREFILE = """
cluster.local in-addr.arpa {{
    bind {address}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig} sandbox
        ttl 1
    }}
}}
. {{
    bind {address}
    template ANY ANY {{
        rcode NXDOMAIN
    }}
}}
"""


class ControlPlane:
    """Without `controllers`, only etcd and the API server run, and pods need no ServiceAccount.

    With them, the pods of a deleted Node go after 40 to 60 s. No flag changes that time: it is
    `quarantineTime` plus at most one `gcCheckPeriod` of the pod garbage collector.
    """

    def __init__(self, sandbox: Sandbox, controllers: bool = True) -> None:
        self.sandbox = sandbox
        self.etcd_url = f"http://{GATEWAY}:12379"
        self._folder = sandbox.scratch / "control-plane"
        self._folder.mkdir()
        self.certificate = self._folder / "server.crt"
        self._key = self._folder / "server.key"
        self._start_etcd()
        self.kubeconfig = self.kubeconfig_for(self._make_credentials())
        sandbox.environment["KUBECONFIG"] = str(self.kubeconfig)
        self._api_server = Daemon(sandbox, "kube-apiserver", *self._api_server_flags(controllers))
        self.start_api_server()
        if controllers:
            self._start_controllers()

    def kubeconfig_for(self, token: str) -> Path:
        cluster = {"server": SERVER_URL, "certificate-authority": str(self.certificate)}
        configuration = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "user", "user": {"token": token.strip()}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "user"}}],
            "current-context": "sandbox",
        }
        path = self._folder / f"kubeconfig-{hashlib.sha256(token.encode()).hexdigest()[:12]}"
        path.touch(0o600)
        path.write_text(json.dumps(configuration))
        return path

    def spawn_kubectl(self, *arguments: object) -> subprocess.Popen[str]:
        return self.sandbox.spawn(["kubectl", *arguments])

    def kubectl(self, *arguments: object, text: str | None = None) -> str:
        return finish(self.spawn_kubectl(*arguments), text=text)

    def helm(self, *arguments: object) -> str:
        return self.sandbox.run("helm", *arguments)

    def apply(self, *objects: dict[str, Any]) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": objects}
        self.kubectl("apply", "--filename=-", text=json.dumps(items))

    def get(self, kind: str, name: str | None = None, namespace: str | None = None) -> Any:
        """Without a name, a List, whose objects are in "items"."""
        which = [*([name] if name else []), *([f"--namespace={namespace}"] if namespace else [])]
        output = self.kubectl("get", kind, *which, "--output=json")
        lines = [line for line in output.splitlines() if not line.startswith("Warning: ")]
        return json.loads("\n".join(lines))

    def start_api_server(self) -> None:
        self._api_server.start()
        self._api_server.wait_until(lambda: self._answers("/readyz"))
        self._api_server.wait_until(lambda: self._answers("/api/v1/namespaces/default"))

    def stop_api_server(self) -> None:
        """As in a crash. A graceful stop would wait a minute for the watches to end."""
        self._api_server.stop(gracefully=False)

    def _answers(self, path: str) -> bool:
        return self.sandbox.succeeds("kubectl", "get", f"--raw={path}")

    def _make_credentials(self) -> str:
        """One key signs the server's certificate and the ServiceAccounts' tokens."""
        self.sandbox.run(
            *["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
            *["-noenc", "-subj", "/CN=kubernetes", "-addext", f"subjectAltName={SERVER_NAMES}"],
            *["-keyout", self._key, "-out", self.certificate],
        )
        token = secrets.token_hex(16)
        (self._folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        return token

    def _start_etcd(self) -> None:
        """Its ports are not the usual ones, which a test may want for an etcd of FreeFlow's."""
        values: dict[str, object] = {
            "data-dir": "/run/kubernetes-etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": "http://127.0.0.1:12380",
            "heartbeat-interval": 10,  # even a lone member waits for an election
            "election-timeout": 100,
        }
        self.sandbox.start_daemon("etcd", *flags(values))

    def _api_server_flags(self, controllers: bool) -> list[str]:
        values: dict[str, object] = {
            "etcd-servers": self.etcd_url,
            "bind-address": GATEWAY,
            "advertise-address": GATEWAY,
            "tls-cert-file": self.certificate,
            "tls-private-key-file": self._key,
            "token-auth-file": self._folder / "tokens",
            "authorization-mode": "RBAC",
            "allow-privileged": "true",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": self.certificate,
            "service-account-signing-key-file": self._key,
            "service-cluster-ip-range": SERVICES,
            "kubelet-preferred-address-types": "InternalIP",
            # No kube-proxy runs here, so webhooks are called at their pods' addresses.
            "enable-aggregator-routing": "true",
        }
        if not controllers:
            values["disable-admission-plugins"] = "ServiceAccount"
        return flags(values)

    def _start_controllers(self) -> None:
        shared = flags({"kubeconfig": self.kubeconfig, "leader-elect": "false", "secure-port": 0})
        values: dict[str, object] = {
            "root-ca-file": self.certificate,
            "service-account-private-key-file": self._key,
            "kube-api-qps": 200,
            "kube-api-burst": 400,
            "node-monitor-period": "1s",
            # The default is in the machine's /usr, and would be created.
            "flex-volume-plugin-dir": self._folder / "volume-plugins",
        }
        controllers = Daemon(self.sandbox, "kube-controller-manager", *shared, *flags(values))
        controllers.start()
        self.sandbox.start_daemon("kube-scheduler", *shared)
        corefile = self._folder / "Corefile"
        corefile.write_text(COREFILE.format(address=GATEWAY, kubeconfig=self.kubeconfig))
        self.sandbox.start_daemon("coredns", "-conf", corefile)
        account = "/api/v1/namespaces/default/serviceaccounts/default"
        controllers.wait_until(lambda: self._answers(account))
