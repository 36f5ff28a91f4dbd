"""Two routers, each on a SoftRoCE device at one end of a link. It changes the network, so it
runs in the guest."""

import os
import secrets
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from tests.rxe import capture
from tests.system import rails
from tests.system.idle import idle
from tests.system.marks import LONG, long_on_softroce
from tests.system.peers import check_isolation, connect_across, findings, program_pid
from tests.system.transfer import Transfer
from tools.harness import perftest
from tools.harness.host import Host, calibrated, finish, finish_pair, wait_for_listener, wait_until
from tools.harness.recipes import Shell, recipe

TREE = Path("tools/installed")
ADDRESSES = ["10.98.0.1", "10.98.0.2"]
TRAFFIC_CLASS = 104
RETRY_EXCEEDED = 12


def shell(script):
    subprocess.run(["sh", "-ec", f"PATH=$PATH:/usr/sbin; {script}"], check=True)


@pytest.fixture(scope="module", autouse=True)
def link():
    """SoftRoCE works only in the first network namespace, so both ends are there. The
    third and fourth devices are a second rail."""
    shell(
        """
        ip link add end1 type veth peer name end2
        ip link add end3 type veth peer name end4
        for n in 1 2 3 4; do
          for where in all end$n; do
            echo 1 >/proc/sys/net/ipv4/conf/$where/accept_local
            echo 0 >/proc/sys/net/ipv4/conf/$where/rp_filter
          done
          ip address add 10.98.$((n / 3)).$n/24 dev end$n
          ip link set end$n up
          rdma link add rxe$n type rxe netdev end$n
        done"""
    )


@pytest.fixture(scope="module")
def etcd(tmp_path_factory):
    """On the guest's loopback."""
    urls = [f"--{use}-client-urls=http://127.0.0.1:2379" for use in ["listen", "advertise"]]
    command = ["etcd", f"--data-dir={tmp_path_factory.mktemp('etcd')}", *urls]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as member:
        wait_for_listener(member, 2379)
        yield
        member.kill()


def up(host, number, token, cards=1):
    flags = [
        "--store=etcd://127.0.0.1",
        f"--advertise={ADDRESSES[number - 1]}:{7459 + number}",  # both are in one namespace
        f"--token-file={token}",
    ]
    nic = ",".join(f"rxe:rxe{number + 2 * rail}" for rail in range(cards))
    finish(host.freeflow("up", f"--nic={nic}", f"--traffic-class={TRAFFIC_CLASS}", *flags))


def linked(host):
    return [peer["linked"] for peer in host.status()["hosts"][0]["peers"]] == [True]


@pytest.fixture
def hosts(etcd, request):
    """Its parameter is the number of cards on each."""
    with Host(TREE) as first, Host(TREE) as second:
        (first.scratch / "token").write_text(secrets.token_hex(32))
        for number, host in enumerate([first, second], 1):
            up(host, number, first.scratch / "token", getattr(request, "param", 1))
        wait_until(lambda: linked(first) and linked(second), "the routers to meet")
        yield first, second
        first.apply("{unknown_tenants: allow, tenants: []}")  # etcd outlasts the test


def test_every_operation_crosses_the_link_under_the_hosts_own_addresses_and_ids(hosts):
    file = hosts[0].scratch / "link.pcap"
    tcpdump = hosts[0].spawn(["tcpdump", "-i", "end1", "-s", 96, "-Z", "root", "-w", file])
    assert "listening on" in tcpdump.stdout.readline()
    peers, lines = connect_across(hosts, ["request-every-size", "serve-every-size"], 1 << 18)
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "largest": 1 << 18}] * 2
    peers, more_lines = connect_across(hosts, ["ping", "pong"], 1000, subnet="10.77.2")
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "counter": 100}] * 2
    tcpdump.terminate()
    finish(tcpdump)

    packets = list(capture.roce_packets(file))
    send, write, read, swap, add, datagram = 4, 10, 12, 19, 20, 100
    assert {send, write, read, swap, add, datagram} <= {packet.opcode for packet in packets}
    ends = {socket.inet_ntoa(ip[at : at + 4]) for ip in capture.ip_packets(file) for at in (12, 16)}
    assert ends == set(ADDRESSES)
    assert {packet.traffic_class for packet in packets} == {TRAFFIC_CLASS}
    virtual = {int(word) for line in lines + more_lines for word in line.split()[2:]}
    assert not virtual & {number for packet in packets for number in (packet.qpn, packet.key)}


def test_a_container_moves_to_the_other_device_and_back_under_a_transfer(hosts):
    transfer = Transfer(hosts)
    for address in ADDRESSES:
        to = f"{address}:{7460 + ADDRESSES.index(address)}"
        assert "Blackout: " in finish(hosts[0].freeflow("migrate", "default-count-in", "--to", to))
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


def cards_up(host):
    return [card["up"] for card in host.status()["hosts"][0]["cards"]]


def sent_by_second_hosts_cards():
    return [int(Path(f"/sys/class/net/end{n}/statistics/tx_bytes").read_text()) for n in [2, 4]]


@long_on_softroce
@pytest.mark.parametrize("hosts", [2], indirect=True)
def test_each_of_two_devices_carries_its_own_rail_and_a_rate_holds_for_their_sum(hosts):
    rails.check_traffic_stays_on_its_rail(hosts, sent_by_second_hosts_cards)
    rails.check_a_rate_holds_for_the_sum(hosts, sent_by_second_hosts_cards, 100_000)


@pytest.mark.parametrize("hosts", [2], indirect=True)
@long_on_softroce
def test_a_device_whose_link_is_down_leaves_the_other_working(hosts):
    transfer = Transfer(hosts)
    shell("ip link set end3 down")
    wait_until(lambda: cards_up(hosts[0]) == [True, False], "the port to go down")
    transfer.assert_it_moves(10)
    shell("ip link set end3 up")
    wait_until(lambda: all(cards_up(hosts[0]) + cards_up(hosts[1])), "the ports")
    transfer.assert_it_ends_whole()
    rails.serve_on(hosts, [1, 1], "10.79.0")


def test_rdma_cm_connects_containers_across_the_link(hosts):
    shell = Shell(hosts)
    assert "rdma-ping-99: " in shell.run(recipe("RDMA-CM"))
    assert shell.counters("requests") == [4 * 100, 2 * 100]


def test_no_datagram_is_lost_to_a_receive_that_was_posted_just_in_time(hosts):
    peers, _ = connect_across(hosts, ["ping", "pong"], 20_000 if LONG else 4_000)
    assert [findings(peer)["wrong"] for peer in peers] == [0, 0]


def test_another_tenants_qp_numbers_and_keys_reach_nothing(hosts):
    check_isolation(*hosts)


def test_an_address_that_another_host_has_is_refused(hosts):
    idle(hosts[0], ip="10.77.0.1")
    output, _ = hosts[1].start(["true"], ip="10.77.0.1").communicate()
    assert f"on the host {ADDRESSES[0]}" in output


@long_on_softroce
def test_stock_perftest_runs_between_containers_on_their_hosts_networks(hosts):
    shell(
        """
        ip netns add one
        ip netns add two
        ip link add eth0 netns one type veth peer name eth0 netns two
        ip -n one address add 10.97.0.1/24 dev eth0
        ip -n two address add 10.97.0.2/24 dev eth0
        for name in one two; do ip -n $name link set eth0 up; done"""
    )

    def start(host, namespace, *words):
        run = [host.tree / "bin/freeflow", "run", "--", *words]
        return host.spawn(["nsenter", f"--net=/run/netns/{namespace}", *run])

    def run():
        server = start(hosts[0], "one", "ib_send_bw", "-n", 50)
        wait_for_listener(server, 18515)
        return finish_pair(server, start(hosts[1], "two", "ib_send_bw", "-n", 50, "10.97.0.1"))

    assert perftest.rows(calibrated(run)[1])


def test_a_killed_program_or_router_gives_its_peer_retry_exceeded_and_a_new_router_serves(hosts):
    (stream, sleeper), _ = connect_across(hosts, ["stream", "sleep"])
    os.kill(program_pid(sleeper), signal.SIGKILL)
    assert findings(stream)["first"] == RETRY_EXCEEDED

    (stream, sleeper), _ = connect_across(hosts, ["stream", "sleep"], subnet="10.77.2")
    os.kill(hosts[1].router_pid(), signal.SIGKILL)
    assert findings(stream)["first"] == RETRY_EXCEEDED
    assert findings(sleeper)["fatal"] == 1

    up(hosts[1], 2, hosts[0].scratch / "token")
    wait_until(lambda: all(map(linked, hosts)), "the routers to meet again")
    peers, _ = connect_across(hosts, ["ping", "pong"], 10, subnet="10.77.3")
    assert [findings(peer)["wrong"] for peer in peers] == [0, 0]


def test_containers_see_the_port_go_down_and_up():
    shell("ip link add wire5 up type dummy; ip address add 10.96.0.1/24 dev wire5")
    shell("rdma link add rxe5 type rxe netdev wire5")
    with Host(TREE, nic="rxe:rxe5") as host:
        watcher = host.start(["ibv_asyncwatch"])
        watcher.stdout.readline()
        for state, event, shown in [("down", "PORT_ERR", "DOWN"), ("up", "PORT_ACTIVE", "ACTIVE")]:
            shell(f"ip link set wire5 {state}")
            assert f"IBV_EVENT_{event}" in watcher.stdout.readline()
            assert host.shows_port(shown)


@long_on_softroce
def test_new_connections_work_after_the_address_has_come_back_in_another_gid_slot(hosts):
    def slots():
        gids = Path("/sys/class/infiniband/rxe1/ports/1/gids").glob("?")
        return [slot.name for slot in gids if slot.read_text().endswith("ffff:0a62:0001\n")]

    connect_across(hosts, ["sleep", "stream"])  # the sleeper's QP holds on to the slot
    before = slots()
    shell(f"ip link set end1 down; ip address del {ADDRESSES[0]}/24 dev end1")
    wait_until(lambda: hosts[0].shows_port("DOWN"), "the port to go down")
    shell(f"ip address add {ADDRESSES[0]}/24 dev end1; ip link set end1 up")
    wait_until(
        lambda: hosts[0].shows_port("ACTIVE") and all(map(linked, hosts)), "the port to come up"
    )
    assert slots() != before
    peers, _ = connect_across(hosts, ["ping", "pong"], 10, subnet="10.77.2")
    assert [findings(peer)["wrong"] for peer in peers] == [0, 0]


def test_reserved_huge_pages_work_on_soft_too():
    with Host(TREE) as host:
        program = Path("tests/verbs/verbs_tests").absolute()
        assert "[       OK ]" in finish(host.start([program, "--gtest_filter=*ReservedHuge*"]))
