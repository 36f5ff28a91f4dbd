"""Two hosts that are network namespaces of this machine, and share its cores."""

import json
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from subprocess import Popen

from tools.benchmarks import peers
from tools.benchmarks.data_path import GBITS, MEDIAN
from tools.benchmarks.figure import BUILT, TREE, Figure, median_pair, medians
from tools.harness import perftest
from tools.harness.cluster import Cluster
from tools.harness.host import CLIENT_IP, SERVER_IP, RunError, finish, wait_for_listener

CONNECTIONS = 1000
ENCRYPTION: list[tuple[str, list[str], float]] = [
    ("encrypted", [], 0.6),
    ("plain", ["--no-encryption"], 0.8),
]


def measure(cluster: Cluster, *command: object) -> dict[str, float]:
    first, second = cluster.hosts
    return perftest.rows(first.run_pair(command, client_host=second)[1])[0]


def tcp_gbits(cluster: Cluster) -> float:
    first, second = cluster.hosts
    server = first.spawn(["iperf3", "--server", "--one-off"])
    wait_for_listener(server, 5201)
    report = finish(second.spawn(["iperf3", "--client", first.address, "--time", 2, "--json"]))
    finish(server)
    return float(json.loads(report)["end"]["sum_received"]["bits_per_second"]) / 1e9


def tcp_one_way_microseconds(cluster: Cluster) -> float:
    first, second = cluster.hosts
    return peers.tcp_one_way_microseconds(first, second, first.address)


def bandwidth() -> Iterator[Figure]:
    """TCP's congestion control changes both figures by a factor of two, so each gets a turn."""

    def one_round(cluster: Cluster) -> list[float]:
        command = ["ib_write_bw", "-s", 64 << 10, "-n", 80_000, "--noPeak", "--report_gbits"]
        return [measure(cluster, *command)[GBITS], tcp_gbits(cluster)]

    available = Path("/proc/sys/net/ipv4/tcp_available_congestion_control").read_text().split()
    controls = sorted({"bbr", "cubic"} & set(available)) or available[:1]
    for control, (kind, flags, goal) in product(controls, ENCRYPTION):
        with Cluster(TREE, hosts=0) as cluster:
            for host in [cluster.add_host(), cluster.add_host()]:
                host.namespace.shell(f"ip route replace 192.0.2.0/24 dev eth0 congctl {control}")
                cluster.join(host, *flags)
            ours, peer = median_pair(partial(one_round, cluster))
        work = f"ib_write_bw, 64 KiB, between hosts ({kind}, {control})"
        yield Figure(work, ours, "Gbit/s", "iperf3", peer, at_least=goal)


def latency() -> Iterator[Figure]:
    def one_round(cluster: Cluster, program: str) -> list[float]:
        return [measure(cluster, program, "-n", 20_000)[MEDIAN], tcp_one_way_microseconds(cluster)]

    with Cluster(TREE) as cluster:
        for program in ["ib_send_lat", "ib_write_lat"]:
            ours, peer = median_pair(partial(one_round, cluster, program))
            yield Figure(f"{program}, between hosts", ours, "us", "tcp_lat", peer)
        ours, peer = median_pair(partial(one_round, cluster, "ib_read_lat"))
    yield Figure("ib_read_lat, between hosts", ours, "us", "TCP round trip", 2 * peer, at_most=1.5)


def read_line(process: Popen[str]) -> str:
    assert process.stdout
    line: str = process.stdout.readline()
    if not line:
        raise RunError(f"{process.args!r} ended early")
    return line


def tell(process: Popen[str], line: str) -> None:
    print(line, end="", file=process.stdin, flush=True)


def start_ends(cluster: Cluster, *roles: str) -> list[Popen[str]]:
    return [
        host.start([BUILT / "benchmarks/connections", role, CONNECTIONS], ip=ip)
        for host, role, ip in zip(cluster.hosts, roles, [SERVER_IP, CLIENT_IP], strict=True)
    ]


def connection_set_up() -> Iterator[Figure]:
    def one_round(cluster: Cluster) -> list[float]:
        waiting, connecting = start_ends(cluster, "wait", "connect")
        tell(waiting, read_line(connecting))
        line = read_line(waiting)
        read_line(waiting)
        microseconds = float(finish(connecting, text=line))
        finish(waiting)
        return [microseconds, 3 * 2 * tcp_one_way_microseconds(cluster) + 200]

    with Cluster(TREE) as cluster:
        ours, allowed = median_pair(partial(one_round, cluster))
    yield Figure("connect and write, between hosts", ours, "us", "3 TCP round trips + 200", allowed)


def revocation() -> Iterator[Figure]:
    """From when the first router began to read the policy, until both programs have seen every
    QP fail. The hosts share one monotonic clock."""

    def one_round(cluster: Cluster) -> list[float]:
        policy = "tenants: [{name: default, rules: [{action: %s}]}]"
        cluster.hosts[0].apply(policy % "allow")
        ends = start_ends(cluster, "lose", "lose")
        for end, line in zip(ends, [read_line(end) for end in reversed(ends)], strict=True):
            tell(end, line)
        for end in ends:
            read_line(end)
        cluster.hosts[0].apply(policy % "deny")
        stopped = max(int(read_line(end)) for end in ends)
        for end in ends:
            finish(end)
        learned = min(host["policy_learned_at_ns"] for host in cluster.hosts[0].status()["hosts"])
        return [(stopped - learned) / 1e6]

    with Cluster(TREE) as cluster:
        (milliseconds,) = medians(partial(one_round, cluster))
    yield Figure(
        f"revoke {CONNECTIONS:,} connections between hosts", milliseconds, "ms", at_most=10
    )
