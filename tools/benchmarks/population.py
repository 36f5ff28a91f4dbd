"""What many containers and many addresses cost a host."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address

from tools.benchmarks.between_hosts import measure, read_line
from tools.benchmarks.data_path import MEDIAN
from tools.benchmarks.figure import BUILT, TREE, Figure, medians
from tools.benchmarks.idle import resident_mebibytes
from tools.harness.cluster import Cluster
from tools.harness.host import wait_until

CONTAINERS = 1000
ADDRESSES = 100_000
PUTS_PER_TRANSACTION = 125


def many_containers() -> Iterator[Figure]:
    """Each has its own namespace and address, and has written on a QP that it keeps."""
    with Cluster(TREE) as cluster:
        host = cluster.hosts[0]

        def latency() -> float:
            return medians(lambda: [measure(cluster, "ib_read_lat", "-n", 20_000)[MEDIAN]])[0]

        def start(_: int) -> str:
            return read_line(host.start([BUILT / "benchmarks/connections", "hold", 1], ip="auto"))

        alone = latency()
        began = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            ready = list(pool.map(start, range(CONTAINERS))).count("ready\n")
        seconds = time.monotonic() - began
        running = min(ready, sum(c["qps"] for c in host.status()["containers"]))
        mebibytes = resident_mebibytes(host.router_pid())
        crowded = latency()
    yield Figure("containers on one host", running, "running", at_least=CONTAINERS)
    yield Figure(f"start {CONTAINERS:,} containers", seconds, "s")
    yield Figure(f"router, {CONTAINERS:,} containers, memory", mebibytes, "MiB")
    yield Figure(f"ib_read_lat beside {CONTAINERS:,} containers", crowded, "us", "alone", alone)


def put_address(number: int) -> str:
    """As the orchestrator of one of 500 other hosts would, for one of 100 tenants."""
    address = IPv4Address("10.0.0.1") + number
    node = int(IPv4Address("198.18.0.1") + number % 500) << 16 | 7460
    holder = b"\x09" + node.to_bytes(8, "little") + b"\x12\x20" + b"%032x" % number
    key = f"freeflow/state/addresses/t{number // 1000}/{0xFFFF << 32 | int(address):032x}"
    return f'put {key} "' + "".join(f"\\x{byte:02x}" for byte in holder) + '"\n'


def many_addresses() -> Iterator[Figure]:
    with Cluster(TREE, hosts=1) as cluster, ThreadPoolExecutor(2) as pool:
        (host,) = cluster.hosts

        def put_some(first: int) -> None:
            puts = "".join(map(put_address, range(first, first + PUTS_PER_TRANSACTION)))
            cluster.etcd.control("txn", text=f"\n{puts}\n\n")

        list(pool.map(put_some, range(0, ADDRESSES, PUTS_PER_TRANSACTION)))
        wait_until(lambda: host.status()["hosts"][0]["remote_addresses"] == ADDRESSES, "the router")
        mebibytes = resident_mebibytes(host.router_pid())
    yield Figure(
        f"router, {ADDRESSES:,} remote addresses, all its memory", mebibytes, "MiB", at_most=32
    )
