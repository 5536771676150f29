"""CPU convolutions that visit only the non-zero inputs, as a crossbar draws current only on driven rows.

Weights are laid out so that one input feeds a contiguous strip of sums, which stays in vector registers.
"""

import numpy as np

from memsyn.kernels.jit import allocate_aligned, compiled, inlined
from memsyn.kernels.pooling import LANES, allocate_maxima, update_maxima
from memsyn.kernels.simd import make_load_and_splat, multiply_add, store

POSITIONS = 9  # output columns in a convolution strip
_CONVOLUTION_STRIP = LANES * POSITIONS
_BLOCK_SIZE = 32  # inputs per block, so that each table is reused while it is in cache
_load_windows, _splat_windows = make_load_and_splat(_CONVOLUTION_STRIP)


@inlined
def _append_nonzero(
    inputs: np.ndarray, first: int, stride: int, offsets: np.ndarray, values: np.ndarray, entry_count: int
) -> int:
    """Append the non-zero inputs, and the table offset of each, without a branch."""
    count = np.uint64(entry_count)
    for index in range(len(inputs)):
        offsets[count] = first + index * stride
        values[count] = inputs[index]
        count += np.uint64(inputs[index] != 0)
    return np.int64(count)  # type: ignore[return-value]


def build_convolution_table(filters: np.ndarray, image_width: int) -> np.ndarray:
    """Rearrange `filters`, (filters, channels, height, width), as (blocks, height, channels, shifts, LANES).

    Kernel rows are mirrored and padded, so a pixel's weights for successive output columns are adjacent.
    """
    filter_count, channels, height, width = filters.shape
    margin = image_width - width
    blocks = -(-filter_count // LANES)
    padded = np.zeros((blocks * LANES, channels, height, width), np.float32)
    padded[:filter_count] = filters[..., ::-1]
    shifts = image_width + POSITIONS * (margin // POSITIONS + 1)
    table = allocate_aligned(blocks, height, channels, shifts, LANES)
    blocked = padded.reshape(blocks, LANES, channels, height, width)
    table[:, :, :, margin:image_width] = blocked.transpose(0, 3, 2, 4, 1)
    return table


@compiled
def convolve_images(
    images: np.ndarray, table: np.ndarray, filters: int, kernel_width: int, pooled: bool, finds_indices: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return maps, (batch, filters, rows, columns), and maxima; `pooled` selects which is not empty."""
    batch, channels, height, width = images.shape
    blocks, kernel_height, _, shifts, _ = table.shape
    rows, columns = height - kernel_height + 1, width - kernel_width + 1
    row_step = channels * shifts * LANES
    maps = np.empty((0 if pooled else batch, filters, rows, columns), np.float32)
    maxima = allocate_maxima(batch if pooled else 0, blocks, finds_indices)
    offsets = np.empty(_BLOCK_SIZE * channels * height * width + 1, np.int32)
    values = np.empty(len(offsets), np.float32)
    starts = np.zeros(_BLOCK_SIZE * height + 1, np.int64)
    sums = np.empty((rows, POSITIONS, LANES), np.float32)
    for first in range(0, batch, _BLOCK_SIZE):
        image_count = min(_BLOCK_SIZE, batch - first)
        entry_count = 0
        for i in range(image_count):
            for y in range(height):
                for channel in range(channels):
                    origin = y * row_step + (channel * shifts + width - 1) * LANES
                    pixels = images[first + i, channel, y]
                    entry_count = _append_nonzero(pixels, origin, -LANES, offsets, values, entry_count)
                starts[i * height + y + 1] = entry_count
        for block in range(blocks):
            for i in range(image_count):
                for left in range(0, columns, POSITIONS):
                    for y in range(rows):
                        base = (block * kernel_height - y) * row_step + left * LANES
                        top, total = i * height + y, _splat_windows(0)
                        for entry in range(np.uint64(starts[top]), np.uint64(starts[top + kernel_height])):
                            weights = _load_windows(table, base + offsets[entry])
                            total = multiply_add(values[entry], weights, total)
                        store(sums, y * _CONVOLUTION_STRIP, total)
                    if pooled:
                        update_maxima(sums, rows, left, columns, maxima, first + i, block)
                    else:
                        _store_map(sums, maps[first + i, block * LANES : (block + 1) * LANES], left)
    return maps, maxima


@inlined
def _store_map(sums: np.ndarray, maps: np.ndarray, left: int) -> None:
    for lane in range(len(maps)):
        for y in range(len(sums)):
            for x in range(min(POSITIONS, maps.shape[2] - left)):
                maps[lane, y, np.uint64(left + x)] = sums[y, x, lane]
