"""How fast the simulator is, and how large. Times are of the whole command, less plots."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tools.benchmarks.figure import BUILT, TREE, Figure, median_pair, medians
from tools.harness.host import RunError

STUDY = TREE / "share/freeflow/studies/unequal-tenants.yaml"
ONE_RUN = ["router.scheduler=fair-share", "topology.fabric_rate=100Gbit"]
LARGE = """
duration: 1ms
topology: {kind: fat-tree, k: 16}
workloads: [{kind: long, from: all, to: [512-1023, 0-511], flows: 16, tenant: t$from}]
"""
RAILS = """
topology: {kind: rail, servers: 1920, servers_per_leaf: 128, ports: 2, spines: 120,
           rate: 200Gbit, fabric_rate: 400Gbit}
workloads: [{kind: all-reduce, hosts: 0-255, bytes: 64MiB}]
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    packets: int
    peak_bytes: int


def simulate(scenario: Path, *settings: str) -> Run:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--no-report", "--out", out, *(f"--set={setting}" for setting in settings)]
        command = [str(TREE / "bin/freeflow"), "sim", "run", str(scenario), *flags]
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - start
        if status != 0:
            raise RunError(f"{command} failed")
        summary = json.loads(Path(out, "summary.json").read_text())
    if list(summary["outcomes"]) not in (["running"], ["finished"]):
        raise RunError(f"not all flows ran: {summary['outcomes']}")
    return Run(seconds, summary["fabric"]["data_packets"], 1024 * usage.ru_maxrss)


def speed() -> Iterator[Figure]:
    def one_round() -> list[float]:
        short, long = (simulate(STUDY, *ONE_RUN, f"duration={ms}ms") for ms in (10, 100))
        stock = subprocess.run([BUILT / "benchmarks/ns3_udp"], capture_output=True, text=True)
        if stock.returncode != 0:
            raise RunError(f"stock ns-3 lost packets: {stock.stderr}")
        tenfold = long.seconds * 10 * short.packets / long.packets
        return [short.seconds, tenfold, short.packets / short.seconds, float(stock.stdout)]

    seconds, tenfold, ours, stock = medians(one_round)
    yield Figure("10 ms of 512 flows from 32 senders", seconds, "s", at_most=60)
    yield Figure("ten times the packets", tenfold, "s", "once", seconds, at_most=12)
    yield Figure("packets delivered", ours / 1e3, "k/s", "stock ns-3, UDP", stock / 1e3, at_least=3)


def schemes() -> Iterator[Figure]:
    def one_round() -> list[float]:
        names = ("hpcc", "dcqcn")
        return [simulate(STUDY, *ONE_RUN, f"fabric.congestion_control={n}").seconds for n in names]

    hpcc, dcqcn = median_pair(one_round)
    yield Figure("10 ms of 512 flows under hpcc", hpcc, "s", "dcqcn", dcqcn, at_most=1.3)


def simulate_text(text: str) -> Run:
    with tempfile.NamedTemporaryFile("w", suffix=".yaml") as scenario:
        print(text, file=scenario, flush=True)
        return simulate(Path(scenario.name))


def size() -> Iterator[Figure]:
    run = simulate_text(LARGE)
    yield Figure("16,384 flows on 1,024 hosts", run.peak_bytes / 2**20, "MiB", at_most=4096)
    yield Figure("1 ms of those", run.seconds, "s")
    run = simulate_text(RAILS)
    yield Figure("an all-reduce on 256 of 15,360 GPUs", run.peak_bytes / 2**20, "MiB", at_most=8192)
    yield Figure("64 MiB of that", run.seconds, "s")
