"""Shares of bottlenecks beyond the sender, and `ingress_rate`."""

import statistics

import pytest

SCHEMES = ["dcqcn", "hpcc"]
FABRICS = {
    "dcqcn": {"congestion_control": "dcqcn"},
    "hpcc": {"congestion_control": "hpcc", "mtu": 1024},
}
SETTLING_MS = {"dcqcn": 150, "hpcc": 10}
WINDOW_MS = {"dcqcn": 20, "hpcc": 4}
BARE_GBITS = {"dcqcn": 98.0, "hpcc": 84.5}  # see test_a_bare_bottleneck_is_shared_by_flow
ROUTER = {"message_delay": "50us"}
STAR = {"kind": "star", "hosts": 6}
UPLINK = {"kind": "leaf-spine", "leaves": 2, "spines": 1, "hosts_per_leaf": 5}
FAVOURED = {"name": "small", "weight": 4, "min_rate": "50Gbit"}
# The hosts that send and receive for the tenant with one QP, and for the one with 16.
PLACES = {
    "receiver": (STAR, [1, 0], ["2-5", 0]),
    "fabric": (UPLINK, [0, 5], ["1-4", "6-9"]),
}


def flow(tenant, source, target, flows=1, opcode="write", **rest):
    ends = {"from": target, "to": source} if opcode == "read" else {"from": source, "to": target}
    if opcode == "send":
        rest["message"] = "64KiB"
    return {"kind": "long", "tenant": tenant, "flows": flows, "opcode": opcode, **ends, **rest}


def rates_between(sim, start_ms, end_ms):
    samples = {}
    for row in sim.rows("throughput.csv"):
        if start_ms < float(row["time_us"]) / 1000 <= end_ms:
            samples.setdefault(row["tenant"], []).append(float(row["gbps"]))
    return {tenant: statistics.mean(rates) for tenant, rates in samples.items()}


def settle(sim, scheme, topology, *workloads, tenants=(), router=ROUTER, settling_ms=None):
    start = settling_ms or SETTLING_MS[scheme]
    summary = sim.run(
        topology,
        *workloads,
        policy={"tenants": tenants, "unknown_tenants": "allow"},
        fabric=FABRICS[scheme],
        router=router,
        warm_up=f"{start}ms",
        duration=f"{start + WINDOW_MS[scheme]}ms",
    )
    return {tenant["name"]: tenant["gbps"] for tenant in summary["tenants"]}


def assert_shares(rates, scheme, least_use=0.95, **weights):
    total = sum(rates.values())
    assert total >= least_use * BARE_GBITS[scheme]
    due = {name: total * weight / sum(weights.values()) for name, weight in weights.items()}
    assert rates == pytest.approx(due, rel=0.1, abs=0.01)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("place", PLACES)
def test_a_bare_bottleneck_is_shared_by_flow(sim, scheme, place):
    topology, small, big = PLACES[place]
    workloads = [flow("small", *small), flow("big", *big, 4)]
    rates = settle(sim, scheme, topology, *workloads, router={"scheduler": "none"})
    assert sum(rates.values()) == pytest.approx(BARE_GBITS[scheme], rel=0.01)
    assert rates["big"] > 8 * rates["small"]


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("visitor", "opcode"),
    [("small", "write"), ("big", "write"), ("small", "read"), ("small", "send")],
)
def test_shares_follow_a_tenant_that_joins_and_leaves(sim, scheme, place, visitor, opcode):
    topology, small, big = PLACES[place]
    workloads = {"small": flow("small", *small, 1, opcode), "big": flow("big", *big, 4, opcode)}
    settling, window = SETTLING_MS[scheme], WINDOW_MS[scheme]
    joins = 3 * window
    leaves = joins + settling + window
    workloads[visitor] |= {"start": f"{joins}ms", "stop": f"{leaves}ms"}
    end = leaves + settling + window
    sim.run(
        topology,
        *workloads.values(),
        policy={"tenants": [FAVOURED, {"name": "big"}]},
        fabric=FABRICS[scheme],
        router=ROUTER,
        duration=f"{end}ms",
        sample="1ms",
    )
    # HPCC takes the burst of each SEND or READ response for a full link.
    least_use = 0.93 if scheme == "hpcc" and opcode != "write" else 0.95
    assert_shares(rates_between(sim, leaves - window, leaves), scheme, least_use, small=4, big=1)
    alone = {name: int(name != visitor) for name in workloads}
    assert_shares(rates_between(sim, end - window, end), scheme, **alone)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize(
    ("topology", "modest", "greedy"),
    [(STAR, [1, 0], [2, 0, 16]), (UPLINK, [0, 5], [1, 6, 16]), (STAR, [1, 0], ["2-5", 0])],
    ids=["QPs at a receiver", "QPs in the fabric", "hosts"],
)
def test_more_qps_or_hosts_win_nothing(sim, scheme, topology, modest, greedy):
    rates = settle(sim, scheme, topology, flow("modest", *modest), flow("greedy", *greedy))
    assert_shares(rates, scheme, modest=1, greedy=1)


def test_the_study_of_bottlenecks_gives_three_tenants_equal_shares(sim):
    flags = ["--set", "fabric.congestion_control=dcqcn"]
    for run in sim.summary("bottlenecks", *flags)["runs"]:
        rates = {tenant["name"]: tenant["gbps"] for tenant in run["tenants"]}
        assert_shares(rates, "dcqcn", one=1, three=1, twelve=1)


@pytest.mark.parametrize(
    ("terms", "part"),
    [({"min_rate": "70Gbit"}, 70 / 98), ({"priority": "high"}, 16 / 17)],
    ids=["min_rate", "priority"],
)
def test_a_guarantee_and_a_priority_hold_at_a_receiver(sim, terms, part):
    workloads = [flow("small", 1, 0), flow("big", "2-5", 0, 4)]
    rates = settle(sim, "dcqcn", STAR, *workloads, tenants=[{"name": "small", **terms}])
    assert_shares(rates, "dcqcn", small=part, big=1 - part)


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
def test_a_weight_holds_at_a_sender_beside_many_tenants(sim, opcode):
    light = [flow(f"light-{i}", 0, 2 + i, 4) | {"opcode": opcode} for i in range(16)]
    heavy = flow("heavy", 0, 1) | {"opcode": opcode}
    tenants = [{"name": "heavy", "weight": 16}]
    topology = {**STAR, "hosts": 18}
    rates = settle(sim, "dcqcn", topology, heavy, *light, tenants=tenants, settling_ms=20)
    assert rates["heavy"] == pytest.approx(sum(rates.values()) / 2, rel=0.1)


def test_a_share_that_is_not_used_goes_to_the_others(sim):
    workloads = [flow("small", 1, 0), flow("big", "2-5", 0, 4)]
    tenants = [{"name": "small", "weight": 4, "rate": "20Gbit"}]
    rates = settle(sim, "dcqcn", STAR, *workloads, tenants=tenants)
    assert rates["small"] == pytest.approx(20, rel=0.1)
    assert rates["big"] >= 0.85 * 78, "the other's bursts leave gaps"


@pytest.mark.parametrize("scheme", SCHEMES)
def test_two_tenants_of_one_host_leave_a_third_its_share_of_the_fabric(sim, scheme):
    workloads = [flow("a", 0, 5, 8), flow("b", 0, 6, 8), flow("c", 1, 7)]
    rates = settle(sim, scheme, UPLINK, *workloads, settling_ms=2 * SETTLING_MS[scheme])
    assert_shares(rates, scheme, a=1, b=1, c=1)


def test_two_bottlenecks_in_the_fabric_and_a_bystander_are_told_apart(sim):
    first = [flow("a1", 0, 4), flow("a16", 1, 5, 16)]
    second = [flow("b1", 8, 12), flow("b8", 9, 13, 8), flow("c8", 10, 14, 8)]
    topology = {"kind": "leaf-spine", "leaves": 6, "spines": 1, "hosts_per_leaf": 4}
    workloads = [*first, *second, flow("bystander", 16, 20, 4)]
    rates = settle(sim, "dcqcn", topology, *workloads, settling_ms=350)
    due = {"a1": 49, "a16": 49, "b1": 32.7, "b8": 32.7, "c8": 32.7, "bystander": 98}
    assert rates == pytest.approx(due, rel=0.1)


@pytest.mark.parametrize("place", PLACES)
def test_late_messages_leave_the_link_full(sim, place):
    topology, small, big = PLACES[place]
    workloads = [flow("small", *small), flow("big", *big, 4)]
    router = {"message_delay": "5ms"}
    rates = settle(sim, "dcqcn", topology, *workloads, router=router, settling_ms=300)
    assert sum(rates.values()) >= 0.9 * BARE_GBITS["dcqcn"]
    assert rates["small"] >= 5, "as on bare NICs"


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("opcode", ["write", "send"])
def test_a_containers_ingress_rate_holds_for_all_senders_together(sim, scheme, opcode):
    tenants = [{"name": "t", "containers": [{"name": "main", "ingress_rate": "10Gbit"}]}]
    workloads = [flow("t", "1-4", 0, 2, opcode), flow("other", 5, 0, 1, opcode)]
    rates = settle(sim, scheme, STAR, *workloads, tenants=tenants)
    assert rates["t"] == pytest.approx(10, rel=0.03)
    assert rates["other"] >= 0.9 * (BARE_GBITS[scheme] - 10)


def test_a_tenants_ingress_rate_covers_its_containers_on_each_host(sim):
    workloads = [flow("t", 1, 0, container="a"), flow("t", 2, 0, container="b"), flow("t", 3, 4)]
    rates = settle(sim, "hpcc", STAR, *workloads, tenants=[{"name": "t", "ingress_rate": "8Gbit"}])
    assert rates["t"] == pytest.approx(16, rel=0.03)
    assert [float(row["gbps"]) for row in sim.rows("connections.csv")] == pytest.approx(
        [4, 4, 8], rel=0.03
    )
