"""Runs the blocks of docs/applications.md, as printed or over TCP, and counts what they carry."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tools.harness.host import RunError
from tools.harness.recipes import DOCS, Shell

INSTALL = Path("tools/applications/install").absolute()
HAS_SPARK_UCX = "SPARK_UCX_JAR" in os.environ
MIB = 1 << 20


@dataclass(frozen=True)
class Workload:
    name: str  # the installer's
    heading: str
    least_bytes: int
    to_tcp: tuple[str, str]  # a pattern in the block, and its replacement

    def lines(self, *, over_tcp: bool = False) -> list[str]:
        section = (DOCS / "applications.md").read_text().split(f"\n## {self.heading}\n")[1]
        block = re.sub(r"\\\n *", "", section.split("```sh\n")[1].split("```")[0])
        return (re.sub(*self.to_tcp, block) if over_tcp else block).splitlines()

    def run(self, shell: Shell, lines: list[str] | None = None, *, over_tcp: bool = False) -> str:
        """Returns the output. Fails unless the NIC carried `least_bytes`, or over TCP nothing."""
        # The lines would call the installer too, but would hide its failure.
        subprocess.run([INSTALL, self.name], check=True, stdout=subprocess.DEVNULL)
        link = shell.folder / "tools/applications/install"
        if not link.exists():
            link.parent.mkdir(parents=True)
            link.symlink_to(INSTALL)
        before = sum(shell.counters("bytes"))
        output = shell.run(lines or self.lines(over_tcp=over_tcp))
        carried = sum(shell.counters("bytes")) - before
        if carried > 0 if over_tcp else carried < self.least_bytes:
            raise RunError(f"the NIC carried {carried} bytes of {self.heading}:\n{output}")
        return output


OPEN_MPI_OVER_TCP = "export OMPI_MCA_pml=ob1 OMPI_MCA_osc=pt2pt OMPI_MCA_btl=tcp,self\n"

# A search sends 16 bytes each way for an edge between the ranks. Nearly half of 2^18 edges are.
GRAPH500 = Workload("graph500", "Graph500", 64 * 120_000 * 2 * 16, ("^", OPEN_MPI_OVER_TCP))
# In each of 40 steps, each rank gets the other's 5 MiB.
HOROVOD = Workload(
    "horovod", "TensorFlow and Horovod", 40 * 2 * 5 * MIB, ("^", "export UCX_TLS=tcp,self\n")
)
# In each of 40 steps, two trainers get 1 MiB of weights and return as much.
PYTORCH = Workload("pytorch", "PyTorch", 40 * 2 * 2 * MIB, (r"\.py", ".py uv"))
VALKEY = Workload("valkey", "Valkey", 2 * 100_000 * 1024, (" --rdma ", " "))
SPARK = Workload("spark", "Spark", 5 * 64 * MIB, (r"--properties-file .*_JAR ", ""))
