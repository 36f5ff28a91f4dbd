from pathlib import Path

import pytest

from tools.harness.cluster import Cluster
from tools.harness.host import wait_until

pytest.register_assert_rewrite(
    "tests.system.across", "tests.system.transfer", "tests.system.idle", "tests.system.peers"
)

TREE = Path("tools/installed")


@pytest.fixture
def cluster():
    """For a test that does damage."""
    with Cluster(TREE) as made:
        yield made


@pytest.fixture(scope="module")
def lasting_cluster():
    with Cluster(TREE) as made:
        yield made


@pytest.fixture
def hosts(lasting_cluster):
    """Two, with no containers and no policy."""
    yield lasting_cluster.hosts
    for host in lasting_cluster.hosts:
        host.end_processes()
        host.namespace.drop()
    lasting_cluster.hosts[0].apply("{unknown_tenants: allow, tenants: []}")
    wait_until(
        lambda: "/addresses/" not in lasting_cluster.etcd.listing(), "the addresses to be free"
    )
