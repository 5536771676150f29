"""Chebyshev iteration on the currents of nonlinear cells with wires.

The unknowns are the cell currents I, and the residual is f(applied - Z I) - I, where Z is the resistance
matrix of the wires and selectors. The eigenvalues of its Jacobian, 1 + (dI/dV) Z, are at least 1. The
iteration needs no inner product, so one step is one pass over the cells, from the terminals outwards: each
line's total current is known from the previous step. A result that has not converged is NaN.
"""

import math
from typing import NamedTuple

import numpy as np

from memsyn.kernels.doubles import LANE_COUNT, broadcast, load, select_less, store
from memsyn.kernels.jit import compiled, inlined, subroutine, subroutine_no_alloc

# The iteration takes about 8 √eigenvalue steps. Above this bound, Newton's method is faster.
MAX_EIGENVALUE = 1e4


class ConnectedArray(NamedTuple):
    """A connected array of cells whose I/V is a polynomial in clip(scale × V + shift, -1, 1).

    The lengths of the tuples are compile-time constants, so the loops over them are unrolled.

    Attributes:
        coefficients: In S, (rows, columns, branches, terms) flattened, by descending power.
        terms: The indices of the terms.
        scales: In 1/V, for one branch, or for the negative and the positive branch.
        shift: The argument at 0 V.
        row_ohms: The resistance before each cell of a row, (columns,).
        column_ohms: The resistance after each cell of a column, from the last row, (rows,).
        selector_ohms: The resistance in series with each cell.
        max_eigenvalue: An upper bound on the Jacobian's eigenvalues.
    """

    coefficients: np.ndarray
    terms: tuple[int, ...]
    scales: tuple[float, ...]
    shift: float
    row_ohms: np.ndarray
    column_ohms: np.ndarray
    selector_ohms: float
    max_eigenvalue: float


class GatedArray(NamedTuple):
    """A gated array of cells whose I/V is a polynomial in clip(scale × V + shift, -1, 1).

    Attributes:
        coefficients: In S, (branches, rows, terms, columns), by descending power.
        scales: In 1/V, for one branch, or for the negative and the positive branch.
        shift: The argument at 0 V.
        slopes: An upper bound on each cell's dI/dV in S, (rows, columns).
        line_ohms: The resistance of both lines from each row to the terminals, (rows,).
        selector_ohms: The resistance in series with each cell.
    """

    coefficients: np.ndarray
    scales: np.ndarray
    shift: float
    slopes: np.ndarray
    line_ohms: np.ndarray
    selector_ohms: float


@compiled(error_model="numpy")
def iterate_connected(
    array: ConnectedArray, voltages: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the column currents in A, (batch, columns), and the sources' power in W, (batch,).

    Each SIMD lane holds one input vector, whose result does not depend on the other lanes. It has converged
    when the RMS residual is at most `tolerance` times the mean magnitude of the cell currents.
    """
    rows, columns = len(array.column_ohms), len(array.row_ohms)
    currents, power = np.empty((len(voltages), columns)), np.full(len(voltages), np.nan)
    cells, applied = _allocate_vectors(2 * rows * columns), _allocate_vectors(rows)
    row_totals, lines = _allocate_vectors(rows + 1), _allocate_vectors(3 * columns)
    for start in range(0, len(voltages), LANE_COUNT):
        lane_count = unfinished_count = min(LANE_COUNT, len(voltages) - start)
        for buffer in (cells, applied, row_totals, lines):
            buffer.ravel()[:] = 0
        for lane in range(lane_count):
            for row in range(rows):
                applied[row, lane] = voltages[start + lane, row]
        weight = 1.0
        for iteration in range(_get_iteration_limit(array.max_eigenvalue)):
            weight, step = _compute_weights(array.max_eigenvalue, iteration, weight)
            _update_connected(array, applied, cells, row_totals, lines, step, weight - 1)
            for lane in range(lane_count):
                magnitude = lane_power = 0.0
                for row in range(rows):
                    magnitude += abs(row_totals[row, lane])
                    lane_power += row_totals[row, lane] * applied[row, lane]
                residual = math.sqrt(row_totals[rows, lane] * rows * columns)
                if residual <= tolerance * magnitude < np.inf and np.isnan(power[start + lane]):
                    unfinished_count -= 1
                    power[start + lane] = lane_power
                    for column in range(columns):
                        currents[start + lane, column] = lines[3 * column + 2, lane]
            if not unfinished_count:
                break
    return currents, power


@subroutine_no_alloc(error_model="numpy")
def _update_connected(
    array: ConnectedArray,
    applied: np.ndarray,
    cells: np.ndarray,
    row_totals: np.ndarray,
    lines: np.ndarray,
    step: float,
    momentum: float,
) -> None:
    """Take one step. The entry after the last row's total receives the sum of the squared residuals.

    `cells` holds each cell's current and last change. `lines` holds each column's voltage and current at the
    present row, and its total current.
    """
    rows, columns, term_count = len(array.column_ohms), len(array.row_ohms), len(array.terms)
    stride, coefficients = len(array.scales) * term_count, array.coefficients
    zero, one, minus_one = broadcast(0.0), broadcast(1.0), broadcast(-1.0)
    squares = zero
    for column in range(columns):
        store(lines, 3 * column, zero)
        store(lines, 3 * column + 1, load(lines, 3 * column + 2))
        store(lines, 3 * column + 2, zero)
    for segment in range(rows):
        row = rows - 1 - segment
        row_voltage, row_current, row_total = load(applied, row), load(row_totals, row), zero
        column_ohms = broadcast(array.column_ohms[segment])
        for column in range(columns):
            index = 2 * (segment * columns + column)
            current, column_current = load(cells, index), load(lines, 3 * column + 1)
            row_voltage = row_voltage - broadcast(array.row_ohms[column]) * row_current
            column_voltage = load(lines, 3 * column) + column_ohms * column_current
            row_current = row_current - current
            store(lines, 3 * column, column_voltage)
            store(lines, 3 * column + 1, column_current - current)

            voltage = row_voltage - column_voltage - broadcast(array.selector_ohms) * current
            # With one branch, the compiler removes each selection and the second polynomial.
            scale = select_less(voltage, zero, broadcast(array.scales[0]), broadcast(array.scales[-1]))
            argument = voltage * scale + broadcast(array.shift)
            argument = select_less(argument, one, argument, one)
            argument = select_less(minus_one, argument, argument, minus_one)
            # An unsigned index avoids numba's negative-index check.
            first = np.uint64(stride * (row * columns + column))
            last = first + np.uint64(stride - term_count)
            negative, positive = broadcast(coefficients[first]), broadcast(coefficients[last])
            for term in range(1, term_count):
                negative = negative * argument + broadcast(coefficients[first + np.uint64(term)])
                positive = positive * argument + broadcast(coefficients[last + np.uint64(term)])
            residual = select_less(voltage, zero, negative, positive) * voltage - current

            change = broadcast(step) * residual + broadcast(momentum) * load(cells, index + 1)
            current = current + change
            store(cells, index, current)
            store(cells, index + 1, change)
            store(lines, 3 * column + 2, load(lines, 3 * column + 2) + current)
            row_total = row_total + current
            squares = squares + residual * residual
        store(row_totals, row, row_total)
    store(row_totals, rows, squares)


@compiled(fastmath={"contract"}, error_model="numpy")
def iterate_gated(array: GatedArray, voltages: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the column currents in A, (batch, columns), and the supply's power in W, (batch,).

    Only the rows that are on are visited. A vector has converged when each column's summed residual is at
    most `tolerance` times its current.
    """
    _, rows, term_count, columns = array.coefficients.shape
    currents, power = np.zeros((len(voltages), columns)), np.full(len(voltages), np.nan)
    cells, changes = np.empty((rows, columns)), np.empty((rows, columns))
    drops, remaining, norms = np.empty(columns), np.empty(columns), np.empty(columns)
    cell_voltages, arguments, ratios = np.empty(columns), np.empty(columns), np.empty(columns)
    for vector in range(len(voltages)):
        active_rows, totals = np.flatnonzero(voltages[vector])[::-1], currents[vector]
        supply = voltages[vector, active_rows[0]] if len(active_rows) else 0.0
        branch = -1 if supply > 0 else 0
        scale, shift, selector_ohms = array.scales[branch], array.shift, array.selector_ohms
        max_eigenvalue, weight = _bound_gated_eigenvalues(array, active_rows), 1.0
        cells[: len(active_rows)] = changes[: len(active_rows)] = 0
        for iteration in range(_get_iteration_limit(max_eigenvalue)):
            weight, step = _compute_weights(max_eigenvalue, iteration, weight)
            for j in range(columns):
                remaining[j] = totals[j]
                totals[j] = drops[j] = norms[j] = 0
            for k, row in enumerate(active_rows):
                gap = array.line_ohms[row] - (array.line_ohms[active_rows[k - 1]] if k else 0)
                coefficients = array.coefficients[branch, row]
                for j in range(columns):
                    drops[j] += gap * remaining[j]
                    remaining[j] -= cells[k, j]
                    cell_voltages[j] = supply - drops[j] - selector_ohms * cells[k, j]
                for j in range(columns):
                    arguments[j] = min(max(scale * cell_voltages[j] + shift, -1.0), 1.0)
                    ratios[j] = coefficients[0, j]
                for term in range(1, term_count):
                    for j in range(columns):
                        ratios[j] = ratios[j] * arguments[j] + coefficients[term, j]
                for j in range(columns):
                    residual = ratios[j] * cell_voltages[j] - cells[k, j]
                    norms[j] += abs(residual)
                    changes[k, j] = step * residual + (weight - 1) * changes[k, j]
                for j in range(columns):
                    cells[k, j] += changes[k, j]
                    totals[j] += cells[k, j]
            converged_count = 0
            for j in range(columns):
                converged_count += norms[j] <= tolerance * abs(totals[j])
            if converged_count == columns:
                power[vector] = supply * totals.sum()
                break
    return currents, power


@subroutine
def _bound_gated_eigenvalues(array: GatedArray, active_rows: np.ndarray) -> float:
    """Bound the lines' part of the Jacobian by its trace, and the selectors' part by its largest entry."""
    columns = array.slopes.shape[1]
    traces, max_slopes = np.zeros(columns), np.zeros(columns)
    for row in active_rows:
        for j in range(columns):
            traces[j] += array.line_ohms[row] * array.slopes[row, j]
            max_slopes[j] = max(max_slopes[j], array.slopes[row, j])
    return 1 + traces.max() + array.selector_ohms * max_slopes.max()


@inlined
def _compute_weights(max_eigenvalue: float, iteration: int, weight: float) -> tuple[float, float]:
    """Return the Chebyshev weight that follows `weight`, and the multiplier of the residual."""
    step = 2 / (max_eigenvalue + 1)
    if iteration:
        weight = 1 / (1 - (1 - step) ** 2 * weight / (2 if iteration == 1 else 4))
    return weight, weight * step


@inlined
def _get_iteration_limit(max_eigenvalue: float) -> int:
    return 30 + int(30 * math.sqrt(max_eigenvalue)) if max_eigenvalue <= MAX_EIGENVALUE else 0


@subroutine
def _allocate_vectors(count: int) -> np.ndarray:
    """Return zeros, (count, LANE_COUNT), in which each row is one cache line."""
    buffer = np.zeros((count + 1) * LANE_COUNT)
    start = -np.int64(buffer.ctypes.data // 8) % LANE_COUNT
    return buffer[start : start + count * LANE_COUNT].reshape(count, LANE_COUNT)
