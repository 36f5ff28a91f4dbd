"""Hosts with several cards."""

import json
import os
import re
import socket
from pathlib import Path

import pytest

from tests.system import rails
from tests.system.idle import outcome
from tests.system.monitoring import samples
from tests.system.transfer import Transfer
from tools.harness.host import finish, free_port, wait_until

DEVICES = "/sys/class/infiniband"


def counters_of(host):
    return lambda: [card.sent_bytes() for card in host.cards]


def devices_of(host):
    return re.findall(r"rxe_ff\d+", outcome(host.start(["ibv_devices"]))[1])


def cards_of(host):
    return host.status()["hosts"][0]["cards"]


@pytest.mark.parametrize("infiniband", [False, True])
def test_each_cards_counters_show_its_own_rails_bytes(two_hosts, infiniband):
    hosts = two_hosts("--shards=2", cards=2, infiniband=infiniband).hosts
    rails.check_traffic_stays_on_its_rail(hosts, counters_of(hosts[1]))
    for host, field in zip(hosts, ["receive_bytes", "transmit_bytes"], strict=True):
        assert [card[field] >> 20 for card in cards_of(host)] == [1, 2]


def test_a_tenants_rate_holds_for_the_sum(two_hosts):
    hosts = two_hosts(cards=2).hosts
    rails.check_a_rate_holds_for_the_sum(hosts, counters_of(hosts[1]), 250_000)


def test_programs_on_different_rails_reach_each_other_where_the_fabric_allows(two_hosts):
    rails.serve_on(two_hosts(cards=2).hosts, [0, 1], "10.79.0")


def test_rules_and_quotas_cover_every_card(two_hosts):
    hosts = two_hosts(cards=2).hosts
    transfer = Transfer(hosts, wrapper=rails.on_rail(1))
    hosts[0].apply("tenants: [{name: default, rules: [{action: deny}], quota: {qps: 1}}]")
    transfer.assert_it_was_stopped()
    hosts[0].start(["ibv_rc_pingpong", "-d", "rxe_ff0"], name="first")
    wait_until(lambda: (hosts[0].container("first") or {}).get("qps"), "the first QP")
    status, output = outcome(hosts[0].start(["ibv_rc_pingpong", "-d", "rxe_ff1", "-p", 1]))
    assert (status, "quota of QPs" in output) == (1, True)


def test_transfers_on_both_rails_outlast_restarts_and_migrations(two_hosts):
    hosts = two_hosts(cards=2).hosts
    transfers = [Transfer(hosts, f"t{rail}", wrapper=rails.on_rail(rail)) for rail in [0, 1]]
    finish(hosts[0].freeflow("restart"))
    status, output = outcome(hosts[0].freeflow("restart", "--nic=mlx5:mlx5_0"))
    assert (status, "has rxe_ff1 open, and the host has no card" in output) == (1, True)
    for host in hosts:
        finish(hosts[0].freeflow("migrate", "t1-count-in", "--tenant=t1", "--to", host.address))
        for transfer in transfers:
            transfer.assert_it_moves(10)
    connections = json.loads(finish(hosts[0].freeflow("connections", "--json")))["connections"]
    assert {(one["tenant"], one["device"]) for one in connections} == {
        ("t0", "rxe_ff0"),
        ("t1", "rxe_ff1"),
    }
    for transfer in transfers:
        transfer.assert_it_ends_whole()


@pytest.mark.parametrize("failing", [0, 1])
def test_one_cards_failure_leaves_the_other_working(two_hosts, failing):
    hosts = two_hosts("--shards=2", cards=2).hosts
    other = 1 - failing
    transfer = Transfer(hosts, "blue", wrapper=rails.on_rail(other))
    watcher = hosts[0].start(["ibv_asyncwatch", "-d", f"rxe_ff{failing}"])
    watcher.stdout.readline()
    hosts[0].cards[failing].set_dead(True)
    assert "IBV_EVENT_DEVICE_FATAL" in outcome(watcher)[1]
    wait_until(lambda: devices_of(hosts[0]) == [f"rxe_ff{other}"], "the device to go")
    assert [card["up"] for card in cards_of(hosts[0])] == [other == 0, other == 1]
    rails.serve_on(hosts, [0, other], "10.79.0")
    transfer.assert_it_moves(10)

    hosts[0].cards[failing].set_dead(False)
    wait_until(lambda: len(devices_of(hosts[0])) == 2, "the device to come back")
    wait_until(lambda: hosts[0].status()["hosts"][0]["peers"][0]["linked"], "the link")
    rails.serve_on(hosts, [failing, failing], "10.79.1")
    transfer.assert_it_ends_whole()


def test_a_card_whose_port_is_down_at_the_start_keeps_its_rail(host):
    first, _ = host.machine.add_card(), host.machine.add_card()
    first.set_link(False)
    address = f"127.0.0.1:{free_port()}"
    output = finish(host.freeflow("up", "--nic=mlx5:mlx5_0,mlx5:mlx5_1", "--metrics", address))
    assert "warning: mlx5:mlx5_0 does not work: port 1 is down" in output
    assert "port 1 is down" in finish(host.freeflow("status"))
    assert devices_of(host) == ["rxe_ff1"]
    up = [samples(address)[f'freeflow_card_up{{device="rxe_ff{rail}"}}'] for rail in [0, 1]]
    assert (up, samples(address)["freeflow_router_ready"]) == ([0, 1], 1)
    first.set_link(True)
    wait_until(lambda: devices_of(host) == ["rxe_ff0", "rxe_ff1"], "the device")


def test_sysfs_follows_a_port_down_and_up(host):
    card = host.machine.add_card()
    finish(host.freeflow("up", "--nic=mlx5:all"))
    shell = host.start(["sh"])

    def state():
        print(f"cat {DEVICES}/rxe_ff0/ports/1/state", file=shell.stdin, flush=True)
        return shell.stdout.readline()

    for is_up, text in [(True, "4: ACTIVE\n"), (False, "1: DOWN\n"), (True, "4: ACTIVE\n")]:
        card.set_link(is_up)
        wait_until(lambda wanted=text: state() == wanted, text)


def test_all_takes_the_active_cards_of_one_network_in_order(host):
    cards = [host.machine.add_card(infiniband=index != 1) for index in range(13)]
    cards[1].lane_speed = 4
    cards[1].publish()
    cards[2].set_link(False)
    finish(host.freeflow("up", "--nic=mlx5:all"))
    assert [card["nic"] for card in cards_of(host)] == [
        f"mlx5:mlx5_{index}:1:0" for index in [0, *range(3, 13)]
    ]
    assert devices_of(host) == [f"rxe_ff{rail}" for rail in range(11)]


@pytest.mark.parametrize(
    "nic, fix",
    [
        ("mlx5:mlx5_0,mlx5:mlx5_9", "this host has"),
        ("mlx5:mlx5_0,mlx5:mlx5_0", "name each card once"),
        ("mlx5:mlx5_0,mlx5:mlx5_0:1", "name each card once"),
        ("mlx5:mlx5_0,rxe:rxe0", "cards of one kind"),
    ],
)
def test_a_wrong_list_of_cards_is_refused_with_its_fix(host, nic, fix):
    host.machine.add_card()
    status, output = outcome(host.freeflow("up", f"--nic={nic}"))
    assert (status, fix in output) == (1, True), output


def test_each_device_has_its_own_gid_and_its_cards_place_and_shards_sit_there(host):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    cards = [host.machine.add_card() for _ in cpus]
    for node, card in enumerate(cards):
        card.place_on(node, cpus[node])
    cards[1].lane_speed = 128
    cards[1].publish()
    finish(host.freeflow("up", "--nic=mlx5:mlx5_0, mlx5_1", "--shards=2"))

    def read(command):
        return finish(host.start(["sh", "-c", command], ip="10.77.0.1")).split()

    for rail, card in enumerate(cards):
        device = f"{DEVICES}/rxe_ff{rail}"
        assert read(f"cat {device}/device/numa_node {device}/ports/1/gids/0") == [
            str(rail),
            f"fe80:0000:0000:0000:000{rail}:5efe:0a4d:0001",
        ]
        # As NCCL does.
        script = (
            "import ctypes, os; libc = ctypes.CDLL(None); libc.realpath.restype = ctypes.c_char_p;"
            f"path = libc.realpath(b'{device}/device', None).decode();"
            "print(os.path.basename(path), os.path.realpath(path + '/subsystem').split('/')[-1])"
        )
        assert read(f'python3 -c "{script}"') == [card.pci_address, "pci"]
    assert read("ibv_devinfo -v | grep active_speed | cut -d: -f2")[::3] == ["25.0", "100.0"]
    assert len(set(read("ibv_devices | grep -o '0246.*'"))) == 2
    placed_by_ucx = read("ucx_info -d 2>/dev/null | grep -o 'System device: rxe_ff.' | sort -u")[
        2::3
    ]
    assert placed_by_ucx == ["rxe_ff0", "rxe_ff1"]
    allowed = {
        (task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name))
        for task in Path(f"/proc/{host.router_pid()}/task").iterdir()
    }
    assert [allowed[f"ffr-shard-{shard}"] for shard in [0, 1]] == [{cpu} for cpu in cpus]


def test_each_device_counts_its_own_bytes(host):
    for _ in range(2):
        host.machine.add_card()
    finish(host.freeflow("up", "--nic=mlx5:all"))
    pingpong = "ibv_rc_pingpong -d rxe_ff1 -g 1 -n 100 -s 4096"
    script = f"""
        {pingpong} & until {pingpong} localhost; do sleep .1; done; wait
        until grep -qx 204800 {DEVICES}/rxe_ff1/ports/1/counters/port_rcv_data; do sleep .1; done
        cat {DEVICES}/rxe_ff?/ports/1/counters/port_xmit_data"""
    output = finish(host.start(["sh", "-c", script], ip="10.77.0.1"), seconds=60)
    assert output.split()[-2:] == ["0", "204800"]


def test_a_pod_has_only_the_rails_that_it_asked_for_and_rdma_cm_on_the_first(host):
    cards = [host.machine.add_card() for _ in range(3)]
    finish(host.freeflow("up", "--nic=mlx5:all"))
    # As the node agent writes it.
    record = {"version": 1, "id": "a" * 32, "name": "pod", "tenant": "default", "rails": 0b110}
    record.update(addresses=["127.0.0.1"], interface="lo")
    folder = host.folder / "attachments" / record["id"]
    folder.mkdir(parents=True)
    folder.with_suffix(".json").write_text(json.dumps(record))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as router:
        router.connect(str(host.folder / "router.sock"))
        router.send(json.dumps({"version": 1, "op": "attach", "id": record["id"]}).encode())
        assert "error" not in json.loads(router.recv(4096))

    def in_pod(*command):
        variables = [f"FREEFLOW_CONTAINER={folder}", f"LD_PRELOAD={host.tree}/lib/libffl.so"]
        return host.spawn(["env", *variables, *command])

    assert re.findall(r"rxe_ff\d+", finish(in_pod("ibv_devices"))) == ["rxe_ff1", "rxe_ff2"]
    assert outcome(in_pod("ibv_devinfo", "-d", "rxe_ff0"))[0] != 0
    server = in_pod("rping", "-s", "-C", "10")
    wait_until(lambda: host.container("pod")["cm_listeners"], "the listener")
    finish(in_pod("rping", "-c", "-V", "-C", "10", "-a", "127.0.0.1"))
    finish(server)
    assert [card.sent_bytes() > 1000 for card in cards] == [False, True, False]
