"""CPU reads of a tiled crossbar: each tile's sums pass through the ADC while they are still in registers.

Both products add a column's terms in row order, so they give the same bits.
"""

from typing import Any, NamedTuple

import numpy as np

from memsyn.kernels.jit import allocate_aligned, compiled, compiled_no_alloc, inlined, subroutine_no_alloc
from memsyn.kernels.portable import quantize_values
from memsyn.kernels.simd import (
    REGISTER_LANES,
    compare_greater,
    find_lowest_lane,
    make_load_and_splat,
    multiply_add,
    store,
)

STRIP = 10 * REGISTER_LANES  # outputs whose sums the sparse kernel keeps in registers
_SEGMENT = 512 // REGISTER_LANES  # rows of a strip that stay in the L1 cache
_VECTOR_BLOCK = 32
_DENSE_STRIP, POSITION_GROUP, _POSITION_BLOCK = 2 * REGISTER_LANES, 6, 96
_load_strip, _splat_strip = make_load_and_splat(STRIP)
_load_segment, _splat_segment = make_load_and_splat(_SEGMENT)
_load_dense, _splat_dense = make_load_and_splat(_DENSE_STRIP)


class TileOutputs(NamedTuple):
    """An output is Σ over tiles of gain × ADC(scale × the tile's sum)."""

    bounds: np.ndarray  # the first row of each tile, and the row count
    scales: np.ndarray  # (tiles,)
    gains: np.ndarray  # (tiles, outputs padded to STRIP)
    max_code: float  # 0 for no ADC


def build_table(weights: np.ndarray) -> np.ndarray:
    """Rearrange `weights`, (outputs, rows), as (strips, rows, STRIP)."""
    table = allocate_aligned(-(-len(weights) // STRIP), weights.shape[1], STRIP)
    _fill_table(np.ascontiguousarray(weights), table)
    return table


@compiled_no_alloc
def _fill_table(weights: np.ndarray, table: np.ndarray) -> None:
    for strip in range(len(table)):
        block = weights[strip * STRIP : (strip + 1) * STRIP]
        for row in range(block.shape[1]):
            for output in range(len(block)):
                table[strip, row, output] = block[output, row]


@inlined
def convert_inputs(inputs: Any, scale: float, max_code: float) -> Any:
    """Return the DAC's codes. An infinity gives NaN, so that saturation cannot hide it."""
    return quantize_values(inputs * scale, max_code) + inputs * 0.0


@compiled_no_alloc
def fill_codes(inputs: np.ndarray, scale: float, max_code: float, out: np.ndarray) -> None:
    """Fill the flat `out`, of at least STRIP values, with `convert_inputs`."""
    for offset in range(0, len(out), _DENSE_STRIP):
        start = min(offset, len(out) - _DENSE_STRIP)
        store(out, start, convert_inputs(_load_dense(inputs, start), scale, max_code))


@compiled
def sum_squares(inputs: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the squares of `inputs`, (batch, values), summed over the batch, and whether all are finite."""
    totals = np.zeros(inputs.shape[1], np.float32)
    grouped_count = len(inputs) // 4 * 4  # four samples share each load and store of the totals
    for first in range(0, grouped_count, 4):
        a, b, c, d = inputs[first], inputs[first + 1], inputs[first + 2], inputs[first + 3]
        for i in range(len(totals)):
            totals[i] += a[i] * a[i] + b[i] * b[i] + (c[i] * c[i] + d[i] * d[i])
    for sample in inputs[grouped_count:]:
        for i in range(len(totals)):
            totals[i] += sample[i] * sample[i]
    is_finite = True
    for i in range(len(totals)):
        is_finite &= totals[i] < np.inf
    return totals, is_finite


@inlined
def _add_tile(sums: Any, gains: Any, previous: Any, tiles: TileOutputs, tile: int) -> Any:
    if tiles.max_code:
        sums = quantize_values(sums * tiles.scales[tile], tiles.max_code)
    return multiply_add(sums, gains, previous)


@inlined
def _find_nonzero(inputs: np.ndarray, vector: int, start: int, stop: int) -> int:
    offset, zero = vector * inputs.shape[1] + start, _splat_segment(0)
    if offset + _SEGMENT <= inputs.size:
        values = _load_segment(inputs, offset)
        return (compare_greater(values, zero) | compare_greater(zero, values)) & ~(-2 << (stop - start - 1))
    mask = 0
    for row in range(start, stop):
        mask |= np.int64(inputs[vector, row] != 0) << (row - start)  # type: ignore[assignment]
    return mask


@compiled
def multiply_sparse(inputs: np.ndarray, table: np.ndarray, tiles: TileOutputs, out: np.ndarray) -> None:
    """Fill `out`, (batch, outputs), visiting only the non-zero `inputs`, (batch, rows)."""
    masks = np.empty((inputs.shape[1] // _SEGMENT + len(tiles.bounds), _VECTOR_BLOCK), np.int64)
    buffer = np.empty(2 * _VECTOR_BLOCK * STRIP + 16, np.float32)
    scratch = buffer[-(buffer.ctypes.data // 4) % 16 :]  # aligned to a cache line
    for first in range(0, len(inputs), _VECTOR_BLOCK):
        _multiply_sparse_block(
            inputs[first : first + _VECTOR_BLOCK], table, tiles, masks, scratch, out[first:]
        )


@subroutine_no_alloc
def _multiply_sparse_block(
    inputs: np.ndarray,
    table: np.ndarray,
    tiles: TileOutputs,
    masks: np.ndarray,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    totals, bounds, zero = scratch[_VECTOR_BLOCK * STRIP :], tiles.bounds, _splat_strip(0)
    for strip in range(len(table)):
        segment = 0
        for tile in range(len(bounds) - 1):
            for start in range(bounds[tile], bounds[tile + 1], _SEGMENT):
                stop, weights = min(start + _SEGMENT, bounds[tile + 1]), table[strip, start:]
                for vector in range(len(inputs)):
                    if strip == 0:
                        masks[segment, vector] = _find_nonzero(inputs, vector, start, stop)
                    mask, values = masks[segment, vector], inputs[vector, start:]
                    sums = _load_strip(scratch, vector * STRIP) if start > bounds[tile] else zero
                    while mask:
                        row = find_lowest_lane(mask)
                        sums = multiply_add(values[np.uintp(row)], _load_strip(weights, row * STRIP), sums)
                        mask &= mask - 1
                    store(scratch, vector * STRIP, sums)
                segment += 1
            for vector in range(len(inputs)):
                for offset in range(0, STRIP, _DENSE_STRIP):
                    index = vector * STRIP + offset
                    gains = _load_dense(tiles.gains, (tile * len(table) + strip) * STRIP + offset)
                    previous = _load_dense(totals, index) if tile else _splat_dense(0)
                    store(totals, index, _add_tile(_load_dense(scratch, index), gains, previous, tiles, tile))
        for vector in range(len(inputs)):
            outputs = out[vector, strip * STRIP : (strip + 1) * STRIP]
            for index in range(len(outputs)):
                outputs[index] = totals[np.uintp(vector * STRIP + index)]


class Windows(NamedTuple):
    """Row r at position p reads inputs[input_offsets[p] + row_offsets[r]]. All offsets are unsigned."""

    input_offsets: np.ndarray  # padded with zeros to a multiple of POSITION_GROUP
    row_offsets: np.ndarray
    output_offsets: np.ndarray  # of each position's first output
    output_stride: int
    output_count: int


@compiled_no_alloc
def add_signed_windows(
    inputs: np.ndarray, windows: Windows, signs: np.ndarray, first: int, out: np.ndarray
) -> None:
    """Add window p, times sign `first` + p, to row `first` + p of `out`. Both indices wrap around."""
    for position in range(len(windows.output_offsets)):
        sign, totals = signs[(first + position) % len(signs)], out[(first + position) % len(out)]
        window = inputs[windows.input_offsets[position] :]
        for row in range(len(totals)):
            totals[row] += sign * window[windows.row_offsets[row]]


@compiled
def multiply_dense(
    inputs: np.ndarray, windows: Windows, table: np.ndarray, tiles: TileOutputs, out: np.ndarray
) -> None:
    """Fill the flat `out` with the product at each position of the flat `inputs`."""
    totals = np.empty((_POSITION_BLOCK, _DENSE_STRIP), np.float32)
    for first in range(0, len(windows.output_offsets), _POSITION_BLOCK):
        _multiply_dense_block(inputs, windows, first, table, tiles, totals, out)


@subroutine_no_alloc
def _multiply_dense_block(
    inputs: np.ndarray,
    windows: Windows,
    first: int,
    table: np.ndarray,
    tiles: TileOutputs,
    totals: np.ndarray,
    out: np.ndarray,
) -> None:
    output_offsets = windows.output_offsets[first : first + _POSITION_BLOCK]
    row_offsets, zero = windows.row_offsets, _splat_dense(0)
    for left in range(0, windows.output_count, _DENSE_STRIP):
        weights, column = table[left // STRIP], left % STRIP
        for tile in range(len(tiles.bounds) - 1):
            for group in range(0, len(output_offsets), POSITION_GROUP):
                origins = windows.input_offsets[first + group :]
                x0, x1, x2 = inputs[origins[0] :], inputs[origins[1] :], inputs[origins[2] :]
                x3, x4, x5 = inputs[origins[3] :], inputs[origins[4] :], inputs[origins[5] :]
                s0 = s1 = s2 = s3 = s4 = s5 = zero
                for row in range(tiles.bounds[tile], tiles.bounds[tile + 1]):
                    offset, weight = row_offsets[np.uintp(row)], _load_dense(weights, row * STRIP + column)
                    s0, s1 = multiply_add(x0[offset], weight, s0), multiply_add(x1[offset], weight, s1)
                    s2, s3 = multiply_add(x2[offset], weight, s2), multiply_add(x3[offset], weight, s3)
                    s4, s5 = multiply_add(x4[offset], weight, s4), multiply_add(x5[offset], weight, s5)
                gain_offset = tile * tiles.gains.shape[1] + left
                _store_position(s0, totals, group, gain_offset, tiles, tile)
                _store_position(s1, totals, group + 1, gain_offset, tiles, tile)
                _store_position(s2, totals, group + 2, gain_offset, tiles, tile)
                _store_position(s3, totals, group + 3, gain_offset, tiles, tile)
                _store_position(s4, totals, group + 4, gain_offset, tiles, tile)
                _store_position(s5, totals, group + 5, gain_offset, tiles, tile)
        for output in range(min(_DENSE_STRIP, windows.output_count - left)):
            plane = out[(left + output) * windows.output_stride :]
            for position in range(len(output_offsets)):
                plane[output_offsets[position]] = totals[position, output]


@inlined
def _store_position(
    sums: Any, totals: np.ndarray, position: int, gain_offset: int, tiles: TileOutputs, tile: int
) -> None:
    previous = _load_dense(totals, position * _DENSE_STRIP) if tile else _splat_dense(0)
    gains = _load_dense(tiles.gains, gain_offset)
    store(totals, position * _DENSE_STRIP, _add_tile(sums, gains, previous, tiles, tile))
