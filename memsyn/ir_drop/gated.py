"""The IR-drop solver for gated arrays, in which each column is an independent resistor ladder."""

import numpy as np

from memsyn.errors import InputError
from memsyn.ir_drop.resistances import ParasiticResistances
from memsyn.kernels.jit import compiled, subroutine


def solve_gated_currents(
    g: np.ndarray, spikes: np.ndarray, voltage: float | np.ndarray, resistances: ParasiticResistances
) -> np.ndarray:
    """Return the column currents in A, (batch, columns), when `spikes`, (batch, rows), gate the cells.

    `g` is (rows, columns), in S. `voltage` is the supply in V: a scalar, or one per vector as (batch, 1).
    """
    if spikes.ndim != 2 or spikes.shape[1] != len(g):
        raise InputError(f"spikes must be (batch, {len(g)}) for {len(g)} rows, not {spikes.shape}")
    currents = np.empty((len(spikes), g.shape[1]))
    cells, active = np.ascontiguousarray(g, np.float64), np.ascontiguousarray(spikes, bool)
    _solve_batch(cells, active, ParasiticResistances(*map(float, resistances)), currents)
    currents *= voltage
    return currents


@compiled
def _solve_batch(
    g: np.ndarray, spikes: np.ndarray, resistances: ParasiticResistances, out: np.ndarray
) -> None:
    active_rows = np.empty(len(g), np.int64)
    for vector in range(len(spikes)):
        count = 0
        for row in range(len(g)):
            active_rows[count] = row
            count += spikes[vector, row]
        solve_gated_vector(g, active_rows[:count], resistances, out[vector])


@compiled(fastmath={"contract"}, error_model="numpy")
def solve_gated_vector(
    g: np.ndarray, active_rows: np.ndarray, resistances: ParasiticResistances, out: np.ndarray
) -> None:
    """Fill `out` with each column's input conductance, in S, when `active_rows` (ascending) are on.

    Each ladder is reduced from its far end, tracking a current and a voltage up to a common factor. One
    division per four stages converts them back to a conductance, well before they could overflow.
    """
    count, selector = len(active_rows), resistances.selector_ohms
    unrolled_count = count - count % 4
    out[:] = 0
    for k in range(0, unrolled_count, 4):
        a, b, c, d = active_rows[k], active_rows[k + 1], active_rows[k + 2], active_rows[k + 3]
        gap_a = _sum_segments(active_rows, k, len(g), resistances)
        gap_b = _sum_segments(active_rows, k + 1, len(g), resistances)
        gap_c = _sum_segments(active_rows, k + 2, len(g), resistances)
        gap_d = _sum_segments(active_rows, k + 3, len(g), resistances)
        for column in range(len(out)):
            current, voltage = _add_stage(out[column], 1.0, g[a, column], selector, gap_a)
            current, voltage = _add_stage(current, voltage, g[b, column], selector, gap_b)
            current, voltage = _add_stage(current, voltage, g[c, column], selector, gap_c)
            current, voltage = _add_stage(current, voltage, g[d, column], selector, gap_d)
            out[column] = current / voltage
    for k in range(unrolled_count, count):
        row, gap = active_rows[k], _sum_segments(active_rows, k, len(g), resistances)
        for column in range(len(out)):
            current, voltage = _add_stage(out[column], 1.0, g[row, column], selector, gap)
            out[column] = current / voltage


@subroutine
def _sum_segments(
    active_rows: np.ndarray, k: int, row_count: int, resistances: ParasiticResistances
) -> float:
    """Return the resistance of both lines from the k-th active row to the next, or to the terminals."""
    segment = resistances.row_ohms + resistances.column_ohms
    if k + 1 < len(active_rows):
        return segment * (active_rows[k + 1] - active_rows[k])
    return segment * (row_count - active_rows[k]) + resistances.driver_ohms + resistances.sense_ohms


@subroutine(fastmath={"contract"})
def _add_stage(
    current: float, voltage: float, cell: float, selector: float, gap: float
) -> tuple[float, float]:
    """Add a cell with its selector in parallel, then the line resistance `gap` in series."""
    factor = 1 + selector * cell
    current = current * factor + cell * voltage
    return current, voltage * factor + gap * current
