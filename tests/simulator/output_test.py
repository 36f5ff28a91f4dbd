"""The files that a run leaves, and what it shows meanwhile."""

import json
import os
import pty
import re
import subprocess
import time
from html.parser import HTMLParser
from pathlib import Path

import pytest

MANUAL = Path("docs/simulator.md").read_text()
EXAMPLE = re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1]
RANDOM = """
title: <script>alert(1)</script> $x^$ & co
topology: {kind: fat-tree, k: 4}
fabric: {loss: 0.1%, ecn_min: 10kB, timeout: 100us, buffer: 1MB}
workloads:
  - {kind: poisson, load: 50%, bytes: 100kB, stop: 500us, tenant: a}
  - {kind: incast, from: all, to: 0, bytes: 300kB, tenant: b}
"""
ENDLESS = (
    "{duration: 1000s, topology: {kind: star, hosts: 2}, workloads: [{kind: long, from: 0, to: 1}]}"
)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text += data


def results(sim, *flags):
    result = sim.command(sim.write("s.yaml", RANDOM), *flags)
    assert result.returncode == 0, result.stderr
    return {str(path.relative_to(sim.out)): path.read_bytes() for path in sim.out.rglob("*.*")}


def test_a_seed_gives_the_same_bytes_alone_or_in_a_sweep_and_another_does_not(sim):
    first = results(sim)
    assert (results(sim), len(first)) == (first, 14)
    swept = results(sim, "--sweep", "seed=1,2", "--no-report")
    assert swept["run-1/fct.txt"] == first["fct.txt"] != swept["run-2/fct.txt"]
    assert not {"fct.txt", "report.html"} & set(swept), "an earlier run's files are gone"
    (sim.out / "run-2/notes.txt").write_text("mine")
    assert results(sim) == {**first, "run-2/notes.txt": b"mine"}


def test_the_report_is_one_file_with_its_plots_and_users_text_stays_text(sim):
    results(sim, "--sweep", "title='<i>$a^$</i>',b")
    page = Page(sim.out / "report.html")
    assert not {"script", "i", "link", "img"} & set(page.tags)
    assert all(link.startswith("#") for link in page.links)
    assert (page.tags.count("svg") >= 12, page.text.count("<i>$a^$</i>") > 4) == (True, True)
    for plot in ["Throughput of each tenant", "Fairness", "Slowdown by size", "queue", "pauses"]:
        assert plot in page.text


@pytest.mark.parametrize(("kind", "start"), [("pdf", b"%PDF"), ("svg", b"<?xml")])
def test_a_sweeps_curves_are_overlaid_and_saved_as_files(sim, kind, start):
    sweeps = ["--sweep", "seed=1..7", "--sweep", "fabric.congestion_control=dcqcn,hpcc"]
    tail = results(sim, *sweeps, "--figures", kind)[f"freeflow-plot-slowdown-p99.{kind}"]
    assert tail.startswith(start)
    if kind == "svg":
        assert (tail.count(b"PolyCollection"), b">dcqcn<" in tail, b">hpcc<" in tail) == (
            2,
            True,
            True,
        )
    assert not [name for name in results(sim, "--no-report") if name.endswith(kind)]


def test_a_collectives_time_is_the_headline(sim):
    workload = "{kind: all-reduce, name: a, hosts: all, bytes: 8MB}"
    scenario = f"{{topology: {{kind: star, hosts: 4}}, workloads: [{workload}]}}"
    shown = sim.command(sim.write("s.yaml", scenario)).stdout
    assert shown.startswith("An iteration of a takes 1.00")
    assert "An iteration of a takes 1.00" in Page(sim.out / "report.html").text


def test_the_manuals_example_runs_and_the_manual_names_every_file_and_field(sim):
    summary = sim.summary(sim.write("s.yaml", EXAMPLE))
    run = summary["runs"][0]
    files = list((sim.out / run["folder"]).iterdir())
    heads = [path.read_text().split("\n")[0].split(",") for path in files if path.suffix == ".csv"]
    for name in [*(path.name for path in files), *run, *(name for head in heads for name in head)]:
        assert f"`{name}`" in MANUAL


def test_time_series_add_up_to_the_bytes_however_long_the_run(sim):
    late = {"kind": "long", "from": 0, "to": 1, "bytes": "10MB", "start": "7s"}
    summary = sim.run({"kind": "star", "hosts": 2}, {**late, "start": "0"}, late)
    rows = sim.rows("fabric.csv")
    times = [0, *(float(row["time_us"]) for row in rows)]
    bits = sum(1000 * float(row["gbps"]) * (times[i + 1] - times[i]) for i, row in enumerate(rows))
    assert (100 <= len(rows) <= 200, round(bits / 8e3)) == (True, summary["bytes"] / 1000)
    lengths = {row["time_us"]: times[i + 1] - times[i] for i, row in enumerate(rows)}
    each = [0, 0]
    for row in sim.rows("rates.csv"):
        each[int(row["connection"])] += float(row["gbps"]) * lengths[row["time_us"]] * 125
    assert each == pytest.approx([1e7, 1e7], rel=1e-4)


def test_a_terminal_shows_the_time_left_and_no_run_outlives_the_command(sim):
    screen, terminal = pty.openpty()
    words = sim.words(sim.write("s.yaml", ENDLESS), "--sweep", "seed=1,2", "-j", 2)
    with subprocess.Popen(words, cwd=sim.folder, stderr=terminal) as process:
        try:
            shown, deadline = b"", time.monotonic() + 60
            while not re.search(rb"0 of 2 runs done, \d+:\d\d:\d\d left", shown):
                assert time.monotonic() < deadline, shown
                shown += os.read(screen, 1000)
            runs = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        finally:
            process.kill()
    assert len(runs) == 2
    os.close(terminal)
    with open(screen, "rb", buffering=0) as rest:
        try:
            while rest.read(1000):
                assert time.monotonic() < deadline
        except OSError:
            pass  # the last process that had the terminal has gone


@pytest.mark.skipif("SANITIZED_HEAP" in os.environ, reason="a sanitizer may write a large file")
def test_a_full_disk_is_an_error_and_leaves_no_half_file(sim):
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh"]
    words = [*limited, *sim.words(sim.write("s.yaml", RANDOM))]
    result = subprocess.run(words, cwd=sim.folder, capture_output=True, text=True)
    assert (result.returncode, "cannot write out/fct.txt" in result.stderr) == (1, True)
    assert list(sim.out.iterdir()) == []


def test_without_matplotlib_the_results_stay_and_the_fix_is_named(sim, monkeypatch):
    sim.write("matplotlib.py", "raise SystemExit(1)")
    monkeypatch.setenv("PYTHONPATH", str(sim.folder))
    result = sim.command(sim.write("s.yaml", RANDOM))
    assert (result.returncode, "needs python3-matplotlib" in result.stderr) == (1, True)
    assert json.loads((sim.out / "summary.json").read_text())["ended"] == "finished"
