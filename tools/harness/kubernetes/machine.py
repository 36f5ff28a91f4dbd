"""A host in a sandbox, with a disk that outlasts a power cut."""

from __future__ import annotations

from pathlib import Path

from tools.harness.kubernetes.namespaces import Namespaces

GATEWAY = "10.200.0.1"
BRIDGE = "lan"
NUMBERS = range(1, 10)


def address_of(number: int) -> str:
    return f"10.200.0.1{number}"


class Machine(Namespaces):
    """Its changes to /etc, /opt, /usr and the main folders of /var go to `disk`."""

    def __init__(self, sandbox: Namespaces, number: int) -> None:
        if number not in NUMBERS:
            raise ValueError(f"a host's number is from 1 to 9, not {number}")
        name = f"n{number}"
        super().__init__(name, sandbox.scratch, sandbox.cgroups.child(name))
        self.number = number
        self.address = address_of(number)
        self.disk = sandbox.scratch / "disks" / name
        self._sandbox = sandbox

    def boot(self) -> None:
        self._open(self._sandbox, self.disk)
        self._plug_in()
        self.write("/etc/resolv.conf", f"nameserver {GATEWAY}\n")

    def power_off(self) -> None:
        """The link goes first, so that peers get no FIN or RST from the dying processes."""
        if self._unshare:
            self._sandbox.succeeds("ip", "link", "delete", self.name)
        self._close()

    def _plug_in(self) -> None:
        mac = f"02:00:00:00:01:{self.number:02}"
        peer = ["peer", "name", "eth0", "address", mac, "netns", self._pid_in_sandbox()]
        self._sandbox.run("ip", "link", "add", self.name, "type", "veth", *peer)
        self._sandbox.run("ip", "link", "set", self.name, "master", BRIDGE, "up")
        commands = [f"address add {self.address}/24 dev eth0", "link set eth0 up"]
        commands.append(f"route add default via {GATEWAY}")
        self.run("ip", "-batch", "-", text="\n".join(commands))

    def _pid_in_sandbox(self) -> str:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return status.split("\nNSpid:")[1].splitlines()[0].split()[-1]
