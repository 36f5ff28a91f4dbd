"""Data-parallel TensorFlow training, in which Horovod averages the ranks' gradients.

A network with 1.3 million weights learns to imitate a random linear classifier. With two ranks, the
digest of the weights does not depend on the transport.
"""

import hashlib
import time
from statistics import median

import horovod.tensorflow as hvd  # type: ignore[import]
import numpy as np
import tensorflow as tf  # type: ignore[import]

FEATURES, HIDDEN, CLASSES = 256, 1024, 10
SAMPLES, STEPS = 32, 40


def main() -> None:
    hvd.init()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.keras.utils.set_random_seed(hvd.rank())
    samples = tf.random.normal([SAMPLES, FEATURES])
    labels = tf.argmax(samples @ np.random.default_rng(0).normal(size=(FEATURES, CLASSES)), axis=1)
    dense = tf.keras.layers.Dense
    model = tf.keras.Sequential([dense(HIDDEN, "relu"), dense(HIDDEN, "relu"), dense(CLASSES)])
    model.build([None, FEATURES])
    hvd.broadcast_variables(model.variables, root_rank=0)
    optimizer = tf.keras.optimizers.SGD(0.1)
    loss_of = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)

    def step() -> tf.Tensor:
        with hvd.DistributedGradientTape(tf.GradientTape()) as tape:
            loss = loss_of(labels, model(samples))
        optimizer.minimize(loss, model.variables, tape=tape)
        return loss

    compiled_step = tf.function(step)
    losses, seconds = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(float(compiled_step()))
        seconds.append(time.perf_counter() - start)

    digest = hashlib.sha256(b"".join(map(bytes, model.get_weights()))).hexdigest()[:16]
    if set(hvd.allgather_object(digest)) != {digest}:
        raise SystemExit("the ranks' weights differ")
    if hvd.rank() == 0:
        print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, weights {digest} on {hvd.size()} ranks")
        print(f"{1000 * median(seconds):.2f} ms a step")


if __name__ == "__main__":
    main()
