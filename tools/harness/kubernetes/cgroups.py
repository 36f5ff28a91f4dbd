"""One cgroup in each of the machine's v1 hierarchies."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from tools.harness.kubernetes.programs import UnsupportedError


@dataclass(frozen=True)
class Cgroups:
    # By the hierarchy's controllers, such as "cpu,cpuacct" or "name=systemd".
    folders: dict[str, Path]

    @staticmethod
    def of_this_process() -> Cgroups:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
        paths = dict(line.split(":", 2)[1:] for line in lines)
        folders = {}
        for mount in map(str.split, Path("/proc/self/mountinfo").read_text().splitlines()):
            root, point, kind, options = mount[3], mount[4], mount[-3], mount[-1].split(",")
            for controllers, path in paths.items():
                if kind == "cgroup" and controllers.split(",")[0] in options:
                    folders[controllers] = point / Path(path).relative_to(root)
        if "memory" not in folders:
            raise UnsupportedError("the sandbox needs cgroup v1")
        return Cgroups(folders)

    def child(self, name: str) -> Cgroups:
        return Cgroups({key: folder / name for key, folder in self.folders.items()})

    def create(self) -> None:
        for folder in self.folders.values():
            folder.mkdir()
            # A new cpuset is empty, and takes no process.
            for name in ["cpuset.cpus", "cpuset.mems"]:
                if (folder / name).exists():
                    (folder / name).write_text((folder.parent / name).read_text())

    def join_command(self) -> list[str]:
        """Goes before a command, to run that command in these cgroups."""
        script = 'until [ "$1" = -- ]; do echo 0 >"$1/tasks"; shift; done; shift; exec "$@"'
        return ["sh", "-ec", script, "join", *map(str, self.folders.values()), "--"]
