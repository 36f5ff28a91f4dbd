"""Containers that migrate while their flows run."""

import json

import pytest

STAR = {"kind": "star", "hosts": 4}
FLOW = {"kind": "long", "from": 0, "to": 1, "bytes": "20MB"}
TICKS = {"kind": "periodic", "from": 0, "to": 1, "bytes": "1kB", "every": "50us", "rounds": 200}
MOVE = {"at": "100us", "move": "default/main@0", "to": 2, "memory": "4MiB"}
LINE_BYTES_PER_US = 12_500 * 4096 / (4096 + 82)


def move(sim, workload=TICKS, **keys):
    rest = {key: keys.pop(key) for key in ["migration", "policy", "router"] if key in keys}
    summary = sim.run(STAR, workload, events=[{**MOVE, **keys}], **rest)
    assert list(summary["outcomes"]) == ["finished"]
    return summary["moves"][0]


def sent_by(sim, host):
    return sum(int(row["bytes"]) for row in sim.rows("links.csv") if row["from"] == str(host))


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
def test_each_message_arrives_once_while_both_ends_move_away_and_one_comes_back(sim, opcode):
    flows = {**FLOW, "bytes": "3MB", "flows": 3, "message": "10kB", "depth": 4, "opcode": opcode}
    small = {**MOVE, "at": "50us", "memory": "100kB"}
    summary = sim.run(
        STAR,
        flows,
        events=[small, {**small, "move": "default/main@1", "to": 3}, {**small, "to": 0}],
        fabric={"payload": "bytes"},
        router={"message_delay": "5us", "control_delay": "2us"},
        migration={"arbiter_delay": "50us"},
    )
    moves = [(m["from"], m["to"], m["outcome"], m["qps"]) for m in summary["moves"]]
    assert moves == [(0, 2, "moved", 3), (1, 3, "moved", 3), (2, 0, "moved", 3)]
    assert all(m["rejoin_us"] is not None for m in summary["moves"][1:]), "flows were running"
    assert summary["outcomes"] == {"finished": 3}
    assert [row["bytes"] for row in sim.rows("connections.csv")] == ["3000000"] * 3


def test_memory_crosses_the_fabric_and_the_flow_goes_on_from_the_new_host(sim):
    moved = move(sim, FLOW, memory="2MiB")
    assert moved["copied_bytes"] == (2 << 20) + moved["final_bytes"]
    assert sent_by(sim, 2) > 10e6
    assert sent_by(sim, 0) + sent_by(sim, 2) == pytest.approx(20e6 + moved["copied_bytes"], 0.03)
    (row,) = sim.rows("moves.csv")
    assert {key: type(moved[key])(cell) for key, cell in row.items()} == moved


def test_a_frozen_program_posts_and_polls_nothing(sim):
    moved = move(sim, writable="4MiB")
    end = 1000 * (moved["start_us"] + moved["total_us"])
    begin = end - 1000 * moved["blackout_us"]
    flows = [(int(row["start_ns"]), int(row["end_ns"])) for row in sim.rows("flows.csv")]
    held = [done for start, done in flows if begin + 1 < start < end]
    assert (len(held) > 20, min(held) > end + 2000) == (True, True)
    assert not [done for _, done in flows if begin + 1 < done < end - 1]


def test_the_copys_part_of_the_blackout_grows_with_dirty_memory_and_freeflows_does_not(sim):
    moves = [
        move(sim, memory="16MiB", dirty_rate=rate, migration={"rounds": 1})
        for rate in ["0bit", "20Gbit", "60Gbit"]
    ]
    round_us = (16 << 20) / LINE_BYTES_PER_US
    for moved, bytes_per_us in zip(moves, [0, 2500, 7500], strict=True):
        dirty = moved["final_bytes"] - moves[0]["final_bytes"]
        assert dirty == pytest.approx(bytes_per_us * round_us, 0.03)
        assert moved["copy_us"] == pytest.approx(moved["final_bytes"] / LINE_BYTES_PER_US, abs=15)
        assert moved["freeflow_us"] == pytest.approx(1000, abs=10)
        assert moved["blackout_us"] == pytest.approx(moved["copy_us"] + moved["freeflow_us"])


def test_freeflows_part_has_the_messages_the_arbiter_and_a_request_for_each_region(sim):
    def part(flows, **keys):
        return move(sim, {**TICKS, "flows": flows}, at="2ms", **keys)["freeflow_us"]

    slow_nic = {"control_delay": "10us"}
    assert part(11, router=slow_nic) - part(1, router=slow_nic) == pytest.approx(100, abs=10)
    assert part(1, migration={"arbiter_delay": "3ms"}) == pytest.approx(3000, abs=10)
    slow = move(sim, migration={"management_rate": "1Mbit"})
    assert slow["blackout_us"] == pytest.approx(1000 + 8 * slow["checkpoint_bytes"], abs=10)


@pytest.mark.parametrize(
    ("keys", "rounds"),
    [
        ({"dirty_rate": "40Gbit"}, 2),  # 4, 1.7 and 0.7 MiB are left
        ({"dirty_rate": "40Gbit", "migration": {"stop_below": "0B", "rounds": 4}}, 4),
        ({"dirty_rate": "1Tbit"}, 1),
        ({"migration": {"rounds": 0}}, 0),
    ],
)
def test_rounds_end_when_little_is_left_or_at_their_limit_or_when_they_gain_nothing(
    sim, keys, rounds
):
    assert move(sim, **keys)["rounds"] == rounds


def test_policy_limits_the_copy(sim):
    policy = {"tenants": [{"name": "default"}, {"name": "migration", "rate": "10Gbit"}]}
    moved = move(sim, memory="25MB", policy=policy)
    burst_us = 10_000  # what any limit lets through at once
    assert moved["total_us"] - moved["blackout_us"] == pytest.approx(20_000 - burst_us, 0.15)


@pytest.mark.parametrize(
    ("default", "migration", "why", "stops"),
    [
        ({"quota": {"qps": 1}}, {}, "quota", False),
        ({}, {"rules": [{"action": "deny"}]}, "its memory was denied", False),
        ({}, {"rate": "1Mbit"}, "in time", True),
    ],
)
def test_after_an_aborted_migration_the_container_runs_on_where_it_was(
    sim, default, migration, why, stops
):
    summary = sim.run(
        STAR,
        {**TICKS, "opcode": "send"},
        {**TICKS, "from": 2, "to": 3},
        events=[{**MOVE, "writable": "4MiB"}],
        policy={"tenants": [{"name": "default", **default}, {"name": "migration", **migration}]},
    )
    (moved,) = summary["moves"]
    assert (moved["outcome"], why in moved["why"]) == ("called_off", True), moved
    assert (moved["blackout_us"] is not None, summary["outcomes"]) == (stops, {"finished": 400})
    assert sim.rows("moves.csv")[0]["why"] == moved["why"]
    assert sent_by(sim, 0) > 200_000


def test_a_link_that_fails_in_the_final_copy_calls_the_move_off(sim):
    events = [{**MOVE, "writable": "4MiB"}, {"at": "200us", "node": 2, "state": "down"}]
    summary = sim.run(STAR, TICKS, events=events, fabric={"timeout": "100us"})
    (moved,) = summary["moves"]
    assert (moved["outcome"], summary["outcomes"]) == ("called_off", {"finished": 200})
    assert ("retry_exc_err" in moved["why"], moved["blackout_us"] > 1000) == (True, True)


def test_a_moved_container_keeps_its_limit_and_gets_a_new_policy(sim):
    def capped(rate):
        own = {"name": "default", "containers": [{"name": "main", "rate": rate}]}
        return {"tenants": [own, {"name": "migration"}]}

    events = [MOVE, {"at": "15ms", "policy": capped("4Gbit")}]
    endless = {"kind": "long", "from": 0, "to": 1}
    sim.run(STAR, endless, events=events, policy=capped("8Gbit"), duration="30ms", warm_up="5ms")
    assert float(sim.rows("connections.csv")[0]["gbps"]) == pytest.approx(5.6, 0.05)


def test_a_drain_fills_the_emptiest_hosts_so_many_at_once_and_the_report_shows_it(sim):
    drain = {"at": "100us", "drain": 0, "at_once": 2, "memory": "2MiB"}
    scenario = {
        "topology": STAR,
        "workloads": [{**TICKS, "flows": 5, "container": "c$flow"}],
        "events": [drain, {**MOVE, "at": "9ms", "move": "default/c0@0"}],
    }
    assert sim.command(sim.write("s.yaml", json.dumps(scenario))).returncode == 0
    summary = json.loads((sim.out / "summary.json").read_text())
    *moves, again = summary["moves"]
    assert [(m["to"], m["outcome"]) for m in moves] == [(to, "moved") for to in [2, 3, 2, 3, 2]]
    assert (again["outcome"], summary["outcomes"]) == ("needless", {"finished": 1000})
    spans = [(m["start_us"], m["start_us"] + m["total_us"] - 1e-3) for m in moves]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) == 2
    report = (sim.out / "report.html").read_text()
    assert ("default/c4@0" in report, "Blackout" in report) == (True, True)


SCENARIO = """duration: 1s
topology: {kind: star, hosts: 4}
workloads: [{kind: long, from: 0, to: 1, bytes: 1kB}]
events:
  - {at: 1ms, move: default/main@0, to: 2, memory: 1MiB}
"""
DRAINS = "  - {at: 1ms, drain: 0, memory: 1MiB}\n" * 501


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("main@0", "main@3", '5: no workload has the container "default/main@3"; write its'),
        ("to: 2", "to: 4", "5: node 4 is a switch"),
        ("to: 2", "to: 2-3", "5: a migration needs `to`, with one host"),
        (", memory: 1MiB", "", "5: a migration needs `memory`"),
        ("1MiB", "2TiB", '5: memory "2TiB" is too large'),
        ("1MiB", "1MiB, writable: 2MiB", "5: `writable` is a part of `memory`"),
        ("1MiB", "1MiB, at_once: 2", '5: unknown key "at_once" in a migration'),
        ("1ms", "1s", "5: this comes after the run's end"),
        ("move: default/main@0", "drain: 2", "5: the containers have nowhere to go"),
        ("move: default/main@0", "drain: 9", "5: there is no node 9"),
        ("duration: 1s", "migration: {rounds: 101}", '1: rounds "101" is too large'),
        ("duration: 1s", "policy: {tenants: [{name: default}]}", "5: the policy has no tenant"),
        ("1kB", "1kB, tenant: migration", "5: the tenant `migration` copies the memory"),
        pytest.param(
            "}]\nevents:\n",
            ", flows: 1000, container: c$flow}]\nevents:\n" + DRAINS,
            "505: the scenario may have more than 1000000 migrations",
            id="too-many",
        ),
    ],
)
def test_a_fault_in_a_move_is_named_with_its_line(sim, old, new, complaint):
    scenario = sim.write("s.yaml", SCENARIO.replace(old, new))
    assert sim.complaint(scenario).startswith(f"s.yaml:{complaint}")
