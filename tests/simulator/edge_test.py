"""Stock ns-3 at the fabric's edges: TCP beside RoCE, and pcap files as tshark reads them."""

import subprocess
from collections import Counter

import pytest

from tests.simulator.shapes import BARE, PAYLOAD, drops, flow, star

JUMBO = {"mss": 8960}
TCP_PAYLOAD = 8960 / 9038


def tcp(source, target, **rest):
    return flow(source, target, transport="tcp", tenant="web", **rest)


@pytest.mark.parametrize("variant", ["cubic", "reno", "dctcp"])
def test_a_lone_tcp_flow_fills_the_link(sim, variant):
    fabric = {"tcp": {**JUMBO, "congestion_control": variant}}
    summary = sim.run(star(2), tcp(0, 1), fabric=fabric, duration="4ms", warm_up="2ms")
    assert summary["gbps"] == pytest.approx(100 * TCP_PAYLOAD, rel=0.01)


def test_tcp_and_roce_share_a_port_by_their_queues_weights(sim):
    fabric = {
        "tcp": JUMBO,
        "queue_weights": [1, 1, 1, 3, 1, 1, 1, 1],
        "congestion_control": "pfc-only",
    }
    summary = sim.run(star(3), tcp(0, 2), flow(1, 2), fabric=fabric, duration="6ms", warm_up="2ms")
    rates = [tenant["gbps"] for tenant in summary["tenants"]]
    assert rates == pytest.approx([25 * TCP_PAYLOAD, 75 * PAYLOAD], rel=0.02)


def test_tcp_is_dropped_and_never_pauses_and_every_byte_comes(sim):
    workload = tcp("1-8", 0, bytes="500kB", flows=2)
    summary = sim.run(star(9), workload, fabric={"buffer": "200kB"})
    assert (summary["outcomes"], summary["bytes"]) == ({"finished": 16}, 8_000_000)
    assert (list(drops(summary)), summary["fabric"]["pauses"]) == (["buffer_full"], 0)
    assert sim.run(star(9), workload, fabric={"buffer": "200kB"}) == summary


def test_switches_mark_for_dctcp(sim):
    fabric = {
        "tcp": {**JUMBO, "congestion_control": "dctcp"},
        "ecn_min": "200kB",
        "ecn_max": "200kB",
    }
    sim.run(star(3), tcp("0-1", 2), fabric=fabric, duration="10ms")
    longest = max(int(row["longest_queue_bytes"]) for row in sim.rows("fabric.csv")[50:])
    assert longest == pytest.approx(200_000 + 2 * 9038, rel=0.2)


def test_a_tcp_flow_is_stopped_or_gives_up(sim):
    cut = [{"at": "100us", "node": 3, "state": "down"}]
    summary = sim.run(star(4), tcp(0, 1, stop="200us"), tcp(2, 3, bytes="10MB"), events=cut)
    assert (summary["ended"], summary["outcomes"]) == ("finished", {"stopped": 1, "reset": 1})


def decoded(sim, name, *fields):
    words = ["tshark", "-r", sim.out / name, "-o", "ip.check_checksum:TRUE", "-T", "fields"]
    words += [f"-e{field}" for field in fields]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split("\t") for line in lines]


@pytest.mark.parametrize("scheme", ["dcqcn", "hpcc"])
def test_tshark_decodes_every_frame_of_a_link(sim, scheme):
    sim.run(
        star(3),
        *(flow("0-1", 2, bytes="100001B", opcode=opcode) for opcode in ["write", "send"]),
        flow(2, 0, bytes="100001B", opcode="read"),
        tcp(0, 2, bytes="10kB"),
        fabric={
            "buffer": "300kB",
            "ecn_min": "0B",
            "ecn_max": "20kB",
            "congestion_control": scheme,
        },
        router=BARE,
        record={"pcap": [[3, 0]]},
    )
    fields = ["frame.time_epoch", "frame.protocols", "infiniband.bth.opcode", "_ws.expert.message"]
    frames = decoded(sim, "link-0-3.pcap", *fields, "frame.len", "infiniband.reth.dmalen")
    times, protocols, opcodes, complaints, lengths, sizes = zip(*frames, strict=True)
    assert list(times) == sorted(times)
    assert not any(complaint for complaint, code in zip(complaints, opcodes, strict=True) if code)
    assert {name.split(":")[2] for name in protocols} == {"ip", "macc"}
    counts = Counter(opcodes)
    for first, middle, last in [("0", "1", "2"), ("6", "7", "8"), ("13", "14", "15")]:
        assert [counts[first], counts[middle], counts[last]] == [1, 23, 1]
    assert (counts["12"], counts["17"] > 0, counts["129"] > 0) == (1, True, scheme == "dcqcn")
    assert set(sizes) == {"", "100001"}
    if scheme == "dcqcn":
        on_wire = sum(
            int(row["bytes"]) for row in sim.rows("links.csv") if "0" in (row["from"], row["to"])
        )
        assert sum(int(length) + 24 for length in lengths) == pytest.approx(on_wire, rel=0.001)
