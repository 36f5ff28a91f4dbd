"""The direct data path on soft, beside shared memory."""

import re
import time
from collections.abc import Iterator
from functools import partial

from tools.benchmarks import peers
from tools.benchmarks.data_path import GBITS, MEDIAN, RATE, measure, writes
from tools.benchmarks.figure import TREE, Figure, median_pair, medians
from tools.benchmarks.idle import cpu_nanoseconds
from tools.harness.host import Host, RunError
from tools.harness.recipes import Shell


def require_direct(host: Host) -> None:
    [report] = host.status()["hosts"]
    if report["self_reported_requests"] < 100 * report["requests"]:
        raise RunError(f"the router carried {report['requests']} of the requests")


def latency() -> Iterator[Figure]:
    def one_round(host: Host, program: str, peer: str) -> list[float]:
        ours = measure(host, program, "-n", 500_000)[MEDIAN]
        return [ours, peers.ucx_median_microseconds(host, peer)]

    with Host(TREE, direct=True) as host:
        for program, test in [("ib_send_lat", "am_lat"), ("ib_write_lat", "put_lat")]:
            ours, peer = median_pair(partial(one_round, host, program, test))
            yield Figure(f"{program}, direct", ours, "us", f"UCX {test}", peer, at_most=2)
        require_direct(host)


def message_rate() -> Iterator[Figure]:
    def rate(host: Host) -> float:
        return writes(host, 64, 20_000_000)[RATE]

    work = "ib_write_bw, 64 B, direct"
    with Host(TREE, direct=True) as host, Host(TREE) as routed:
        ours, peer = median_pair(lambda: [rate(host), peers.ucx_million_messages(host, 64)])
        yield Figure(work, ours, "M/s", "UCX am_bw", peer, at_least=1)
        ours, peer = median_pair(lambda: [rate(host), rate(routed)])
        yield Figure(work, ours, "M/s", "routed", peer, at_least=1)
        require_direct(host)


def bandwidth() -> Iterator[Figure]:
    size = 64 << 10

    def rate(host: Host) -> float:
        return writes(host, size, (32 << 30) // size)[GBITS]

    def percent_of_a_core(host: Host) -> list[float]:
        """With the set-up of both containers."""
        router = host.router_pid()
        start, used = time.monotonic_ns(), cpu_nanoseconds(router)
        rate(host)
        return [100 * (cpu_nanoseconds(router) - used) / (time.monotonic_ns() - start)]

    with Host(TREE, direct=True) as host:
        ours, peer = median_pair(lambda: [rate(host), peers.memcpy_gbits(host, size)])
        yield Figure("ib_write_bw, 64 KiB, direct", ours, "Gbit/s", "memcpy", peer, at_least=0.9)
        [used] = medians(partial(percent_of_a_core, host))
        yield Figure("  the router meanwhile", used, "% of a core", at_most=1)
        require_direct(host)


def mpi() -> Iterator[Figure]:
    netpipe = "-n 2 NPopenmpi -p 0 -l 8 -u 8 -n 300000"

    def microseconds(shell: Shell, lines: list[str]) -> float:
        output = shell.run(lines)
        if found := re.search(r"([\d.]+) Mbps", output):
            return 64 / 1.048576 / float(found[1])  # its megabit is 2^20 bits
        raise RunError(f"NetPIPE printed no rate:\n{output}")

    with Host(TREE, direct=True) as host:
        shell = Shell([host])
        direct = [f"freeflow launch -n 2 -- mpirun {netpipe}"]
        shared = [
            f"mpirun --oversubscribe --bind-to none --mca mpi_yield_when_idle 0 "
            f"--mca pml ob1 --mca btl vader,self {netpipe}"
        ]
        ours, peer = median_pair(lambda: [microseconds(shell, direct), microseconds(shell, shared)])
        yield Figure("MPI latency, 8 B, direct", ours, "us", "shared memory", peer, at_most=2.5)
        require_direct(host)
