"""The fabric's model, against what is known. Every run also checks that bytes are conserved."""

import math

import pytest

from tests.simulator.shapes import FAT_TREE, LEAF_SPINE, drops, flow, star

SCHEMES = ["dcqcn", "hpcc", "pfc-only"]


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
@pytest.mark.parametrize(("mtu", "gbits", "fabric_gbits"), [(4096, 100, 400), (1024, 25, 25)])
def test_a_lone_flow_takes_what_the_formula_says(sim, opcode, mtu, gbits, fabric_gbits):
    sizes = [1, 4000, 100_000, 1_000_000, 30_000_000]
    sim.run(
        {**FAT_TREE, "rate": f"{gbits}Gbit", "fabric_rate": f"{fabric_gbits}Gbit"},
        *(flow(0, 15, bytes=f"{n}B", opcode=opcode, start=f"{i}ms") for i, n in enumerate(sizes)),
        fabric={"mtu": mtu},
    )
    address = 0 if opcode == "send" else 16  # the header that names remote memory
    for size, row in zip(sizes, sim.fct(), strict=True):
        first = min(size, mtu) + 82
        rest = size + 82 * math.ceil(size / mtu) - first
        links = [gbits] * 2 + [fabric_gbits] * 4
        formula_ns = (
            sum(2000 + 8 * (first + 86 + address) / rate for rate in links) + 8 * rest / gbits
        )
        assert [int(row[4]), int(row[6]), int(row[7])] == [
            size,
            pytest.approx(formula_ns, rel=0.01),
            pytest.approx(formula_ns, rel=0.002),
        ]


@pytest.mark.parametrize(
    "topology", [star(513), {"kind": "fat-tree", "k": 14}], ids=["star", "tree"]
)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_pfc_loses_nothing_in_an_incast_of_512(sim, topology, scheme):
    incast = {"kind": "incast", "from": "1-512", "to": 0, "bytes": "256KiB"}
    summary = sim.run(topology, incast, fabric={"congestion_control": scheme, "buffer": "12MB"})
    assert (summary["outcomes"], drops(summary)) == ({"finished": 512}, {})
    assert (summary["bytes"], summary["fabric"]["resent_packets"]) == (512 << 18, 0)
    pauses = [line.split() for line in (sim.out / "pfc.txt").read_text().splitlines()]
    assert (
        0 < summary["fabric"]["pauses"] == sum(row[4] == "1" for row in pauses) == len(pauses) / 2
    )


def test_pfc_loses_nothing_on_long_links_with_a_tiny_buffer_and_three_priorities(sim):
    levels = ["low", "normal", "high"]
    summary = sim.run(
        {**LEAF_SPINE, "delay": "20us", "fabric_rate": "40Gbit"},
        *({"kind": "all-to-all", "hosts": "all", "bytes": "3MB", "container": p} for p in levels),
        fabric={"buffer": "16KiB", "congestion_control": "pfc-only"},
        policy={
            "tenants": [
                {"name": "default", "containers": [{"name": p, "priority": p} for p in levels]}
            ]
        },
    )
    assert (summary["outcomes"], drops(summary)) == ({"finished": 36}, {})
    low, normal, high = (workload["span_us"] for workload in summary["workloads"])
    assert high < normal < low


@pytest.mark.parametrize("opcode", ["write", "send", "read"])
def test_without_pfc_packets_drop_and_every_byte_still_comes_once(sim, opcode):
    hosts = ["1-8", 0] if opcode != "read" else [0, "1-8"]
    summary = sim.run(
        star(9),
        flow(*hosts, bytes="1MB", opcode=opcode, message="100kB", depth=4),
        fabric={"pfc": "off", "buffer": "200kB", "loss": "1%", "payload": "bytes"},
    )
    assert set(drops(summary)) == {"buffer_full", "loss"}
    assert (summary["outcomes"], summary["bytes"]) == ({"finished": 8}, 8_000_000)
    assert summary["fabric"]["resent_packets"] > 0 == summary["fabric"]["pauses"]


def test_real_bytes_change_no_time(sim):
    workload = {"kind": "all-to-all", "hosts": "0-3", "bytes": "700kB"}
    sizes = sim.run(FAT_TREE, workload), sim.fct()
    assert (sim.run(FAT_TREE, workload, fabric={"payload": "bytes"}), sim.fct()) == sizes


def test_dcqcn_brings_flows_that_start_apart_to_equal_shares(sim):
    flows = [flow(i, 4, start=f"{5 * i}ms", tenant=f"t{i}") for i in range(4)]
    summary = sim.run(star(5), *flows, duration="200ms", warm_up="150ms")
    assert float(sim.rows("fabric.csv")[9]["fairness"]) < 0.99, "they start unequal"
    assert [t["gbps"] for t in summary["tenants"]] == pytest.approx([98 / 4] * 4, rel=0.05)
    assert summary["fabric"]["marks"] > 0 == summary["fabric"]["pauses"]


def test_hpcc_shares_a_link_with_next_to_no_queue(sim):
    flows = [flow(i, 15, start=f"{i}ms") for i in range(4)]
    fabric = {"congestion_control": "hpcc", "mtu": 1024}
    summary = sim.run(FAT_TREE, *flows, duration="20ms", warm_up="10ms", fabric=fabric)
    assert summary["fairness"]["connections"] > 0.95
    (last_link,) = (row for row in sim.rows("links.csv") if row["to"] == "15")
    assert float(last_link["busy"]) == pytest.approx(0.95, abs=0.02)
    assert max(int(row["longest_queue_bytes"]) for row in sim.rows("fabric.csv")[50:]) < 20_000


def test_ecmp_spreads_connections_over_every_path(sim):
    sim.run(FAT_TREE, flow(0, 15, flows=256, bytes="4KiB"))
    core = [int(row["bytes"]) for row in sim.rows("links.csv") if int(row["from"]) >= 32]
    loads = sorted(core)[-4:]
    assert loads == pytest.approx([sum(loads) / 4] * 4, rel=0.3)


def test_flows_outlive_a_failed_switch(sim):
    summary = sim.run(
        LEAF_SPINE,
        flow("0-1", "2-3", flows=4, bytes="2MB"),
        fabric={"reroute_delay": "50us", "timeout": "1ms", "payload": "bytes"},
        events=[{"at": "100us", "node": 6, "state": "down"}],
        warm_up="200us",
    )
    assert (summary["outcomes"], summary["bytes"]) == ({"finished": 8}, 16_000_000)
    assert drops(summary)["link_down"] > 0
    assert {row["bytes"] for row in sim.rows("links.csv") if row["to"] == "6"} == {"0"}


@pytest.mark.parametrize(("back_at", "outcome"), [("6ms", "finished"), ("1s", "retry_exc_err")])
def test_a_cut_is_outlived_only_within_the_retry_time(sim, back_at, outcome):
    events = [
        {"at": at, "link": [2, 1], "state": state}
        for at, state in [("10us", "down"), (back_at, "up")]
    ]
    summary = sim.run(star(2), flow(0, 1, bytes="1MB"), fabric={"timeout": "1ms"}, events=events)
    assert summary["outcomes"] == {outcome: 1}


def test_a_deadlock_of_pfc_ends_the_run_and_says_so(sim):
    ring = [f"{i} {i + 5} 100Gbps 1us 0\n{i + 5} {(i + 1) % 5 + 5} 100Gbps 1us 0" for i in range(5)]
    summary = sim.run(
        sim.write("ring.txt", "\n".join(["10 5 10", "5 6 7 8 9", *ring])),
        flow("0-4", [2, 3, 4, 0, 1], bytes="100MB"),
        fabric={"congestion_control": "pfc-only", "buffer": "100kB"},
    )
    assert (summary["ended"], summary["outcomes"]) == ("stalled", {"running": 5})
    assert "deadlock" in summary["warnings"][0]
    assert sum(float(row["paused"]) > 0.9 for row in sim.rows("links.csv")) >= 5


def test_a_host_with_two_links_uses_both(sim):
    links = "\n".join(f"{host} {switch} 25Gbps 1us 0" for host in "01" for switch in "23")
    topology = sim.write("bond.txt", f"4 2 4\n2 3\n{links}")
    assert sim.run(topology, flow(0, 1, flows=32), duration="10ms")["gbps"] > 1.5 * 25
