"""Containers on two hosts."""

import json
import os
import signal
import time

import pytest

from tests.system.idle import answers, idle
from tests.system.peers import RELAYED, check_isolation, connect_across, findings
from tests.system.transfer import Transfer
from tools.harness import perftest
from tools.harness.host import STOCK_PORT, finish, finish_pair, wait_for_listener, wait_until

RETRY_EXCEEDED = 12


@pytest.mark.parametrize(
    "command",
    [
        "ib_write_bw",
        "ib_read_bw",
        "ib_send_bw -q 8",
        "ib_atomic_bw",
        "ib_send_lat",
        "ib_write_lat",
        "ib_send_bw -c UC",
        "ib_send_lat -c UD",
    ],
)
def test_stock_perftest_runs_between_hosts(hosts, command):
    output = hosts[0].run_pair([*command.split(), "-n", 300], client_host=hosts[1])[1]
    assert perftest.rows(output)[0]["#iterations"] >= 300


@pytest.mark.parametrize("wrappers", [((), ()), (RELAYED, RELAYED)])
def test_every_size_atomics_and_datagrams_cross(hosts, wrappers):
    roles = ["request-every-size", "serve-every-size"]
    peers, _ = connect_across(hosts, roles, 1 << 24, wrappers=wrappers)
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "largest": 1 << 24}] * 2
    peers, _ = connect_across(hosts, ["ping", "pong"], 1000, wrappers=wrappers)
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "counter": 100}] * 2


def test_two_tenants_use_the_same_two_addresses_at_once_and_each_gets_its_own_bytes(hosts):
    transfers = [Transfer(hosts, "blue", seed=1), Transfer(hosts[::-1], "red", seed=2)]
    transfers.append(Transfer(hosts, "green", seed=3))
    for transfer in transfers:
        transfer.assert_it_moves()
    for transfer in transfers:
        transfer.assert_it_ends_whole()


def test_another_tenants_qp_numbers_and_keys_reach_nothing(hosts):
    check_isolation(*hosts)


def test_ordinary_ip_joins_one_tenant_in_both_families_and_follows_an_address_that_moves(hosts):
    first = idle(hosts[0], tenant="blue", ip=["10.77.0.1", "fd77::1"])
    idle(hosts[0], tenant="blue", ip="10.77.0.8")
    idle(hosts[1], tenant="blue", ip="10.77.0.9")
    assert answers(hosts[1], "10.77.0.1", tenant="blue", ip="10.77.0.2")
    assert answers(hosts[1], "fd77::1", tenant="blue", ip="fd77::2")
    assert not answers(hosts[1], "10.77.0.1", tenant="red", ip="10.77.0.2")
    finish(first, text="\n")
    idle(hosts[1], tenant="blue", ip="10.77.0.1")
    assert answers(hosts[0], "10.77.0.1", tenant="blue", ip="10.77.0.2")


def test_a_container_on_someone_elses_network_keeps_its_address(lasting_cluster, hosts):
    def start(host, address, *words):
        run = [host.tree / "bin/freeflow", "run", "--", "ibv_rc_pingpong", "-g", 1, *words]
        return host.spawn([*lasting_cluster.switch.plug(address).prefix, *run])

    server = start(hosts[0], "198.51.100.1")
    wait_for_listener(server, STOCK_PORT)
    output = finish_pair(server, start(hosts[1], "198.51.100.2", "198.51.100.1"))[1]
    assert "GID ::ffff:198.51.100.2" in output
    assert "1000 iters" in output


def test_status_and_connections_show_the_whole_cluster_from_any_host(hosts):
    Transfer(hosts)
    for asked in hosts:
        status = asked.status()
        assert status["hosts"][0]["name"] == asked.address
        assert [(h["problem"], h["in_touch"]) for h in status["hosts"]] == [("", True)] * 2
        placed = {c["name"]: (c["host"], c["qps"]) for c in status["containers"]}
        assert placed == {
            "default-count-out": ("192.0.2.1", 2),
            "default-count-in": ("192.0.2.2", 2),
        }
    one, other = json.loads(finish(hosts[0].freeflow("connections", "--json")))["connections"]
    for field in ["address", "qpn", "host", "physical_qpn"]:
        assert (one[field], other[field]) == (other[f"peer_{field}"], one[f"peer_{field}"])
    assert f"10.77.1.1 QP {other['qpn']}" in finish(hosts[1].freeflow("connections"))


def test_with_one_packet_in_a_hundred_lost_every_byte_arrives_once_and_in_order(hosts):
    for host in hosts:
        # Otherwise the kernel hands 64 KiB across as one packet.
        host.namespace.shell("ip link set eth0 gso_max_segs 1")
        host.namespace.drop("numgen random mod 100 0")
    transfer = Transfer(hosts)
    wait_until(lambda: all(host.namespace.dropped() > 200 for host in hosts), "the losses")
    transfer.assert_it_ends_whole()
    for host in hosts:
        host.namespace.shell("ip link set eth0 gso_max_segs 65535")


def test_connections_that_are_reset_lose_and_repeat_nothing(hosts):
    transfer = Transfer(hosts)
    for host in hosts * 3:
        host.namespace.drop(
            "ip saddr 192.0.2.0/26 ip protocol tcp", verdict="reject with tcp reset"
        )
        wait_until(host.namespace.dropped, "a reset")
        host.namespace.drop()
        transfer.assert_it_moves()
    transfer.assert_it_ends_whole()


def test_a_partition_inside_the_retry_time_loses_nothing_and_a_longer_one_is_reported(hosts):
    transfer = Transfer(hosts)
    for host, other in [hosts, hosts[::-1]]:
        host.namespace.drop(f"ip saddr {other.address}")
    time.sleep(2)
    for host in hosts:
        assert host.namespace.dropped() > 0
        host.namespace.drop()
    transfer.assert_it_moves()
    transfer.assert_it_ends_whole()

    transfer = Transfer(hosts)
    for host, other in [hosts, hosts[::-1]]:
        host.namespace.drop(f"ip saddr {other.address}")
    transfer.sender.wait(60)
    assert findings(transfer.sender)["status"] == RETRY_EXCEEDED
    for host in hosts:
        host.namespace.drop()
    Transfer(hosts, "later").assert_it_ends_whole()


def test_a_killed_router_gives_its_peers_retry_exceeded_and_the_next_one_serves(hosts):
    (stream, _), _ = connect_across(hosts, ["stream", "sleep"])
    idle(hosts[1], ip="10.77.0.9")
    os.kill(hosts[1].router_pid(), signal.SIGKILL)
    assert findings(stream)["first"] == RETRY_EXCEEDED
    (lost,) = [host for host in hosts[0].status()["hosts"] if host["problem"]]
    assert lost["name"] == hosts[1].address
    assert "10.77.0.9" in finish(hosts[0].freeflow("status"))
    finish(hosts[1].freeflow("up"))
    Transfer(hosts).assert_it_ends_whole()
    assert answers(hosts[0], "10.77.0.9", ip="10.77.0.8")


def test_names_resolve_across_hosts_and_after_a_migration(hosts):
    asker = hosts[0].start(["bash"], name="asker", ip="10.77.0.1")

    def knows(name):
        print(f"getent -s files hosts {name} | wc -l", file=asker.stdin, flush=True)
        return asker.stdout.readline() == "1\n"

    idle(hosts[1], name="far", ip="10.77.0.2")
    wait_until(lambda: knows("far"), "the name")
    finish(hosts[0].freeflow("migrate", "asker", "--to", hosts[1].address))
    idle(hosts[0], name="later", ip="10.77.0.3")
    wait_until(lambda: knows("later"), "the name")
    print("readlink -f /etc/hosts; hostname", file=asker.stdin, flush=True)
    assert asker.stdout.readline().startswith(str(hosts[1].folder))
    assert asker.stdout.readline() == "asker\n"
