"""Rail fabrics, collectives and jobs, against the formulas for their times."""

import pytest

from tests.simulator.shapes import PAYLOAD, star

RAILS = {"kind": "rail", "servers": 4, "rails": 4}  # leaves 16 to 19, spines 20 to 23
BYTES_PER_US = 12_500 * PAYLOAD


def job(hosts, *steps, **rest):
    return {"kind": "training", "hosts": hosts, "steps": steps, **rest}


def iteration_us(summary):
    return summary["workloads"][0]["iteration_us"]["mean"]


@pytest.mark.parametrize(
    ("collective", "passes"),
    [("all-reduce", 2), ("all-gather", 1), ("reduce-scatter", 1), ("all-to-all", 1)],
)
def test_a_collective_takes_its_bytes_over_the_line_rate(sim, collective, passes):
    summary = sim.run(star(8), job("all", {"collective": collective, "bytes": "64MB"}))
    assert summary["bytes"] == passes * 7 * 64_000_000
    assert iteration_us(summary) == pytest.approx(passes * 7 / 8 * 64e6 / BYTES_PER_US, rel=0.02)


def test_rings_use_every_rail_of_a_server_and_no_spine(sim):
    summary = sim.run(RAILS, {"kind": "all-reduce", "hosts": "all", "bytes": "64MB"})
    assert iteration_us(summary) == pytest.approx(2 * 15 / 16 * 64e6 / (4 * BYTES_PER_US), rel=0.05)
    assert {row["bytes"] for row in sim.rows("links.csv") if 20 <= int(row["to"]) <= 23} == {"0"}


def test_inside_a_server_a_collective_runs_at_the_inner_rate_and_no_router_sees_it(sim):
    policy = {"tenants": [{"name": "default", "rate": "1Gbit"}]}
    summary = sim.run(
        RAILS, {"kind": "all-gather", "hosts": "0-3", "bytes": "360MB"}, policy=policy
    )
    assert iteration_us(summary) == pytest.approx(3 / 4 * 360e6 / 360_000, rel=0.01)
    assert (summary["bytes"], summary["fabric"]["data_packets"]) == (0, 0)


def test_groups_are_made_of_ranks_a_stride_apart(sim):
    sim.run(
        star(8), job("all", {"collective": "all-gather", "bytes": "1kB", "group": 2, "stride": 2})
    )
    pairs = {tuple(sorted((row["from"], row["to"]))) for row in sim.rows("connections.csv")}
    assert pairs == {("0", "2"), ("1", "3"), ("4", "6"), ("5", "7")}


@pytest.mark.parametrize(
    ("after", "expected_us"), [({}, 5000), ({"after": "first"}, 3000), ({"after": []}, 3000)]
)
def test_an_iteration_takes_its_longest_chain_of_steps(sim, after, expected_us):
    gather = {"collective": "all-gather", "bytes": f"{int(2 * 2000 * BYTES_PER_US)}B", **after}
    steps = [{"name": "first", "compute": "1ms"}, {"compute": "2ms"}, gather]
    sim.run(star(2), job("all", *steps, rounds=3, start="1ms"))
    times = [float(row["time_us"]) for row in sim.rows("iterations.csv")]
    assert times == pytest.approx([expected_us] * 3, rel=0.01)


def test_a_job_may_only_compute_and_a_failed_one_ends_the_run(sim):
    assert iteration_us(sim.run(star(1), job(0, {"compute": "1ms"}, rounds=2))) == 1000
    steps = [{"compute": "1ms", "collective": "all-to-all", "bytes": "1MB"}]
    summary = sim.run(
        star(4), job("all", *steps, rounds=5), events=[{"at": "1.5ms", "node": 3, "state": "down"}]
    )
    assert (summary["ended"], len(sim.rows("iterations.csv"))) == ("finished", 1)


def test_a_frozen_rank_computes_nothing(sim):
    move = {"at": "1ms", "move": "default/main@0", "to": 2, "memory": "1MB"}
    summary = sim.run(star(3), job("0-1", {"compute": "10ms"}), events=[move])
    assert iteration_us(summary) == pytest.approx(
        10_000 + summary["moves"][0]["blackout_us"], abs=1
    )


def test_a_migration_costs_a_job_little_more_than_its_blackout(sim):
    flags = ["--set", "events.0.dirty_rate=10Gbit", "--set", "workloads.job.rounds=8"]
    flags += ["--set", "events.0.memory=1MiB"]
    summary = sim.summary("move-rank", *flags)
    (move,) = summary["moves"]
    assert (move["outcome"], list(summary["outcomes"])) == ("moved", ["finished"])
    times = summary["workloads"][0]["iteration_us"]
    assert times["max"] - times["min"] == pytest.approx(move["blackout_us"], abs=1000)


def test_shares_shield_training_from_storage(sim):
    shared, bare = sim.summary(
        "training-beside-storage", "--set", "duration=14ms", "--set", "warm_up=0"
    )["runs"]
    for ours, theirs in zip(shared["workloads"][:2], bare["workloads"][:2], strict=True):
        assert ours["iteration_us"]["mean"] < 0.8 * theirs["iteration_us"]["mean"]


@pytest.mark.parametrize(
    ("steps", "complaint"),
    [
        ("[]", "a job needs a step"),
        ("[{collective: all-gather}]", "a step has `compute`, or a `collective` with its `bytes`"),
        ("[{compute: 1ms, after: later}, {name: later, compute: 1ms}]", "no earlier step is named"),
        ("[{collective: all-gather, bytes: 1MB, group: 3}]", "4 ranks do not make groups of 3"),
        ("[{compute: 1ms}], rounds: 4000000", "more than 4000000 steps in all"),
    ],
)
def test_a_fault_in_a_job_is_named(sim, steps, complaint):
    scenario = f"topology: {star(4)}\nworkloads: [{{kind: training, hosts: all, steps: {steps}}}]"
    assert complaint in sim.complaint(sim.write("s.yaml", scenario))
