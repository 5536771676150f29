"""The catastrophic-forgetting baseline of the paper's Fig. 2: a perceptron trained on classes in sequence."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional

from memsyn.core.seeds import create_generator

_HIDDEN_SIZES = (600, 300, 150)
_LEARNING_RATE = 1 / 35
# The paper gives neither; its rate suits a loss summed over a small batch.
_BATCH_SIZE, _WEIGHT_DECAY = 20, 1e-4


def train_sequentially(
    phases: Sequence[tuple[np.ndarray, np.ndarray]],
    test_images: np.ndarray,
    classes: int,
    epochs: int,
    seed: int,
) -> Iterator[np.ndarray]:
    """Train on each phase's (images, labels), and yield the predictions for the test images after it."""
    rng = create_generator(seed, "perceptron")
    sizes = [test_images[0].size, *_HIDDEN_SIZES, classes]
    weights = [torch.from_numpy(rng.normal(0, sizes[0] ** -0.5, (b, a))).float() for a, b in pairwise(sizes)]
    biases = [torch.zeros(size) for size in sizes[1:]]
    parameters = [tensor.requires_grad_() for tensor in weights + biases]
    optimiser = torch.optim.SGD(parameters, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True)

    def compute_logits(images: np.ndarray) -> torch.Tensor:
        activations = functional.linear(torch.from_numpy(images).flatten(1) / 255, weights[0], biases[0])
        for weight, bias in zip(weights[1:], biases[1:], strict=True):
            activations = functional.linear(activations.sigmoid(), weight, bias)
        return activations

    for images, labels in phases:
        for _ in range(epochs):
            for batch in np.array_split(rng.permutation(len(labels)), max(len(labels) // _BATCH_SIZE, 1)):
                targets = functional.one_hot(torch.from_numpy(labels[batch]), classes).float()
                optimiser.zero_grad()
                outputs = compute_logits(images[batch])
                functional.binary_cross_entropy_with_logits(outputs, targets, reduction="sum").backward()
                optimiser.step()
        yield compute_logits(test_images).argmax(dim=1).numpy()
