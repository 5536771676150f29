"""Delivery of a pulse to a column of 1T1R cells through its two lines, for use inside compiled loops.

A cell's effective load is the voltage that the lines drop at its row, divided by its own current. The device
card gives the current and the conductance step at each load. Iterating between the two converges without
damping, and takes one step for a single cell.
"""

from typing import NamedTuple

import numpy as np

from memsyn.kernels.jit import compiled, inlined, subroutine_no_alloc
from memsyn.kernels.pulses import PulseState, apply_partial_pulse, apply_pulse, count_pulse, find_segment

STEP, INVERSE_CURRENT = range(2)  # the last axis of `WritePath.responses`
_ROW, _GATE, _STATE = range(3)  # the columns of `WritePath.members`
_STATE_FRACTION, _CURRENT, _TOP_DROP, _BOTTOM_DROP, _LOAD, _BOTTOM_FRACTION = range(6)
MEMBER_FIELDS, SOLUTION_FIELDS = 3, 6
_MAX_ITERATIONS = 40
_CURRENT_TOLERANCE = 0.003  # relative to the total current


class Line(NamedTuple):
    """The resistances of one line of a column, in Ω."""

    segment_ohms: float
    terminal_ohms: float


class WritePath(NamedTuple):
    """The lines and drivers of a column, and the response of its cells to a loaded pulse."""

    top: Line
    bottom: Line
    has_two_drivers: bool  # whether each line is driven from both ends
    tile_rows: int
    group_rows: int  # the most rows of a tile that are selected at once
    is_loaded: bool  # whether the lines reduce the pulses
    reaches_unselected: bool  # whether cells with the gate off draw current or change
    states: np.ndarray  # S, ascending
    loads: np.ndarray  # Ω, ascending from 0
    responses: np.ndarray  # S and 1/A, (gate off or on, RESET or SET, 3 bottom fractions, loads, states, 2)
    cycle_counts: np.ndarray  # the RESET and the SET pulses sent in sequence; tiles are written in parallel
    members: np.ndarray  # scratch, (tile_rows, MEMBER_FIELDS): the cells that one pulse reaches
    solution: np.ndarray  # scratch, (tile_rows, SOLUTION_FIELDS)


@subroutine_no_alloc
def write_column(
    path: WritePath,
    cells: PulseState,
    first_cell: int,
    row_count: int,
    rows: np.ndarray,
    is_set: bool,
    rng: np.random.Generator,
) -> None:
    """Send one pulse to `rows` (ascending) of the column of `row_count` cells that starts at `first_cell`.

    The selected rows of each tile are written in groups of `group_rows`. A tile with none gets no pulse.
    """
    start = max_group_count = 0
    while start < len(rows):
        first_row = rows[start] // path.tile_rows * path.tile_rows
        tile_length = min(path.tile_rows, row_count - first_row)
        end = start + 1
        while end < len(rows) and rows[end] < first_row + tile_length:
            end += 1
        max_group_count = max(max_group_count, -((start - end) // path.group_rows))
        if path.is_loaded or path.reaches_unselected:
            for offset in range(start, end, path.group_rows):
                group = rows[offset : min(offset + path.group_rows, end)]
                _write_group(path, cells, first_cell, first_row, tile_length, group, is_set, rng)
        else:
            for row in rows[start:end]:
                apply_pulse(cells, first_cell + row, is_set, rng)
        start = end
    path.cycle_counts[int(is_set)] += max_group_count


@inlined
def _write_group(
    path: WritePath,
    cells: PulseState,
    first_cell: int,
    first_row: int,
    tile_length: int,
    group: np.ndarray,
    is_set: bool,
    rng: np.random.Generator,
) -> None:
    members, solution, pulse = path.members, path.solution, int(is_set)
    count = tile_length if path.reaches_unselected else len(group)
    for index in range(count):
        members[index, _ROW] = index if path.reaches_unselected else group[index] - first_row
        members[index, _GATE] = not path.reaches_unselected
        state, fraction = find_segment(
            path.states, cells.level[first_cell + first_row + members[index, _ROW]]
        )
        members[index, _STATE], solution[index, _STATE_FRACTION] = state, min(max(fraction, 0.0), 1.0)
        solution[index, _LOAD] = solution[index, _BOTTOM_FRACTION] = 0.0
    if path.reaches_unselected:
        for row in group:
            members[row - first_row, _GATE] = 1
    if path.is_loaded:
        _solve_loads(path, pulse, count, tile_length)
    for index in range(count):
        cell = first_cell + first_row + members[index, _ROW]
        if members[index, _GATE]:
            count_pulse(cells, cell, is_set)
        step = _interpolate_response(path, pulse, index, STEP)
        if step != 0:
            # The card's finer curve for an ideal pulse, and its variation, apply in proportion to the step.
            full_step = _interpolate_states(path, 1, pulse, 0, 0, index, STEP)
            strength = min(max(step / full_step, 0.0), 1.0) if full_step != 0 else 0.0
            apply_partial_pulse(cells, cell, is_set, strength, step - strength * full_step, rng)


@inlined
def _solve_loads(path: WritePath, pulse: int, count: int, tile_length: int) -> None:
    """Find the effective load of the first `count` members, and the fraction of it in the bottom line."""
    solution = path.solution
    for index in range(count):
        gate = path.members[index, _GATE]
        solution[index, _CURRENT] = 1 / _interpolate_states(path, gate, pulse, 0, 0, index, INVERSE_CURRENT)
    for _ in range(_MAX_ITERATIONS):
        _compute_drops(path, path.top, count, tile_length, _TOP_DROP)
        _compute_drops(path, path.bottom, count, tile_length, _BOTTOM_DROP)
        previous_total = total = 0.0
        for index in range(count):
            drop = solution[index, _TOP_DROP] + solution[index, _BOTTOM_DROP]
            solution[index, _LOAD] = drop / solution[index, _CURRENT]
            solution[index, _BOTTOM_FRACTION] = solution[index, _BOTTOM_DROP] / drop
            previous_total += solution[index, _CURRENT]
        if count == 1:
            return
        for index in range(count):
            # The drops are no longer needed, so one of their columns holds the new currents.
            solution[index, _TOP_DROP] = 1 / _interpolate_response(path, pulse, index, INVERSE_CURRENT)
            total += solution[index, _TOP_DROP]
        # The loads depend only on the ratios of the currents.
        error = 0.0
        for index in range(count):
            error += abs(solution[index, _TOP_DROP] / total - solution[index, _CURRENT] / previous_total)
            solution[index, _CURRENT] = solution[index, _TOP_DROP]
        if error < _CURRENT_TOLERANCE:
            return


@inlined
def _compute_drops(path: WritePath, line: Line, count: int, tile_length: int, field: int) -> None:
    """Store the voltage that `line` drops at each member. Row 0 is the farthest from the first driver."""
    members, solution = path.members, path.solution
    moment = 0.0
    for index in range(count):
        resistance = line.terminal_ohms + line.segment_ohms * (tile_length - members[index, _ROW])
        moment += resistance * solution[index, _CURRENT]
    loop_resistance = 2 * line.terminal_ohms + line.segment_ohms * (tile_length + 1)
    # The current of the second driver reduces the current in every segment on the way to the first.
    current = -moment / loop_resistance if path.has_two_drivers and loop_resistance > 0 else 0.0
    for index in range(count):
        resistance = line.terminal_ohms + line.segment_ohms * (tile_length - members[index, _ROW])
        current += solution[index, _CURRENT]
        moment -= resistance * solution[index, _CURRENT]
        solution[index, field] = max(resistance * current + moment, 1e-30)


@inlined
def _interpolate_response(path: WritePath, pulse: int, index: int, quantity: int) -> float:
    """Return `quantity` for the member `index`, at its state, load and bottom fraction."""
    gate, position = path.members[index, _GATE], 2 * path.solution[index, _BOTTOM_FRACTION]
    split = min(int(position), 1)
    load, load_fraction = find_segment(path.loads, path.solution[index, _LOAD])
    if quantity == STEP:  # the current is extrapolated, since it keeps falling with the load
        load_fraction = min(load_fraction, 1.0)
    value = 0.0
    for offset, weight in ((0, 1 - (position - split)), (1, position - split)):
        if weight > 1e-9:
            low = _interpolate_states(path, gate, pulse, split + offset, load, index, quantity)
            high = _interpolate_states(path, gate, pulse, split + offset, load + 1, index, quantity)
            value += weight * (low + load_fraction * (high - low))
    return value


@inlined
def _interpolate_states(
    path: WritePath, gate: int, pulse: int, split: int, load: int, index: int, quantity: int
) -> float:
    state = path.members[index, _STATE]
    low = path.responses[gate, pulse, split, load, state, quantity]
    high = path.responses[gate, pulse, split, load, state + 1, quantity]
    return low + path.solution[index, _STATE_FRACTION] * (high - low)


@compiled
def write_words(
    path: WritePath, cells: PulseState, words: np.ndarray, pulse_counts: np.ndarray, rng: np.random.Generator
) -> None:
    """Write boolean `words`, (rows, columns), row by row: RESET every cell, then SET those that are true.

    `cells` is flat over (columns, rows), and `pulse_counts` holds the number of RESET and of SET pulses.
    """
    row_count, column_count = words.shape
    rows = np.arange(row_count)
    for column in range(column_count):
        for row in range(row_count):
            for pulse in range(1 + words[row, column]):
                for _ in range(pulse_counts[pulse]):
                    write_column(
                        path, cells, column * row_count, row_count, rows[row : row + 1], pulse == 1, rng
                    )
