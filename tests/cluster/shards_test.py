"""Hosts with different numbers of shards."""

import pytest

from tests.system.across import check_rping
from tests.system.balance import check_that_a_tenant_moves
from tests.system.idle import idle
from tests.system.transfer import Transfer
from tools.harness.host import finish


@pytest.fixture(scope="module")
def sharded_cluster(lasting_cluster):
    for host, count in zip(lasting_cluster.hosts, [2, 3], strict=True):
        finish(host.freeflow("restart", "--shards", count))
    lasting_cluster.wait_for_links()


@pytest.fixture
def sharded(sharded_cluster, hosts):
    return hosts


def occupy_first_shards(hosts):
    for number, host in enumerate(hosts):
        idle(host, name=f"first-{number}", tenant="other", ip=f"10.9.0.{number + 1}")


def test_stock_programs_reach_a_shard_that_is_not_the_first(sharded):
    occupy_first_shards(sharded)
    for program in ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"]:
        command = [program, "-g", 1, "-c", "-e", "-n", 100]
        assert "100 iters" in sharded[0].run_pair(command, client_host=sharded[1])[1]


def test_rdma_cm_does_too(sharded):
    occupy_first_shards(sharded)
    check_rping(sharded, lambda _: None, moves=0, pings=2000)


def test_a_transfer_outlasts_moves_between_shards_and_a_restart(sharded):
    occupy_first_shards(sharded)
    transfer = Transfer(sharded)
    for number in range(6):
        source, target = sharded[(number + 1) % 2], sharded[number % 2]
        finish(source.freeflow("migrate", "default-count-in", "--to", target.address))
        transfer.assert_it_moves(10)
    finish(sharded[1].freeflow("restart"))
    transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


def test_a_peer_on_another_host_follows_a_container_off_a_saturated_shard(sharded):
    finish(sharded[0].freeflow("restart", "--shards=1"))
    check_that_a_tenant_moves(*sharded)
