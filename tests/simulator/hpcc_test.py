"""The preset, beside results of HPCC's own simulator (Li and others, SIGCOMM 2019, at 9f4be2a)."""

import statistics

import pytest

from tests.simulator.shapes import BARE, LEAF_SPINE, flow, star


def run(sim, hosts, rows, **fabric):
    lines = (f"{a} {b} {group} 100 {size} {2 + us / 1e6:.9f}" for a, b, group, size, us in rows)
    workload = {"kind": "file", "file": sim.write("f.txt", "\n".join([str(len(rows)), *lines]))}
    fabric = {"preset": "hpcc", "mtu": 1024, **fabric}
    return sim.run(star(hosts), workload, fabric=fabric, router=BARE)


def times_us(sim, size):
    times = [int(row[6]) / 1000 for row in sim.fct() if int(row[4]) == size]
    return statistics.median_high(times), max(times)


@pytest.mark.parametrize(("scheme", "theirs"), [("dcqcn", (1572, 1675)), ("hpcc", (1447, 1487))])
def test_an_incast_of_16_takes_as_long(sim, scheme, theirs):
    run(sim, 17, [(i, 0, 3, 1_000_000, 0) for i in range(1, 17)], congestion_control=scheme)
    assert times_us(sim, 1_000_000) == pytest.approx(theirs, rel=0.1)


def test_an_incast_of_60_into_a_small_buffer_takes_as_long_and_pauses_as_often(sim):
    summary = run(sim, 61, [(i, 0, 3, 2_000_000, 0) for i in range(1, 61)], buffer="8MiB")
    assert times_us(sim, 2_000_000) == pytest.approx((9783, 10286), rel=0.1)
    assert 516 / 1.5 <= summary["fabric"]["pauses"] <= 516 * 1.5


@pytest.mark.parametrize(("group", "is_held_up"), [(3, True), (5, False)])
def test_only_an_incasts_own_priority_group_waits_behind_it(sim, group, is_held_up):
    incast = [(i, 0, 3, 1_000_000, 0) for i in range(1, 9)]
    run(sim, 10, incast + [(9, 0, group, 1000, 50 + 20 * i) for i in range(10)])
    assert (times_us(sim, 1000)[1] > 4.25 * 1.1) == is_held_up


@pytest.mark.parametrize("mtu", [64, 1000, 1500, 9000])
def test_a_packet_has_any_payload_and_48_bytes_of_framing(sim, mtu):
    summary = sim.run(
        star(2),
        flow(0, 1, bytes=f"{2000 * mtu}B"),
        fabric={"preset": "hpcc", "mtu": mtu},
        router=BARE,
    )
    assert summary["fabric"]["wire_bytes"]["sent"] == 2000 * (mtu + 48 + 60)


def test_eight_queues_share_a_port_by_their_weights(sim):
    weights = [8, 1, 2, 3, 4, 5, 6, 7]
    sim.run(
        star(9),
        *(flow(i, 8, priority_group=i) for i in range(8)),
        fabric={"queue_weights": weights, "congestion_control": "pfc-only", "buffer": "1MB"},
        duration="2ms",
    )
    rates = [float(row["gbps"]) for row in sim.rows("connections.csv")]
    assert rates == pytest.approx([98 * weight / 36 for weight in weights], rel=0.02)


@pytest.mark.parametrize(
    ("fabric", "share"),
    [
        ({}, 1 / 8),
        ({"scale_pause_share": "on"}, 1 / 2),
        ({"ports": [{"port": [5, 6], "pause_share": 0.25}]}, 1 / 4),
    ],
)
def test_a_port_pauses_at_its_own_share_of_the_free_buffer(sim, fabric, share):
    sim.run(
        {
            **LEAF_SPINE,
            "spines": 1,
            "hosts_per_leaf": 2,
            "fabric_rate": "400Gbit",
            "delay": "100ns",
        },
        flow("0-1", 2),
        fabric={"congestion_control": "pfc-only", "buffer": "8MB", **fabric},
        record={"queues": [[5, 2]]},
        duration="1ms",
    )
    longest = max(int(row["longest_bytes"]) for row in sim.rows("queues.csv"))
    assert longest == pytest.approx(8e6 * share / (1 + share), rel=0.03)
