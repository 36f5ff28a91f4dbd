"""Random scenarios, with real bytes. FREEFLOW_SEED=N runs one alone."""

import os
import random

import pytest

SEEDS = [int(os.environ["FREEFLOW_SEED"])] if "FREEFLOW_SEED" in os.environ else range(1, 61)
TOPOLOGIES = [{"kind": "leaf-spine", "leaves": 2}, {"kind": "rail", "servers": 2, "rails": 2}]
ONE_OF_EACH = {
    "long": {"from": "0-2", "to": "2-3", "flows": 2},
    "periodic": {"from": 1, "to": [1, 3], "every": "7us", "rounds": 9},
    "incast": {"from": "all", "to": 3, "rounds": 2},
    "all-to-all": {"hosts": "0-3"},
    "all-reduce": {"hosts": [3, 0, 2], "rounds": 2},
    "training": {"hosts": "0-3", "rounds": 2},
}


def policy(choose):
    def terms():
        limit = choose([{}, {}, {"rate": "1Gbit"}, {"request_rate": 20_000}])
        return {**limit, "weight": choose([1, 9]), "priority": choose(["low", "normal", "high"])}

    def tenant(name):
        quota = choose([{}, {}, {"qps": 5}, {"control_rate": 50}])
        rules = choose([*[{}] * 9, {"rules": [{"action": "deny"}]}])
        containers = [{"name": "main", **terms()}]
        return {"name": name, **terms(), **rules, "quota": quota, "containers": containers}

    return {"tenants": [tenant("a"), tenant("b"), tenant("migration")]}


def workload(choose):
    kind = choose(list(ONE_OF_EACH))
    size = {"bytes": choose(["0B", "1B", "4097B", "300kB"])}
    step = {"compute": "5us", "collective": choose(["all-gather", "all-to-all"]), **size}
    return {
        "kind": kind,
        **ONE_OF_EACH[kind],
        "tenant": choose("ab"),
        **({"steps": [step, {**step, "after": []}]} if kind == "training" else size),
        "priority_group": choose([0, 3, 7]),
        "message": choose(["1000B", "64KiB", "1MiB"]),
        "depth": choose([1, 3, 16]),
        "opcode": choose(["write", "send", "read"]),
        "start": choose(["0", "33us"]),
    }


def event(choose):
    change = choose([{"state": "down"}, {"state": "up"}, {"loss": "20%"}, {"loss": 0}])
    what = choose([{"policy": policy(choose)}, *[{"node": choose(range(8)), **change}] * 2])
    return {"at": choose(["0", "5us", "40us", "300us", "3ms"]), **what}


def drain(choose):
    return {
        "at": choose(["0", "20us", "60us", "400us"]),
        "drain": choose(range(4)),
        "at_once": choose([1, 4]),
        "memory": choose(["0B", "200kB"]),
        "dirty_rate": choose(["0bit", "30Gbit"]),
    }


@pytest.mark.parametrize("seed", SEEDS)
def test_every_flow_comes_to_an_end_and_a_finished_one_is_whole(sim, seed):
    choose = random.Random(seed).choice
    summary = sim.run(
        {**choose(TOPOLOGIES), "delay": choose(["0", "1us", "30us"])},
        *(workload(choose) for _ in range(choose([1, 2, 4]))),
        seed=seed,
        policy=policy(choose),
        events=[event(choose) for _ in range(choose([0, 2, 5]))]
        + [drain(choose) for _ in range(choose([0, 1, 4]))],
        migration={"stop_below": "10kB", "arbiter_delay": choose(["0", "100us"])},
        router={
            "scheduler": choose(["fair-share", "round-robin"]),
            "message_delay": choose(["0", "20us"]),
            "control_delay": choose(["0", "10us"]),
        },
        fabric={
            "payload": "bytes",
            "mtu": choose([256, 1000, 4096]),
            "pfc": choose(["on", "off"]),
            "buffer": choose(["16KiB", "1MB"]),
            "ecn_min": "0B",
            "ecn_max": choose(["0B", "200kB"]),
            "timeout": choose(["20us", "1ms"]),
            "reroute_delay": choose(["0", "100us"]),
            "congestion_control": choose(["dcqcn", "hpcc", "pfc-only", "timely", "dctcp", "swift"]),
            "load_balancing": choose(["ecmp", "flowlet", "spray", "adaptive"]),
            "recovery": choose(["go-back-n", "selective-repeat"]),
            "reorder_delay": choose(["0", "10us"]),
            "ack_each_packet": choose(["on", "off"]),
            "ack_priority": choose(["on", "off"]),
        },
    )
    assert summary["ended"] == "finished"
    assert "corrupt" not in summary["outcomes"]
    flows = sim.rows("flows.csv")
    for connection in sim.rows("connections.csv"):
        own = [flow for flow in flows if flow["connection"] == connection["connection"]]
        finished = sum(int(flow["bytes"]) for flow in own if flow["outcome"] == "finished")
        assert finished <= int(connection["bytes"]) <= sum(int(flow["bytes"]) for flow in own)
