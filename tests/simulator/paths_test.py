"""Load balancing and loss recovery, each against a formula."""

import math

import pytest

from tests.simulator.shapes import BARE, PAYLOAD, drops, flow, star

# Hosts 0 to 3 are on switch 8, and 4 to 7 on 9. The spines are 10 to 13.
FOUR_PATHS = {"kind": "leaf-spine", "leaves": 2, "spines": 4}
PERMUTATION = flow("0-3", "4-7")


def spine_loads(sim, folder=""):
    rows = sim.rows(f"{folder}links.csv")
    return [int(row["bytes"]) for row in rows if row["from"] == "8" and int(row["to"]) >= 10]


def test_ecmp_leaves_as_many_paths_idle_as_balls_leave_bins_empty(sim):
    runs = sim.run(FOUR_PATHS, {**PERMUTATION, "bytes": "1kB"}, flags=["--sweep", "seed=1..60"])[
        "runs"
    ]
    used = [sum(load > 0 for load in spine_loads(sim, f"{run['folder']}/")) for run in runs]
    assert sum(used) / len(used) == pytest.approx(4 * (1 - (3 / 4) ** 4), rel=0.1)


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
@pytest.mark.parametrize("balancing", ["spray", "adaptive"])
def test_per_packet_balancing_fills_every_path_and_repeats_nothing(sim, balancing, opcode):
    summary = sim.run(
        FOUR_PATHS,
        {**PERMUTATION, "opcode": opcode},
        # At full load, random choices build queues that would make DCQCN slow down.
        fabric={"load_balancing": balancing, "congestion_control": "pfc-only"},
        duration="5ms",
    )
    assert summary["gbps"] == pytest.approx(400 * PAYLOAD, rel=0.03)
    assert summary["fabric"]["resent_packets"] == 0


def test_only_adaptive_routing_follows_unequal_paths(sim):
    hosts = [f"{host} {2 + host} 100Gbps 1us 0" for host in (0, 1)]
    spines = [
        f"{leaf} {spine} {rate}Gbps 1us 0" for leaf in (2, 3) for spine, rate in [(4, 60), (5, 20)]
    ]
    spray, adaptive = sim.run(
        sim.write("t.txt", "\n".join(["6 4 6", "2 3 4 5", *hosts, *spines])),
        flow(0, 1),
        fabric={"congestion_control": "pfc-only", "buffer": "1MB"},
        duration="10ms",
        flags=["--sweep", "fabric.load_balancing=spray,adaptive"],
    )["runs"]
    assert [spray["gbps"], adaptive["gbps"]] == pytest.approx(
        [40 * PAYLOAD, 80 * PAYLOAD], rel=0.05
    )


@pytest.mark.parametrize(("gap", "paths"), [("15us", 4), ("25us", 1)])
def test_a_flowlet_ends_only_at_a_pause_longer_than_the_gap(sim, gap, paths):
    bursts = {
        "kind": "periodic",
        "from": 0,
        "to": 4,
        "bytes": "8KiB",
        "every": "20us",
        "rounds": 400,
    }
    sim.run(FOUR_PATHS, bursts, fabric={"load_balancing": "flowlet", "flowlet_gap": gap})
    used = [load for load in spine_loads(sim) if load]
    assert used == pytest.approx([400 * (2 * 4178 + 16) / paths] * paths, rel=0.25)


def test_go_back_n_takes_reordering_for_loss(sim):
    fabric = {"load_balancing": "spray", "recovery": "go-back-n"}
    summary = sim.run(FOUR_PATHS, PERMUTATION, fabric=fabric, duration="2ms")
    assert (drops(summary), summary["gbps"] < 300) == ({}, True)
    assert summary["fabric"]["resent_packets"] > 1000


def lossy(sim, recovery, opcode, loss):
    links = ["0 2 100Gbps 10us 0", f"1 2 100Gbps 10us {loss}"]
    return sim.run(
        sim.write("t.txt", "\n".join(["3 1 2", "2", *links])),
        flow(0, 1, opcode=opcode),
        fabric={"recovery": recovery, "timeout": "1ms"},
        router=BARE,
        duration="50ms",
    )["gbps"]


@pytest.mark.parametrize("opcode", ["write", "read"])
def test_selective_repeat_loses_only_the_lost_packets(sim, opcode):
    assert lossy(sim, "selective-repeat", opcode, 0.02) == pytest.approx(
        100 * PAYLOAD * 0.98, rel=0.01
    )


def test_go_back_n_loses_a_round_trip_for_each_lost_packet(sim):
    loss, in_flight = 0.001, math.ceil(40.7e-6 * 100e9 / 8 / 4178)
    efficiency = (1 - loss) / (1 + in_flight * loss)
    assert lossy(sim, "go-back-n", "write", loss) == pytest.approx(
        100 * PAYLOAD * efficiency, rel=0.03
    )


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
def test_with_spraying_and_loss_every_byte_comes_once(sim, opcode):
    fabric = {"load_balancing": "spray", "loss": "1%", "payload": "bytes", "timeout": "1ms"}
    workload = {**PERMUTATION, "opcode": opcode, "bytes": "3MB", "message": "50kB"}
    summary = sim.run(FOUR_PATHS, workload, fabric=fabric)
    assert (summary["outcomes"], summary["bytes"]) == ({"finished": 4}, 12_000_000)


def test_selective_repeat_changes_nothing_without_loss(sim):
    incast = {"kind": "incast", "from": "1-4", "to": 0, "bytes": "2MB"}
    assert sim.run(star(5), incast) == sim.run(
        star(5), incast, fabric={"recovery": "selective-repeat"}
    )
