"""Classifies a data set's inputs with a user's torch model."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from memsyn.core.coercion import to_array
from memsyn.datasets.dataset import Dataset
from memsyn.errors import InputError
from memsyn.nn.layers import get_analog_layers
from memsyn.sweeps.experiment import count_confusions

_MAX_CONFUSION_CLASSES = 100


def scale_images(batch: Any) -> Any:
    """Divide a uint8 array by 255, and give images a channel axis. Return any other batch unchanged."""
    if getattr(batch, "dtype", None) not in (torch.uint8, np.dtype(np.uint8)):
        return batch
    images = torch.tensor(np.ascontiguousarray(to_array(batch)))
    return (images[:, None] if images.ndim == 3 else images) / 255


def iterate_batches(inputs: np.ndarray, batch_size: int) -> Iterator[torch.Tensor]:
    """Yield a data set's `inputs` as the model receives them."""
    for start in range(0, len(inputs), batch_size):
        yield scale_images(torch.from_numpy(inputs[start : start + batch_size].copy()))


@torch.no_grad()
def compute_scores(model: nn.Module, inputs: np.ndarray, batch_size: int) -> torch.Tensor:
    """Return the validated scores of a data set's `inputs`, (samples, classes)."""
    reference, batch_scores = next(model.parameters(), torch.empty(0)), []
    for batch in iterate_batches(inputs, batch_size):
        dtype = reference.dtype if batch.is_floating_point() else None
        with wrap_forward_errors():
            # torch's allocation has a fixed alignment, on which the rounding of BLAS kernels can depend.
            outputs = model(batch.to(reference.device, dtype, copy=True))
        outputs = getattr(outputs, "logits", outputs)  # as in Hugging Face's classifiers
        if not torch.is_tensor(outputs) or outputs.shape[:-1] != (len(batch),):
            found = f"shape {tuple(outputs.shape)}" if torch.is_tensor(outputs) else type(outputs).__name__
            raise InputError(
                f"the model must return a score for each class, not {found}; pass evaluate= for other outputs"
            )
        batch_scores.append(outputs)
    scores = torch.cat(batch_scores)
    if math.isnan(scores.max()):
        nan_count = int(scores.isnan().any(dim=1).sum())
        mode = "on a simulated chip" if get_analog_layers(model) else "in software"
        raise InputError(f"the model outputs NaN for {nan_count} of {len(scores)} inputs {mode}")
    return scores


def classify_test_split(model: nn.Module, data: Dataset, batch_size: int) -> tuple[float, dict[str, Any]]:
    """Return the accuracy and a trial's details, which hold the confusion matrix for up to 100 classes."""
    scores = compute_scores(model, data.test_images, batch_size)
    if (count := scores.shape[1]) < data.classes:
        raise InputError(f"labels run from 0 to {data.classes - 1}, but the model has {count} outputs")
    predicted, details = scores.argmax(dim=1).cpu().numpy(), {}
    if data.classes <= _MAX_CONFUSION_CLASSES:
        in_range = np.where(predicted < data.classes, predicted, -1)
        details["confusion"] = count_confusions(data.test_labels, in_range, data.classes)
    return float(np.mean(predicted == data.test_labels)), details


@contextmanager
def wrap_forward_errors() -> Iterator[None]:
    """Raise torch's errors about shapes and types as `InputError`."""
    try:
        yield
    except RuntimeError as error:
        raise InputError(f"the model cannot take these inputs: {error}") from error
