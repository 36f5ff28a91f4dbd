"""Network namespaces of one's own, joined by a switch. No packet leaves them."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence

from tools.harness.host import RunError

SEARCH_PATH = f"{os.environ.get('PATH', '/usr/bin')}:/usr/sbin"


class Namespace:
    """It lasts while its process does, which ends with its input."""

    def __init__(self, beside: Namespace | None = None) -> None:
        ordinary = os.geteuid() != 0
        own_user = ["--map-root-user"] if ordinary and not beside else []
        command = [*(beside.prefix if beside else []), "unshare", *own_user, "--net"]
        self._holder = subprocess.Popen(
            [*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self._holder.stdout
        if not self._holder.stdout.readline():
            raise RunError("cannot make a network namespace; run this as root")
        self.pid = self._holder.pid
        as_its_root = ["--user", "--preserve-credentials"] if ordinary else []
        # Before a command, it runs that in here.
        self.prefix: list[str] = ["nsenter", f"--target={self.pid}", "--net", *as_its_root]
        self.shell("ip link set lo up")

    def close(self) -> None:
        with self._holder:
            self._holder.kill()

    def run(self, command: Sequence[object], text: str | None = None) -> str:
        words = [*self.prefix, *map(str, command)]
        done = subprocess.run(
            words, input=text, capture_output=True, text=True, env={"PATH": SEARCH_PATH}
        )
        if done.returncode != 0:
            raise RunError(f"{command!r} ended with status {done.returncode}:\n{done.stderr}")
        return done.stdout

    def shell(self, script: str) -> str:
        return self.run(["sh", "-ec", script])

    def drop(self, *matches: str, verdict: str = "drop") -> None:
        """From now on it drops just the incoming packets that match one of these nftables rules."""
        rules = "".join(f"{match} counter {verdict};" for match in matches)
        chain = f"chain faults {{ type filter hook input priority 0; {rules} }}"
        script = f"table inet test\ndelete table inet test\ntable inet test {{ {chain}; }}\n"
        self.run(["nft", "-f", "-"], script)

    def dropped(self) -> int:
        words = self.shell("nft list table inet test").split()
        return sum(int(words[at + 1]) for at, word in enumerate(words) if word == "packets")


class Switch(Namespace):
    def __init__(self, addresses: Sequence[str] = ()) -> None:
        """`addresses` are its own, in a /24."""
        super().__init__()
        self._plugged: list[Namespace] = []
        self.shell("ip link add switch up type bridge")
        for address in addresses:
            self.shell(f"ip address add {address}/24 dev switch")

    def plug(self, address: str) -> Namespace:
        """A new namespace, with that address on its eth0."""
        namespace = Namespace(self)
        self._plugged.append(namespace)
        port = f"port{len(self._plugged)}"
        self.shell(f"ip link add {port} up master switch type veth peer eth0 netns {namespace.pid}")
        namespace.shell(f"ip address add {address}/24 dev eth0; ip link set eth0 up")
        return namespace

    def close(self) -> None:
        for namespace in self._plugged:
            namespace.close()
        super().close()
