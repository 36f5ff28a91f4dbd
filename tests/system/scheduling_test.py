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


@pytest.mark.parametrize(
    ("policy", "warning"),
    [
        (
            "hosts: [{name: h, rate: 10Gbit}]\ntenants: [{name: a, min_rate: 6Gbit},"
            " {name: b, containers: [{name: c, min_rate: 5Gbit}]}]",
            "the tenants' min_rate values add up to 11Gbit, but the rate of host h is 10Gbit",
        ),
        (
            "tenants: [{name: a, rate: 1Gbit,"
            " containers: [{name: b, min_rate: 1Gbit}, {name: c, min_rate: 1Gbit}]}]",
            "the containers' min_rate values add up to 2Gbit, but the rate of tenant a is 1Gbit",
        ),
    ],
    ids=["host", "tenant"],
)
def test_apply_warns_of_guarantees_that_cannot_all_be_kept(host, policy, warning):
    finish(host.freeflow("up", "--name", "h"))
    (given,) = host.apply(policy)["warnings"]
    assert given.startswith(warning)


def held_by(host):
    top = json.loads(finish(host.freeflow("top", "--json", "--interval", 0.3)))
    return {container["name"]: container["held_by"] for container in top["containers"]}


def test_top_names_the_limit_that_holds_a_container_back(host):
    finish(host.freeflow("up", "--name", "h"))
    Load(host, "c", WRITES)
    for level in ["host", "tenant", "container"]:
        host.apply(policy(level, "rate"))
        due = {"c": f"{level}_limit", "c-server": None}
        wait_until(lambda due=due: held_by(host) == due, f"the {level}'s limit to show")


@pytest.mark.parametrize("level", ["tenant", "container"])
def test_an_ingress_rate_holds_a_running_sender_until_it_is_lifted(host, level):
    load = Load(host, "c", WRITES, own_ips=True)
    limit = {"ingress_rate": LIMITS["rate"]}
    terms = limit if level == "tenant" else {"containers": [{"name": "c-server", **limit}]}
    host.apply(json.dumps({"tenants": [{"name": "default", **terms}]}))
    assert is_held(load)
    wait_until(lambda: held_by(host)["c"] == "ingress_rate", "top to name it")
    host.apply(policy(None, "rate"))
    wait_until(lambda: gigabits([load], 0.2)[0] > 2 * CAP_GBITS, "the load to speed up")
