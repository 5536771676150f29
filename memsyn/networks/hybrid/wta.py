"""The winner-take-all STDP layer. Its only inputs are column currents, and its only outputs are pulses.

A presentation lasts two epochs. In the first the pattern drives the gates, and a neuron that fires sends
SET pulses. In the second, noise spikes drive them, and the same neuron's RESET pulse arrives.
"""

import math
from typing import NamedTuple

import numpy as np

from memsyn.crossbar.synapses import ArrayState, FastArray, SynapseArray, compute_column_currents, pulse_rows
from memsyn.kernels.jit import compiled, compiled_no_alloc, subroutine, subroutine_no_alloc
from memsyn.neurons.card import Neuron, load_neuron
from memsyn.neurons.population import Population, compute_inhibition_limit, sample_drive, sample_population

# The novelty detector is a set of leaky integrators; these are their indices in `Neurons.detector`.
_MEAN_MATCH, _MEAN_DEVIATION, _NOVEL_RATE, _NOVEL_SINCE_RECRUIT, _PRESENTATIONS = range(5)
_SLOW_TIME_CONSTANT, _FAST_TIME_CONSTANT = 2000, 50  # presentations
_NOVEL_DEVIATIONS = 1.2  # a pattern is novel if its best match is this far below the mean
_NOVEL_RATE_THRESHOLD = 0.4  # of recent patterns; about 0.15 are novel while the classes stay the same
_RECRUIT_GAP = 20  # novel patterns between two recruits, so that the first can settle


class StdpConfig(NamedTuple):
    """STDP parameters. Thresholds are relative to `full_scale`, a perfect match's conductance (S)."""

    full_scale: float
    noise_density: float  # of the rows that were not just active
    homeostasis: float = 0.0  # rise of a neuron's threshold with each of its spikes
    homeostasis_decay: float = 1.0  # fraction of that rise left after a presentation
    burst: int = 1  # a neuron's n-th spike sends burst / n SET pulses, and at least one
    maturity: float = np.inf  # from then on each row is pulsed with probability maturity / n
    reserve: float = 0.0  # fraction of the neurons that only a run of novel patterns can recruit


class Neurons(NamedTuple):
    """The mutable state of the neurons, (neurons,) per array, and of the shared novelty detector."""

    adaptations: np.ndarray
    spikes: np.ndarray
    recruited: np.ndarray  # the others are silent until a novel pattern recruits them
    plastic: np.ndarray  # the others were consolidated when new classes came, and send no more pulses
    detector: np.ndarray
    population: Population
    drives: np.ndarray  # of the latest presentation, as fractions of a perfect match
    fired: np.ndarray  # indices of the neurons that fired on it, the earliest first


class Spike(NamedTuple):
    """The pulses that a neuron sends when it fires."""

    pulses: int  # SET pulses; one RESET pulse follows them
    set_rows: np.ndarray  # indices of the rows whose gates are on
    reset_rows: np.ndarray


def create_neurons(
    count: int, *, recruited: bool, neuron: Neuron | str = "ideal", seed: int = 0, read_volts: float = 0.2
) -> Neurons:
    """Return `count` neurons at rest, all or none of them `recruited`. `seed` selects their mismatch."""
    return Neurons(
        adaptations=np.zeros(count),
        spikes=np.zeros(count, np.int64),
        recruited=np.full(count, recruited),
        plastic=np.ones(count, bool),
        detector=np.zeros(_PRESENTATIONS + 1),
        population=sample_population(load_neuron(neuron), count, seed, read_volts),
        drives=np.zeros(count),
        fired=np.zeros(count, np.int64),
    )


@subroutine_no_alloc
def _race_to_threshold(
    neurons: Neurons, currents: np.ndarray, full_scale: float, is_adapting: bool, rng: np.random.Generator
) -> tuple[int, float]:
    """Fill `neurons.fired` for `currents` (S); return the number of its entries and the largest drive.

    The pattern is held while all neurons integrate from rest, so the one with the largest drive reaches
    threshold first. It inhibits the others, except those that fire within the inhibition delay.
    """
    winner, max_drive, can_fire = -1, -np.inf, False
    for n in range(len(neurons.recruited)):
        if neurons.recruited[n]:
            drive = sample_drive(neurons.population, n, currents[n], rng) / full_scale
            neurons.drives[n] = drive - is_adapting * neurons.adaptations[n]
            can_fire |= drive >= 0
            if neurons.drives[n] > max_drive:
                winner, max_drive = n, neurons.drives[n]
    if not can_fire:
        return 0, max_drive
    neurons.fired[0], fired_count = winner, 1
    limit = compute_inhibition_limit(neurons.population, max_drive)
    for n in range(len(neurons.recruited)):
        if neurons.drives[n] > limit and neurons.recruited[n] and n != winner:
            neurons.fired[fired_count] = n
            fired_count += 1
    return fired_count, max_drive


@compiled
def find_winners(
    neurons: Neurons, currents: np.ndarray, full_scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the neuron that fires on each row of `currents` (S), or -1 for none, without learning.

    The readout cannot order spikes within the inhibition delay, so it reports one of them at random.
    """
    winners = np.full(len(currents), -1)
    for i in range(len(currents)):
        fired_count, _ = _race_to_threshold(neurons, currents[i], full_scale, np.bool_(False), rng)
        if fired_count:
            winners[i] = neurons.fired[int(rng.random() * fired_count) if fired_count > 1 else 0]
    return winners


@compiled_no_alloc
def _fire_neurons(
    config: StdpConfig, neurons: Neurons, currents: np.ndarray, rng: np.random.Generator
) -> int:
    """Fill `neurons.fired` during learning, and return the number of its entries.

    A novel pattern fires the next unused neuron instead, which recruits it.
    """
    used_count = 0
    for n in range(len(neurons.recruited)):
        neurons.adaptations[n] *= config.homeostasis_decay
        used_count += neurons.recruited[n]
    fired_count, max_drive = _race_to_threshold(neurons, currents, config.full_scale, np.bool_(True), rng)
    unreserved_count = (1 - config.reserve) * len(neurons.recruited)
    in_reserve = used_count >= unreserved_count
    if used_count < len(neurons.recruited) and (
        used_count == 0 or _should_recruit(neurons.detector, max_drive, used_count, in_reserve)
    ):
        neurons.fired[0], fired_count = used_count, 1
        neurons.recruited[used_count] = True
        if in_reserve:
            for n in range(math.ceil(unreserved_count)):
                neurons.plastic[n] = False
    return fired_count


@compiled
def _emit_spike(
    config: StdpConfig,
    neurons: Neurons,
    neuron: int,
    spikes: np.ndarray,
    index_buffer: np.ndarray,
    rng: np.random.Generator,
) -> Spike:
    """Count a spike of `neuron` and return its pulses. Their rows are views of `index_buffer`, (2, rows)."""
    neurons.adaptations[neuron] += config.homeostasis
    neurons.spikes[neuron] += 1
    if not neurons.plastic[neuron]:
        return Spike(0, index_buffer[0, :0], index_buffer[1, :0])
    set_count, reset_count = _sample_gates(config, spikes, neurons.spikes[neuron], index_buffer, rng)
    pulse_count = max(config.burst // neurons.spikes[neuron], 1)
    return Spike(pulse_count, index_buffer[0, :set_count], index_buffer[1, :reset_count])


@subroutine_no_alloc
def _should_recruit(detector: np.ndarray, match: float, used_count: int, in_reserve: bool) -> bool:
    """Update `detector` with `match`. Novelty is relative to its running mean, so no label is needed."""
    novel = match < detector[_MEAN_MATCH] - _NOVEL_DEVIATIONS * detector[_MEAN_DEVIATION]
    detector[_PRESENTATIONS] += 1
    slow_rate = 1 / min((detector[_PRESENTATIONS] + 1) / 2, _SLOW_TIME_CONSTANT)
    detector[_MEAN_MATCH] += slow_rate * (match - detector[_MEAN_MATCH])
    detector[_MEAN_DEVIATION] += slow_rate * (abs(match - detector[_MEAN_MATCH]) - detector[_MEAN_DEVIATION])
    detector[_NOVEL_RATE] += (novel - detector[_NOVEL_RATE]) / _FAST_TIME_CONSTANT
    detector[_NOVEL_SINCE_RECRUIT] += novel
    is_due = detector[_NOVEL_SINCE_RECRUIT] >= min(used_count, _RECRUIT_GAP)
    if not (novel and is_due and (not in_reserve or detector[_NOVEL_RATE] > _NOVEL_RATE_THRESHOLD)):
        return False
    detector[_NOVEL_SINCE_RECRUIT] = 0
    return True


@subroutine
def _sample_gates(
    config: StdpConfig, spikes: np.ndarray, spike_count: int, out: np.ndarray, rng: np.random.Generator
) -> tuple[int, int]:
    """List SET and RESET rows in `out`. Rows just active are refractory, or noise would undo their SET."""
    sets = resets = 0
    probability = config.maturity / spike_count
    # Sampling geometric gaps costs one draw per selected row, instead of one per row.
    gap_scale = -1 / np.log1p(-probability) if probability < 1 else 0.0
    row = int(gap_scale * rng.standard_exponential()) if gap_scale else 0
    while row < len(spikes):
        out[0, sets] = out[1, resets] = row
        sets += spikes[row]
        resets += (rng.random() < config.noise_density) & (not spikes[row])
        row += 1 + (int(gap_scale * rng.standard_exponential()) if gap_scale else 0)
    return sets, resets


def present_pattern(
    array: SynapseArray, config: StdpConfig, neurons: Neurons, spikes: np.ndarray, rng: np.random.Generator
) -> int:
    """Present `spikes`, (rows,), to any `SynapseArray` and learn; return the first neuron to fire, or -1."""
    index_buffer = np.empty((2, len(spikes)), np.int64)
    fired = neurons.fired[: _fire_neurons(config, neurons, array.read_currents(spikes), rng)].tolist()
    for neuron in fired:
        spike = _emit_spike(config, neurons, neuron, spikes, index_buffer, rng)
        set_rows, reset_rows = np.zeros((2, len(spikes)), bool)
        set_rows[spike.set_rows] = reset_rows[spike.reset_rows] = True
        for remaining in range(spike.pulses, 0, -1):
            array.pulse(neuron, set_rows, reset_rows & (remaining == 1))
    return fired[0] if fired else -1


def present_patterns(
    array: FastArray, config: StdpConfig, neurons: Neurons, patterns: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Run `present_pattern`, compiled, on (presentations, lines). A line gates one row in every block."""
    return _present_batch(array.state, config, neurons, np.ascontiguousarray(patterns), rng, array.cells.rng)


@compiled
def _present_batch(
    array: ArrayState,
    config: StdpConfig,
    neurons: Neurons,
    patterns: np.ndarray,
    rng: np.random.Generator,
    cell_rng: np.random.Generator,
) -> np.ndarray:
    (rows, columns), lines = array.row_major.shape, patterns.shape[1]
    winners, currents = np.empty(len(patterns), np.int64), np.empty(columns, np.float32)
    spikes, active = np.zeros(rows, np.bool_), np.empty(rows, np.int64)
    index_buffer = np.empty((2, rows), np.int64)
    for i, pattern in enumerate(patterns):
        active_count = 0
        for line in range(lines):
            active[np.uint64(active_count)] = line
            active_count += pattern[line]
        for block in range(rows // lines):
            gates, active_rows = spikes[block * lines :], active[block * active_count :]
            for line in range(lines):
                gates[line] = pattern[line]
            for entry in range(active_count):
                active_rows[entry] = active[entry] + block * lines
        compute_column_currents(array, active[: active_count * (rows // lines)], currents)
        fired_count = _fire_neurons(config, neurons, currents, rng)
        for neuron in neurons.fired[:fired_count]:
            spike = _emit_spike(config, neurons, neuron, spikes, index_buffer, rng)
            for _ in range(spike.pulses):
                pulse_rows(array, neuron, spike.set_rows, np.bool_(True), cell_rng)
            pulse_rows(array, neuron, spike.reset_rows, np.bool_(False), cell_rng)
        winners[i] = neurons.fired[0] if fired_count else -1
    return winners
