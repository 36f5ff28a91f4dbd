"""The programs that FreeFlow is measured against."""

import re

from tools.benchmarks.figure import BUILT
from tools.harness.host import Host, RunError, finish, free_port, wait_for_listener


def memcpy_gbits(host: Host, size: int) -> float:
    return float(finish(host.spawn([BUILT / "benchmarks/memcpy_rate", size])))


def ucx_over_shared_memory(host: Host, test: str, size: int, count: int) -> list[float]:
    """The figures of its last line."""
    port = free_port()
    server = host.spawn(["ucx_perftest", "-p", port])
    wait_for_listener(server, port)
    flags = ["-x", "posix", "-d", "memory", "-t", test, "-s", size, "-n", count, "-f"]
    output = finish(host.spawn(["ucx_perftest", "127.0.0.1", "-p", port, *flags]))
    finish(server)
    return [float(word) for word in output.splitlines()[-1].split()]


def ucx_million_messages(host: Host, size: int) -> float:
    return ucx_over_shared_memory(host, "am_bw", size, 10_000_000)[-1] / 1e6


def ucx_median_microseconds(host: Host, test: str) -> float:
    return ucx_over_shared_memory(host, test, 8, 500_000)[1]


def tcp_one_way_microseconds(
    host: Host, client: Host | None = None, address: str = "127.0.0.1"
) -> float:
    port = free_port()
    server = host.spawn(["qperf", "-lp", port])
    wait_for_listener(server, port)
    output = finish(
        (client or host).spawn(["qperf", address, "-lp", port, "-uu", "-t", 1, "tcp_lat"])
    )
    server.kill()
    found = re.search(r"latency\s*=\s*([\d.]+) ns", output)
    if not found:
        raise RunError(f"qperf printed no latency:\n{output}")
    return float(found[1]) / 1000
