#!/usr/bin/python3 -B
"""Writes FOLDER/report.html from the results of `freeflow sim run`: sim-report FOLDER [pdf|svg]

The page is one file, with no script, and the same for the same results. With a format, each plot is
also saved as a file.
"""

import json
import sys
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

from sim.report.drawing import NO_METADATA, grid
from sim.report.plots import plots_of_run, plots_of_sweep

MOST_WORKLOADS = 4
MOST_ROWS = 256
MOST_RUNS_IN_FULL = 12
STYLE = """
body {font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
      max-width: 1200px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere}
h2 {margin-top: 2em; border-bottom: 1px solid #ccc}
.plots {display: grid; grid-template-columns: repeat(auto-fill, minmax(min(480px, 100%), 1fr))}
figure {margin: .5em} figcaption {font-weight: 600} svg {width: 100%; height: auto}
.table {overflow-x: auto; margin: 1em 0} table {border-collapse: collapse}
th, td {padding: .2em .8em; text-align: right; border-bottom: 1px solid #e4e4e4;
        overflow-wrap: normal; font-variant-numeric: tabular-nums}
th:first-child, td:first-child {text-align: left; white-space: nowrap}
.headline {font-size: 1.25em} .note {color: #555} .warning {color: #a11}
"""


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else escape(str(value))


def table(heads: Sequence[str], rows: Sequence[Sequence[object]], most: int = MOST_ROWS) -> str:
    lines = ["".join(f"<th>{escape(head).replace('.', '.<wbr>')}</th>" for head in heads)]
    lines += ["".join(f"<td>{cell(value)}</td>" for value in row) for row in rows[:most]]
    rest = f'<p class="note">summary.json has all {len(rows):,}.</p>' if len(rows) > most else ""
    body = "\n".join(f"<tr>{line}</tr>" for line in lines)
    return f'<div class="table"><table>{body}</table></div>{rest}'


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value and value[key]
    return value


FIGURES: dict[str, Callable[[Any], Any]] = {
    "Gbit/s": lambda run: run["gbps"],
    "Jain, tenants": lambda run: run["fairness"]["tenants"],
    "Jain, connections": lambda run: run["fairness"]["connections"],
    "Jain, worst sending host": lambda run: at(run, "fairness", "sending_hosts", "index", "min"),
    "Jain, worst receiving host": lambda run: at(
        run, "fairness", "receiving_hosts", "index", "min"
    ),
    "Longest queue, kB": lambda run: run["fabric"]["longest_queue_bytes"] / 1000,
    "Pauses": lambda run: run["fabric"]["pauses"],
    "Drops": lambda run: sum(run["fabric"]["drops"].values()),
}


MOVE_COLUMNS = {
    "Container": "container",
    "From": "from",
    "To": "to",
    "Outcome": "outcome",
    "QPs": "qps",
    "Rounds": "rounds",
    "Bytes copied": "copied_bytes",
    "Total, µs": "total_us",
    "Blackout, µs": "blackout_us",
    "FreeFlow's part": "freeflow_us",
    "The copy's part": "copy_us",
    "Rejoin, µs": "rejoin_us",
    "Why": "why",
}


def longest(name: str, run: Any) -> Any:
    return max((move[name] for move in run["moves"] if move[name] is not None), default=None)


def table_of_figures(runs: list[Any], figures: dict[str, Callable[[Any], Any]]) -> str:
    """Figures that no run has are left out."""
    keys = list(runs[0].get("settings", []))
    had = {name: f for name, f in figures.items() if any(f(run) is not None for run in runs)}
    rows = [
        [
            *([run["folder"], *run["settings"].values()] if keys else []),
            *(f(run) for f in had.values()),
        ]
        for run in runs
    ]
    return table([*(["Run", *keys] if keys else []), *had], rows, len(rows))


def headline(workload: Any) -> str:
    times = {name: f"{time / 1000:.4g} ms" for name, time in workload["iteration_us"].items()}
    spread = "" if times["min"] == times["max"] else f" ({times['min']} to {times['max']})"
    name = escape(workload["name"])
    return f'<p class="headline">An iteration of {name} takes <b>{times["mean"]}</b>{spread}.</p>'


def table_of_workloads(workloads: list[Any]) -> str:
    """A job's flows are parts of its collectives, whose time is in its headline."""
    times = [("fct_us", "p50"), ("fct_us", "p99"), ("slowdown", "p50"), ("slowdown", "p99")]
    rows = [
        [w["name"], w["flows"], w["gbps"], *(at(w, *keys) for keys in times)]
        for w in workloads
        if not w["iteration_us"]
    ]
    heads = ["Workload", "Flows", "Gbit/s", "Median, µs", "99%, µs", "Median slowdown", "99%"]
    return table(heads, rows) if rows else ""


def section_of_run(run: Any, folder: Path, file_format: str | None) -> str:
    outcomes = ", ".join(f"{count:,} {name}" for name, count in run["outcomes"].items())
    begin, end = (time / 1000 for time in run["window_us"])
    tenants = [[t["name"], t["connections"], t["gbps"]] for t in run["tenants"]]
    moves = [[move[key] for key in MOVE_COLUMNS.values()] for move in run["moves"]]
    jobs = [workload for workload in run["workloads"] if workload["iteration_us"]]
    return f"""{"".join(map(headline, jobs[:MOST_ROWS]))}
<p>{run["hosts"]:,} hosts, {escape(run["scheduler"])}, {escape(run["congestion_control"])}, seed
{run["seed"]}. Flows: {outcomes or "none"}. The tables cover {begin:.8g} to {end:.8g} ms.</p>
{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in run["warnings"])}
{table_of_figures([{**run, "settings": {}}], FIGURES)}
{grid(plots_of_run(folder), folder, file_format)}
{table_of_workloads(run["workloads"])}{table(list(MOVE_COLUMNS), moves) if moves else ""}
<details{" open" if len(tenants) <= 16 else ""}><summary>Tenants</summary>
{table(["Tenant", "Connections", "Gbit/s"], tenants)}</details>"""


def label(settings: dict[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in settings.items())


def of_workload(name: str, keys: tuple[str, ...], run: Any) -> Any:
    return next((at(w, *keys) for w in run["workloads"] if w["name"] == name), None)


def comparison(runs: list[Any]) -> str:
    figures: dict[str, Callable[[Any], Any]] = {}
    for workload in runs[0]["workloads"][:MOST_WORKLOADS]:
        name = workload["name"]
        if workload["iteration_us"]:
            figures[f"{name}, iteration, µs"] = partial(of_workload, name, ("iteration_us", "mean"))
        else:
            figures[f"{name}, 99%, µs"] = partial(of_workload, name, ("fct_us", "p99"))
    figures |= FIGURES
    figures["Longest blackout, µs"] = partial(longest, "blackout_us")
    figures["FreeFlow's longest part, µs"] = partial(longest, "freeflow_us")
    return table_of_figures(runs, figures)


def page(folder: Path, file_format: str | None) -> str:
    summary = json.loads((folder / "summary.json").read_text("utf-8"))
    if "runs" in summary:
        runs = summary["runs"]
        body = comparison(runs) + grid(plots_of_sweep(folder, runs), folder, file_format)
        if len(runs) > MOST_RUNS_IN_FULL:
            body += """<p class="note">To plot one run, give its folder to
<code>libexec/freeflow/sim-report</code>.</p>"""
        for run in runs if len(runs) <= MOST_RUNS_IN_FULL else []:
            body += f"<h2>{escape(run['folder'])}: {escape(label(run['settings']))}</h2>"
            body += section_of_run(run, folder / run["folder"], file_format)
    else:
        body = section_of_run(summary, folder, file_format)
    title = escape(summary["title"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
<p class="note">Simulated with FreeFlow's model of RoCE. Not run on hardware.
Rates count payload.</p>
{body}
</html>
"""


def main(arguments: list[str]) -> int:
    if len(arguments) not in (1, 2) or not set(arguments[1:]) <= set(NO_METADATA):
        print(__doc__, file=sys.stderr)
        return 2
    folder, file_format = Path(arguments[0]), next(iter(arguments[1:]), None)
    try:
        (folder / "report.html").write_text(page(folder, file_format), "utf-8")
    except OSError as error:
        print(f"sim-report: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
