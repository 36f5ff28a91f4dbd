"""What a router costs when its containers do nothing."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.figure import TREE, Figure, medians
from tools.harness.host import Host, finish, wait_until

CONTAINERS = 100


def cpu_nanoseconds(pid: int) -> int:
    return sum(
        int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")
    )


def resident_mebibytes(pid: int) -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def idle_router() -> Iterator[Figure]:
    """Each container has a device open, with a region, a CQ, a QP and 500 receives posted."""
    with Host(TREE) as host:
        for number in range(1, CONTAINERS + 1):
            host.start(["ibv_rc_pingpong", "-g", 1], ip=f"10.77.0.{number}")
        finish(host.freeflow("up"))
        wait_until(
            lambda: sum(c["qps"] for c in host.status()["containers"]) == CONTAINERS,
            "the containers",
        )
        router = host.router_pid()

        def one_round() -> list[float]:
            used, start = cpu_nanoseconds(router), time.monotonic_ns()
            time.sleep(1)
            percent = 100 * (cpu_nanoseconds(router) - used) / (time.monotonic_ns() - start)
            return [percent, resident_mebibytes(router)]

        percent, mebibytes = medians(one_round)
    yield Figure(f"router, {CONTAINERS} idle containers, CPU", percent, "% of a core", at_most=1)
    yield Figure(f"router, {CONTAINERS} idle containers, memory", mebibytes, "MiB", at_most=64)
