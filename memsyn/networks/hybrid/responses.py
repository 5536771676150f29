"""A filter's maximum response to an image, with its gradient, for training."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from memsyn.crossbar.backend import uses_kernels
from memsyn.kernels.sums import sum_windows
from memsyn.kernels.wide_filters import WideFilters


class _MaxResponse(torch.autograd.Function):
    """Only the window of the maximum has a gradient, which makes the backward pass 81 times smaller."""

    @staticmethod
    def forward(context: Any, filters: torch.Tensor, images: np.ndarray) -> torch.Tensor:
        """Return the maximum responses, (batch, filters), and save their window indices."""
        responses, indices = WideFilters(filters.detach().numpy()).compute_maxima(images, finds_indices=True)
        context.windows = images, indices.astype(np.int64), filters.shape[3]
        return torch.from_numpy(responses)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        """Return the gradient of the filters; the images have none."""
        return torch.from_numpy(sum_windows(gradient.contiguous().numpy(), *context.windows)), None


def compute_max_responses(filters: torch.Tensor, images: np.ndarray) -> torch.Tensor:
    """Apply conv2d and a global max-pool: (filters, 1, k, k) and (batch, 1, n, n) give (batch, filters)."""
    if not uses_kernels(filters):
        inputs = torch.from_numpy(images).to(filters.device)
        windows = functional.unfold(
            inputs, filters.shape[2:]
        )  # unlike cuDNN's, this gradient is reproducible
        return (filters.flatten(1) @ windows).amax(2)
    return _MaxResponse.apply(filters, images)
