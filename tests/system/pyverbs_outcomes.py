"""Runs rdma-core's own suite."""

import json
from collections import Counter
from pathlib import Path

from tools.harness.host import finish

SUITE = ["/usr/bin/python3", "-B", Path("tests/system/pyverbs_suite.py").absolute(), "report.json"]
# They count on two habits of a ConnectX that FreeFlow lacks; see docs/compatibility.md.
KNOWN_TO_FAIL = {f"test_mr.MRTest.test_mr_rereg_{what}" for what in ["access", "addr", "pd"]}


def outcomes(host, start):
    finish(start(SUITE))
    report = json.loads((host.scratch / "report.json").read_text())
    print(Counter(test["outcome"] for test in report.values()))
    return {name: test for name, test in report.items() if name not in KNOWN_TO_FAIL}
