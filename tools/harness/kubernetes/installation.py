"""FreeFlow installed on a host of the sandbox, for engines that run without the Helm chart."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from tools.harness.host import wait_until
from tools.harness.kubernetes.machine import Machine

COPY_TREE = Path("tools/packaging/copy-tree").absolute()
FOLDER = "/run/freeflow"


class Installation:
    """Puts the tree under /usr, as the package does, and starts the daemons."""

    def __init__(self, machine: Machine, tree: Path) -> None:
        self.machine = machine
        machine.run(COPY_TREE, tree.absolute(), "/usr")
        machine.run("freeflow", "up")

    def status(self) -> Any:
        return json.loads(self.machine.run("freeflow", "status", "--json"))

    def container(self, name: str) -> Any:
        """That container's status, or None."""
        return next((c for c in self.status()["containers"] if c["name"] == name), None)

    def bytes_carried(self) -> int:
        return int(self.status()["hosts"][0]["bytes"])

    def wait_until_nothing_is_left(self) -> None:
        wait_until(lambda: not self.status()["containers"], "the containers' NICs to go")
        files = f"{FOLDER}/attachments/* {FOLDER}/claims/* {FOLDER}/containers/*"
        listing = ["bash", "-O", "nullglob", "-c", f"echo -n {files}"]
        wait_until(lambda: not self.machine.run(*listing), "the containers' files to go")
        mounts = ["grep", FOLDER, "/proc/self/mountinfo"]
        wait_until(lambda: not self.machine.succeeds(*mounts), "the containers' mounts to go")
