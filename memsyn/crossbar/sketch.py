"""A fixed-size summary of the input vectors that a crossbar receives during calibration."""

import math
from typing import Self

import numpy as np
import torch

from memsyn.core.seeds import create_generator
from memsyn.crossbar.products import Product
from memsyn.errors import InputError
from memsyn.kernels.tiles import add_signed_windows

_BUCKET_COUNT = 64
_CHUNK_SIZE = 200_000  # input values per pass, which bounds the tables of window offsets
# A prime count, so that the signs within one bucket do not repeat early.
_SIGNS = create_generator(0, "sketch signs").choice(np.array([-1, 1], np.float32), 65_521)


class InputSketch:
    """A CountSketch: vectors are added, with random signs, into a few buckets.

    The buckets' second moments estimate those of all vectors, rare large ones included, in constant memory.
    """

    def __init__(self, samples: np.ndarray | None = None) -> None:
        self.samples = samples  # (groups, buckets, rows)
        self._vector_count = 0

    def add_inputs(self, inputs: torch.Tensor, product: Product) -> Self:
        """Add `inputs`, in the layout of `product`. Batch boundaries affect only the rounding."""
        if not len(inputs):
            return self
        chunk_size = math.ceil(_CHUNK_SIZE / inputs[0].numel())
        for chunk in inputs.detach().split(chunk_size):
            windows = product.locate_windows(tuple(chunk.shape))
            sums = np.zeros((_BUCKET_COUNT, len(windows.row_offsets)), np.float32)
            add_signed_windows(
                chunk.float().numpy(force=True).ravel(), windows, _SIGNS, self._vector_count, sums
            )
            if not np.isfinite(sums).all():
                raise InputError("the calibration inputs of a crossbar hold NaN or infinity")
            self._vector_count += len(windows.output_offsets)
            grouped = sums.reshape(_BUCKET_COUNT, product.groups, -1).transpose(1, 0, 2)
            self.samples = np.ascontiguousarray(grouped + (0 if self.samples is None else self.samples))
        return self
