"""EMSTDP's compiled loops over samples."""

import numpy as np

from memsyn.kernels import emstdp_phases as phases
from memsyn.kernels.emstdp_phases import NetworkLayout, Scratch
from memsyn.kernels.jit import compiled_no_alloc, subroutine_no_alloc
from memsyn.kernels.lanes import LANES, load, splat
from memsyn.kernels.pair_updates import PairState, get_layer_bounds, queue_block, send_queued_pulses
from memsyn.kernels.simd import compare_greater, find_lowest_lane, select, store


@subroutine_no_alloc
def _update_layer(
    layout: NetworkLayout,
    scratch: Scratch,
    weights: np.ndarray,
    pairs: PairState | None,
    important: np.ndarray,
    layer: int,
    rate: float,
) -> None:
    """Update the weight rows of the neurons that fired, except synapses between two important neurons."""
    zero, width, source_offset = splat(0), layout.widths[layer], layout.neuron_offsets[layer - 1]
    bounds = get_layer_bounds(layout, layer)
    for source_block in range(0, layout.widths[layer - 1], LANES):
        active = compare_greater(load(scratch.free_counts, source_offset + source_block), zero)
        while active:
            source = source_block + find_lowest_lane(active)
            active &= active - 1
            factor = splat(rate * scratch.free_counts[source_offset + source])
            is_important = important[source_offset + source] > 0
            for block in range(0, width, LANES):
                synapse = layout.weight_offsets[layer] + source * width + block
                neuron = layout.neuron_offsets[layer] + block
                change = factor * load(scratch.change, neuron)
                if is_important:
                    change = select(compare_greater(load(important, neuron), zero), zero, change)
                if pairs is None:
                    store(weights, synapse, load(weights, synapse) + change)
                else:
                    queue_block(pairs, bounds, source, block, change)
    if pairs is not None:
        send_queued_pulses(pairs, weights, bounds)


@compiled_no_alloc
def train_on_samples(
    layout: NetworkLayout,
    scratch: Scratch,
    weights: np.ndarray,
    pairs: PairState | None,
    important: np.ndarray,
    layer_rates: np.ndarray,
    samples: np.ndarray,
    labels: np.ndarray,
    order: np.ndarray,
    rates: np.ndarray,
) -> None:
    """Apply one update per index in `order`: directly to `weights`, or as pulses if `pairs` is given."""
    for index in range(len(order)):
        if pairs is not None:  # noqa: SIM102 (numba prunes only a plain test for None)
            if len(pairs.disturbances):
                start = np.int64(pairs.rng.random() * (len(pairs.disturbances) - layout.steps))
                window = pairs.disturbances[start : start + layout.steps]
                scratch = Scratch(*(scratch[:-1] + (window,)))  # noqa: RUF005 (numba unpacks one tuple)
        phases.run_free_phase(layout, scratch, weights, samples[order[index]])
        if phases.run_correcting_phase(layout, scratch, weights, labels[order[index]]):
            for layer in range(1, len(layout.sizes)):
                rate = rates[index] * layer_rates[layer - 1] / layout.steps**2
                _update_layer(layout, scratch, weights, pairs, important, layer, rate)
            if pairs is not None:
                pairs.selection_counter[0] += 1


@subroutine_no_alloc
def _copy_tail(source: np.ndarray, out: np.ndarray) -> None:
    for neuron in range(0, len(out), LANES):
        store(out, neuron, load(source, len(source) - len(out) + neuron))


@compiled_no_alloc
def record_activity(
    layout: NetworkLayout,
    scratch: Scratch,
    weights: np.ndarray,
    samples: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    potentials: np.ndarray,
    changes: np.ndarray,
) -> None:
    """Run without learning. Each output array, (samples, width), receives the last `width` neurons."""
    for sample in range(len(samples)):
        phases.run_free_phase(layout, scratch, weights, samples[sample])
        _copy_tail(scratch.free_counts, counts[sample])
        _copy_tail(scratch.potentials, potentials[sample])
        if len(labels) and phases.run_correcting_phase(layout, scratch, weights, labels[sample]):
            _copy_tail(scratch.change, changes[sample])


@compiled_no_alloc
def fire_on_currents(
    layout: NetworkLayout,
    scratch: Scratch,
    layer: int,
    currents: np.ndarray,
    spikes: np.ndarray,
    potentials: np.ndarray,
) -> None:
    """Run `layer` on external `currents`, (samples, steps, width). `spikes` must start as zeros."""
    for sample in range(len(currents)):
        phases.integrate_and_fire(layout, scratch, layer, currents[sample], np.bool_(False))
        for step in range(layout.steps):
            for spike in range(scratch.row_lengths[step]):
                spikes[sample, step, scratch.spikes[step, spike]] = 1
        for neuron in range(layout.sizes[layer]):
            potentials[sample, neuron] = scratch.potentials[layout.neuron_offsets[layer] + neuron]
