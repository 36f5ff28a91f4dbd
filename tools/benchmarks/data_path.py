"""Throughput and latency of stock perftest between two containers."""

import os
import re
from collections.abc import Iterator
from functools import partial

from tools.benchmarks import peers
from tools.benchmarks.figure import TREE, Figure, median_pair, medians
from tools.harness import perftest
from tools.harness.host import Host, finish

MEDIAN = "t_typical[usec]"
TAIL = "99% percentile[usec]"
GBITS = "BW average[Gb/sec]"
RATE = "MsgRate[Mpps]"


def measure(host: Host, *command: object) -> dict[str, float]:
    return perftest.rows(host.run_pair(command)[1])[0]


def writes(host: Host, size: int, count: int, *flags: object) -> dict[str, float]:
    # Working out the peak takes time that is quadratic in the count.
    return measure(
        host, "ib_write_bw", "-s", size, "-n", count, "--noPeak", "--report_gbits", *flags
    )


def bandwidth() -> Iterator[Figure]:
    def one_round(host: Host, size: int) -> list[float]:
        return [writes(host, size, (32 << 30) // size)[GBITS], peers.memcpy_gbits(host, size)]

    with Host(TREE) as host:
        for label, size, goal in [
            ("64 KiB", 64 << 10, 0.8),
            ("1 MiB", 1 << 20, 0.8),
            ("64 MiB", 64 << 20, None),
        ]:
            ours, peer = median_pair(partial(one_round, host, size))
            yield Figure(f"ib_write_bw, {label}", ours, "Gbit/s", "memcpy", peer, at_least=goal)


def message_rate() -> Iterator[Figure]:
    with Host(TREE) as host:
        ours, peer = median_pair(
            lambda: [writes(host, 64, 20_000_000)[RATE], peers.ucx_million_messages(host, 64)]
        )
    yield Figure("ib_write_bw, 64 B", ours, "M/s", "UCX am_bw", peer)


def one_core() -> Iterator[Figure]:
    """Streams of small messages, where the router has no core to spin on."""

    def one_round(hosts: list[Host], program: str, size: int) -> list[float]:
        return [measure(h, program, "-s", size, "-n", 2_000_000, "--noPeak")[RATE] for h in hosts]

    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with Host(TREE, prefix=pinned) as crowded, Host(TREE) as free:
        for program, size in [("ib_write_bw", 64), ("ib_send_bw", 4096)]:
            ours, peer = median_pair(partial(one_round, [crowded, free], program, size))
            yield Figure(f"{program}, {size} B, all on one core", ours, "M/s", "any cores", peer)


def read_latency() -> Iterator[Figure]:
    with Host(TREE) as host:
        ours, one_way = median_pair(
            lambda: [
                measure(host, "ib_read_lat", "-n", 200_000)[MEDIAN],
                peers.tcp_one_way_microseconds(host),
            ]
        )
    yield Figure("ib_read_lat, 2 B", ours, "us", "TCP round trip", 2 * one_way, at_most=0.06)


def crowded_latency() -> Iterator[Figure]:
    """Two spinning programs and the router, on two cores whatever the machine has."""

    def one_round(host: Host, program: str) -> list[float]:
        row = measure(host, program, "-n", 50_000)
        return [row[MEDIAN], row[TAIL], peers.tcp_one_way_microseconds(host)]

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:2])
    try:
        for unprivileged in [False, True] if os.geteuid() == 0 else [True]:
            with Host(TREE, unprivileged=unprivileged) as host:
                finish(host.freeflow("up"))
                realtime = host.status()["hosts"][0]["realtime"]
                who = ("user" if unprivileged else "root") + (", SCHED_FIFO" if realtime else "")
                for program in ["ib_send_lat", "ib_write_lat"]:
                    typical, tail, peer = medians(partial(one_round, host, program))
                    yield Figure(
                        f"{program}, median ({who})", typical, "us", "tcp_lat", peer, at_most=0.7
                    )
                    yield Figure(f"{program}, 99% ({who})", tail, "us", "its median", typical)
    finally:
        os.sched_setaffinity(0, allowed)


def system_calls() -> Iterator[Figure]:
    """What `strace -c` counts in a whole run, set-up included, divided by the requests."""

    def one_round(host: Host, requests: int, command: list[object]) -> list[float]:
        reports = [host.scratch / "program.strace", host.scratch / "router.strace"]
        tracer = host.spawn(["strace", "-cf", "-o", reports[1], "-p", host.router_pid()])
        host.run_pair([*command, "-n", requests], wrapper=["strace", "-cf", "-o", reports[0]])
        tracer.terminate()
        tracer.wait()
        totals = [
            re.split(r"\s+", report.read_text().splitlines()[-1].strip()) for report in reports
        ]
        return [int(total[3]) / requests for total in totals]

    cases: list[tuple[int, list[object]]] = [
        (20_000_000, ["ib_write_bw", "-s", 64, "--noPeak"]),
        (2_000_000, ["ib_read_lat"]),
    ]
    with Host(TREE) as host:
        finish(host.freeflow("up"))
        for requests, command in cases:
            counts = medians(partial(one_round, host, requests, command))
            for who, count in zip(["program", "router"], counts, strict=True):
                yield Figure(
                    f"{command[0]}, system calls of the {who}", count, "a request", at_most=0.01
                )
