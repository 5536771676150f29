"""The conjugate-gradient IR-drop solver, which gives every cell's current for one input vector."""

import math
from typing import NamedTuple

import numpy as np

from memsyn.errors import InputError
from memsyn.kernels.jit import compiled, subroutine

TOLERANCE = 1e-14
MAX_ITERATIONS = 10_000
_SOLUTION, _RESIDUAL, _DIRECTION, _WORK, _DROPS = range(5)  # `_DROPS` is the first of two vectors


class LineResistances(NamedTuple):
    """Resistance of each segment in Ω, from the line's terminal. Sense lines start at the last row."""

    supply: np.ndarray
    sense: np.ndarray
    is_gated: bool  # supply lines run parallel to the sense lines, not along the rows

    def compute_drops(self, currents: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out`, (2, rows, columns), with the drop in V on each cell's supply and sense line."""
        _compute_drops(currents, *self, out)
        return out

    def bound_condition(self, cells: np.ndarray) -> float:
        """Return an upper bound on the condition number of the system in `solve_cell_currents`."""
        return float(1 + cells.max() * (self.supply.cumsum().sum() + self.sense.cumsum().sum()))


def solve_cell_currents(cells: np.ndarray, applied: np.ndarray, lines: LineResistances) -> np.ndarray:
    """Return currents in A, (rows, columns), for `cells` in S and source voltages `applied` in V."""
    sqrt_g = np.sqrt(cells, dtype=np.float64, order="C")
    vectors = np.zeros((6, *cells.shape))
    np.multiply(sqrt_g, applied, out=vectors[_RESIDUAL])
    residual = _run_conjugate_gradients(sqrt_g, *lines, vectors, MAX_ITERATIONS)
    if not residual <= TOLERANCE:
        raise InputError(
            f"IR-drop solver did not converge in {MAX_ITERATIONS} iterations (residual {residual:.1e}); "
            "check row_ohms and column_ohms, and that g is in siemens"
        )
    return sqrt_g * vectors[_SOLUTION]


@compiled(fastmath={"reassoc", "contract"}, error_model="numpy")
def _run_conjugate_gradients(
    sqrt_g: np.ndarray,
    supply: np.ndarray,
    sense: np.ndarray,
    is_gated: bool,
    vectors: np.ndarray,
    max_iterations: int,
) -> float:
    """Solve for `vectors[_RESIDUAL]` into `vectors[_SOLUTION]`, and return the relative residual.

    Each cell's loop, current / g + drops = applied, is positive definite in the unknowns current / √g.
    The loop is compiled because the overhead of SciPy's solver dominates a solve of 32 × 32 cells.
    """
    flat, roots = vectors.reshape(len(vectors), -1), sqrt_g.ravel()
    solution, residual, direction = flat[_SOLUTION], flat[_RESIDUAL], flat[_DIRECTION]
    work, supply_drops, sense_drops = flat[_WORK], flat[_DROPS], flat[_DROPS + 1]
    initial_norm = 0.0  # all norms are squared
    for i in range(len(roots)):
        initial_norm += residual[i] * residual[i]
    norm = previous_norm = initial_norm
    for _ in range(max_iterations):
        if not norm > TOLERANCE**2 * initial_norm:
            break
        momentum, curvature = norm / previous_norm, 0.0
        for i in range(len(roots)):
            direction[i] = residual[i] + momentum * direction[i]
            work[i] = roots[i] * direction[i]
        _compute_drops(vectors[_WORK], supply, sense, is_gated, vectors[_DROPS:])
        for i in range(len(roots)):
            work[i] = direction[i] + roots[i] * (supply_drops[i] + sense_drops[i])
            curvature += direction[i] * work[i]
        step, previous_norm, norm = norm / curvature, norm, 0.0
        for i in range(len(roots)):
            solution[i] += step * direction[i]
            residual[i] -= step * work[i]
            norm += residual[i] * residual[i]
    return math.sqrt(norm / initial_norm) if initial_norm else 0.0


@compiled
def _compute_drops(
    currents: np.ndarray, supply: np.ndarray, sense: np.ndarray, is_gated: bool, out: np.ndarray
) -> None:
    if is_gated:
        _compute_column_drops(currents, supply, out[0])
    else:
        _compute_row_drops(currents, supply, out[0])
    _compute_column_drops(currents, sense, out[1])


@subroutine
def _compute_row_drops(cell_currents: np.ndarray, resistances: np.ndarray, drops: np.ndarray) -> None:
    for row in range(len(cell_currents)):
        current = voltage = 0.0
        for column in range(len(resistances) - 1, -1, -1):
            current += cell_currents[row, np.uint64(column)]
            drops[row, np.uint64(column)] = current
        for column in range(len(resistances)):
            voltage += resistances[column] * drops[row, column]
            drops[row, column] = voltage


@subroutine
def _compute_column_drops(cell_currents: np.ndarray, resistances: np.ndarray, drops: np.ndarray) -> None:
    """All columns advance together, so that the inner loops run over contiguous memory."""
    rows, columns = cell_currents.shape
    current, voltage = np.zeros(columns), np.zeros(columns)
    for row in range(rows):
        for column in range(columns):
            current[column] += cell_currents[row, column]
            drops[row, column] = current[column]
    for segment in range(rows):
        line, resistance = drops[rows - 1 - segment], resistances[segment]
        for column in range(columns):
            voltage[column] += resistance * line[column]
            line[column] = voltage[column]
