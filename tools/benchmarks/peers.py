"""The programs that FreeFlow is measured against."""

import re

from tools.benchmarks.figure import BUILT
from tools.harness.host import Host, RunError, finish, free_port, wait_for_listener


def memcpy_gbits(host: Host, size: int) -> float:
    return float(finish(host.spawn([BUILT / "benchmarks/memcpy_rate", size])))


def ucx_million_messages(host: Host, size: int) -> float:
    port = free_port()
    server = host.spawn(["ucx_perftest", "-p", port])
    wait_for_listener(server, port)
    test = ["-x", "posix", "-d", "memory", "-t", "am_bw", "-s", size, "-n", 10_000_000, "-f"]
    output = finish(host.spawn(["ucx_perftest", "127.0.0.1", "-p", port, *test]))
    finish(server)
    return float(output.split()[-1]) / 1e6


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
