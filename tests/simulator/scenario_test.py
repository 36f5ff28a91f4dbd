"""Workloads, the policy and the studies."""

import itertools
import json
import statistics

import pytest

STAR = {"kind": "star", "hosts": 8}


def rates(summary):
    return {tenant["name"]: tenant["gbps"] for tenant in summary["tenants"]}


def test_tenants_with_unequal_flow_counts_share_a_sending_host_equally(sim):
    study = sim.studies / "unequal-tenants.yaml"
    fair, bare = sim.summary(study, "--set", "topology.fabric_rate=400Gbit")["runs"]
    assert (fair["hosts"], fair["flows"], len(fair["tenants"])) == (128, 512, 64)
    hosts = fair["fairness"]["sending_hosts"]
    assert (hosts["hosts"], hosts["index"]["min"] >= 0.99) == (32, True)
    assert fair["fairness"]["tenants"] >= 0.99
    assert hosts["link_use"]["min"] >= 0.95
    assert rates(bare)["fifteen-0"] / rates(bare)["one-0"] == pytest.approx(15, rel=0.05)


def test_the_papers_flows_fill_the_link_fairly(sim):
    runs = sim.summary("paper-flows")["runs"]
    assert [run["flows"] for run in runs] == [2**n for n in range(1, 10)]
    assert min(run["fairness"]["connections"] for run in runs) >= 0.99
    assert [run["gbps"] for run in runs] == pytest.approx([40 * 4096 / 4178] * 9, rel=0.005)


def test_the_papers_ten_caps_hold(sim):
    summary = sim.summary(sim.studies / "paper-caps.yaml")
    assert list(rates(summary).values()) == pytest.approx(range(1, 11), rel=0.01)


def test_high_priority_keeps_latency_low_under_incast(sim):
    runs = sim.summary(sim.studies / "latency-under-incast.yaml", "--set", "duration=4ms")["runs"]
    normal, high = (run["workloads"][0]["fct_us"]["p99"] for run in runs[:2])
    assert high < 30 < 500 < normal


def test_a_policy_file_holds_and_changes_in_time(sim):
    first = """
hosts: [{name: host0, rate: 30Gbit}]
tenants: [{name: a, weight: 2}, {name: b}, {name: spread, rate: 1Gbit}]"""
    later = first.replace("weight: 2", "rules: [{action: deny}]")
    summary = sim.run(
        STAR,
        {"kind": "long", "from": 0, "to": 1, "tenant": "a"},
        {"kind": "long", "from": 0, "to": 1, "tenant": "b", "flows": 5},
        {"kind": "long", "from": "2-3", "to": 4, "tenant": "spread"},
        {"kind": "long", "from": 5, "to": 6, "tenant": "a", "start": "200ms"},
        policy=sim.write("first.yaml", first),
        events=[{"at": "150ms", "policy": sim.write("later.yaml", later)}],
        duration="1s",
        sample="50ms",
    )
    series = {}
    for row in sim.rows("throughput.csv"):
        series.setdefault(row["tenant"], []).append(float(row["gbps"]))
    assert [series["a"][2], series["b"][2]] == pytest.approx([20, 10], rel=0.02)
    assert [series["a"][4], series["b"][4]] == pytest.approx([0, 30], rel=0.02)
    assert statistics.mean(series["spread"]) == pytest.approx(1, rel=0.1)
    assert summary["outcomes"] == {"running": 7, "denied": 1, "wr_flush_err": 1}


def test_rules_judge_the_addresses_of_the_subnet_and_quotas_refuse(sim):
    rules = [{"action": "allow", "from": "10.9.0.1", "to": "10.9.0.2"}]
    tenant = {"name": "default", "subnet": "10.9.0.0/24", "rules": rules, "quota": {"qps": 3}}
    sim.run(
        STAR,
        {"kind": "long", "from": 0, "to": 1, "flows": 4, "bytes": "1MB"},
        {"kind": "long", "from": 2, "to": 3, "bytes": "1MB"},
        policy={"tenants": [tenant]},
    )
    assert [row["outcome"] for row in sim.rows("flows.csv")] == [
        *["finished"] * 3,
        "refused",
        "denied",
    ]
    assert sim.rows("connections.csv")[4]["from_address"] == "10.9.0.3"


def test_a_policy_that_names_what_is_not_simulated_gives_a_warning(sim):
    containers = [{"name": "main"}, {"name": "trainer"}]
    policy = {
        "hosts": [{"name": "host0"}],
        "tenants": [{"name": "default", "containers": containers}],
    }
    summary = sim.run(STAR, {"kind": "long", "from": 0, "to": 1, "bytes": "1B"}, policy=policy)
    assert summary["warnings"][0].startswith("the policy names default/trainer, which no workload")


def test_a_ring_all_reduce_takes_its_steps_in_turn(sim):
    summary = sim.run(
        STAR, {"kind": "all-reduce", "hosts": "all", "bytes": "8000003B", "rounds": 2}
    )
    assert (summary["outcomes"], summary["bytes"]) == ({"finished": 8 * 28}, 28 * 8_000_003)
    step_us = 1e6 * 8 / 98e3 + 4.4
    assert summary["workloads"][0]["span_us"] == pytest.approx(28 * step_us, rel=0.01)


def test_a_failed_step_abandons_those_that_follow(sim):
    events = [{"at": "20us", "node": 3, "state": "down"}]
    summary = sim.run(STAR, {"kind": "all-reduce", "hosts": "all", "bytes": "8MB"}, events=events)
    assert summary["ended"] == "finished"
    assert set(summary["outcomes"]) == {"finished", "retry_exc_err", "abandoned"}


def test_poisson_arrivals_have_their_load_and_their_sizes(sim):
    sizes = sim.write("sizes.txt", "0 0\n10000 50\n90000 100\n")
    summary = sim.run(STAR, {"kind": "poisson", "load": "30%", "sizes": sizes, "stop": "5ms"})
    drawn = [int(row[4]) for row in sim.fct()]
    assert summary["bytes"] == sum(drawn) == pytest.approx(8 * 30e9 / 8 * 0.005, rel=0.05)
    assert statistics.quantiles(drawn) == pytest.approx([5000, 10_000, 50_000], rel=0.15)
    starts = sorted(int(row[5]) for row in sim.fct())
    gaps = [b - a for a, b in itertools.pairwise(starts)]
    assert statistics.stdev(gaps) == pytest.approx(statistics.mean(gaps), rel=0.1)
    assert all(row[0] != row[1] and int(row[6]) >= int(row[7]) for row in sim.fct())


def test_rounds_come_by_the_clock_or_one_after_another_and_a_stop_kills(sim):
    common = {"from": 0, "to": 1, "bytes": "1kB"}
    sim.run(
        STAR,
        {"kind": "periodic", **common, "every": "10us", "start": "5us", "stop": "30us"},
        {"kind": "incast", **common, "rounds": 2, "start": "1ms"},
        {"kind": "long", "from": 2, "to": 2, "stop": "100us"},
    )
    *periodic, first, second, stopped = sim.rows("flows.csv")
    assert [row["start_ns"] for row in periodic] == ["5000", "15000", "25000"]
    assert first["end_ns"] == second["start_ns"]
    assert (stopped["outcome"], stopped["end_ns"]) == ("stopped", "100000")
    assert int(sim.rows("connections.csv")[2]["bytes"]) == pytest.approx(98e9 / 8e4, rel=0.01)


def test_no_round_starts_after_the_stop(sim):
    rounds = {"kind": "incast", "from": 0, "to": 1, "bytes": "1kB", "rounds": 9, "stop": "10us"}
    assert sim.run(STAR, rounds)["outcomes"] == {"finished": 3, "stopped": 6}


def test_set_up_takes_time_if_routers_do(sim):
    workload = {"kind": "long", "from": 0, "to": 1, "bytes": "1B"}
    sim.run(STAR, workload, router={"message_delay": "50us", "control_delay": "1ms"})
    assert 5e6 < int(sim.fct()[0][6]) < 7e6


def test_a_sweep_changes_one_place_even_if_an_alias_shares_it(sim):
    scenario = """
topology: {kind: star, hosts: 2}
workloads: [&w {kind: long, from: 0, to: 1, bytes: 1kB}, *w]
sweep: {workloads.1.flows: [2, 3]}"""
    runs = sim.summary(sim.write("s.yaml", scenario), "--sweep", "seed=4..5")["runs"]
    assert [(run["flows"], run["seed"]) for run in runs] == [(3, 4), (3, 5), (4, 4), (4, 5)]
    assert runs[3]["settings"] == {"workloads.1.flows": "3", "seed": "5"}
    assert json.loads((sim.out / runs[3]["folder"] / "summary.json").read_text())["seed"] == 5
