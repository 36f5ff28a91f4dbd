"""FreeFlow beside bare SoftRoCE, in one guest."""

import json
import pkgutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tools.benchmarks.data_path import MEDIAN
from tools.benchmarks.figure import TREE, Figure, median_pair
from tools.harness import guest, perftest
from tools.harness.host import (
    Host,
    RunError,
    calibrated,
    finish_pair,
    free_port,
    wait_for_listener,
)

BYTES_PER_RUN = 48 << 20
KIB = 1024
MEGABYTES = "BW average[MB/sec]"


def bare(host: Host, column: str, command: list[object]) -> float:
    def run() -> tuple[str, str]:
        port = free_port()
        server = host.spawn([*command, "-p", port])
        wait_for_listener(server, port)
        return finish_pair(server, host.spawn([*command, "-p", port, "127.0.0.1"]))

    return perftest.rows(calibrated(run)[1])[0][column]


def virtual(host: Host, column: str, command: list[object]) -> float:
    return perftest.rows(host.run_pair(command, own_ip=False)[1])[0][column]


def both(host: Host, column: str, command: list[object]) -> list[float]:
    return [virtual(host, column, command), bare(host, column, command)]


def bandwidth(verb: str, size: int) -> list[object]:
    return [
        f"ib_{verb}_bw",
        "-F",
        "-s",
        size,
        "-n",
        BYTES_PER_RUN // size,
        "--noPeak",
    ]


def in_guest() -> Iterator[Figure]:
    def figure(work: str, values: list[float], unit: str, at_least: float | None) -> Figure:
        return Figure(f"{work} (emulated)", values[0], unit, "bare rxe", values[1], at_least)

    with Host(TREE, nic="rxe:rxe0") as host:
        for verb, size in [("write", 8), ("write", 64), ("write", 1024), ("send", 8), ("read", 8)]:
            values = median_pair(partial(both, host, MEGABYTES, bandwidth(verb, size * KIB)))
            yield figure(f"rxe: ib_{verb}_bw, {size} KiB", values, "MiB/s", None)
        for program in ["ib_send_lat", "ib_write_lat", "ib_read_lat"]:
            values = median_pair(partial(both, host, MEDIAN, [program, "-F", "-n", 300]))
            yield figure(f"rxe: {program}", values, "us", None)
    with Host(TREE) as host:
        values = median_pair(partial(both, host, MEGABYTES, bandwidth("write", 64 * KIB)))
        yield figure("soft: ib_write_bw, 64 KiB", values, "MiB/s", 5)


def run_in_guest(benchmark: Callable[[], Iterator[Figure]]) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as share:
        report = Path(share, "figures.json")
        command = [sys.executable, "-B", "-m", __name__, str(report)]
        command.append(f"{benchmark.__module__}:{benchmark.__name__}")
        if guest.run(command, cwd=Path.cwd(), share=Path(share), repeatable=True) != 0:
            raise RunError("see the guest's output above")
        yield from (Figure(**fields) for fields in json.loads(report.read_text()))


def beside_softroce() -> Iterator[Figure]:
    return run_in_guest(in_guest)


if __name__ == "__main__":
    figures = pkgutil.resolve_name(sys.argv[2])()
    Path(sys.argv[1]).write_text(json.dumps([asdict(figure) for figure in figures]))
