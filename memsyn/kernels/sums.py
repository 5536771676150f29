"""Sums of selected matrix rows and of selected image windows, accumulated in vector registers."""

import numpy as np

from memsyn.kernels.jit import compiled, inlined
from memsyn.kernels.simd import make_load_and_splat, multiply_add, store

ROW_STRIP = 32  # columns per vector in `sum_rows`
_WINDOW_STRIP, _BLOCK_SIZE = 96, 8  # pixels per vector and images per block, to fit registers and L1 cache
_load_row, _splat_row = make_load_and_splat(ROW_STRIP)
_load_window, _ = make_load_and_splat(_WINDOW_STRIP)


@inlined
def sum_rows(matrix: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the sum of `matrix[rows]`. The column count must be a multiple of `ROW_STRIP`."""
    for left in range(0, len(out), ROW_STRIP):
        total = _splat_row(0)
        for row in rows:
            total = total + _load_row(matrix, row * len(out) + left)
        store(out, left, total)


def sum_windows(weights: np.ndarray, images: np.ndarray, indices: np.ndarray, size: int) -> np.ndarray:
    """Return each filter's weighted sum of one window per image, (filters, 1, size, size).

    `images` is (batch, 1, height, width). `weights` and `indices` are (batch, filters); an index is the flat
    position of a window in the feature map.
    """
    width, area = images.shape[3], images[0].size
    # Summing whole image rows keeps the inner loop long and contiguous; the excess is cut off at the end.
    span = -(-size * width // _WINDOW_STRIP) * _WINDOW_STRIP
    pixels = np.concatenate([images.ravel(), np.zeros(span, np.float32)])
    sums = np.zeros((weights.shape[1], span), np.float32)
    corner_offsets = np.add.outer(np.arange(0, area, width), np.arange(width - size + 1)).ravel()
    _add_windows(weights, pixels, area, corner_offsets, indices, sums)
    return np.ascontiguousarray(sums[:, : size * width].reshape(-1, 1, size, width)[..., :size])


@compiled
def _add_windows(
    weights: np.ndarray,
    pixels: np.ndarray,
    area: int,
    corner_offsets: np.ndarray,
    indices: np.ndarray,
    sums: np.ndarray,
) -> None:
    (batch, filters), span = weights.shape, sums.shape[1]
    starts = np.empty(batch, np.int64)
    for first in range(0, batch, _BLOCK_SIZE):
        block = range(np.uint64(first), np.uint64(min(first + _BLOCK_SIZE, batch)))
        for filter_index in range(filters):
            for image in block:
                starts[image] = image * area + corner_offsets[indices[image, filter_index]]
            for left in range(0, span, _WINDOW_STRIP):
                total = _load_window(sums, filter_index * span + left)
                for image in block:
                    window = _load_window(pixels, starts[image] + left)
                    total = multiply_add(weights[image, filter_index], window, total)
                store(sums, filter_index * span + left, total)
