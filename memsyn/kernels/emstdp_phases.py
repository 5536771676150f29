"""The free and correcting phases of EMSTDP for one sample, event by event.

No spike travels backwards within a phase, so each layer runs all of its steps before the next begins.
"""

from typing import Any, NamedTuple

import numpy as np

from memsyn.kernels.jit import inlined, subroutine_no_alloc
from memsyn.kernels.lanes import LANES, find_nonzero, load, splat
from memsyn.kernels.simd import (
    append_lanes,
    compare_greater,
    find_lowest_lane,
    indicate_greater,
    make_load_and_splat,
    select,
    store,
)

_NARROW_LANES = 16
_load_narrow, _splat_narrow = make_load_and_splat(_NARROW_LANES)


class NetworkLayout(NamedTuple):
    """A network's constants. Weights into layer l are (sizes[l - 1], widths[l]), at `weight_offsets[l]`.

    Layer 0 is the input. `widths` are the layer `sizes`, padded to a multiple of `LANES`.
    """

    sizes: np.ndarray
    widths: np.ndarray
    neuron_offsets: np.ndarray
    weight_offsets: np.ndarray
    feedback: np.ndarray  # two rows per source neuron: for positive spikes, then for negative ones
    feedback_offsets: np.ndarray
    steps: int
    reset_to_zero: bool
    layered: bool
    target_spikes: int  # target spike count of the label's output neuron
    error_steps: int
    activity_decay: float
    pixel_spikes: np.ndarray  # spike count for each of the 256 intensities
    step_of_rank: np.ndarray  # a pixel with n spikes sends them at the first n of these steps
    step_of_bin: np.ndarray


class Scratch(NamedTuple):
    """Work buffers for one sample. Each thread needs its own."""

    spikes: np.ndarray  # (steps + 1, capacity): indices of the neurons that fire in each step
    row_lengths: np.ndarray  # valid entries in each row of `spikes`
    input_currents: np.ndarray  # (steps, width); the same in both phases
    currents: np.ndarray
    errors: np.ndarray  # (steps, neurons after the input): signed error spikes
    free_counts: np.ndarray  # spike counts of the free phase
    corrected_counts: np.ndarray
    potentials: np.ndarray
    change: np.ndarray  # the postsynaptic factor of the update
    disturbances: np.ndarray  # (steps, 2 phases, neurons after the input): added currents; may have no rows


@inlined
def _append_spikes(scratch: Scratch, step: int, mask: int, first: int, stride: int) -> None:
    lengths = scratch.row_lengths
    lengths[step] = append_lanes(scratch.spikes[step], lengths[step], mask, first, stride)


@inlined
def _clear_spikes(scratch: Scratch) -> None:
    for step in range(len(scratch.row_lengths)):
        scratch.row_lengths[step] = 0


@inlined
def _sum_rows(scratch: Scratch, step: int, weights: np.ndarray, start: int, width: int) -> Any:
    spikes, total = scratch.spikes[step], splat(0)
    for spike in range(scratch.row_lengths[step]):
        total = total + load(weights, start + spikes[np.uintp(spike)] * width)
    return total


@subroutine_no_alloc
def _sum_currents(scratch: Scratch, weights: np.ndarray, start: int, width: int, out: np.ndarray) -> None:
    for block in range(0, width, LANES):
        for step in range(len(out)):
            store(out[step], block, _sum_rows(scratch, step, weights, start + block, width))


@subroutine_no_alloc
def _sum_narrow_currents(scratch: Scratch, weights: np.ndarray, start: int, out: np.ndarray) -> None:
    """`_sum_currents` for an output layer of a few classes, which skips most of the rows' padding."""
    for step in range(len(out)):
        spikes, total = scratch.spikes[step], _splat_narrow(0)
        for spike in range(scratch.row_lengths[step]):
            total = total + _load_narrow(weights, start + spikes[np.uintp(spike)] * LANES)
        store(out[step], 0, splat(0))
        store(out[step], 0, total)


@subroutine_no_alloc
def present_pixels(layout: NetworkLayout, scratch: Scratch, weights: np.ndarray, pixels: np.ndarray) -> None:
    """A brighter pixel fires whenever a dimmer one does, so each row of weights is added just once."""
    _clear_spikes(scratch)
    for pixel in range(len(pixels)):
        count = layout.pixel_spikes[pixels[pixel]]
        scratch.free_counts[pixel] = count
        if count:
            scratch.spikes[count, scratch.row_lengths[count]] = pixel
            scratch.row_lengths[count] += 1
    for block in range(0, layout.widths[1], LANES):
        total = splat(0)
        for count in range(layout.steps, 0, -1):
            total = total + _sum_rows(scratch, count, weights, block, layout.widths[1])
            store(scratch.input_currents[layout.step_of_rank[count - 1]], block, total)


@subroutine_no_alloc
def present_events(layout: NetworkLayout, scratch: Scratch, weights: np.ndarray, packed: np.ndarray) -> None:
    """`packed` has four bytes per input: one bit per time bin, the earliest in the lowest bit."""
    _clear_spikes(scratch)
    for pixel in range(layout.sizes[0]):
        bins, count, last_step = np.int64(0), 0, -1
        for byte in range(4):
            bins |= np.int64(packed[4 * pixel + byte]) << 8 * byte
        while bins:
            step = layout.step_of_bin[find_lowest_lane(bins)]
            if step != last_step:
                _append_spikes(scratch, step, 1, pixel, 1)
                count, last_step = count + 1, step
            bins &= bins - 1
        scratch.free_counts[pixel] = count
    _sum_currents(scratch, weights, np.int64(0), layout.widths[1], scratch.input_currents)


@subroutine_no_alloc
def integrate_and_fire(
    layout: NetworkLayout, scratch: Scratch, layer: int, currents: np.ndarray, correcting: bool
) -> None:
    """Run `layer` from rest on `currents`, (steps, width); store its spikes and potentials in `scratch`."""
    _clear_spikes(scratch)
    zero, one = splat(0), splat(1)
    for block in range(0, layout.widths[layer], LANES):
        neuron = layout.neuron_offsets[layer] + block
        potential, count = zero, zero
        for step in range(layout.steps):
            current = load(currents[step], block)
            if correcting:
                current = current + load(scratch.errors[step], neuron - layout.widths[0])
            if len(scratch.disturbances):
                disturbances = scratch.disturbances[step, int(correcting)]
                current = current + load(disturbances, neuron - layout.widths[0])
            potential = potential + current
            _append_spikes(scratch, step, compare_greater(potential, one), block, 1)
            fired = indicate_greater(potential, one)
            potential = potential - (potential * fired if layout.reset_to_zero else fired)
            count = count + fired
        store(scratch.corrected_counts if correcting else scratch.free_counts, neuron, count)
        store(scratch.potentials, neuron, potential)


@subroutine_no_alloc
def run_phase(layout: NetworkLayout, scratch: Scratch, weights: np.ndarray, correcting: bool) -> None:
    for layer in range(1, len(layout.sizes)):
        currents = scratch.currents if layer > 1 else scratch.input_currents
        if layer > 1 and layout.sizes[layer] <= _NARROW_LANES:
            _sum_narrow_currents(scratch, weights, layout.weight_offsets[layer], currents)
        elif layer > 1:
            _sum_currents(scratch, weights, layout.weight_offsets[layer], layout.widths[layer], currents)
        integrate_and_fire(layout, scratch, layer, currents, correcting)


@subroutine_no_alloc
def _send_output_errors(layout: NetworkLayout, scratch: Scratch, label: int) -> bool:
    """Encode each output's spike-count error as evenly spaced signed spikes. Return whether any has one."""
    offset, has_error = layout.neuron_offsets[-2], False
    _clear_spikes(scratch)
    for step in range(layout.steps):
        for block in range(0, layout.widths[-1], LANES):
            store(scratch.errors[step], offset - layout.widths[0] + block, splat(0))
    for output in range(layout.sizes[-1]):
        count = int(scratch.free_counts[offset + output])
        magnitude = min(layout.target_spikes - count if output == label else count, layout.error_steps)
        if magnitude <= 0:
            continue
        has_error, charge = True, 0
        for step in range(layout.error_steps):
            charge += magnitude
            if charge >= layout.error_steps:
                charge -= layout.error_steps
                scratch.errors[step, offset - layout.widths[0] + output] = 1 if output == label else -1
                _append_spikes(scratch, step, 1, 2 * output + (output != label), 1)
    return has_error


@subroutine_no_alloc
def _send_hidden_errors(layout: NetworkLayout, scratch: Scratch, layer: int) -> None:
    """Error neurons fire at ±1, but only for a neuron that fired in the free phase."""
    zero, one, minus_one, width = splat(0), splat(1), splat(-1), layout.widths[layer]
    _sum_currents(scratch, layout.feedback, layout.feedback_offsets[layer], width, scratch.currents)
    sends_spikes = layout.layered and layer > 1  # to the layer below
    if sends_spikes:
        _clear_spikes(scratch)
    for block in range(0, width, LANES):
        neuron = layout.neuron_offsets[layer] + block
        potential, active = zero, indicate_greater(load(scratch.free_counts, neuron), zero)
        for step in range(layout.steps):
            potential = potential + load(scratch.currents[step], block)
            error = (indicate_greater(potential, minus_one) - indicate_greater(one, potential)) * active
            potential = potential - error
            store(scratch.errors[step], neuron - layout.widths[0], error)
            if sends_spikes:
                _append_spikes(scratch, step, compare_greater(error, zero), 2 * block, 2)
                _append_spikes(scratch, step, compare_greater(zero, error), 2 * block + 1, 2)


@subroutine_no_alloc
def run_free_phase(layout: NetworkLayout, scratch: Scratch, weights: np.ndarray, sample: np.ndarray) -> None:
    """Run all layers without errors on `sample`: one intensity, or four bytes of time bins, per input."""
    if len(sample) == layout.sizes[0]:
        present_pixels(layout, scratch, weights, sample)
    else:
        present_events(layout, scratch, weights, sample)
    run_phase(layout, scratch, weights, np.bool_(False))


@subroutine_no_alloc
def run_correcting_phase(layout: NetworkLayout, scratch: Scratch, weights: np.ndarray, label: int) -> bool:
    """Fill `scratch.change` and return True; return False if there is no output error to correct."""
    if not _send_output_errors(layout, scratch, label):
        return False
    for layer in range(len(layout.sizes) - 2, 0, -1):
        _send_hidden_errors(layout, scratch, layer)
    run_phase(layout, scratch, weights, np.bool_(True))
    for neuron in range(layout.neuron_offsets[1], layout.neuron_offsets[-1], LANES):
        free_counts = load(scratch.free_counts, neuron)
        change = load(scratch.corrected_counts, neuron) - free_counts
        if neuron < layout.neuron_offsets[-2]:
            change = select(find_nonzero(change), change - splat(layout.activity_decay) * free_counts, change)
        store(scratch.change, neuron, change)
    return True
