#!/usr/bin/python3 -B
"""Runs a test with routers that use a model ConnectX: on_model.py [OPTION...] COMMAND...

TEST_NIC names the card.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, os.getcwd())

from tools.harness.model_card import Fabric, tree_on_model


def mirror(folder, copy, but):
    copy.mkdir()
    for entry in folder.iterdir():
        if entry.name != but:
            (copy / entry.name).symlink_to(entry.absolute())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--infiniband", action="store_true")
    parser.add_argument("--old-kernel", action="store_true", help="pin pages as Linux 6.1 does")
    parser.add_argument("--direct", action="store_true", help="with `datapath: direct`")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="freeflow-", dir="/tmp") as scratch:
        # The test finds all its files where they were, but for the installed tree.
        root = Path(scratch, "root")
        mirror(Path(), root, but="tools")
        mirror(Path("tools"), root / "tools", but="installed")
        tree_on_model(Path("tools/installed"), root / "tools/installed")
        machine = Fabric(Path(scratch, "fabric")).machine()
        card = machine.add_card(infiniband=options.infiniband)
        card.pins_for_writing = options.old_kernel
        card.publish()
        os.environ.update(machine.variables, TEST_NIC=f"mlx5:{card.name}")
        if options.direct and os.geteuid() == 0:  # no other router lends queues
            os.environ["TEST_DATAPATH"] = "direct"
        return subprocess.run(options.command, cwd=root).returncode


sys.exit(main())
