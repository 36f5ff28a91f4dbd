"""The files of the field's other simulators."""

import statistics

import pytest

from tests.simulator.shapes import star

LINKS = "2\n0 2 25000000000.0 1us 0\n1 2 25000000000 1us 0\n"
ONE_FLOW = "1\n0 1 3 100 1000 2\n"
SIMAI = """5 2 1 1 5 H100
3 4
0 3 2880Gbps 0.000025ms 0
3 1 2880Gbps 0.000025ms 0
0 4 400Gbps 0.0005ms 0
1 4 400Gbps 0.0005ms 0
2 4 400Gbps 0.0005ms 0
"""


def files(sim, topology, flows=ONE_FLOW):
    return "--topology", sim.write("t.txt", topology), "--flows", sim.write("f.txt", flows)


@pytest.mark.parametrize("header", ["3 1 2", "3 1 1 2", "3 1 1 2 25000000000 100000000000"])
def test_ns3_datacenters_headers_and_plain_rates(sim, header):
    sim.summary(*files(sim, f"{header}\n{LINKS}"))
    assert int(sim.fct()[0][6]) == pytest.approx(4000 + 2 * 8 * (1098 + 86) / 25, abs=1)


@pytest.mark.parametrize("gpu", ["H100", "4090"])
def test_simais_gpus_use_their_nvswitch_within_a_server(sim, gpu):
    sim.summary(*files(sim, SIMAI.replace("H100", gpu), "2\n0 1 3 100 1000 2\n0 2 3 100 1000 2"))
    assert [int(row[6]) for row in sim.fct()] == [53, 2047]


@pytest.mark.parametrize(
    ("times", "flags"), [("2.0 9.5", []), ("2 9.5", ["--set", "workloads.flows.format=ns3-rdma"])]
)
def test_ns3_rdma_counts_packets_between_two_times(sim, times, flags):
    flows = f"2\n0 1 3 10000 {times}\n1 0 3 10000 3 3.001\nsrc dst priority packet# start end"
    summary = sim.summary(*files(sim, f"3 1 2\n{LINKS}", flows), "--set", "fabric.mtu=1000", *flags)
    assert [row[4:6] for row in sim.fct()] == [["10000000", "2000000000"]]
    assert (summary["outcomes"]["stopped"], sim.rows("flows.csv")[1]["end_ns"]) == (1, "3001000000")


def test_flows_that_fit_two_simulators_name_both(sim):
    flags = files(sim, f"3 1 2\n{LINKS}", "1\n0 1 3 10000 2 9.5\n")
    complaint = sim.complaint(*flags)
    assert complaint.startswith("f.txt:2: these rows could be HPCC's")
    assert "or ns3-rdma's" in complaint
    assert sim.summary(*flags, "--set", "workloads.flows.format=hpcc")["bytes"] == 2


def test_sizes_in_percent_in_fractions_and_in_three_columns_mean_the_same(sim):
    def drawn(sizes):
        sim.run(
            star(4), {"kind": "poisson", "load": 0.3, "sizes": sim.write("z", sizes), "stop": "1ms"}
        )
        return [int(row[4]) for row in sim.fct()]

    sizes = drawn("0 0\n100 1\n10000 50\n90000 100\n")
    assert statistics.median(sizes) == pytest.approx(10_000, rel=0.3)
    assert drawn("0 0\n100 0.01\n10000 0.5\n90000 1\nfrom a paper") == sizes
    assert drawn("0 1 0\n100 1 0.01\n10000 1 0.5\n90000 1 1.0") == sizes
