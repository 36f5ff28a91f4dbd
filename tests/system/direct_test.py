"""`datapath: direct` on soft: what goes direct, and what the router still controls."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.system.idle import outcome
from tests.system.peers import (
    ask,
    check_isolation,
    connect,
    findings,
    paths,
    program_pid,
)
from tests.system.pyverbs_outcomes import outcomes
from tests.system.transfer import Transfer
from tools.harness.cluster import Cluster
from tools.harness.host import Host, finish, wait_until

TREE = Path("tools/installed")
RETRY_EXCEEDED = 12
SENDER, RECEIVER = "default-count-out", "default-count-in"


@pytest.fixture
def host():
    with Host(TREE, direct=True) as made:
        yield made


def apply(host, **tenant):
    host.apply(json.dumps({"tenants": [{"name": "default", "datapath": "direct", **tenant}]}))


def routed_part(host, transfer):
    """Of the requests that the transfer makes next."""
    before = host.container(SENDER)
    transfer.assert_it_moves(5000)
    after = host.container(SENDER)
    routed, direct = (after[name] - before[name] for name in ["requests", "self_reported_requests"])
    assert direct >= 0
    return routed / (routed + direct)


def test_a_transfer_goes_direct_and_says_so(host):
    transfer = Transfer([host, host])
    assert routed_part(host, transfer) < 0.5
    assert paths(host) == {(name, "direct", "both ends are direct") for name in [SENDER, RECEIVER]}
    assert "direct: both ends are direct" in finish(host.freeflow("connections"))
    transfer.assert_it_ends_whole()


def test_a_routed_peer_keeps_both_ends_routed_and_maps_nothing(host):
    apply(host, containers=[{"name": RECEIVER, "datapath": "routed"}])
    transfer = Transfer([host, host])
    assert routed_part(host, transfer) == 1
    assert paths(host) == {
        (SENDER, "routed", "its peer is routed"),
        (RECEIVER, "routed", "its policy is routed"),
    }
    assert "freeflow-export" not in Path(f"/proc/{program_pid(transfer.receiver)}/maps").read_text()
    transfer.assert_it_ends_whole()


def test_memory_that_could_not_be_taken_back_stays_routed(host):
    transfer = Transfer([host, host], wrapper=["env", "TEST_BUFFER_FOLDER=/dev/shm"])
    transfer.assert_it_moves()
    assert host.container(SENDER)["self_reported_bytes"] == 0
    transfer.assert_it_ends_whole()


def test_the_policy_moves_a_transfer_between_the_paths(host):
    transfer = Transfer([host, host])
    for _ in range(3):
        apply(host, datapath="routed")
        wait_until(lambda: routed_part(host, transfer) == 1, "the routed path")
        wait_until(lambda: host.container(SENDER)["exposed_to_denied_peer"] is False, "a new arena")
        apply(host)
        wait_until(lambda: routed_part(host, transfer) < 0.5, "the direct path")
    transfer.assert_it_ends_whole()


def test_a_restart_keeps_connections_direct(host):
    transfer = Transfer([host, host])
    for _ in range(5):
        counted = host.container(SENDER)["self_reported_bytes"]
        finish(host.freeflow("restart"))
        assert host.container(SENDER)["self_reported_bytes"] >= counted
        wait_until(lambda: routed_part(host, transfer) < 0.5, "the direct path")
    transfer.assert_it_ends_whole()


def test_a_peer_that_migrates_away_is_routed_and_direct_again_when_it_is_back():
    with Cluster(TREE) as cluster:
        near, far = cluster.hosts
        apply(near)
        transfer = Transfer([near, near])
        for host, reason in [(far, "its peer is on another host"), (near, "both ends are direct")]:
            finish(near.freeflow("migrate", RECEIVER, "--to", host.address))
            transfer.assert_it_moves()
            assert {why for _, _, why in paths(near)} == {reason}
        wait_until(lambda: routed_part(near, transfer) < 0.5, "the direct path")
        transfer.assert_it_ends_whole()


def test_another_tenant_is_out_of_reach(host):
    host.apply("tenants: [{name: red, datapath: direct}, {name: blue, datapath: direct}]")
    check_isolation(host, host)


def test_apply_refuses_a_rate_that_direct_would_void(host):
    (host.scratch / "p.yaml").write_text("tenants: [{name: a, datapath: direct, rate: 1Gbit}]")
    status, output = outcome(host.freeflow("apply", "-f", "p.yaml"))
    assert (status, 'would void the rate of the tenant "a"' in output) == (1, True)


@pytest.mark.parametrize("restarts", [False, True])
def test_after_a_revocation_a_peer_that_keeps_its_mappings_reaches_nothing(host, restarts):
    keeper, watcher = connect(host, "keep-mappings", "watch")
    assert ask(keeper) == ask(watcher) > 0
    if restarts:
        finish(host.freeflow("restart"))
    apply(host, rules=[{"action": "deny"}])
    name = "watch-10.77.1"
    wait_until(lambda: host.container(name)["denials"] > 0, "the rule to apply")
    wait_until(lambda: host.container(name)["exposed_to_denied_peer"] is False, "a new arena")
    assert ask(keeper) > 0
    assert ask(watcher) == 0


def test_a_revocation_stops_one_transfer_and_leaves_another_whole(host):
    policy = "tenants: [{name: b, datapath: direct}, {name: default, datapath: direct, rules: %s}]"
    host.apply(policy % "[{action: allow}]")
    stopped, other = Transfer([host, host]), Transfer([host, host], tenant="b")
    host.apply(policy % "[{action: deny}]")
    stopped.assert_it_was_stopped()
    other.assert_it_moves()
    other.assert_it_ends_whole()


@pytest.mark.parametrize("seed", range(0, 3000, 1000))
def test_garbage_in_all_that_a_container_maps_crashes_nobody_and_reaches_no_stranger(host, seed):
    strangers = Transfer([host, host], ips=["10.77.2.1", "10.77.2.2"])
    router = host.router_pid()
    scribbler, peer = connect(host, "scribble-on-all", "persist", seed)
    print(file=scribbler.stdin, flush=True)
    assert findings(scribbler)["pages"] > 70
    finish(peer)
    assert host.router_pid() == router
    strangers.assert_it_moves()
    strangers.assert_it_ends_whole()


@pytest.mark.parametrize("killed", ["sender", "receiver"])
def test_an_end_that_is_killed_in_a_transfer_leaves_nothing_behind(host, killed):
    strangers = Transfer([host, host], ips=["10.77.2.1", "10.77.2.2"])
    router = Path(f"/proc/{host.router_pid()}/maps")
    mapped = router.read_text().count("memfd:")
    stream, peer = connect(host, "stream", "persist")
    wait_until(lambda: host.container("stream-10.77.1")["self_reported_bytes"], "direct writes")
    os.kill(program_pid(peer if killed == "receiver" else stream), signal.SIGKILL)
    if killed == "receiver":
        assert findings(stream)["first"] == RETRY_EXCEEDED
    else:
        finish(peer)
    wait_until(lambda: router.read_text().count("memfd:") == mapped, "their memory to go")
    strangers.assert_it_ends_whole()


def test_a_sender_that_is_stopped_in_a_write_does_not_keep_its_peer_from_ending(host):
    stream, peer = connect(host, "stream", "persist")
    os.kill(program_pid(stream), signal.SIGSTOP)
    finish(peer)
    os.kill(program_pid(stream), signal.SIGCONT)
    assert findings(stream)["misordered"] == 0


def test_rdma_cores_suite_passes_as_on_the_routed_path(host):
    def results(on):
        return {name: test["outcome"] for name, test in outcomes(on, on.start).items()}

    with Host(TREE) as routed:
        expected = results(routed)
    assert "failed" not in expected.values()
    assert results(host) == expected
    assert host.status()["hosts"][0]["self_reported_requests"] > 100
