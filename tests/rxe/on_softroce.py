#!/usr/bin/python3 -B
"""Runs a test where there is SoftRoCE: on_softroce.py [--guest] COMMAND...

That is this host if it has such a device, and otherwise the guest. TEST_NIC names the device.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, os.getcwd())

from tools.harness import guest


def main(command):
    if command[0] == "--guest":
        command.pop(0)
    elif device := guest.softroce_of_this_host():
        os.environ["TEST_NIC"] = f"rxe:{device}"
        os.execv(command[0], command)
    report = os.environ["XML_OUTPUT_FILE"]
    with tempfile.TemporaryDirectory() as share:
        os.environ.update(
            TEST_NIC="rxe:rxe0", XML_OUTPUT_FILE=f"{share}/test.xml", TEST_TMPDIR="/run"
        )
        os.environ["GTEST_OUTPUT"] = f"xml:{share}/test.xml"
        status = guest.run(command, cwd=Path.cwd(), share=Path(share), repeatable=True)
        if Path(share, "test.xml").exists():
            shutil.copy(Path(share, "test.xml"), report)
    return status


sys.exit(main(sys.argv[1:]))
