"""A router with several shard threads. It also runs on SoftRoCE."""

import json
import os
import time
from pathlib import Path

import pytest

from tests.system.balance import BULK, check_that_a_tenant_moves, shards_of
from tests.system.idle import idle, outcome
from tests.system.marks import soft_only
from tests.system.peers import check_isolation
from tests.system.transfer import Transfer
from tools.harness.host import finish, wait_until
from tools.harness.load import Load, gigabits
from tools.harness.recipes import Shell, pair

WRITES = ["ib_write_bw", "-s", 1000]


@pytest.fixture
def sharded(host):
    finish(host.freeflow("down"))
    finish(host.freeflow("up", "--name=h", "--nic", host.nic, "--shards=2"))
    return host


def shards_in_use(host):
    return sorted(container["shard"] for container in host.status()["containers"])


def assert_they_share_the_cap(loads):
    rates = gigabits(loads, 0.5)
    assert min(rates) > 0
    assert sum(rates) < 1.2 * 0.008


def shard_cpus(host):
    tasks = Path(f"/proc/{host.router_pid()}/task").iterdir()
    cpus = {
        (task / "comm").read_text().strip(): os.sched_getaffinity(int(task.name)) for task in tasks
    }
    return [cpus[name] for name in sorted(cpus) if name.startswith("ffr-shard-")]


def test_a_transfer_between_shards_outlasts_changes_of_their_number(sharded):
    transfer = Transfer([sharded, sharded])
    assert shards_in_use(sharded) == [0, 1]
    for count in [3, 1]:
        finish(sharded.freeflow("restart", "--shards", count))
        assert len(sharded.status()["hosts"][0]["shards"]) == count
        transfer.assert_it_moves(10)
    transfer.assert_it_ends_whole()


def test_stock_datagrams_and_rdma_cm_cross_shards(sharded):
    assert "100 iters" in sharded.run_pair(["ibv_ud_pingpong", "-g", 1, "-c", "-e", "-n", 100])[1]
    rping = "rping -V -v -C 10 -a 10.0.0.1"
    assert "rdma-ping-9" in Shell([sharded]).run(pair(f"{rping} -s", f"{rping} -c"))


@soft_only
def test_stock_perftest_and_multicast_cross_shards(sharded):
    for program in ["ib_send_bw", "ib_write_bw", "ib_read_bw", "ib_atomic_bw"]:
        assert "BW average" in sharded.run_pair([program, "-F"])[1]
    mckey = "mckey -m 239.1.1.1 -C 10"
    output = Shell([sharded]).run(pair(f"{mckey} -b 10.0.0.1", f"{mckey} -b 10.0.0.2 -s"))
    assert output.count("return status 0") == 2


@soft_only
def test_tenants_stay_apart_across_shards(sharded):
    check_isolation(sharded, sharded)


@soft_only
def test_a_revoked_rule_stops_a_transfer_between_shards(sharded):
    transfer = Transfer([sharded, sharded])
    assert len(json.loads(finish(sharded.freeflow("connections", "--json")))["connections"]) == 2
    sharded.apply("tenants: [{name: default, rules: [{action: deny}]}]")
    transfer.assert_it_was_stopped()


@soft_only
def test_a_quota_holds_for_verbs_that_wait_for_the_control_rate_on_several_shards(sharded):
    sharded.apply("tenants: [{name: default, quota: {qps: 1, control_rate: 2/s}}]")
    programs = [sharded.start(["ibv_rc_pingpong", "-g", 1], ip="auto") for _ in range(2)]
    wait_until(lambda: any(program.poll() is not None for program in programs), "a refusal")
    assert sum(container["qps"] for container in sharded.status()["containers"]) == 1


@soft_only
def test_a_tenants_quota_counts_every_shard(sharded):
    sharded.apply("tenants: [{name: default, quota: {qps: 1}}]")
    holder = sharded.start(["ibv_rc_pingpong", "-g", 1], name="a", ip="auto")
    wait_until(lambda: (sharded.container("a") or {}).get("qps"), "its QP")
    program = ["ibv_rc_pingpong", "-g", 1, "127.0.0.1"]
    assert "quota of QPs" in outcome(sharded.start(program, ip="auto"))[1]
    holder.kill()
    wait_until(lambda: not sharded.status()["containers"], "the containers to go")
    assert "Couldn't connect" in outcome(sharded.start(program, ip="auto"))[1]


@soft_only
def test_the_hosts_rate_holds_for_all_shards_together(sharded):
    loads = [Load(sharded, name, WRITES, tenant=name) for name in "ab"]
    assert shards_in_use(sharded) == [0, 0, 1, 1]
    sharded.apply("{unknown_tenants: allow, tenants: [], hosts: [{name: h, rate: 8Mbit}]}")
    assert_they_share_the_cap(loads)


@soft_only
def test_a_tenants_rate_holds_for_all_shards_together(sharded):
    # The shards take turns, so each has a sender.
    loads = [Load(sharded, "a", WRITES, own_ips=True)]
    idle(sharded, ip="auto")
    loads.append(Load(sharded, "b", WRITES, own_ips=True))
    assert {sharded.container(name)["shard"] for name in "ab"} == {0, 1}
    sharded.apply("tenants: [{name: default, rate: 8Mbit}]")
    assert_they_share_the_cap(loads)


@soft_only
def test_containers_leave_a_saturated_shard_with_their_connections(host):
    finish(host.freeflow("up"))
    check_that_a_tenant_moves(host, host)


@soft_only
def test_containers_that_a_move_could_harm_stay(host):
    finish(host.freeflow("up"))
    host.apply("{unknown_tenants: allow, tenants: [{name: a, quota: {qps: 100}}]}")
    Load(host, "datagrams", ["ib_send_bw", "-c", "UD", "-e"], "b")
    for tenant in "abc":
        Load(host, tenant, BULK, tenant)
    finish(host.freeflow("restart", "--shards=2"))
    wait_until(lambda: any(shards_of(host, tenant) == {1} for tenant in "abc"), "a move")
    assert [shards_of(host, tenant) for tenant in "abc"] == [{0}, {0}, {1}]


@soft_only
def test_each_thread_keeps_to_its_cpu(host):
    cpus = sorted(os.sched_getaffinity(0), reverse=True)[:2]
    finish(host.freeflow("up", "--shard-cpus", ",".join(map(str, cpus))))
    wait_until(lambda: shard_cpus(host) == [{cpu} for cpu in cpus], "the threads")
    for name in "abcd":
        idle(host, name=name, ip="auto")
    assert shards_in_use(host) == sorted(n % len(cpus) for n in range(4))
    finish(host.freeflow("restart", "--shards=1"))
    assert shard_cpus(host) == []


@soft_only
@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--shards=0"], "not in range"),
        (["--shards=17"], "not in range"),
        (["--shard-cpus=3-1"], "is not a list of CPUs"),
        (["--shards=2", "--shard-cpus=0"], "name one for each shard"),
        (["--shard-cpus=1023"], "CPU 1023 is offline"),
    ],
)
def test_bad_flags_are_refused_with_the_cause(host, flags, cause):
    status, output = outcome(host.freeflow("up", *flags))
    assert status != 0
    assert cause in output


@soft_only
def test_a_tenants_control_rate_counts_every_shard(sharded):
    sharded.apply("tenants: [{name: default, quota: {control_rate: 5/s}}]")
    start = time.monotonic()
    assert "1000 iters" in sharded.run_pair(["ibv_rc_pingpong", "-g", 1])[1]
    # Each end makes at least a PD, a region, a CQ and a QP, and changes the QP three times.
    assert time.monotonic() - start > (2 * 7 - 5) / 5
