"""How well rate limits hold, and what they and the metrics cost."""

import json
import os
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median

from tools.benchmarks.figure import TREE, Figure, median_pair, medians
from tools.harness import perftest
from tools.harness.cluster import Cluster
from tools.harness.host import Host, finish, free_port
from tools.harness.load import SETTLING_SECONDS, Load, gigabits

SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20}
CAPS_GBITS = [0.1, 1, 10, 40]
SECONDS_PER_CAP = 1.5
BULK = ["ib_write_bw", "-s", 64 << 10]


def rate(gbits: float) -> str:
    return f"{round(gbits * 1000)}Mbit"


def apply(host: Host, containers: list[dict[str, object]]) -> None:
    host.apply(json.dumps({"tenants": [{"name": "default", "containers": containers}]}))


def percent_off(measured: float, cap: float) -> float:
    return 100 * abs(measured / cap - 1)


def caps() -> Iterator[Figure]:
    """By perftest's own figure, as the median of three.

    The client has a core to itself. Two programs that share one take turns of milliseconds, and
    then often do not reach the higher caps.
    """
    cores = sorted(os.sched_getaffinity(0))
    apart = ["taskset", "-c", cores[-1]]

    def run(host: Host, verb: str, size: int, cap: float, key: str | None) -> float:
        apply(host, [{"name": "client", key: rate(cap)}] if key else [])
        count = round(cap * 1e9 / 8 * SECONDS_PER_CAP / size)
        command = [f"ib_{verb}_bw", "-s", size, "-n", count, "--noPeak"]
        rows = [perftest.rows(host.run_pair(command, wrapper=apart)[1])[0] for _ in range(3)]
        # That has more digits than its Gb/sec.
        return median(row["BW average[MB/sec]"] for row in rows) * 8 * 2**20 / 1e9

    with Host(TREE, prefix=["taskset", "-c", ",".join(map(str, cores[:-1] or cores))]) as host:
        for verb, (label, size) in product(["send", "write", "read"], SIZES.items()):
            uncapped = run(host, verb, size, CAPS_GBITS[-1], None)
            reached = [cap for cap in CAPS_GBITS if cap < uncapped]
            for key in ["rate", "flow_rate"]:
                worst = max(percent_off(run(host, verb, size, c, key), c) for c in reached)
                work = f"ib_{verb}_bw, {label}, {key} of 0.1 to {reached[-1]} Gbit/s"
                yield Figure(work, worst, "% off at worst", at_most=2)


def ten_caps() -> Iterator[Figure]:
    wanted = [0.5 * (i + 1) for i in range(10)]
    with Host(TREE) as host:
        apply(host, [{"name": f"c{i}", "rate": rate(cap)} for i, cap in enumerate(wanted)])
        loads = [Load(host, f"c{i}", BULK) for i in range(len(wanted))]
        worst = max(map(percent_off, medians(lambda: gigabits(loads)), wanted))
    yield Figure("ten containers, caps of 0.5 to 5 Gbit/s", worst, "% off at worst", at_most=3)


def cap_change() -> Iterator[Figure]:
    """The bytes that were sent across a change show when it came."""

    def change(load: Load, old: float, new: float) -> float:
        before = load.counters()
        began_ns = time.monotonic_ns()
        apply(load.host, [{"name": load.name, "rate": rate(new)}])
        time.sleep(0.3)
        after = load.counters()
        bits = 8 * (after["bytes"] - before["bytes"])
        at_old_rate_ns = (bits - new * (after["sampled_at_ns"] - before["sampled_at_ns"])) / (
            old - new
        )
        return float(before["sampled_at_ns"] + at_old_rate_ns - began_ns) / 1e6

    with Host(TREE) as host:
        apply(host, [{"name": "load", "rate": rate(10)}])
        load = Load(host, "load", BULK)
        down, up = medians(lambda: [change(load, 10, 1), change(load, 1, 10)])
    for work, delay in [("10 to 1", down), ("1 to 10", up)]:
        yield Figure(f"from starting `freeflow apply`, {work} Gbit/s", delay, "ms", at_most=100)


def cap_cpu() -> Iterator[Figure]:
    def percent_of_a_core(pid: int) -> list[float]:
        def used_ns() -> int:
            tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
            return sum(int(task.read_text().split()[0]) for task in tasks)

        start, used = time.monotonic_ns(), used_ns()
        time.sleep(1)
        return [100 * (used_ns() - used) / (time.monotonic_ns() - start)]

    for verb, (label, size) in product(["write", "send"], SIZES.items()):
        with Host(TREE) as host:
            apply(host, [{"name": "load", "rate": rate(1)}])
            Load(host, "load", [f"ib_{verb}_bw", "-s", size])
            (used,) = medians(partial(percent_of_a_core, host.router_pid()))
        yield Figure(f"router, ib_{verb}_bw, {label} at 1 Gbit/s", used, "% of a core", at_most=10)


def cluster_cap() -> Iterator[Figure]:
    def both(hosts: list[Host]) -> list[float]:
        sample = json.loads(finish(hosts[0].freeflow("top", "--json", "--interval", 2)))
        rates = {c["name"]: c["bits_per_second"] / 1e9 for c in sample["containers"]}
        return [rates["a"], rates["b"]]

    with Cluster(TREE) as cluster:
        hosts: list[Host] = [*cluster.hosts]
        for work, containers, wanted in [
            ("both greedy", [], [2, 2]),
            ("one needs 1 Gbit/s", [{"name": "a", "rate": rate(1)}], [1, 3]),
        ]:
            tenant = {"name": "default", "rate": rate(4), "containers": containers}
            hosts[0].apply(json.dumps({"tenants": [tenant]}))
            if not containers:
                for host, name in zip(hosts, "ab", strict=True):
                    Load(host, name, BULK)
            worst = max(map(percent_off, medians(partial(both, hosts)), wanted))
            yield Figure(
                f"a tenant's 4 Gbit/s on two hosts, {work}", worst, "% off at worst", at_most=3
            )


POLICY_THAT_IS_NOT_REACHED = """
hosts: [{name: bench, rate: 1Tbit, request_rate: 1000000000}]
tenants:
  - name: default
    rate: 1Tbit
    request_rate: 1000000000
    weight: 2
    containers:
      - {name: client, rate: 1Tbit, request_rate: 1000000000, flow_rate: 1Tbit, min_rate: 1Gbit}
"""


def policy_cost() -> Iterator[Figure]:
    """Two runs of perftest differ by more than the cost. So one run goes on, and the policy comes
    and goes. Each turn with it has one scrape."""
    address = f"127.0.0.1:{free_port()}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape_soon() -> None:
        time.sleep(SETTLING_SECONDS + 0.2)
        opener.open(f"http://{address}/metrics").read()

    def one_round(load: Load, pool: ThreadPoolExecutor) -> list[float]:
        load.host.apply(POLICY_THAT_IS_NOT_REACHED)
        scrape = pool.submit(scrape_soon)
        ruled = gigabits([load], 0.5)
        scrape.result()
        apply(load.host, [])
        return [gbits * 1000 / 8 / 64 for gbits in ruled + gigabits([load], 0.5)]

    with Host(TREE) as host, ThreadPoolExecutor() as pool:
        flags = ["--metrics", address, "--orchestrator-metrics", f"127.0.0.1:{free_port()}"]
        finish(host.freeflow("up", "--name", "bench", *flags))
        load = Load(host, "client", ["ib_write_bw", "-s", 64])
        ours, peer = median_pair(partial(one_round, load, pool), repeats=35)
    yield Figure(
        "64 B writes, all limits set, scraped", ours, "M/s", "neither", peer, at_least=0.95
    )
