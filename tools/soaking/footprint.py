"""What a daemon holds, and whether that has stayed flat."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# An allocator keeps the most that it has needed, and threads' stacks are cached.
SLACK_KIB = 1024
SLACK_MAPPINGS = 16
# A connection to etcd or to another router may be on its way.
SLACK_DESCRIPTORS = 2


class Footprint(NamedTuple):
    memory_kib: int  # resident, and backed by no file on a disk
    descriptors: int
    mappings: int

    @classmethod
    def of(cls, pid: int) -> Footprint:
        process = Path(f"/proc/{pid}")
        sizes = re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", (process / "status").read_text())
        return cls(
            sum(map(int, sizes)),
            len(list((process / "fd").iterdir())),
            len((process / "maps").read_text().splitlines()),
        )


def growth(samples: Sequence[Footprint]) -> list[str]:
    """Compares the last sample with the most in the first half."""
    early = samples[: (len(samples) + 1) // 2]
    slack = Footprint(SLACK_KIB, SLACK_DESCRIPTORS, SLACK_MAPPINGS)
    most = (max(column) for column in zip(*early, strict=True))
    columns = zip(Footprint._fields, most, samples[-1], slack, strict=True)
    return [
        f"{name} grew from {was} to {now}" for name, was, now, more in columns if now > was + more
    ]
