"""`datapath: direct` between two routers, each on a model card of its own."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.system.idle import outcome
from tests.system.peers import (
    PEER,
    ask,
    check_isolation,
    connect_across,
    findings,
    paths,
    program_pid,
)
from tests.system.pyverbs_outcomes import outcomes
from tests.system.transfer import Transfer
from tools.harness.host import finish, wait_until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can lend queues")

SENDER, RECEIVER = "default-count-out", "default-count-in"
LENT = ("direct", "its library has the card's queues")
FLUSHED, RETRY_EXCEEDED = 5, 12


def apply(host, **tenant):
    names = ["default", "red", "blue"]
    tenants = [{"name": name, "datapath": "direct", **tenant} for name in names]
    host.apply(json.dumps({"tenants": tenants}))


@pytest.fixture
def hosts(two_hosts):
    made = two_hosts().hosts
    apply(made[0])
    return made


@pytest.fixture
def lone(host):
    host.machine.add_card()
    finish(host.freeflow("up", "--nic=mlx5"))
    return host


def test_the_wqes_are_those_of_the_stock_provider(host):
    host.machine.add_card()
    assert "[  PASSED  ] 3 tests" in host.run(
        *host.machine.preload(), Path("tests/mlx5/wqes_tests").absolute()
    )


def test_every_byte_crosses_the_wire_and_the_routers_carry_none(hosts):
    peers, _ = connect_across(hosts, ["request-every-size", "serve-every-size"], 1 << 18)
    assert [findings(peer) for peer in peers] == [{"wrong": 0, "largest": 1 << 18}] * 2
    wait_until(lambda: not hosts[0].status()["containers"], "the containers to go")
    reports = hosts[0].status()["hosts"]
    assert sum(report["self_reported_bytes"] for report in reports) > 1 << 18
    assert [report["requests"] for report in reports] == [0, 0]
    check_isolation(*hosts)


@pytest.mark.parametrize("routed", [None, SENDER, RECEIVER])
def test_a_transfer_stays_direct_over_restarts_and_migrations(hosts, routed):
    apply(hosts[0], containers=[{"name": routed, "datapath": "routed"}] if routed else [])
    transfer = Transfer(hosts)
    for host in hosts * 3:
        finish(host.freeflow("restart"))
        transfer.assert_it_moves(10)
    for host in hosts:
        finish(hosts[0].freeflow("migrate", RECEIVER, "--to", host.address))
        transfer.assert_it_moves(10)
    assert paths(hosts[0]) == {
        (name, *(("routed", "its policy is routed") if name == routed else LENT))
        for name in [SENDER, RECEIVER]
    }
    transfer.assert_it_ends_whole()


def test_the_policy_takes_lent_queues_back_at_once_and_a_restart_lends_them_again(hosts):
    def datapaths():
        return [path for _, path, _ in paths(hosts[0])]

    transfer = Transfer(hosts)
    apply(hosts[0], datapath="routed")
    wait_until(lambda: datapaths() == ["routed"] * 2, "the routed path")
    transfer.assert_it_moves(10)
    assert hosts[0].container(SENDER)["requests"] > 0
    apply(hosts[0])
    for host in hosts:
        finish(host.freeflow("restart"))
    transfer.assert_it_moves(10)
    assert datapaths() == ["direct"] * 2
    transfer.assert_it_ends_whole()


def test_a_restart_takes_direct_programs_from_the_card_to_soft_but_not_from_soft(lone):
    apply(lone)
    from_card = Transfer([lone, lone])
    finish(lone.freeflow("restart", "--nic=soft"))
    from_card.assert_it_moves()
    from_card.assert_it_ends_whole()
    wait_until(lambda: not lone.status()["containers"], "the containers to go")
    from_soft = Transfer([lone, lone])
    status, output = outcome(lone.freeflow("restart", "--nic=mlx5"))
    assert (status, "uses the direct path of the soft NIC" in output) == (1, True), output
    from_soft.assert_it_moves()
    from_soft.assert_it_ends_whole()


def test_bound_windows_and_a_waiting_message_outlast_a_restart(lone):
    apply(lone)
    program = lone.start([PEER, "last"], name="last")
    assert program.stdout.buffer.raw.read(6) == b"ready\n"
    assert ("last", "direct", "its SRQ's receives are routed") in paths(lone)
    finish(lone.freeflow("restart"))
    assert finish(program, text="\n").split() == ["failures=0", "bytes=24"]


def test_a_stopped_peer_holds_up_a_restart_unless_that_is_forced(hosts):
    strangers = Transfer(hosts, ips=["10.77.2.1", "10.77.2.2"])
    (stream, sleeper), _ = connect_across(hosts, ["stream", "sleep"])
    os.kill(program_pid(sleeper), signal.SIGSTOP)
    status, output = outcome(hosts[0].freeflow("restart"))
    assert (status, "did not come to rest" in output) == (1, True), output
    finish(hosts[0].freeflow("restart", "--force"))
    assert findings(stream)["first"] == FLUSHED
    strangers.assert_it_moves(10)
    strangers.assert_it_ends_whole()


def test_after_a_revocation_a_container_that_ignores_its_library_moves_no_byte(hosts):
    (ringer, watcher), _ = connect_across(hosts, ["ring-the-card", "watch"])
    assert ask(watcher) == 8
    ask(ringer)
    wait_until(lambda: ask(watcher) > 0, "the write behind the library's back")
    apply(hosts[0], rules=[{"action": "deny"}])

    def states():
        listed = json.loads(finish(hosts[0].freeflow("connections", "--json")))["connections"]
        return {item["state"] for item in listed if item["type"] == "RC"}

    wait_until(lambda: states() <= {"ERR"}, "the connection to fail")
    sent = hosts[0].card.sent_bytes()
    ask(watcher)
    for _ in range(5):
        ask(ringer)
        states()
    assert (hosts[0].card.sent_bytes(), ask(watcher)) == (sent, 0)


@pytest.mark.parametrize("seed", [0, 1000])
def test_garbage_in_the_cards_queues_harms_neither_the_router_nor_a_stranger(hosts, seed):
    strangers = Transfer(hosts, ips=["10.77.2.1", "10.77.2.2"])
    router = hosts[0].router_pid()
    (scribbler, peer), _ = connect_across(hosts, ["scribble-on-all", "persist"], seed)
    # Its own library may not survive that.
    scribbler.communicate("\n")
    finish(peer)
    strangers.assert_it_moves(10)
    strangers.assert_it_ends_whole()
    assert hosts[0].router_pid() == router


def test_a_container_that_is_killed_in_a_transfer_leaves_nothing_behind(hosts):
    routers = [Path(f"/proc/{report['pid']}/maps") for report in hosts[0].status()["hosts"]]
    idle = [maps.read_text().count("memfd:") for maps in routers]
    (stream, sleeper), _ = connect_across(hosts, ["stream", "sleep"])
    os.kill(program_pid(sleeper), signal.SIGKILL)
    assert findings(stream) == {
        "first": RETRY_EXCEEDED,
        "misordered": 0,
        "later_not_flushed": 0,
        "fatal": 0,
    }
    wait_until(
        lambda: [maps.read_text().count("memfd:") for maps in routers] == idle, "their memory to go"
    )


def test_without_a_router_requests_are_flushed_and_the_keeper_ends(lone):
    apply(lone)
    (stream, sleeper), _ = connect_across([lone, lone], ["stream", "sleep"])
    router = lone.router_pid()
    children = " ".join(
        task.read_text() for task in Path(f"/proc/{router}/task").glob("*/children")
    )
    [keeper] = [Path(f"/proc/{pid}/cmdline") for pid in children.split()]
    assert "card-keeper" in keeper.read_text()
    os.kill(router, signal.SIGKILL)
    assert findings(stream) == {
        "first": FLUSHED,
        "misordered": 0,
        "later_not_flushed": 0,
        "fatal": 1,
    }
    assert findings(sleeper)["unflushed"] == 0
    wait_until(lambda: not keeper.exists() or not keeper.read_text(), "the keeper to end")


def test_a_container_has_a_filter_and_keeps_no_descriptor_of_the_device(lone):
    apply(lone)
    (stream, _), _ = connect_across([lone, lone], ["stream", "sleep"])
    process = Path(f"/proc/{program_pid(stream)}")
    filters = [
        int(path.read_text().split("Seccomp_filters:")[1].split()[0])
        for path in [process / "status", Path("/proc/self/status")]
    ]
    assert filters[0] == filters[1] + 1
    assert "model-doorbells" in (process / "maps").read_text()
    assert not any("model-doorbells" in os.readlink(fd) for fd in (process / "fd").iterdir())


def test_rdma_cores_suite_passes_as_on_the_routed_path(lone):
    def results():
        return {name: test["outcome"] for name, test in outcomes(lone, lone.start).items()}

    expected = results()
    assert "failed" not in expected.values()
    apply(lone)
    assert results() == expected
    assert lone.status()["hosts"][0]["self_reported_requests"] > 100
