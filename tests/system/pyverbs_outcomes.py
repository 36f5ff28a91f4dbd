"""Runs rdma-core's own suite."""

import json
from collections import Counter
from pathlib import Path

from tools.harness.host import finish

SUITE = ["/usr/bin/python3", "-B", Path("tests/system/pyverbs_suite.py").absolute(), "report.json"]


def outcomes(host, start):
    finish(start(SUITE))
    report = json.loads((host.scratch / "report.json").read_text())
    print(Counter(test["outcome"] for test in report.values()))
    return report
