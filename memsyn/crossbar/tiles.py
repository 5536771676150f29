"""Partitions a layer's cells into physical arrays, and applies the IR drop of each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memsyn.crossbar.circuit import Circuit
from memsyn.ir_drop.solver import compute_transfer_matrix


class Tile(NamedTuple):
    """One physical array. The cells of one weight occupy adjacent columns.

    Attributes:
        inputs: The range of the layer's inputs that drive its rows.
        outputs: The range of the layer's outputs that its columns contribute to.
        conductances: In S, (rows, columns).
    """

    inputs: slice
    outputs: slice
    conductances: np.ndarray


def split_range(total: int, size: int | None, start: int = 0) -> list[slice]:
    """Split `total` indices from `start` into slices of at most `size`; None gives one slice."""
    size = size or total
    return [slice(start + offset, start + min(offset + size, total)) for offset in range(0, total, size)]


def split_into_tiles(cells: np.ndarray, circuit: Circuit, groups: int = 1) -> Iterator[Tile]:
    """Yield the tiles of `cells`, (..., outputs, inputs). Convolution groups never share a tile."""
    output_count, input_count = cells.shape[-2:]
    planes = cells.reshape(-1, output_count, input_count)
    outputs_per_tile = circuit.columns and circuit.columns // len(planes)
    for rows in split_range(input_count, circuit.rows):
        for group in split_range(output_count, output_count // groups):
            for columns in split_range(group.stop - group.start, outputs_per_tile, group.start):
                block = planes[:, columns, rows].transpose(2, 1, 0)
                yield Tile(rows, columns, np.ascontiguousarray(block).reshape(len(block), -1))


def apply_ir_drop(cells: np.ndarray, circuit: Circuit, groups: int = 1) -> np.ndarray:
    """Return the effective conductances of connected `cells`: column current per row voltage, in S."""
    resistances = circuit.resistances
    if not any(resistances):
        return cells
    effective = np.empty_like(cells)
    planes = effective.reshape(-1, *cells.shape[-2:])
    for tile in split_into_tiles(cells, circuit, groups):
        transfer = compute_transfer_matrix(tile.conductances, resistances)
        planes[:, tile.outputs, tile.inputs] = transfer.reshape(len(transfer), -1, len(planes)).T
    return effective
