"""Weight updates as SET pulses on differential pairs, inside the compiled loop.

An update first queues its pulses by column, because the write path drives the rows of one column together.
"""

from typing import Any, NamedTuple

import numpy as np

from memsyn.kernels.jit import compiled_no_alloc, inlined, subroutine_no_alloc
from memsyn.kernels.lanes import LANES, find_nonzero, load, splat
from memsyn.kernels.pulses import PulseState, apply_pulse
from memsyn.kernels.simd import compare_greater, find_lowest_lane, store
from memsyn.kernels.writes import WritePath, write_column

UNIFORM_SAMPLE_COUNT = 1 << 16
_REFRESH_TOLERANCE = 0.6  # in units of `set_step`
_REFRESH_BUDGET = 4  # maximum SET pulses per refresh, in units of `saturation` / `set_step`


class PairState(NamedTuple):
    """Differential pairs of cells, flat over (synapses, `pairs_per_synapse`, 2), with G+ before G−."""

    cells: PulseState
    rng: np.random.Generator
    write_path: WritePath
    pairs_per_synapse: int
    selection_counter: np.ndarray  # (1,), the updates so far; it selects the pair that takes the pulses
    conductances: np.ndarray  # S, the current read value of each cell, drift included
    ages: np.ndarray  # s since each cell's last pulse
    scales: np.ndarray  # nominal weight per siemens of each neuron, drift compensation included
    slopes: np.ndarray  # weight per siemens as each neuron receives it through the read path
    disturbances: np.ndarray  # (rows, 2 phases, neurons after the input), in thresholds; may have no rows
    update_accumulator: np.ndarray  # weight change not yet applied as pulses, per synapse
    uniform_samples: np.ndarray  # in (0, 1); empty unless updates are stochastic
    set_step: float  # S, the nominal increment of one SET pulse
    saturation: float  # S, a cell above this takes no more SET pulses
    verify: bool
    event_counts: np.ndarray  # learning pulses, refreshes
    queued_rows: np.ndarray  # scratch, flat over (neurons, 2, rows) of one layer
    queue_lengths: np.ndarray  # scratch, flat over (neurons, 2); zero between updates
    previous_conductances: np.ndarray  # scratch, S, for one column


class LayerBounds(NamedTuple):
    """The position of one layer's (`row_count`, `width`) weights in the flat arrays."""

    first_synapse: int
    first_neuron: int
    row_count: int
    width: int


@inlined
def get_layer_bounds(layout: Any, layer: int) -> LayerBounds:
    """Return the bounds of the weights into `layer` of a `NetworkLayout`."""
    return LayerBounds(
        layout.weight_offsets[layer],
        layout.neuron_offsets[layer],
        layout.sizes[layer - 1],
        layout.widths[layer],
    )


@inlined
def _locate_column(pairs: PairState, layer: LayerBounds, column: int) -> tuple[int, int]:
    """Return the index of the first cell of a `column` of cells, and the stride between its rows."""
    cells_per_synapse = 2 * pairs.pairs_per_synapse
    return cells_per_synapse * layer.first_synapse + column, cells_per_synapse * layer.width


@inlined
def _slice_cells(cells: PulseState, first: int, stride: int) -> PulseState:
    return PulseState(
        cells.knots,
        cells.curves,
        cells.early_step,
        cells.early_sigma,
        cells.early_decay,
        cells.sigma,
        cells.programmed[first::stride],
        cells.observed[first::stride],
        cells.level[first::stride],
        cells.window[first::stride],
        cells.read_deviate[first::stride],
        cells.early_pulse_factor[first::stride],
        cells.sets[first::stride],
        cells.resets[first::stride],
    )


@inlined
def _change_conductance(
    pairs: PairState, weights: np.ndarray, layer: LayerBounds, column: int, row: int, conductance: float
) -> None:
    """Set the read value of one cell, and move its weight by the change."""
    first, stride = _locate_column(pairs, layer, column)
    cell, output = first + row * stride, column // (2 * pairs.pairs_per_synapse)
    slope = pairs.slopes[layer.first_neuron + output] * (1 - 2 * (column & 1))
    weights[layer.first_synapse + row * layer.width + output] += slope * (
        conductance - pairs.conductances[cell]
    )
    pairs.conductances[cell] = conductance


@subroutine_no_alloc
def _write_through_lines(
    pairs: PairState, weights: np.ndarray, layer: LayerBounds, column: int, rows: np.ndarray, is_set: bool
) -> None:
    """Pulse `rows` through the write path, and apply the changes of all the cells that it disturbs."""
    first, stride = _locate_column(pairs, layer, column)
    cells = _slice_cells(pairs.cells, first, stride)
    disturbed_count = layer.row_count if pairs.write_path.reaches_unselected else 0
    for row in range(disturbed_count):
        pairs.previous_conductances[row] = cells.programmed[row]
    write_column(pairs.write_path, cells, np.int64(0), layer.row_count, rows, is_set, pairs.rng)
    for row in range(disturbed_count):
        change = cells.programmed[row] - pairs.previous_conductances[row]
        if change != 0:
            conductance = max(pairs.conductances[first + row * stride] + change, np.float32(0))
            _change_conductance(pairs, weights, layer, column, row, conductance)


@inlined
def _count_cycles(path: WritePath, rows: np.ndarray) -> int:
    """Return the pulses in sequence that `write_column` takes for `rows`."""
    tile_end = count = max_count = 0
    for row in rows:
        if row >= tile_end:
            tile_end, count = (row // path.tile_rows + 1) * path.tile_rows, 0
        count += 1
        max_count = max(max_count, count)
    return -(-max_count // path.group_rows)


@inlined
def _pulse_rows(
    pairs: PairState, weights: np.ndarray, layer: LayerBounds, column: int, rows: np.ndarray, is_set: bool
) -> None:
    """Send one pulse to `rows` of a `column` of cells, which restarts their drift, and update `weights`."""
    first, stride = _locate_column(pairs, layer, column)
    path = pairs.write_path
    if path.is_loaded or path.reaches_unselected:
        _write_through_lines(pairs, weights, layer, column, rows, is_set)
    else:  # a call of `write_column` would cost several times as much as the pulses themselves
        for row in rows:
            apply_pulse(pairs.cells, first + row * stride, is_set, pairs.rng)
        path.cycle_counts[int(is_set)] += _count_cycles(path, rows)
    for row in rows:
        _change_conductance(pairs, weights, layer, column, row, pairs.cells.observed[first + row * stride])
        pairs.ages[first + row * stride] = 0


@inlined
def _read_difference(pairs: PairState, cell: int) -> float:
    return pairs.conductances[cell] - pairs.conductances[cell ^ 1]


@inlined
def _refresh_pair(
    pairs: PairState, weights: np.ndarray, layer: LayerBounds, column: int, rows: np.ndarray
) -> None:
    """RESET both cells of the pair in the one row of `rows`, then SET them to restore the difference."""
    first, stride = _locate_column(pairs, layer, column)
    cell = first + rows[0] * stride
    target = _read_difference(pairs, cell)
    pairs.event_counts[1] += 1
    for member in (column, column ^ 1):
        _pulse_rows(pairs, weights, layer, member, rows, np.bool_(False))
    for _ in range(int(_REFRESH_BUDGET * pairs.saturation / pairs.set_step)):
        residual = target - _read_difference(pairs, cell)
        if abs(residual) <= _REFRESH_TOLERANCE * pairs.set_step:
            break
        _pulse_rows(pairs, weights, layer, column if residual > 0 else column ^ 1, rows, np.bool_(True))


@compiled_no_alloc
def send_queued_pulses(pairs: PairState, weights: np.ndarray, layer: LayerBounds) -> None:
    """Send the pulses that `queue_block` queued for `layer` to the selected pair of each synapse."""
    selected_pair = pairs.selection_counter[0] % pairs.pairs_per_synapse
    for queue in range(2 * layer.width):
        if not pairs.queue_lengths[queue]:
            continue
        start, output, polarity = queue * layer.row_count, queue >> 1, queue & 1
        rows = pairs.queued_rows[start : start + pairs.queue_lengths[queue]]
        pairs.queue_lengths[queue] = 0
        column = 2 * (output * pairs.pairs_per_synapse + selected_pair) + polarity
        first, stride = _locate_column(pairs, layer, column)
        scale = pairs.scales[layer.first_neuron + output] * (1 - 2 * polarity)
        accumulators, first_synapse = pairs.update_accumulator, layer.first_synapse + output
        pulse_count = 0
        for index in range(len(rows)):
            row = rows[index]
            cell = first + row * stride
            previous_difference = _read_difference(pairs, cell)
            is_saturated = pairs.conductances[cell] > pairs.saturation
            if is_saturated and pairs.conductances[cell ^ 1] > 2 * pairs.set_step:
                _refresh_pair(pairs, weights, layer, column, rows[index : index + 1])
                is_saturated = pairs.conductances[cell] > pairs.saturation
            if pairs.verify and not is_saturated:
                accumulators[first_synapse + row * layer.width] += scale * previous_difference
            elif not len(pairs.uniform_samples):
                accumulators[first_synapse + row * layer.width] -= scale * pairs.set_step
            if not is_saturated:
                rows[pulse_count] = row
                pulse_count += 1
        _pulse_rows(pairs, weights, layer, column, rows[:pulse_count], np.bool_(True))
        pairs.event_counts[0] += pulse_count
        if pairs.verify:
            for row in rows[:pulse_count]:
                accumulators[first_synapse + row * layer.width] -= scale * _read_difference(
                    pairs, first + row * stride
                )


@inlined
def queue_block(pairs: PairState, layer: LayerBounds, row: int, block: int, change: Any) -> None:
    """Queue at most one learning pulse for each of 64 weights of `row`; none where `change` is zero.

    The rows of a layer must be queued in ascending order.
    """
    threshold = load(pairs.scales, layer.first_neuron + block) * splat(pairs.set_step)
    if len(pairs.uniform_samples):
        offset = np.int64(pairs.rng.random() * UNIFORM_SAMPLE_COUNT)
        threshold = threshold * load(pairs.uniform_samples, offset)
        update = change
    else:
        synapse = layer.first_synapse + row * layer.width + block
        update = load(pairs.update_accumulator, synapse) + change
        store(pairs.update_accumulator, synapse, update)
    decrease_mask = compare_greater(splat(0) - threshold, update)
    pulse_mask = (decrease_mask | compare_greater(update, threshold)) & find_nonzero(change)
    while pulse_mask:
        lane = find_lowest_lane(pulse_mask)
        queue = 2 * (block + lane) + ((decrease_mask >> lane) & 1)
        pairs.queued_rows[queue * layer.row_count + pairs.queue_lengths[queue]] = row
        pairs.queue_lengths[queue] += 1
        pulse_mask &= pulse_mask - 1


@compiled_no_alloc
def queue_layer(pairs: PairState, layer: LayerBounds, changes: np.ndarray) -> None:
    """Queue the pulses for the `changes` of `layer`. `changes` is laid out like all the weights."""
    for row in range(layer.row_count):
        for block in range(0, layer.width, LANES):
            change = load(changes, layer.first_synapse + row * layer.width + block)
            queue_block(pairs, layer, row, block, change)


@compiled_no_alloc
def reset_cells(pairs: PairState, weights: np.ndarray, layer: LayerBounds, mask: np.ndarray) -> None:
    """Send one RESET pulse to each cell of `layer` where `mask`, laid out like all the cells, is true."""
    for column in range(2 * pairs.pairs_per_synapse * layer.width):
        first, stride = _locate_column(pairs, layer, column)
        count = 0
        for row in range(layer.row_count):
            if mask[first + row * stride]:
                pairs.queued_rows[count] = row
                count += 1
        _pulse_rows(pairs, weights, layer, column, pairs.queued_rows[:count], np.bool_(False))
