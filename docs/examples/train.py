"""Data-parallel training: each rank has its own samples, and all-reduce sums the gradients.

A network with one hidden layer learns to imitate a random linear classifier. The last line has a
digest of the weights, which does not depend on the transport.
"""

import hashlib

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

FEATURES, HIDDEN, CLASSES = 128, 256, 10
SAMPLES, STEPS, RATE = 64, 30, 0.5

Array = NDArray[np.float64]


def layers(flat: Array) -> tuple[Array, Array]:
    first, second = np.split(flat, [FEATURES * HIDDEN])
    return first.reshape(FEATURES, HIDDEN), second.reshape(HIDDEN, CLASSES)


def loss_and_gradient(weights: Array, inputs: Array, targets: Array) -> tuple[float, Array]:
    first, second = layers(weights)
    hidden = np.maximum(inputs @ first, 0)
    odds = np.exp(hidden @ second)
    chances = odds / odds.sum(axis=1, keepdims=True)
    error = (chances - targets) / len(inputs)
    back = (error @ second.T) * (hidden > 0)
    loss = -np.log((chances * targets).sum(axis=1)).mean()
    return float(loss), np.concatenate([(inputs.T @ back).ravel(), (hidden.T @ error).ravel()])


def main() -> None:
    world = MPI.COMM_WORLD
    shared = np.random.default_rng(0)
    teacher = shared.normal(size=(FEATURES, CLASSES))
    weights = shared.normal(scale=0.05, size=HIDDEN * (FEATURES + CLASSES))
    inputs = np.random.default_rng(1 + world.rank).normal(size=(SAMPLES, FEATURES))
    targets = np.eye(CLASSES)[(inputs @ teacher).argmax(axis=1)]
    losses = []
    for _ in range(STEPS):
        loss, gradient = loss_and_gradient(weights, inputs, targets)
        world.Allreduce(MPI.IN_PLACE, gradient)
        weights -= RATE * gradient / world.size
        losses.append(world.allreduce(loss) / world.size)
    digests = world.gather(hashlib.sha256(weights.tobytes()).hexdigest())
    if digests:
        if len(set(digests)) != 1:
            raise SystemExit("the ranks ended with different weights")
        print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, weights {digests[0]}")


if __name__ == "__main__":
    main()
