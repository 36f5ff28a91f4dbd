"""Who gets how much when containers compete: for a host's `rate`, a router, or a receiver."""

import json
import os
import time
from collections.abc import Iterator, Sequence
from functools import partial

from tools.benchmarks.data_path import TAIL, measure
from tools.benchmarks.figure import BUILT, TREE, Figure, median_pair, medians
from tools.benchmarks.limits import BULK, percent_off, rate
from tools.harness.cluster import Cluster
from tools.harness.host import Host, RunError, finish, wait_until
from tools.harness.load import Load, gigabits

LINK_GBITS = 20
DEEP = [*BULK, "-t", 4096]  # it lasts while its program waits for a core
# It sleeps between completions. One that spun would mostly lose its core to the neighbour.
VICTIM = ["ib_read_bw", "-s", 64 << 10, "-t", 4096, "-e"]
SLEEPING_SENDS = ["ib_send_bw", *VICTIM[1:]]
SHARDED_GBITS = 4
SHAPED_GBITS = 1
LINKS = {f"link of {LINK_GBITS} Gbit/s": LINK_GBITS, "no limit": None}
STOCK_NEIGHBOURS: dict[str, Sequence[object]] = {
    "256 MiB writes": ["ib_write_bw", "-s", 256 << 20, "-t", 4],
    "8 B writes": ["ib_write_bw", "-s", 8, "-q", 16],
    "a flood of READs": ["ib_read_bw", "-s", 64 << 10, "-q", 32],
}
OWN_NEIGHBOURS = {
    "sends with no receive": "stall",
    "endless errors": "fail",
    "registering and creating QPs": "churn",
}


def start(host: Host, link: float | None, tenants: Sequence[dict[str, object]] = ()) -> None:
    finish(host.freeflow("up", "--name", "bench"))
    hosts = [{"name": "bench", "rate": rate(link)}] if link else []
    host.apply(json.dumps({"unknown_tenants": "allow", "hosts": hosts, "tenants": tenants}))
    set_router_apart(host)


def set_router_apart(host: Host) -> None:
    """Programs that spin would take its core in turns, which no policy of its own can mend."""
    own, *others = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(host.router_pid(), [own])
    host.prefix = ["taskset", "-c", ",".join(map(str, others or [own]))]


def jain_index(host: Host) -> list[float]:
    def sample() -> dict[int, int]:
        connections = json.loads(finish(host.freeflow("connections", "--json")))["connections"]
        return {c["qpn"]: c["bytes"] for c in connections if c["container"] == "flows"}

    before = sample()
    time.sleep(2)
    sent = [count - before[qpn] for qpn, count in sample().items()]
    return [sum(sent) ** 2 / (512 * sum(count**2 for count in sent))]


def shares() -> Iterator[Figure]:
    weights = [1, 2, 4]
    for where, link in LINKS.items():
        with Host(TREE) as host:
            start(host, link, [{"name": f"w{weight}", "weight": weight} for weight in weights])
            flows = Load(host, "flows", [*BULK, "-q", 512, "-t", 16])
            (index,) = medians(partial(jain_index, host))
            yield Figure(f"512 flows, {where}", index, "Jain's index", at_least=0.99)
            flows.stop()

            loads = [Load(host, f"w{weight}", DEEP, f"w{weight}") for weight in weights]
            rates = medians(partial(gigabits, loads))
            worst = max(map(percent_off, rates, [sum(rates) * w / sum(weights) for w in weights]))
            yield Figure(f"weights of 1:2:4, {where}", worst, "% off at worst", at_most=5)
            for load in loads:
                load.stop()

            loads = [Load(host, "many", [*BULK, "-q", 256], "many"), Load(host, "one", DEEP, "one")]
            many, one = median_pair(partial(gigabits, loads))
            yield Figure(f"256 QPs, {where}", many, "Gbit/s", "one QP", one, at_most=1.01)


def nine_to_one(work: str, loads: Sequence[Load]) -> Figure:
    rates = medians(partial(gigabits, loads))
    worst = max(map(percent_off, rates, [0.9 * sum(rates), 0.1 * sum(rates)]))
    return Figure(f"weights of 9:1, {work}", worst, "% off at worst", at_most=5)


def distant_shares() -> Iterator[Figure]:
    """The light tenant has the more QPs."""
    tenants = [{"name": "heavy", "weight": 9}, {"name": "light"}]
    commands = {"heavy": SLEEPING_SENDS, "light": [*SLEEPING_SENDS, "-q", 4]}
    with Host(TREE) as host:
        finish(host.freeflow("up", "--name", "bench", "--shards", 2))
        hosts = [{"name": "bench", "rate": rate(SHARDED_GBITS)}]
        host.apply(json.dumps({"hosts": hosts, "tenants": tenants}))
        loads = [Load(host, name, command, name) for name, command in commands.items()]
        if host.container("heavy")["shard"] == host.container("light")["shard"]:
            raise RunError("both senders are on one shard")
        yield nine_to_one(f"on two shards, link of {SHARDED_GBITS} Gbit/s", loads)

    with Cluster(TREE, hosts=3) as cluster:
        receiver, *senders = cluster.hosts
        cluster.switch.shell(
            f"tc qdisc add dev port1 root tbf rate {SHAPED_GBITS}gbit burst 256kb latency 5ms"
        )
        receiver.apply(json.dumps({"tenants": tenants}))
        loads = [
            Load(sender, name, command, name, own_ips=True, server_host=receiver)
            for sender, (name, command) in zip(senders, commands.items(), strict=True)
        ]
        work = f"from two hosts into one behind {SHAPED_GBITS} Gbit/s"
        yield nine_to_one(work, loads)
        total = sum(medians(partial(gigabits, loads)))
        yield Figure(
            f"their total, {work}", total, "Gbit/s", "the link", SHAPED_GBITS, at_least=0.9
        )


def rate_beside(victim: Load, neighbour: str) -> float:
    host = victim.host
    if neighbour in STOCK_NEIGHBOURS:
        load = Load(host, "greedy", STOCK_NEIGHBOURS[neighbour], "greedy")
        (kept,) = gigabits([victim], 1)
        load.stop()
        return kept
    command = [BUILT / "benchmarks/neighbour", OWN_NEIGHBOURS[neighbour]]
    program = host.start(command, tenant="greedy", name="greedy")
    wait_until(lambda: (host.container("greedy") or {}).get("qps"), "the neighbour")
    (kept,) = gigabits([victim], 1)
    finish(program)
    wait_until(lambda: not host.container("greedy"), "the neighbour to end")
    return kept


def beside(host: Host, neighbour: str) -> list[float]:
    """A victim's rate, and its fair share: half of what it gets alone.

    Each round has its own, since perftest's most messages last only about three minutes.
    """
    victim = Load(host, "victim", VICTIM, "victim")
    (alone,) = gigabits([victim], 1)
    kept = rate_beside(victim, neighbour)
    victim.stop()
    return [kept, alone / 2]


def neighbours() -> Iterator[Figure]:
    for where, link in LINKS.items():
        with Host(TREE) as host:
            start(host, link)
            for neighbour in [*STOCK_NEIGHBOURS, *OWN_NEIGHBOURS]:
                kept, fair = median_pair(partial(beside, host, neighbour))
                work = f"beside {neighbour}, {where}"
                yield Figure(work, kept, "Gbit/s", "fair share", fair, at_least=0.9)


def priority() -> Iterator[Figure]:
    def one_round(host: Host) -> list[float]:
        small = ["ib_read_lat", "-n", 20_000]
        alone = measure(host, *small)[TAIL]
        bulk = Load(host, "bulk", ["ib_write_bw", "-s", 1 << 20, "-q", 4], "bulk")
        crowded = measure(host, *small)[TAIL]
        bulk.stop()
        return [crowded, alone]

    for where, link in LINKS.items():
        for level in ["high", "normal"]:
            with Host(TREE) as host:
                client = {"name": "client", "priority": level}
                start(host, link, [{"name": "default", "containers": [client]}])
                crowded, alone = median_pair(partial(one_round, host))
            work = f"ib_read_lat, 99%, {level} priority beside 1 MiB writes, {where}"
            yield Figure(work, crowded, "us", "alone", alone)
