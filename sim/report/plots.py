"""The plots of a run and of a sweep, from their CSV files."""

import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import mean
from typing import Any

from sim.report.drawing import MOST_CURVES, Curve, Plot

Row = dict[str, str]
PERCENTILES = {"p50": "Median", "p95": "95th percentile", "p99": "99th percentile"}
SIZE_LABELS = ("Flows of up to", "Time over that on an idle fabric")
MOST_JOBS = 4


def read(path: Path) -> Iterator[Row]:
    with path.open(newline="") as file:
        yield from csv.DictReader(file)


def column(rows: Iterable[Row], name: str, unit: float = 1) -> list[float]:
    return [float(row[name] or "nan") / unit for row in rows]


def over_time(
    path: Path, label: Callable[[Row], str], name: str, times: list[float], unit: float = 1
) -> dict[str, Curve]:
    """A curve is 0 where it has no row."""
    values: dict[str, dict[float, float]] = defaultdict(dict)
    for row in read(path):
        if label(row) in values or len(values) <= MOST_CURVES:
            values[label(row)][float(row["time_us"]) / 1000] = float(row[name]) / unit
    return {key: Curve(times, [at.get(time, 0) for time in times]) for key, at in values.items()}


def iterations_of(folder: Path) -> dict[str, Curve]:
    curves: dict[str, Curve] = defaultdict(Curve)
    for row in read(folder / "iterations.csv"):
        curves[row["workload"]].xs.append(int(row["iteration"]))
        curves[row["workload"]].ys.append(float(row["time_us"]) / 1000)
    return {name: curve for name, curve in curves.items() if len(curve.xs) > 1}


def slowdowns_of(folder: Path) -> dict[str, Curve]:
    rows = list(read(folder / "slowdown.csv"))
    sizes = column(rows, "up_to_bytes")
    return {name: Curve(sizes, column(rows, name)) for name in PERCENTILES if len(rows) > 1}


def plots_of_run(folder: Path) -> list[Plot]:
    fabric = list(read(folder / "fabric.csv"))
    times = column(fabric, "time_us", 1000)

    def series(*names: str, unit: float = 1) -> dict[str, Curve]:
        return {n if len(names) > 1 else "": Curve(times, column(fabric, n, unit)) for n in names}

    iterations = iterations_of(folder)
    tenants = over_time(folder / "throughput.csv", lambda row: row["tenant"], "gbps", times)
    rates = over_time(folder / "rates.csv", "connection {connection}".format_map, "gbps", times)
    queues = over_time(folder / "queues.csv", "{from} to {to}".format_map, "bytes", times, 1000)
    longest = series("longest_queue_bytes", unit=1000)
    return [
        Plot("iterations", "Time of each iteration", ("Iteration", "ms"), iterations, counts=True),
        Plot("tenants", "Throughput of each tenant", ("ms", "Gbit/s"), tenants),
        Plot("rates", "Rate of each connection", ("ms", "Gbit/s"), rates),
        Plot("fairness", "Fairness among busy tenants", ("ms", "Jain's index"), series("fairness")),
        Plot("slowdown", "Slowdown by size", SIZE_LABELS, slowdowns_of(folder), by_size=True),
        Plot("queues", "The recorded queues", ("ms", "kB"), queues),
        Plot("longest-queue", "The longest queue in any switch", ("ms", "kB"), longest),
        Plot("pauses", "PFC pauses and drops", ("ms", "In each sample"), series("pauses", "drops")),
    ]


def overlay(runs: list[Any], found: list[dict[str, Curve]], name: str) -> dict[str, Curve]:
    """Runs that differ only in their seeds make one curve: their mean, in a band of their range."""
    points: dict[str, dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run, curves in zip(runs, found, strict=True):
        label = ", ".join(value for key, value in run["settings"].items() if key != "seed")
        curve = curves.get(name, Curve())
        for x, y in zip(curve.xs, curve.ys, strict=True):
            points[label][x].append(y)
    overlaid = {}
    for label, at in points.items():
        xs = sorted(at)
        band = [min(at[x]) for x in xs], [max(at[x]) for x in xs]
        overlaid[label] = Curve(xs, [mean(at[x]) for x in xs], band)
    return overlaid


def plots_of_sweep(folder: Path, runs: list[Any]) -> list[Plot]:
    iterations = [iterations_of(folder / run["folder"]) for run in runs]
    slowdowns = [slowdowns_of(folder / run["folder"]) for run in runs]
    seeds = " (mean and range over seeds)" if "seed" in runs[0]["settings"] else ""
    plots = []
    for job in list(dict.fromkeys(name for curves in iterations for name in curves))[:MOST_JOBS]:
        title, curves = f"Iterations of {job}{seeds}", overlay(runs, iterations, job)
        plots.append(Plot(f"iterations-{job}", title, ("Iteration", "ms"), curves, counts=True))
    for name, words in PERCENTILES.items():
        title, curves = f"{words} slowdown by size{seeds}", overlay(runs, slowdowns, name)
        plots.append(Plot(f"slowdown-{name}", title, SIZE_LABELS, curves, by_size=True))
    return plots
