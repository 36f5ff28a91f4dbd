import os
from pathlib import Path

import pytest

from tests.system.marks import long_on_softroce
from tools.harness.cluster import Cluster
from tools.harness.host import Host
from tools.harness.recipes import Shell

TREE = Path("tools/installed")
NIC = os.environ.get("TEST_NIC", "soft")
DIRECT = os.environ.get("TEST_DATAPATH") == "direct"
PLACES = ["one host", "two hosts"] if NIC == "soft" and not DIRECT else [NIC]
# All of them take ten minutes in an emulated guest.
ALWAYS_ON_SOFTROCE = {
    "test_rping",
    "test_mckey",
    "test_rdma_server_and_client",
    "test_rcopy",
    "test_iperf_under_the_preload",
    "test_fi_pingpong",
    "test_the_ucx_recipe",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.originalname not in ALWAYS_ON_SOFTROCE:
            item.add_marker(long_on_softroce)


@pytest.fixture
def host():
    with Host(TREE) as made:
        yield made


@pytest.fixture(scope="session", params=PLACES)
def shell(request):
    if request.param == "two hosts":
        with Cluster(TREE) as cluster:
            yield Shell(cluster.hosts)
    else:
        with Host(TREE, nic=NIC, direct=DIRECT) as host:
            yield Shell([host])
            [report] = host.status()["hosts"]
            assert (report["self_reported_bytes"] > report["bytes"]) == DIRECT


@pytest.fixture
def carry(shell):
    """Runs the lines, checks that the routers carried that much, and returns the output."""

    def run(lines, least_bytes):
        before = shell.counters("bytes")
        output = shell.run(lines)
        carried = [now - then for now, then in zip(shell.counters("bytes"), before, strict=True)]
        assert sum(carried) >= least_bytes, output
        assert carried[-1] > 0 or least_bytes == 0, "the client's host sent nothing"
        return output

    return run
