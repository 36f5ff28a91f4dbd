"""A cluster of stock etcd in a network namespace."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tools.harness.host import RunError, wait_until
from tools.harness.network import Namespace


class Etcd:
    """It serves only clients with a certificate from the authority in `folder`."""

    def __init__(self, namespace: Namespace, addresses: Sequence[str], folder: Path) -> None:
        self.addresses = list(addresses)
        self.url = "etcd://" + ",".join(addresses)
        self.folder = folder
        self._namespace = namespace
        self._members: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, more_flags: Sequence[str]) -> None:
        """Starts the members that do not run."""
        members = ",".join(f"{at}=https://{at}:2380" for at in self.addresses)
        for at in set(self.addresses) - set(self._members):
            flags = {
                "name": at,
                "data-dir": self.folder / at,
                "listen-client-urls": f"https://{at}:2379",
                "advertise-client-urls": f"https://{at}:2379",
                "listen-peer-urls": f"https://{at}:2380",
                "initial-advertise-peer-urls": f"https://{at}:2380",
                "initial-cluster": members,
            }
            command = ["etcd", *(f"--{name}={value}" for name, value in flags.items()), *more_flags]
            with (self.folder / f"{at}.log").open("a") as log:
                self._members[at] = subprocess.Popen(
                    [*self._namespace.prefix, "setpriv", "--pdeathsig=KILL", *command],
                    stdout=log,
                    stderr=log,
                )
        wait_until(self.leader, "etcd to have a leader")

    def kill(self, *addresses: str) -> None:
        """With SIGKILL: those members, or all."""
        for address in addresses or list(self._members):
            with self._members.pop(address) as member:
                member.kill()

    def lose_data(self) -> None:
        self.kill()
        for address in self.addresses:
            shutil.rmtree(self.folder / address)

    def control(self, *arguments: object, text: str | None = None) -> str:
        """Runs etcdctl."""
        files = {"cacert": "ca.pem", "cert": "etcd.pem", "key": "etcd-key.pem"}
        flags = [f"--{flag}={self.folder / name}" for flag, name in files.items()]
        endpoints = ",".join(f"https://{address}:2379" for address in self._members)
        return self._namespace.run(
            ["etcdctl", *flags, f"--endpoints={endpoints}", *arguments], text
        )

    def listing(self) -> str:
        return self.control("get", "--prefix", "--keys-only", "")

    def leader(self) -> str | None:
        try:
            members = json.loads(self.control("endpoint", "status", "--write-out=json"))
        except RunError:
            return None
        for member in members:
            if member["Status"].get("leader") == member["Status"]["header"]["member_id"]:
                return str(member["Endpoint"].removeprefix("https://").split(":")[0])
        return None

    def compact(self) -> None:
        revision = json.loads(self.control("put", "x", "", "--write-out=json"))["header"][
            "revision"
        ]
        self.control("compaction", "--physical", revision)
