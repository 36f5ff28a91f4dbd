"""Two folders on one machine, with a plain etcd on loopback and no token."""

from pathlib import Path

import pytest

from tests.system.idle import outcome
from tools.harness.host import STOCK_PORT, Host, finish, finish_pair, wait_for_listener
from tools.harness.network import Namespace

TREE = Path("tools/installed")
UP = ["up", "--store=etcd://127.0.0.1"]
PROGRAM = ["ibv_rc_pingpong", "-g", 1]


@pytest.fixture
def pair():
    machine = Namespace()
    with (
        Host(TREE, prefix=machine.prefix) as store,
        Host(TREE, prefix=machine.prefix) as first,
        Host(TREE, prefix=machine.prefix) as second,
    ):
        wait_for_listener(store.spawn(["sh", "-c", "exec etcd 2>log"]), 2379)
        yield first, second
    machine.close()


def test_two_folders_are_two_hosts_with_and_without_networks_of_their_own(pair):
    first, second = pair
    finish(first.freeflow(*UP, "--advertise=127.0.0.2"))
    assert "has this --advertise" in outcome(second.freeflow(*UP, "--advertise=127.0.0.2"))[1]
    assert "a cluster of 2" in finish(second.freeflow(*UP, "--advertise=127.0.0.3"))
    assert "1000 iters" in first.run_pair(PROGRAM, client_host=second)[1]

    server = first.start(PROGRAM)
    wait_for_listener(server, STOCK_PORT)
    output = finish_pair(server, second.start([*PROGRAM, "127.0.0.1"]))[1]
    assert ("GID ::ffff:127.0.0.2" in output, "1000 iters" in output) == (True, True)


def test_a_store_in_a_later_format_is_left_alone(pair):
    host, _ = pair
    finish(host.spawn(["etcdctl", "put", "freeflow/state/format", "2"]))
    assert 'the store is in format "2"' in outcome(host.freeflow(*UP))[1]
    keys = finish(host.spawn(["etcdctl", "get", "--prefix", "--keys-only", ""]))
    assert keys.split() == ["freeflow/state/format"]
