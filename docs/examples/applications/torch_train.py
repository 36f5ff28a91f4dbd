"""Training with a parameter server, over PyTorch's RPC: torch_train.py [TRANSPORT]

Rank 0 holds the weights. In each step it sends them to the other ranks, which return the gradients
for their own samples. TRANSPORT is TensorPipe's: `ibv` (the default), or `uv` for TCP.
"""

import hashlib
import os
import sys

import torch  # type: ignore[import]
from torch.distributed import rpc  # type: ignore[import]

FEATURES, HIDDEN, CLASSES = 256, 1024, 10
SAMPLES, STEPS, RATE = 32, 40, 0.1
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def random(seed: int, *shape: int) -> torch.Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def loss_and_gradients(weights: list[torch.Tensor]) -> tuple[float, list[torch.Tensor]]:
    samples = random(RANK, SAMPLES, FEATURES)
    labels = (samples @ random(0, FEATURES, CLASSES)).argmax(1)
    first, second = (layer.requires_grad_() for layer in weights)
    loss = torch.nn.functional.cross_entropy((samples @ first).relu() @ second, labels)
    return loss.item(), list(torch.autograd.grad(loss, weights))


def serve() -> None:
    weights = [random(100, FEATURES, HIDDEN) / 16, random(101, HIDDEN, CLASSES) / 32]
    losses = []
    for _ in range(STEPS):
        calls = [rpc.rpc_async(rank, loss_and_gradients, (weights,)) for rank in range(1, RANKS)]
        results = torch.futures.wait_all(calls)
        losses.append(sum(loss for loss, _ in results) / len(results))
        for _, gradients in results:
            for layer, gradient in zip(weights, gradients, strict=True):
                layer -= RATE / len(results) * gradient
    digest = hashlib.sha256(b"".join(bytes(layer.numpy()) for layer in weights)).hexdigest()[:16]
    print(f"loss {losses[0]:.4f} -> {losses[-1]:.4f}, weights {digest} on {RANKS} ranks")


def main(transport: str = "ibv") -> None:
    torch.set_num_threads(1)
    # Only the `basic` channel sends tensors over the transport.
    options = rpc.TensorPipeRpcBackendOptions(_transports=[transport], _channels=["basic"])
    rpc.init_rpc(f"rank{RANK}", rank=RANK, world_size=RANKS, rpc_backend_options=options)
    if RANK == 0:
        serve()
    rpc.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
