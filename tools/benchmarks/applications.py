"""The applications of docs/applications.md, routed and direct, each beside itself over TCP."""

import re
import sys
from collections.abc import Iterator

from tools.applications import workloads
from tools.benchmarks.figure import TREE, Figure, medians
from tools.harness.host import Host, RunError
from tools.harness.recipes import Shell


def beside_tcp(
    workload: workloads.Workload,
    unit: str,
    patterns: dict[str, str],
    scale: float = 1,
    change: tuple[str, str] = ("", ""),
) -> Iterator[Figure]:
    """`patterns` has the name of each figure, and finds its value in the output.

    `change` is a text in the recipe, and its replacement.
    """

    def measure(shell: Shell, over_tcp: bool = False) -> Iterator[float]:
        lines = [line.replace(*change) for line in workload.lines(over_tcp=over_tcp)]
        output = workload.run(shell, lines, over_tcp=over_tcp)
        for work, pattern in patterns.items():
            if not (found := re.search(pattern, output)):
                raise RunError(f"{work} gave no figure:\n{output}")
            yield scale * float(found[1])

    with Host(TREE) as routed_host, Host(TREE, direct=True) as direct_host:
        routed, direct = Shell([routed_host]), Shell([direct_host])
        values = medians(lambda: [*measure(routed), *measure(direct), *measure(routed, True)])
    for index, work in enumerate(patterns):
        *ours, tcp = values[index :: len(patterns)]
        for path, value in zip(["routed", "direct"], ours, strict=True):
            yield Figure(f"{work}, {path}", value, unit, "over TCP", tcp)


def training() -> Iterator[Figure]:
    return beside_tcp(workloads.HOROVOD, "ms", {"Horovod training step": r"([\d.]+) ms a step"})


def shuffle() -> Iterator[Figure]:
    if not workloads.HAS_SPARK_UCX:
        print("Leaving it out: SPARK_UCX_JAR is not set (docs/applications.md).", file=sys.stderr)
        return
    yield from beside_tcp(workloads.SPARK, "ms", {"Spark shuffle, 128 MiB": r"(\d+) ms each"})


def graph500() -> Iterator[Figure]:
    patterns = {"Graph500, scale 14": r"harmonic_mean_TEPS: +(\S+)"}
    return beside_tcp(workloads.GRAPH500, "MTEPS", patterns, 1e-6)


def key_value() -> Iterator[Figure]:
    for clients in [1, 8]:
        work = f"1 KiB, -c {clients}"
        patterns = {f"Valkey {name}, {work}": rf'"{name}","([\d.]+)"' for name in ["SET", "GET"]}
        yield from beside_tcp(workloads.VALKEY, "k/s", patterns, 1e-3, ("-c 8", f"-c {clients}"))
