"""Times a training step of a small ViT beside eager PyTorch, with checkpointing and without."""

import copy
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import transformers

from bench.pytorch import common

CONFIG = {
    "image_size": 32,
    "patch_size": 4,
    "num_hidden_layers": 4,
    "hidden_size": 192,
    "num_attention_heads": 3,
    "intermediate_size": 768,
    "num_labels": 10,
}
BATCH = 16


def trainer(model: Any, backend: str | None, checkpoints: bool) -> Callable[[], float]:
    """A function that takes a step on a copy of the model, and returns the loss."""
    model = copy.deepcopy(model).train()
    if checkpoints:
        model.activation_checkpointing_enable({"use_reentrant": False})
    forward = torch.compile(model, backend=backend, fullgraph=True) if backend else model
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    torch.manual_seed(1)
    x, labels = torch.randn(BATCH, 3, 32, 32), torch.randint(10, (BATCH,))

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(x).logits, labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def main() -> None:
    torch.manual_seed(0)
    library: Any = transformers
    model = library.ViTForImageClassification(library.ViTConfig(**CONFIG))
    steps = {
        f"{backend or 'eager'}{', checkpointed' * checkpoints}": trainer(
            model, backend, checkpoints
        )
        for checkpoints in (False, True)
        for backend in (None, "tilecast")
    }
    losses = {name: [step() for _ in range(5)][-1] for name, step in steps.items()}
    for name, samples in common.take_turns(steps, 7, 0.4).items():
        print(f"{name:24}{median(samples):7.1f} ms, fifth loss {losses[name]:.6f}")


if __name__ == "__main__":
    main()
