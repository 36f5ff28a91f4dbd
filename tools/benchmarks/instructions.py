"""Instructions for a signalled 64 B WRITE, as callgrind counts them."""

import re
import subprocess
from collections.abc import Callable, Iterator, Sequence

from tools.benchmarks.direct import require_direct
from tools.benchmarks.figure import BUILT, TREE, Figure
from tools.harness.host import Host, finish
from tools.harness.model_card import Fabric, tree_on_model

# The functions in which a test double plays the device.
COUNTED_LINES = re.compile(r"^ *([\d,]+) .*(?:PROGRAM TOTALS|::NullP|::AfterDoorbell)", re.M)

Start = Callable[[Sequence[object]], "subprocess.Popen[str]"]


def count(host: Host, start: Start, program: str, batch: int) -> float:
    """For each request. The program marks what is to be counted."""
    counts = host.scratch / "callgrind.out"
    callgrind = ["valgrind", "-q", "--tool=callgrind", "--collect-atstart=no"]
    command = [*callgrind, f"--callgrind-out-file={counts}", BUILT / "benchmarks" / program, batch]
    requests = int(finish(start(command)).split()[-1])
    table = host.run("callgrind_annotate", "--inclusive=yes", "--threshold=100", counts)
    total, *device = (int(number.replace(",", "")) for number in COUNTED_LINES.findall(table))
    return (total - sum(device)) / requests


def verbs_path() -> Iterator[Figure]:
    with Host(TREE) as host:
        for batch, goal in [(16, 220), (1, 900)]:
            work = f"verbs path, 64 B writes, {batch} at a time"
            ours = count(host, host.spawn, "verbs_path", batch)
            yield Figure(work, ours, "instructions", at_most=goal)
        yield Figure("an idle poll", count(host, host.spawn, "verbs_path", 0), "instructions")


def on_connectx() -> Iterator[Figure]:
    """The library's work is the same on every NIC, so it is counted on soft."""
    with Host(TREE) as host:
        machine = Fabric(host.scratch / "fabric").machine()
        machine.add_card()
        finish(host.freeflow("up", "--mode=fastpath"))

        def on_model(command: Sequence[object]) -> "subprocess.Popen[str]":
            return host.spawn([*machine.preload(BUILT.parent), *command])

        for batch in [16, 1]:
            library = count(host, host.start, "posting", batch)
            router = count(host, on_model, "mlx5_path", batch)
            bare = count(host, on_model, "posting", batch)
            work = f"mlx5 (modelled), 64 B writes, {batch} at a time"
            yield Figure(work, library + router, "instructions", "bare provider", bare)
            yield Figure("  of which in the program", library, "instructions")


def direct_on_connectx() -> Iterator[Figure]:
    with Host(TREE) as bare:
        machine = Fabric(bare.scratch / "fabric").machine()
        machine.add_card()

        def on_model(command: Sequence[object]) -> "subprocess.Popen[str]":
            return bare.spawn([*machine.preload(BUILT.parent), *command])

        host = Host(
            tree_on_model(TREE, bare.scratch / "tree", BUILT.parent), nic="mlx5", direct=True
        )
        host.environment.update(machine.variables)
        with host:
            for batch, goal in [(16, None), (1, 0.7)]:
                ours = count(host, host.start, "posting", batch)
                peer = count(bare, on_model, "posting", batch)
                work = f"mlx5 (modelled), direct, 64 B writes, {batch} at a time"
                yield Figure(work, ours, "instructions", "bare provider", peer, at_most=goal)
            require_direct(host)
