"""The policy's limits reach the router. tests/sim checks how exact they are.

A busy machine makes a sender slower, so these check only that none is faster than it may be.
"""

import json

import pytest

from tests.system.idle import outcome
from tools.harness.host import finish, wait_until
from tools.harness.load import Load, gigabits

SIZE = 1000
CAP_GBITS = 0.008
LIMITS = {"rate": "8Mbit", "request_rate": "1000/s"}
WRITES = ["ib_write_bw", "-s", SIZE]


def policy(level, key):
    limit = {key: LIMITS[key.removeprefix("flow_")]}
    of = {name: limit if name == level else {} for name in ["host", "tenant", "container"]}
    tenant = {"name": "default", **of["tenant"], "containers": [{"name": "c", **of["container"]}]}
    return json.dumps({"hosts": [{"name": "h", **of["host"]}], "tenants": [tenant]})


def is_held(load):
    return 0 < gigabits([load], 0.2)[0] < 1.2 * CAP_GBITS


def test_each_limit_holds_a_running_program_until_it_is_lifted(host):
    finish(host.freeflow("up", "--name", "h"))
    load = Load(host, "c", WRITES)
    limits = [(level, key) for level in ["host", "tenant", "container"] for key in LIMITS]
    for level, key in [*limits, *(("container", f"flow_{key}") for key in LIMITS)]:
        host.apply(policy(level, key))
        assert is_held(load), (level, key)
    host.apply(policy(None, "rate"))
    wait_until(lambda: gigabits([load], 0.2)[0] > 2 * CAP_GBITS, "the load to speed up")


@pytest.mark.parametrize(("level", "held"), [("host", True), ("tenant", False)])
def test_round_robin_keeps_only_the_hosts_limit(host, level, held):
    finish(host.freeflow("up", "--name", "h", "--scheduler", "round-robin"))
    host.apply(policy(level, "rate"))
    assert is_held(Load(host, "c", WRITES)) == held


def test_an_unknown_scheduler_is_refused_with_the_known_ones(host):
    status, output = outcome(host.freeflow("up", "--scheduler", "fifo"))
    assert status != 0
    assert "fair-share" in output and "round-robin" in output


def test_applying_rates_weights_and_priorities_warns_of_nothing(host):
    policy = "tenants: [{name: a, rate: 1Gbit, weight: 2, containers: [{name: b, priority: high}]}]"
    assert host.apply(policy)["warnings"] == []
