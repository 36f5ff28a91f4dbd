"""What a loop of registrations costs, and what the relay does."""

import tempfile
from collections.abc import Iterator
from functools import partial

from tools.benchmarks import release
from tools.benchmarks.data_path import GBITS, MEDIAN, measure, writes
from tools.benchmarks.figure import BUILT, TREE, Figure, median_pair, medians
from tools.benchmarks.softroce import run_in_guest
from tools.harness.host import Host, finish

PROGRAM = BUILT / "benchmarks/registration"
SAME = "register and deregister the same 64 KiB, 16 idle threads"
AT_MOST = 1 / 5


def loop_times(hosts: list[Host], mode: str, rounds: int) -> list[float]:
    return [float(finish(host.start([PROGRAM, mode, rounds]))) for host in hosts]


def loop_in_guest() -> Iterator[Figure]:
    with Host(TREE, nic="rxe:rxe0") as now, Host(release.tree(), nic="rxe:rxe0") as before:
        ours, old, bare = medians(
            lambda: [*loop_times([now, before], "same", 200), float(now.run(PROGRAM, "same", 200))]
        )
    yield Figure(f"rxe: {SAME} (emulated)", ours, "us", release.NAME, old, at_most=AT_MOST)
    yield Figure(f"rxe: {SAME} (emulated)", ours, "us", "bare rxe", bare)


def registration_loop() -> Iterator[Figure]:
    with Host(TREE) as now, Host(release.tree()) as before:
        for work, mode, rounds, goal in [
            (SAME, "same", 2000, AT_MOST),
            ("the same with other pages each time", "fresh", 1000, None),
        ]:
            ours, old = median_pair(partial(loop_times, [now, before], mode, rounds))
            yield Figure(work, ours, "us", release.NAME, old, at_most=goal)
    yield from run_in_guest(loop_in_guest)


def relay() -> Iterator[Figure]:
    """perftest's buffer is a MAP_SHARED file on a disk at both ends, or ordinary memory."""
    size = 64 << 10
    with Host(TREE) as host, tempfile.NamedTemporaryFile(dir="/var/tmp") as file:
        file.truncate(4 * size)
        kinds: list[list[str]] = [[f"--mmap={file.name}"], []]
        rates = median_pair(lambda: [writes(host, size, 20_000, *kind)[GBITS] for kind in kinds])
        times = median_pair(
            lambda: [measure(host, "ib_read_lat", "-n", 20_000, *kind)[MEDIAN] for kind in kinds]
        )
    yield Figure("relayed ib_write_bw, 64 KiB", rates[0], "Gbit/s", "ordinary memory", rates[1])
    yield Figure("relayed ib_read_lat, 2 B", times[0], "us", "ordinary memory", times[1])
