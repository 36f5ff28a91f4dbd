"""Policies on one host, in SQLite."""

import json
import os
import signal
import time

import pytest

from tests.system.idle import idle, outcome
from tests.system.store_crashes import check_that_acknowledged_policies_survive
from tools.harness.host import finish, wait_until

POLICY = """\
tenants:
  - name: blue
    subnet: [10.1.0.0/16, "fd01::/64"]
    quota: {qps: 1024, memory: 8GiB}
    rules:
      - {action: allow, from: 10.1.1.0/24, to: 10.1.2.0/24}
"""


def exported(host):
    return finish(host.freeflow("export"))


def test_a_policy_outlasts_down_and_its_export_applies_as_no_change(host):
    assert host.apply(POLICY)["changes"] == ["tenant blue added", "unknown tenants denied"]
    finish(host.freeflow("backup", "--out", "backup.yaml"))
    finish(host.freeflow("down"))
    assert finish(host.freeflow("apply", "-f", "backup.yaml")) == "no change\n"
    assert host.apply(finish(host.freeflow("export", "--json")))["changes"] == []


def test_the_export_of_no_policy_brings_that_back(host):
    finish(host.freeflow("up"))
    before = exported(host)
    host.apply(POLICY)
    assert "the policy has no tenant default" in outcome(host.start(["true"]))[1]
    host.apply(before)
    finish(host.start(["true"]))


def test_a_bad_file_names_its_line_and_it_and_a_dry_run_change_nothing(host):
    file = host.scratch / "p.yaml"
    file.write_text(POLICY)
    assert "tenant blue added (dry run)" in finish(host.freeflow("apply", "-f", file, "--dry-run"))
    assert not host.folder.exists()
    host.apply(POLICY)
    before = exported(host)
    file.write_text(POLICY.replace("1024", "5") + "    rate: 10G\n")
    status, output = outcome(host.freeflow("apply", "-f", "p.yaml"))
    assert (status, 'p.yaml:7: rate "10G" is ambiguous' in output) == (1, True)
    file.write_text("tenants: []")
    assert "tenant blue removed" in finish(host.freeflow("apply", "-f", file, "--dry-run"))
    assert exported(host) == before


def test_acknowledged_policies_survive_kills_at_any_point(host):
    check_that_acknowledged_policies_survive(
        host, lambda: os.kill(host.orchestrator_pid(), signal.SIGKILL), rounds=20
    )


def test_auto_takes_the_lowest_free_address_of_each_subnet_across_a_crash(host):
    host.apply(POLICY)
    containers = [idle(host, tenant="blue", ip="auto", name=name) for name in "abc"]
    os.kill(host.orchestrator_pid(), signal.SIGKILL)
    containers[1].kill()
    containers[1].wait()
    for name in "de":
        idle(host, tenant="blue", ip="auto", name=name)
    found = {c["name"]: (c["address"], c["ipv6_address"]) for c in host.status()["containers"]}
    numbers = {"a": 1, "d": 2, "c": 3, "e": 4}
    assert found == {name: (f"10.1.0.{n}", f"fd01::{n}") for name, n in numbers.items()}
    assert "outside the subnet" in outcome(host.start(["true"], tenant="blue", ip="10.2.0.1"))[1]


def test_explain_judges_names_and_addresses_connections_and_datagrams(host):
    host.apply(POLICY + "  - name: red\n")
    for tenant, name, ip in [
        ("blue", "a", "10.1.1.1"),
        ("blue", "b", "10.1.2.1"),
        ("red", "c", "10.1.2.1"),
    ]:
        idle(host, tenant=tenant, name=name, ip=ip)

    def explain(*words):
        answer = json.loads(finish(host.freeflow("explain", "--json", *words)))
        return answer["allowed"], [step["rule"] for step in answer["directions"]]

    assert explain("b", "a") == (True, [None, 1])
    assert explain("b", "a", "--datagram") == (False, [None])
    assert explain("10.1.1.9", "10.1.3.1") == (False, [None, None])
    assert explain("a", "c") == (False, [])
    assert "name one with --tenant" in outcome(host.freeflow("explain", "10.1.2.1", "a"))[1]


@pytest.mark.parametrize(
    ("quota", "cause"),
    [
        ("qps: 0", "quota of QPs"),
        ("cqs: 0", "quota of CQs"),
        ("regions: 0", "quota of regions"),
        ("memory: 1KiB", "quota of memory"),
    ],
)
def test_a_containers_quota_stops_a_stock_program_and_no_other_container(host, quota, cause):
    host.apply(f"tenants: [{{name: default, containers: [{{name: a, quota: {{{quota}}}}}]}}]")
    program = ["ibv_rc_pingpong", "-g", 1, "127.0.0.1"]
    assert cause in outcome(host.start(program, name="a", ip="auto"))[1]
    assert "Couldn't connect" in outcome(host.start(program, name="b", ip="auto"))[1]


def test_control_verbs_past_their_rate_wait(host):
    host.apply("tenants: [{name: default, quota: {control_rate: 5/s}}]")
    start = time.monotonic()
    assert "1000 iters" in host.run_pair(["ibv_rc_pingpong", "-g", 1])[1]
    # Each end makes at least a PD, a region, a CQ and a QP, and changes the QP three times.
    assert time.monotonic() - start > (2 * 7 - 5) / 5


def test_the_fastpath_switch_of_a_container_goes_before_its_hosts(host):
    finish(host.freeflow("up", "--name=here"))

    def sleeps_of_the_router(policy):
        host.apply(policy)
        before = host.router_sleeps()
        # With no pauses, a slow router always finds more work.
        paced = ["--rate_limit=1000", "--rate_units=p", "--rate_limit_type=SW", "--burst_size=1"]
        host.run_pair(["ib_write_bw", "-s", 64, "-n", 1000, *paced])
        return host.router_sleeps() - before

    on = "{hosts: [{name: here, fastpath: on}], tenants: [{name: default%s}]}"
    assert sleeps_of_the_router(on % "") < 100
    assert host.status()["hosts"][0]["mode"] == "fastpath"
    off = ", containers: [{name: server, fastpath: off}, {name: client, fastpath: off}]"
    assert sleeps_of_the_router(on % off) > 100
    host.apply("tenants: []")
    wait_until(lambda: host.status()["hosts"][0]["mode"] == "adaptive", "the mode")
