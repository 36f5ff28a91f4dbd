"""The files that people type, good and bad."""

import re

import pytest

TOPOLOGY = """5 1 3
0
0 1 100Gbps 0.001ms 0
0 2 100Gbps 0.001ms 0
0 3 100Gbps 0.001ms 0
"""
FLOWS = """2
2 1 3 100 200000 2
3 1 3 100 100000 2.001
"""
SCENARIO = """duration: 3s
topology: {kind: star, hosts: 4}
fabric: {mtu: 1024}
workloads:
  - {kind: long, from: 0, to: 1, bytes: 1kB}
events:
  - {at: 1ms, link: [0, 4], state: down}
"""
SIZES = "0 0\n100 40\n200 100\n"


def files(sim, topology=TOPOLOGY, flows=FLOWS):
    return "--topology", sim.write("t.txt", topology), "--flows", sim.write("f.txt", flows)


def test_the_fields_files_give_the_fields_fct(sim):
    assert sim.summary(*files(sim))["tenants"][0]["name"] == "group3"
    assert (sim.out / "fct.txt").read_text() == (
        "0b000201 0b000101 10000 100 200000 2000000000 20675 20672\n"
        "0b000301 0b000101 10000 100 100000 2001000000 12516 12515\n"
    )


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\n" + text.replace("\n", " \n\n  "),
        lambda text: text + "\nFirst line: the counts\nsrc dst rate\n...\n",
        lambda text: "\ufeff# by hand\n" + text.replace("\n", " # a row\n").strip(),
        lambda text: text.replace(" 100 ", " "),
        lambda text: text.replace("100Gbps 0.001ms 0", "100Gb/s 1000ns 0.000000"),
        lambda text: text.replace("200000", "2e5"),
    ],
    ids=["tabs", "crlf", "cr", "blanks", "notes", "bom", "no-dport", "units", "exponent"],
)
def test_other_spellings_mean_the_same(sim, retype):
    clean = sim.summary(*files(sim)), sim.fct()
    assert (sim.summary(*files(sim, retype(TOPOLOGY), retype(FLOWS))), sim.fct()) == clean


def test_rows_beyond_the_count_are_left_out_with_a_warning(sim):
    result = sim.command(*files(sim, flows="1" + FLOWS[1:]), "--no-report")
    assert "warning: f.txt:3: this row and any after it are left out" in result.stderr
    assert (result.returncode, len(sim.fct())) == (0, 1)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("0 3 100G", "0 5 100G", "t.txt:5: there is no node 5"),
        ("5 1 3", "5 1 4", "t.txt:1: this declares 4 links, but 3 come before the end"),
        ("5 1 3", "5 2 3", "t.txt:3: expected the numbers of 1 more switches"),
        ("5 1 3", "5 1", "t.txt:1: expected `nodes switches links`"),
        ("5 1 3", "99999999999 1 3", 't.txt:1: the count of nodes "99999999999" is not'),
        ("5 1 3", "0 0 0", 't.txt:1: the count of nodes "0" is not'),
        ("0 2 100Gbps", "2 2 100Gbps", "t.txt:4: this link joins a node to itself"),
        ("0 2 100Gbps", "0 2 100", 't.txt:4: rate "100" counts bits a second'),
        ("0 2 100Gbps", "0 2 0Gbps", 't.txt:4: rate "0Gbps" is not from 1Mbps'),
        ("ms 0\n0 2", " 0\n0 2", 't.txt:3: delay "0.001" is not a time'),
        ("ms 0\n0 2", "ms 5\n0 2", 't.txt:3: error rate "5" is not'),
        (TOPOLOGY, "", "t.txt:1: expected `nodes switches links`"),
        (TOPOLOGY, "5\0 \x001\0", "t.txt:1: this is not plain text"),
        ("2\n2 1", "3\n2 1", "f.txt:1: this declares 3 flows, but 2 come before the end"),
        ("3 1 3 100 1", "Notes 1", "f.txt:1: this declares 2 flows, but 1 come before line 3"),
        ("3 1 3 100", "3 4 3 100", "f.txt:3: no path leads from host 3 to host 4"),
        ("3 1 3 100", "4 4 3 100", "f.txt:3: no path leads from host 4 to host 4"),
        ("3 1 3 100", "3 9 3 100", "f.txt:3: there is no node 9"),
        ("3 1 3 100", "3 0 3 100", "f.txt:3: node 0 is a switch"),
        ("3 1 3 100", "3 1 3", "f.txt:3: expected `src dst priority_group dport bytes start_s`"),
        ("2.001", "2,001", 'f.txt:3: start_s "2,001" is not a number'),
        ("2.001", "nan", 'f.txt:3: start_s "nan" is not a number'),
        ("200000", "-1", 'f.txt:2: bytes "-1" is not a whole number'),
        (FLOWS, "0\n", "f.txt:1: this declares no flow"),
    ],
)
def test_a_fault_in_the_fields_files_is_named_with_its_line(sim, old, new, complaint):
    flags = files(sim, TOPOLOGY.replace(old, new), FLOWS.replace(old, new))
    assert sim.complaint(*flags).startswith(complaint)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("duration", "lenght", 's.yaml:1: unknown key "lenght"'),
        ("3s", "3", 's.yaml:1: duration "3" is not a time'),
        ("duration: 3s", "version: 2", 's.yaml:1: version "2" is too large'),
        ("{kind: star, hosts: 4}", "nowhere.txt", "s.yaml:2: cannot read nowhere.txt: No such"),
        ("{kind: star, hosts: 4}", "/dev/zero", "s.yaml:2: /dev/zero is longer than 256 MiB"),
        ("star, hosts: 4", "fat-tree, k: 3", "s.yaml:2: a fat tree's `k` must be even"),
        ("star, hosts: 4", "fat-tree, k: 32, hosts_per_leaf: 65", "s.yaml:2: this has 33280 hosts"),
        ("star, hosts: 4", "star", "s.yaml:2: this topology needs `hosts`"),
        ("star, hosts: 4", "rail, servers: 5000", "s.yaml:2: this has 40000 hosts"),
        ("1024", "9001", 's.yaml:3: mtu "9001" is too large'),
        ("mtu: 1024", "preset: hpcc, buffer: 100kB", "s.yaml:3: switch 4 needs 150000 bytes"),
        ("mtu: 1024", "queue_weights: [1, 2]", "s.yaml:3: `queue_weights` needs eight weights"),
        ("fabric: {mtu: 1024}", "record: {queues: [[0, 4]]}", "s.yaml:3: node 0 is a host"),
        ("to: 1", "to: 0, transport: tcp", "s.yaml:5: TCP needs two hosts"),
        ("mtu: 1024", "congestion_control: reno", 's.yaml:3: congestion_control "reno" is not one'),
        ("mtu: 1024", "loss: 5", 's.yaml:3: loss "5" is not from 0 to 1'),
        ("fabric: {mtu: 1024}", "policy: {tenants: [{name: a, rate: 1G}]}", 's.yaml:3: rate "1G"'),
        ("fabric: {mtu: 1024}", "policy: {tenants: []}", "s.yaml:5: the policy has no tenant"),
        ("fabric: {mtu: 1024}", "sweep: {seed: 1}", "s.yaml:3: `seed` is a list"),
        ("fabric: {mtu: 1024}", "sweep: {workloads.x.to: [1]}", "s.yaml:3: the scenario has no"),
        ("to: 1", "to: 1-9", "s.yaml:5: node 4 is a switch"),
        ("to: 1", "to: 3-1", 's.yaml:5: to "3-1" names no hosts'),
        ("to: 1, ", "", "s.yaml:5: this workload needs `to`"),
        ("to: 1", "to: 1, load: 1", 's.yaml:5: unknown key "load"'),
        ("to: 1", "to: 1, tenant: <b>", "s.yaml:5: bad tenant name"),
        ("to: 1", "to: 1, start: 4s", "s.yaml:1: the first flow starts at 4s"),
        (
            "kind: long",
            "kind: periodic, every: 1ns",
            "s.yaml:5: the scenario has more than 4000000",
        ),
        ("kind: long", "kind: poisson, load: 1, sizes: no.txt", "s.yaml:5: cannot read no.txt"),
        ("[0, 4]", "[0, 1]", "s.yaml:7: the topology has no link between the nodes 0 and 1"),
        (", state: down", "", "s.yaml:7: an event has a `policy`; or"),
        (SCENARIO, SCENARIO[13:].replace(", bytes: 1kB", ""), "s.yaml:4: this workload never ends"),
        (SCENARIO, "", "s.yaml:1: the file is empty"),
        (SCENARIO, TOPOLOGY, "s.yaml:1: a scenario is written as `key: value` pairs"),
    ],
)
def test_a_fault_in_a_scenario_is_named_with_its_line(sim, old, new, complaint):
    assert sim.complaint(sim.write("s.yaml", SCENARIO.replace(old, new))).startswith(complaint)


@pytest.mark.parametrize(
    ("sizes", "complaint"),
    [
        ("0 0\n100 0.4\n200 0.9\n", "z.txt:3: the distribution ends at 0.9; it must reach"),
        (SIZES.replace("200", "50"), "z.txt:3: this row is below the one before"),
        (SIZES.replace(" 40", ""), "z.txt:2: expected `bytes cumulative_percent`"),
    ],
)
def test_a_fault_in_a_distribution_is_named_with_its_line(sim, sizes, complaint):
    workload = f"kind: poisson, load: 1, sizes: {sim.write('z.txt', sizes)}"
    scenario = re.sub("kind: long[^}]*", workload, SCENARIO)
    assert sim.complaint(sim.write("s.yaml", scenario)).startswith(complaint)


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--flows", "no.txt"], "no.txt: No such file"),
        (["--set", "mtu"], '--set "mtu": write it as KEY=VALUE'),
        (["--set", "fabric.mut=1"], 'this run has "fabric.mut" set to "1"'),
        (["--sweep", "fabric.mtu=1024,15"], 'this run has "fabric.mtu" set to "15"'),
        (["--sweep", "seed=1..2000"], "a sweep may have 1024 runs"),
        (["--sweep", "seed=2..1"], "write the values as"),
    ],
)
def test_a_fault_in_a_flag_is_named_before_any_run(sim, flags, complaint):
    assert complaint in sim.complaint(sim.write("s.yaml", SCENARIO), *flags)


def test_a_missing_scenario_is_named(sim):
    assert sim.complaint("no.yaml").startswith("cannot read no.yaml")
    assert "both --topology and --flows" in sim.complaint("--flows", "f.txt")


def test_an_unknown_study_is_answered_with_those_that_there_are(sim):
    names = ", ".join(sorted(study.stem for study in sim.studies.iterdir()))
    assert sim.complaint("no") == f"there is no file or study named no. The studies are: {names}\n"


def test_a_file_goes_before_the_study_of_its_name(sim):
    assert sim.complaint(sim.write("drain", "colour: red")).startswith("drain:1: ")
