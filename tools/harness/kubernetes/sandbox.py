"""Namespaces with no route out, where a kubelet or Docker cannot change the machine."""

from __future__ import annotations

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tools.harness.kubernetes import programs
from tools.harness.kubernetes.cgroups import Cgroups
from tools.harness.kubernetes.machine import BRIDGE, GATEWAY, Machine
from tools.harness.kubernetes.namespaces import Namespaces
from tools.harness.kubernetes.programs import UnsupportedError


class Sandbox(Namespaces):
    """Use it in a `with` block. Its processes, cgroups and files also go if Python is killed.

    `scratch` has the same path outside the sandbox, inside it, and on its hosts.
    """

    def __init__(self) -> None:
        if os.geteuid() != 0:
            raise UnsupportedError("container engines need root")
        cgroups = Cgroups.of_this_process()
        programs.require()
        scratch = Path(tempfile.mkdtemp(prefix="freeflow-", dir="/tmp"))
        scratch.chmod(0o711)
        (scratch / "logs").mkdir()
        super().__init__("sandbox", scratch, cgroups.child(scratch.name))
        self._exits = ExitStack()

    def __enter__(self) -> Sandbox:
        with ExitStack() as exits:
            exits.callback(self._close)
            self._open(None)
            # Without an address of its own, a bridge changes it as ports come and go.
            self.run("ip", "link", "add", BRIDGE, "address", "02:00:00:00:01:00", "type", "bridge")
            self.run("ip", "address", "add", f"{GATEWAY}/24", "dev", BRIDGE)
            self.run("ip", "link", "set", BRIDGE, "up")
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def add_host(self, number: int) -> Machine:
        """Boots the host named n`number`, at 10.200.0.1`number`."""
        machine = Machine(self, number)
        machine.disk.mkdir(parents=True)
        self._exits.callback(machine.power_off)
        machine.boot()
        return machine
