"""Injects random faults into three hosts. It fails on a wrong byte, a hang or a growing daemon."""

import argparse
import random
import sys
import time
from collections import defaultdict
from pathlib import Path

from tools.harness.cluster import Cluster
from tools.harness.host import RunError
from tools.soaking.faults import Soak
from tools.soaking.footprint import Footprint, growth

ROUNDS = 10


def run(soak: Soak, seconds: float) -> list[str]:
    """Returns what has grown."""
    start = time.monotonic()
    samples: dict[str, list[Footprint]] = defaultdict(list)
    for number in range(1, ROUNDS + 1):
        soak.step()
        while time.monotonic() < start + seconds * number / ROUNDS:
            soak.step()
        line = f"{time.monotonic() - start:5.0f} s, {soak.done.total():5} faults"
        for daemon, held in soak.rest().items():
            samples[daemon].append(held)
            line += f"; {daemon} {held[0]} KiB, {held[1]} descriptors, {held[2]} mappings"
        print(line, flush=True)
    return [f"the {daemon}'s {fault}" for daemon, all in samples.items() for fault in growth(all)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of the faults")
    parser.add_argument("--built", type=Path, default=Path("bazel-bin"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    print(f"Seed {options.seed}. After each tenth, the first host's daemons are measured at rest.")
    with Cluster(options.built / "tools/installed", hosts=3) as cluster:
        soak = Soak(cluster, options.built.absolute() / "tests/programs/peer", options.seed)
        try:
            faults = run(soak, options.minutes * 60)
        except RunError as error:
            faults = [f"at `{soak.latest}`: {error}"]
            for host in cluster.hosts:
                for log in sorted(host.folder.glob("*.log")):
                    tail = log.read_text().splitlines()[-12:]
                    print(f"== {log.name} of {host.address}", *tail, sep="\n", file=sys.stderr)
    for fault, count in sorted(soak.done.items()):
        print(f"{count:6}  {fault}")
    print(f"{soak.messages} messages were checked.")
    for fault in faults:
        print(f"FAILED: {fault}", file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
