"""Two routers, each on a model card of its own."""

import json

import pytest

from tests.system.peers import check_isolation, connect_across, findings
from tests.system.transfer import Transfer
from tools.harness import perftest
from tools.harness.host import finish
from tools.harness.recipes import Shell, recipe


@pytest.fixture(params=[False, True], ids=["roce", "infiniband"])
def hosts(request, two_hosts):
    return two_hosts(infiniband=request.param).hosts


def test_every_operation_crosses_the_wire_with_every_byte_right(hosts):
    peers, _ = connect_across(hosts, ["request-every-size", "serve-every-size"], 1 << 18)
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "largest": 1 << 18}] * 2
    peers, _ = connect_across(hosts, ["ping", "pong"], 100, subnet="10.77.2")
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "counter": 100}] * 2
    assert all(host.card.sent_bytes() > 1 << 18 for host in hosts)
    check_isolation(*hosts)


def test_a_transfer_outlasts_restarts_and_migrations(hosts):
    transfer = Transfer(hosts)
    for host in hosts:
        assert json.loads(finish(host.freeflow("restart", "--json")))["containers"] == 1
        transfer.assert_it_moves(10)
    for host in hosts:
        migration = hosts[0].freeflow("migrate", "default-count-in", "--to", host.address)
        assert "Blackout: " in finish(migration)
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


def test_stock_perftest_rping_and_ucx_run_between_the_hosts(two_hosts):
    server, client = hosts = two_hosts().hosts
    for program in ["ib_write_bw", "ib_read_bw", "ib_send_bw", "ib_atomic_lat"]:
        assert perftest.rows(server.run_pair([program, "-n", 200], client_host=client)[1])
    assert client.card.sent_bytes() >= 2 * 200 * 65536
    assert "rdma-ping-99: " in Shell(hosts).run(recipe("RDMA-CM"))
    before = client.card.sent_bytes()
    assert "Final:" in Shell(hosts).run(recipe("UCX"))
    assert client.card.sent_bytes() > before
