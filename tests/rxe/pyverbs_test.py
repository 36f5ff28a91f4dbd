"""rdma-core's own suite, with bare SoftRoCE as the referee."""

import os
from pathlib import Path

import pytest

from tests.system.marks import long_on_softroce
from tests.system.pyverbs_outcomes import outcomes
from tools.harness.host import Host

TREE = Path("tools/installed")


def having(outcome, report):
    return {name: test["reason"] for name, test in report.items() if test["outcome"] == outcome}


@pytest.fixture(scope="module")
def passed_on_bare():
    with Host(TREE) as host:
        return having("passed", outcomes(host, host.spawn)).keys()


@pytest.mark.parametrize(
    "nic", [pytest.param("soft", marks=long_on_softroce), os.environ["TEST_NIC"]]
)
def test_freeflow_passes_all_that_bare_softroce_passes_and_fails_no_other(passed_on_bare, nic):
    assert len(passed_on_bare) >= 86
    with Host(TREE, nic=nic) as host:
        report = outcomes(host, host.start)
    assert having("failed", report) == {}
    missing = passed_on_bare - having("passed", report).keys()
    assert {name: report[name] for name in missing} == {}
