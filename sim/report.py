#!/usr/bin/python3
"""Writes FOLDER/report.html from the results of `freeflow sim run`: sim-report FOLDER

The page is one file, with no script, and the same for the same results.
"""

import csv
import io
import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import]
from matplotlib.figure import Figure  # type: ignore[import]
from matplotlib.ticker import EngFormatter  # type: ignore[import]

MOST_IN_LEGEND = 10
MOST_CURVES = 256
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
.note {color: #555} .warning {color: #a11}
"""
matplotlib.rcdefaults()
matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "freeflow",
        "text.parse_math": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.formatter.useoffset": False,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": "#e4e4e4",
        "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
        "font.size": 9,
    }
)

Curves = dict[str, tuple[list[Any], list[float]]]


def read(path: Path) -> list[dict[str, str]]:
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def column(rows: Iterable[dict[str, str]], name: str, unit: float = 1) -> list[float]:
    return [float(row[name] or "nan") / unit for row in rows]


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


def draw_lines(axes: Any, curves: Curves, **style: object) -> list[Any]:
    width = 0.6 if len(curves) > MOST_IN_LEGEND else 1.4
    shown = list(curves.values())[:MOST_CURVES]
    return [axes.plot(xs, ys, linewidth=width, clip_on=False, **style)[0] for xs, ys in shown]


def draw_dots(axes: Any, curves: Curves) -> list[Any]:
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return draw_lines(axes, curves, marker=".", linestyle="")


def draw_by_size(axes: Any, curves: Curves) -> list[Any]:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.xaxis.set_minor_formatter("")
    return draw_lines(axes, curves, marker="o")


def draw_bars(axes: Any, curves: Curves) -> list[Any]:
    """All the curves have the same names along them."""
    names = next(iter(curves.values()))[0]
    step = 1 + len(names) // 12
    axes.set_xticks(range(0, len(names), step), names[::step])
    axes.xaxis.grid(False)
    width = 0.8 / len(curves)
    return [
        axes.bar([x - 0.4 + (i + 0.5) * width for x in range(len(ys))], ys, width)
        for i, (_, ys) in enumerate(curves.values())
    ]


def plot(
    title: str,
    labels: tuple[str, str],
    curves: Curves,
    draw: Callable[[Any, Curves], list[Any]] = draw_lines,
    empty: str = "None.",
) -> str:
    """With no value above 0, it is the text of `empty`."""
    caption = f"<figcaption>{escape(title)}</figcaption>"
    top = max((y for _, ys in curves.values() for y in ys if y > 0), default=0)
    if top == 0:
        return f'<figure>{caption}<p class="note">{empty}</p></figure>'
    figure = Figure(figsize=(6, 3))
    axes = figure.add_axes((0.11, 0.16, 0.86, 0.8))
    drawn = draw(axes, curves)
    axes.set(xlabel=labels[0], ylabel=labels[1], ylim=(0, 1.06 * top))
    if len(curves) <= MOST_IN_LEGEND and any(curves):
        place = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncol": min(len(curves), 5)}
        axes.legend(drawn, list(curves), frameon=False, fontsize=8, **place)
    svg = io.StringIO()
    metadata = dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(svg, format="svg", metadata=metadata, bbox_inches="tight")
    text = svg.getvalue()
    return f"<figure>{caption}{text[text.index('<svg') :]}</figure>"


def plots_of_run(folder: Path) -> list[str]:
    fabric = read(folder / "fabric.csv")
    times = column(fabric, "time_us", 1000)
    tenants: Curves = {}
    for row in read(folder / "throughput.csv"):
        tenants.setdefault(row["tenant"], (times, []))[1].append(float(row["gbps"]))
    sizes = read(folder / "slowdown.csv")
    slowdowns = {p: (column(sizes, "up_to_bytes"), column(sizes, p)) for p in ["p50", "p95", "p99"]}
    with (folder / "connections.csv").open(newline="") as file:
        rates = sorted(column(csv.DictReader(file), "gbps"))
    ranks = range(0, len(rates), 1 + len(rates) // 1000)

    def over_time(title: str, unit: str, name: str, scale: float = 1, empty: str = "None.") -> str:
        return plot(title, ("ms", unit), {"": (times, column(fabric, name, scale))}, empty=empty)

    shown = f" (the first {MOST_CURVES})" if len(tenants) > MOST_CURVES else ""
    return [
        plot(f"Throughput of each tenant{shown}", ("ms", "Gbit/s"), tenants),
        over_time(
            "Fairness among busy tenants",
            "Jain's index",
            "fairness",
            empty="No two tenants were busy at once.",
        ),
        plot(
            "Throughput of each connection, after the warm-up",
            ("Connections, slowest first", "Gbit/s"),
            {"": ([rank + 1 for rank in ranks], [rates[rank] for rank in ranks])},
            draw_dots,
        ),
        plot(
            "Slowdown by size",
            ("Flows of up to", "Time over that on an idle fabric"),
            slowdowns,
            draw_by_size,
            "No flow has finished.",
        ),
        over_time("The longest queue in any switch", "kB", "longest_queue_bytes", 1000),
        plot(
            "PFC pauses and drops",
            ("ms", "In each sample"),
            {name: (times, column(fabric, name)) for name in ["pauses", "drops"]},
        ),
    ]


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


def section_of_moves(moves: list[Any]) -> str:
    if not moves:
        return ""
    stopped = [(i, move) for i, move in enumerate(moves, 1) if move["blackout_us"] is not None]
    stopped = stopped[:MOST_ROWS]
    parts: Curves = {
        name: ([i for i, _ in stopped], [move[key] / 1000 for _, move in stopped])
        for name, key in [("FreeFlow", "freeflow_us"), ("Memory copy", "copy_us")]
    }
    figure = plot("The parts of each move's blackout", ("Move", "ms"), parts, draw_bars)
    rows = [[move[key] for key in MOVE_COLUMNS.values()] for move in moves]
    return f'<div class="plots">{figure}</div>{table(list(MOVE_COLUMNS), rows)}'


def section_of_run(run: Any, folder: Path) -> str:
    outcomes = ", ".join(f"{count:,} {name}" for name, count in run["outcomes"].items())
    begin, end = (time / 1000 for time in run["window_us"])
    times = [("fct_us", "p50"), ("fct_us", "p99"), ("slowdown", "p50"), ("slowdown", "p99")]
    workloads = [
        [w["name"], w["flows"], w["gbps"], *(at(w, *keys) for keys in times)]
        for w in run["workloads"]
    ]
    heads = ["Workload", "Flows", "Gbit/s", "Median, µs", "99%, µs", "Median slowdown", "99%"]
    tenants = [[t["name"], t["connections"], t["gbps"]] for t in run["tenants"]]
    return f"""
<p>{run["hosts"]:,} hosts, {escape(run["scheduler"])}, {escape(run["congestion_control"])}, seed
{run["seed"]}. Flows: {outcomes}. The tables cover {begin:.8g} to {end:.8g} ms.</p>
{"".join(f'<p class="warning">{escape(warning)}</p>' for warning in run["warnings"])}
{table(list(FIGURES), [[figure(run) for figure in FIGURES.values()]])}
<div class="plots">{"".join(plots_of_run(folder))}</div>
{table(heads, workloads)}{section_of_moves(run["moves"])}
<details{" open" if len(tenants) <= 16 else ""}><summary>Tenants</summary>
{table(["Tenant", "Connections", "Gbit/s"], tenants)}</details>"""


def label(settings: dict[str, str]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in settings.items())


def tail_of(workload: str, run: Any) -> Any:
    return next((at(w, "fct_us", "p99") for w in run["workloads"] if w["name"] == workload), None)


def comparison(runs: list[Any]) -> str:
    """The key with the most values runs along each plot, and the other keys make its curves."""
    keys = list(runs[0]["settings"])
    along = max(keys, key=lambda key: len({run["settings"][key] for run in runs}))
    figures = dict(FIGURES)
    figures["Longest blackout, µs"] = partial(longest, "blackout_us")
    figures["FreeFlow's longest part, µs"] = partial(longest, "freeflow_us")
    for name in [workload["name"] for workload in runs[0]["workloads"] if workload["fct_us"]][:4]:
        figures[f"{name}, 99%, µs"] = partial(tail_of, name)
    figures = {name: f for name, f in figures.items() if any(f(run) is not None for run in runs)}
    plots = []
    for name, figure in figures.items():
        curves: Curves = {}
        for run in runs:
            others = ", ".join(value for key, value in run["settings"].items() if key != along)
            xs, ys = curves.setdefault(others, ([], []))
            xs.append(run["settings"][along][:40])
            ys.append(math.nan if figure(run) is None else figure(run))
        if any(figure(run) for run in runs):
            plots.append(plot(name, (along, ""), curves, draw_bars))
    rows = [
        [run["folder"], *run["settings"].values(), *(figure(run) for figure in figures.values())]
        for run in runs
    ]
    overview = table(["Run", *keys, *figures], rows, len(rows))
    return f'{overview}<div class="plots">{"".join(plots)}</div>'


def page(folder: Path) -> str:
    summary = json.loads((folder / "summary.json").read_text("utf-8"))
    if "runs" in summary:
        runs = summary["runs"]
        body = comparison(runs)
        if len(runs) > MOST_RUNS_IN_FULL:
            body += """<p class="note">To plot one run, give its folder to
<code>libexec/freeflow/sim-report</code>.</p>"""
        for run in runs if len(runs) <= MOST_RUNS_IN_FULL else []:
            body += f"<h2>{escape(run['folder'])}: {escape(label(run['settings']))}</h2>"
            body += section_of_run(run, folder / run["folder"])
    else:
        body = section_of_run(summary, folder)
    title = escape(summary["title"])
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><style>{STYLE}</style>
<h1>{title}</h1>
<p class="note">Simulated by FreeFlow on ns-3. Not run on hardware. Rates count payload.</p>
{body}
</html>
"""


def main(arguments: list[str]) -> int:
    if len(arguments) != 1:
        print(__doc__, file=sys.stderr)
        return 2
    folder = Path(arguments[0])
    try:
        (folder / "report.html").write_text(page(folder), "utf-8")
    except OSError as error:
        print(f"sim-report: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
