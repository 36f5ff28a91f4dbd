"""Runs rdma-core's own test suite on the first device: pyverbs_suite.py REPORT.json [NAME...]

The report gives each test's outcome (passed, skipped or failed) and the reason.
"""

import functools
import gzip
import importlib
import json
import sys
import tempfile
import unittest
from pathlib import Path

SUITE = Path("/usr/share/doc/rdma-core/tests")


class Outcomes(unittest.TestResult):
    def __init__(self):
        super().__init__()
        self.passed = []

    def addSuccess(self, test):
        self.passed.append((test, ""))

    def report(self):
        groups = [
            ("passed", self.passed),
            ("skipped", self.skipped),
            ("failed", self.failures + self.errors),
        ]
        return {
            test.id().split()[0].removeprefix("tests."): {"outcome": outcome, "reason": reason}
            for outcome, tests in groups
            for test, reason in tests
        }


def unpack(folder):
    folder.mkdir()
    for file in SUITE.glob("*.py*"):
        code = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        (folder / file.name.removesuffix(".gz")).write_bytes(code)


def remember_interfaces(case):
    """Every test starts `ls` and `ip` for each GID, which adds minutes in an emulated guest."""
    for name in ["get_net_name", "get_ip_mac_address"]:
        setattr(case, name, staticmethod(functools.cache(getattr(case, name))))


def main(report, *names):
    with tempfile.TemporaryDirectory() as scratch:
        unpack(Path(scratch, "tests"))
        sys.path[:0] = [scratch, f"{scratch}/tests"]
        sys.argv[1:] = []
        tests = importlib.import_module("tests")
        tests.parser.parse_args()
        remember_interfaces(importlib.import_module("tests.base").RDMATestCase)
        loader = unittest.defaultTestLoader
        suite = (
            loader.loadTestsFromNames(names, tests) if names else loader.loadTestsFromModule(tests)
        )
        outcomes = Outcomes()
        suite.run(outcomes)
    Path(report).write_text(json.dumps(outcomes.report(), indent=1))


if __name__ == "__main__":
    main(*sys.argv[1:])
