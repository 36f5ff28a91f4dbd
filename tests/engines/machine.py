"""A machine of one's own for engines: its own network, /run and /var/lib.

As with the service, the daemons run as an ordinary user and everything else as root.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.engines import podman
from tools.harness.host import Host, finish, wait_until

TREE = Path("tools/installed")
SET_UP = """
for folder in /run /var/lib /dev/shm; do mount -t tmpfs none $folder; done
ip link set lo up
echo; exec cat
"""


class Machine(Host):
    def __init__(self):
        self.daemons = Host(TREE, unprivileged=True)
        self.daemons.scratch.chmod(0o755)
        subprocess.run(["tools/packaging/copy-tree", TREE, self.daemons.tree], check=True)
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-ec", SET_UP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline()
        enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
        super().__init__(self.daemons.tree, prefix=enter)
        self.folder = self.daemons.folder
        self.environment = {"PATH": "/usr/sbin:/usr/bin", "FREEFLOW_DIR": str(self.folder)}

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.end_processes()
        self.daemons.__exit__()
        with self._holder:
            self._holder.kill()
        shutil.rmtree(self.scratch)

    def up(self):
        finish(self.daemons.freeflow("up"))

    def write(self, path, text):
        podman.write(self, path, text)

    def config(self, *arguments, text=None):
        return finish(self.freeflow("config", *arguments), text=text)

    def findings(self):
        checks = json.loads(self.freeflow("doctor", "--json").communicate()[0])["checks"]
        return [check["detail"] for check in checks if check["name"] == "container"]

    def assert_nothing_is_left(self):
        def leftovers():
            folders = (self.folder / name for name in ["attachments", "claims", "containers"])
            return [name for folder in folders if folder.exists() for name in os.listdir(folder)]

        wait_until(lambda: not leftovers(), "the containers' files to go")
        assert self.status()["containers"] == []
        assert str(self.folder) not in Path(f"/proc/{self._holder.pid}/mountinfo").read_text()
