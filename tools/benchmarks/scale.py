"""What many QPs and much registered memory cost."""

import select
from collections.abc import Iterator
from pathlib import Path

from tools.benchmarks.data_path import GBITS, writes
from tools.benchmarks.figure import BUILT, TREE, Figure, median_pair, medians
from tools.harness.host import Host, RunError, finish

RESIDENT_MIB = 16 << 10


def numbers(host: Host, program: str, *arguments: object) -> list[float]:
    output = finish(host.start([BUILT / "benchmarks" / program, *arguments]))
    return [float(word) for word in output.split()]


def many_qps() -> Iterator[Figure]:
    size = 64 << 10
    with Host(TREE) as host:
        many, one, stock_many, stock_one = medians(
            lambda: [
                *numbers(host, "many_qps", "active", 1024, size),
                *numbers(host, "many_qps", "active", 1, size),
                writes(host, size, 128, "-q", 1024)[GBITS],
                writes(host, size, 128 * 1024)[GBITS],
            ]
        )
        alone, crowded = median_pair(lambda: numbers(host, "many_qps", "idle", 10_000, 8))
    yield Figure("64 KiB writes on 1,024 QPs", many, "Gbit/s", "one QP", one, at_least=0.9)
    # perftest gives each QP buffers of its own, so this one measures the caches too.
    yield Figure("ib_write_bw -q 1024", stock_many, "Gbit/s", "one QP", stock_one)
    yield Figure("read beside 10,000 idle QPs", crowded, "us", "alone", alone, at_most=1.05)


def registration() -> Iterator[Figure]:
    with Host(TREE) as host:
        copy, first, again, copied = medians(lambda: numbers(host, "registration", "time", 1024))
    yield Figure("register 1 GiB", first, "ms", "allocate and copy", copy, at_most=1.5)
    yield Figure("register again inside it", again, "ms", "allocate and copy", copy)
    yield Figure("register again inside it, copied", copied // 4096, "pages", at_most=0)


def meminfo_mebibytes(*names: str) -> float:
    rows = (line.split() for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(row[1]) for row in rows if row[0].rstrip(":") in names) / 1024


def registration_memory() -> Iterator[Figure]:
    """The peak of the whole machine, so that the router's and the kernel's shares count too."""

    def in_use() -> float:
        return meminfo_mebibytes("AnonPages", "Shmem", "Slab", "PageTables")

    if meminfo_mebibytes("MemAvailable") < RESIDENT_MIB + 1024:
        raise RunError("it needs 17 GiB of free memory; name the other benchmarks to run them")
    with Host(TREE) as host:
        program = host.start([BUILT / "benchmarks/registration", "memory", RESIDENT_MIB])
        assert program.stdin and program.stdout
        program.stdout.readline()
        before = peak = in_use()
        print(file=program.stdin, flush=True)
        while not select.select([program.stdout], [], [], 0.001)[0]:
            peak = max(peak, in_use())
        peak = max(peak, in_use())
        finish(program)
    yield Figure("register 16 GiB, more memory at the peak", peak - before, "MiB", at_most=256)
