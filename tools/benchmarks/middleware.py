"""Sockets and MPI between containers of one host, beside the same program over TCP."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tools.benchmarks.figure import TREE, Figure, median_pair, medians
from tools.harness.host import Host, RunError
from tools.harness.recipes import Shell, mpi_settings, pair

MIB = 1 << 20
PRELOAD = "--preload /usr/lib/x86_64-linux-gnu/rsocket/librspreload.so"
# rsocket copies each byte in and out. glibc uses `rep movsb` for that, which on AMD's Zen 3 is very
# slow between buffers that lie as iperf's and rsocket's do.
VECTOR_COPIES = "export GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x10000000"
TRANSPORTS = ["UCX", "libfabric"]
ALL_REDUCE = Path(__file__).with_name("all_reduce.py").absolute()


def number(shell: Shell, lines: list[str], pattern: str, *, over_tcp: bool) -> float:
    """It also makes sure that the router carried the data just when it should."""
    before = shell.counters("requests")
    output = shell.run(lines)
    found = re.search(pattern, output, re.MULTILINE)
    if not found or (shell.counters("requests") == before) != over_tcp:
        raise RunError(f"{lines[-1]} gave no figure, or took the wrong transport:\n{output}")
    return float(found[1])


def rstream(shell: Shell, flags: str, pattern: str, over_tcp: bool) -> float:
    command = f"rstream {flags} {'-T s' if over_tcp else ''}"
    return number(shell, pair(command, f"{command} -s 10.0.0.1"), pattern, over_tcp=over_tcp)


def iperf(shell: Shell, settings: list[str], over_tcp: bool) -> float:
    lines = pair(
        "iperf -s -P 1 -l 1M", "iperf -c 10.0.0.1 -l 1M -t 2 -f g", "" if over_tcp else PRELOAD
    )
    return number(shell, settings + lines, r"([\d.]+) Gbits/sec", over_tcp=over_tcp)


def both_ways(measure: Callable[[bool], float]) -> list[float]:
    return median_pair(lambda: [measure(False), measure(True)])


def rsocket() -> Iterator[Figure]:
    with Host(TREE) as host:
        shell = Shell([host])
        ours, tcp = both_ways(
            partial(rstream, shell, f"-S {MIB} -C 200 -I 10", r"s +([\d.]+) +[\d.]+$")
        )
        yield Figure("rstream, 1 MiB", ours, "Gbit/s", "over TCP", tcp)
        for settings, how in [([], ""), ([VECTOR_COPIES], ", vector copies")]:
            ours, tcp = both_ways(partial(iperf, shell, settings))
            yield Figure(f"iperf, 1 MiB{how}", ours, "Gbit/s", "over TCP", tcp)
        ours, tcp = both_ways(
            partial(rstream, shell, "-S 64 -C 1 -I 50000", r"^custom.* ([\d.]+)$")
        )
        yield Figure("rstream, 64 B, one way", ours, "us", "over TCP", tcp)


def mpi() -> Iterator[Figure]:
    def measure(ranks: int, command: str, pattern: str) -> list[float]:
        """Over each of TRANSPORTS, and then over TCP."""
        # Ranks on separate nodes would otherwise spin, though four of them share two cores.
        spin = f"--mca mpi_yield_when_idle {int(ranks > 2)}"
        line = f"freeflow launch -n {ranks} -- mpirun {spin} {command}"
        return medians(
            lambda: [
                number(
                    shell,
                    [*mpi_settings(name), line],
                    pattern,
                    over_tcp=name == "TCP",
                )
                for name in [*TRANSPORTS, "TCP"]
            ]
        )

    def figures(
        work: str, unit: str, values: list[float], goal: float | None = None
    ) -> list[Figure]:
        return [
            Figure(f"{work}, {name}", value, unit, "over TCP", values[-1], at_least=goal)
            for name, value in zip(TRANSPORTS, values, strict=False)
        ]

    with Host(TREE) as host:
        shell = Shell([host])
        netpipe = "NPopenmpi -p 0 -l {0} -u {0} -n {1}"
        times = measure(2, netpipe.format(MIB, 500), r"([\d.]+) usec")
        yield from figures("MPI ping-pong, 1 MiB", "Gbit/s", [8 * MIB / t / 1000 for t in times], 2)
        yield from figures(
            "MPI latency, 8 B", "us", measure(2, netpipe.format(8, 10_000), r"([\d.]+) usec")
        )
        for size, name, count in [(MIB, "1 MiB", 100), (8, "8 B", 2000)]:
            times = measure(4, f"/usr/bin/python3 {ALL_REDUCE} {size} {count}", r"^([\d.]+)$")
            yield from figures(f"MPI all-reduce, 4 ranks, {name}", "us", times)
