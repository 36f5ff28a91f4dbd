import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from tools.harness.cluster import Cluster
from tools.harness.host import Host
from tools.harness.model_card import Fabric

pytest.register_assert_rewrite("tests.system.peers", "tests.system.rails", "tests.system.transfer")

TREE = Path("tools/installed")


@pytest.fixture
def fabric():
    with tempfile.TemporaryDirectory(prefix="freeflow-", dir="/tmp") as folder:
        yield Fabric(Path(folder))


@pytest.fixture
def host(fabric):
    """Its `machine` has no card yet."""
    with Host(TREE) as made:
        made.machine = fabric.machine()
        made.environment.update(made.machine.variables)
        yield made


@pytest.fixture
def two_hosts(fabric):
    """Makes a cluster of two hosts, each with its `cards`. The first is its `card`."""

    def make(*flags, infiniband=False, pkeys=(0xFFFF,), cards=1):
        cluster = stack.enter_context(Cluster(TREE, hosts=0))
        for _ in range(2):
            host, machine = cluster.add_host(), fabric.machine()
            host.environment.update(machine.variables)
            host.cards = [machine.add_card(infiniband=infiniband) for _ in range(cards)]
            host.card = host.cards[0]
            host.card.ports[0].pkeys = list(pkeys)
            host.card.publish()
            cluster.join(host, "--nic=mlx5:all", *flags)
        cluster.wait_for_links()
        return cluster

    with ExitStack() as stack:
        yield make
