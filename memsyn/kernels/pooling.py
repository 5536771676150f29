"""A global max-pool fused into the convolution kernels, so that no feature map is written to memory."""

import numpy as np

from memsyn.kernels.jit import inlined, subroutine
from memsyn.kernels.portable import clip_below
from memsyn.kernels.simd import (
    REGISTER_LANES,
    compare_greater,
    indicate_greater,
    make_load_and_splat,
    multiply_add,
    select,
    store,
)

LANES = REGISTER_LANES  # filters per block
load, splat = make_load_and_splat(LANES)


@subroutine
def allocate_maxima(batch: int, blocks: int, has_indices: bool) -> np.ndarray:
    """Allocate (1 or 2, batch, blocks × LANES): each maximum response, then its flat index in the map."""
    return np.empty((1 + has_indices, batch, blocks * LANES), np.float32)


@inlined
def update_maxima(
    strip: np.ndarray, rows: int, left: int, columns: int, maxima: np.ndarray, image: int, block: int
) -> None:
    """Merge `strip`, (rows, positions, LANES), into `maxima`; it is a block's maps from column `left` on."""
    offset, width = image * maxima.shape[2] + block * LANES, min(strip.shape[1], columns - left)
    previous = best = load(maxima, offset) if left else splat(-np.inf)
    for y in range(rows):
        row_best = splat(-np.inf)  # a chain of its own, so that the rows overlap in the pipeline
        for x in range(width):
            row_best = clip_below(row_best, load(strip, (y * strip.shape[1] + x) * LANES))
        best = clip_below(best, row_best)
    store(maxima, offset, best)
    if len(maxima) > 1:
        # The largest negated index among the maxima is the first of them.
        index_offset, first = maxima.size // 2 + offset, splat(-np.inf)
        for y in range(rows):
            for x in range(width):
                is_lower = indicate_greater(best, load(strip, (y * strip.shape[1] + x) * LANES))
                first = clip_below(first, multiply_add(is_lower, -1e9, splat(-(y * columns + left + x))))
        index = first * -1.0
        if left:
            index = select(compare_greater(best, previous), index, load(maxima, index_offset))
        store(maxima, index_offset, index)
