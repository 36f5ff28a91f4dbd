"""Prints the microseconds that one all-reduce takes: mpirun python3 all_reduce.py BYTES COUNT"""

import sys

import numpy as np
from mpi4py import MPI


def main(size: int, count: int) -> None:
    world = MPI.COMM_WORLD
    own = np.ones(size // 8)
    total = np.empty_like(own)
    for _ in ("warm up", "measure"):
        world.Barrier()
        start = MPI.Wtime()
        for _ in range(count):
            world.Allreduce(own, total)
    seconds = MPI.Wtime() - start
    if (total != world.size).any():
        raise SystemExit("the sum is wrong")
    if world.rank == 0:
        print(f"{seconds / count * 1e6:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
