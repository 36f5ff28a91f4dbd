"""How long a migration stops a container's connections."""

import json
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
from subprocess import Popen
from typing import Any

from tools.benchmarks.between_hosts import read_line, tell
from tools.benchmarks.figure import BUILT, TREE, Figure, medians
from tools.harness.cluster import Cluster
from tools.harness.host import CLIENT_IP, SERVER_IP, Host, finish

GOALS_MS = {16: 10, 4096: 100}


def start_pulse(writer: Host, target: Host, qps: int) -> Popen[str]:
    """Returns the end that writes. The other is named `target`."""
    program = BUILT / "benchmarks/connections"
    waiting = target.start([program, "wait", qps], ip=SERVER_IP, name="target")
    pulse = writer.start([program, "pulse", qps], ip=CLIENT_IP)
    line = read_line(waiting)  # first, since it may not fit in its pipe
    tell(waiting, read_line(pulse))
    read_line(waiting)
    tell(pulse, line)
    read_line(pulse)
    return pulse


def run_json(host: Host, *words: object) -> Any:
    output = finish(host.freeflow(*words, "--json"))
    return json.loads(output[output.index("{") :])


def longest_wait_ms(pulse: Popen[str]) -> float:
    time.sleep(0.3)
    tell(pulse, "\n")
    return int(read_line(pulse)) / 1e6


def one_move(pulse: Popen[str], move: Callable[[], Any]) -> list[float]:
    longest_wait_ms(pulse)
    usual = longest_wait_ms(pulse)
    reported = move()["blackout_ns"] / 1e6
    return [reported, longest_wait_ms(pulse), usual]


def figures_of(what: str, qps: int, pulse: Popen[str], move: Callable[[], Any]) -> Iterator[Figure]:
    reported, seen, usual = medians(partial(one_move, pulse, move))
    yield Figure(f"{what}, {qps:,} QPs: blackout", reported, "ms", at_most=GOALS_MS[qps])
    yield Figure("  the longest wait of a write", seen, "ms", "with no migration", usual)


def blackout() -> Iterator[Figure]:
    """Each QP has a region of its own, and a write under way from a peer that stays."""
    for qps in GOALS_MS:
        with Host(TREE) as host:
            pulse = start_pulse(host, host, qps)
            yield from figures_of("restart", qps, pulse, partial(run_json, host, "restart"))
        with Cluster(TREE, hosts=3) as cluster:
            first, second, third = cluster.hosts
            pulse = start_pulse(first, second, qps)
            places = cycle([third.address, second.address])

            def migrate(asked: Host = first, to: Iterator[str] = places) -> Any:
                return run_json(asked, "migrate", "target", "--to", next(to))

            yield from figures_of("migrate", qps, pulse, migrate)
