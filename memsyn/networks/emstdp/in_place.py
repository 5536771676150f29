"""In-situ training: a network's weights are stored in differential pairs of cells and updated by pulses."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from memsyn.core.seeds import create_generator, derive_seed
from memsyn.crossbar.circuit import Circuit, load_circuit
from memsyn.crossbar.compensation import compute_drift_gains
from memsyn.crossbar.learned import LearnedCrossbar
from memsyn.crossbar.tiles import split_range
from memsyn.crossbar.write_path import build_write_path, compute_write_seconds
from memsyn.devices.device import Device
from memsyn.devices.pulsed import PulsedArray
from memsyn.errors import InputError
from memsyn.kernels import pair_updates
from memsyn.kernels.jit import allocate_aligned
from memsyn.kernels.lanes import LANES
from memsyn.kernels.pair_updates import UNIFORM_SAMPLE_COUNT, PairState
from memsyn.networks.emstdp.learned import LearnedNetwork, fit_column_gains
from memsyn.networks.emstdp.mapped import subsample_evenly
from memsyn.networks.emstdp.network import Network, iterate_batches
from memsyn.networks.emstdp.programming import (
    ProgrammingConfig,
    build_array_circuit,
    check_ageing,
    compute_mean_set_step,
    has_ideal_reads,
    has_noise_per_read,
)
from memsyn.neurons.card import Neuron, load_neuron
from memsyn.neurons.population import sample_gains

MAX_PAIRS = 20_000_000
# Samples that are read exactly: for each solve during a task, and for the ADCs' ranges after it.
_FIT_SAMPLES, _CALIBRATION_SAMPLES = 32, 256
_SATURATION_FRACTION = 0.8
# The weight of a full conductance window, times √fan-in: for hidden layers, and for the output layer.
_HIDDEN_RANGE, _OUTPUT_RANGE = 2.4, 1.2
# The saved learner's format: each stored key, which never changes, and its attribute of `PairState`.
_STORED_ARRAYS = {
    "programmed": "cells.programmed",
    "observed": "cells.observed",
    "read_deviate": "cells.read_deviate",
    "level": "cells.level",
    "freshness": "cells.early_pulse_factor",
    "sets": "cells.sets",
    "resets": "cells.resets",
    "aged": "conductances",
    "ages": "ages",
    "scales": "scales",
    "pending": "update_accumulator",
    "tally": "event_counts",
}


class InSituTrainer:
    """Programs the weights of `network` into pairs of cells, and then keeps them equal to the read values.

    Args:
        network: The network to train. Its weights are overwritten.
        device: A device card with a pulse response.
        programming: How updates become pulses; by default `ProgrammingConfig()`.
        circuit: The tiles, wires, converters, write scheme and drift compensation; by default ideal.
        neuron: The neuron card, or its name.
        seed: Determines the variation and noise of the cells and the neurons.

    Raises:
        InputError: `network` needs more than `MAX_PAIRS` pairs, `device` has no pulse response, or `circuit`
            does not store a weight in differential pairs of equal significance.
    """

    stale_samples: int | None  # learned since the last solve; None if a solve is required

    def __init__(
        self,
        network: Network,
        device: Device,
        programming: ProgrammingConfig | None = None,
        circuit: Circuit | None = None,
        neuron: Neuron | str = "ideal",
        seed: int = 0,
    ) -> None:
        self.network, self.device, self.seed = network, device, seed
        self.programming = programming or ProgrammingConfig()
        self.circuit, self.neuron = circuit or load_circuit(), load_neuron(neuron)
        self._array_circuit = build_array_circuit(self.circuit, self.programming)
        layout, synapse_count = network.layout, len(network.flat_weights)
        pair_count = self._array_circuit.parallel
        if synapse_count * pair_count > MAX_PAIRS:
            raise InputError(
                f"learning in place allows {MAX_PAIRS:,} pairs of cells, not {synapse_count:,} synapses "
                f"with pairs_per_synapse = {pair_count}"
            )
        low, high = device.window
        gains = np.repeat([_HIDDEN_RANGE, _OUTPUT_RANGE], [len(layout.sizes) - 2, 1])
        ranges = gains / layout.sizes[:-1] ** 0.5 * self.programming.get_weight_range()
        scales = allocate_aligned(layout.neuron_offsets[-1])
        signed = np.zeros(synapse_count, np.float32)  # S, the target difference of each pair
        for layer, columns in enumerate(self._split_scales(scales)):
            columns[:] = ranges[layer] / (high - low)
            network.split_by_synapse(signed)[layer][:] = network.weights[layer] / columns
        targets = device.round_to_levels(np.clip(low + np.stack([signed, -signed], axis=1), low, high))
        self.cells = PulsedArray(device, np.repeat(targets, pair_count, axis=0), derive_seed(seed, "cells"))
        if has_noise_per_read(device, self.circuit):
            state = self.cells.state
            state.read_deviate[:] *= (1 - self._get_fast_noise_fraction(0)) ** 0.5
            state.observed[:] = self.cells.read_at_ages(np.float32(0), state.read_deviate)
        scales /= pair_count
        row_count = int(layout.sizes[:-1].max())
        uniform_samples: np.ndarray = np.zeros(0, np.float32)
        if self.programming.update == "stochastic":
            ranks = create_generator(seed, "dice").permutation(UNIFORM_SAMPLE_COUNT).astype(np.float32)
            uniform_samples = (np.concatenate([ranks, ranks[:LANES]]) + 0.5) / UNIFORM_SAMPLE_COUNT
        self.pairs = PairState(
            cells=self.cells.state,
            rng=self.cells.rng,
            write_path=build_write_path(device, self.circuit, row_count),
            pairs_per_synapse=pair_count,
            selection_counter=np.zeros(1, np.int64),
            conductances=self.cells.state.observed.copy(),
            ages=np.zeros(2 * pair_count * synapse_count, np.float32),
            scales=scales,
            slopes=scales.copy(),
            disturbances=np.zeros((0, 2, 0), np.float32),
            update_accumulator=allocate_aligned(synapse_count),
            uniform_samples=uniform_samples,
            set_step=compute_mean_set_step(device),
            saturation=low + _SATURATION_FRACTION * (high - low),
            verify=self.programming.update == "verified",
            event_counts=np.zeros(2, np.int64),
            queued_rows=np.zeros(2 * np.diff(layout.weight_offsets).max(), np.int64),
            queue_lengths=np.zeros(2 * layout.widths[1:].max(), np.int64),
            previous_conductances=np.zeros(row_count, np.float32),
        )
        self._layers = [pair_updates.get_layer_bounds(layout, layer) for layer in range(1, len(layout.sizes))]
        self._neuron_gains = [
            sample_gains(self.neuron, size, derive_seed(seed, "layer", layer)).astype(np.float32)
            for layer, size in enumerate(layout.sizes[1:])
        ]
        self._adc_ranges = [np.zeros(len(split_range(size, self.circuit.rows))) for size in layout.sizes[:-1]]
        self._write_nominal_weights()

    def iterate_solved_batches(self, samples: np.ndarray) -> Iterator[slice]:
        """Yield slices of `samples` to learn from, calling `solve_reads` every `solve_interval` samples."""
        is_ideal, interval = has_ideal_reads(self.device, self.circuit), self.programming.solve_interval
        for batch in iterate_batches(len(samples), len(samples) if is_ideal else interval):
            size = len(samples[batch])
            if self.stale_samples is None or (not is_ideal and self.stale_samples + size > interval):
                self.solve_reads(subsample_evenly(samples, _FIT_SAMPLES))
            self.stale_samples = (self.stale_samples or 0) + size
            yield batch

    def solve_reads(self, samples: np.ndarray) -> None:
        """Solve the wires, calibrate the ADCs on `samples`, and give the learning loop the resulting model.

        Until the next solve, a pulse moves its weight by its conductance change times its column's slope.
        """
        pairs = self.pairs
        learned = self.build_current_network(int(pairs.rng.integers(2**62)))
        is_ideal = has_ideal_reads(self.device, self.circuit)
        if not is_ideal:
            learned.fit_linear_model(samples)
        self.network.flat_weights[:] = learned.network.flat_weights
        slopes, scales = self._split_scales(pairs.slopes), self._split_scales(pairs.scales)
        for layer, crossbar in enumerate(learned.crossbars):
            column_gains = fit_column_gains(crossbar.weights.T, self.network.weights[layer])
            slopes[layer][:] = scales[layer] * column_gains
            ranges = self._adc_ranges[layer]
            ranges[:] = [crossbar.ranges.sums.get(index, 0) for index in range(len(ranges))]
        if not (is_ideal and self.neuron.is_ideal):
            self.pairs = pairs._replace(disturbances=learned.phase_disturbances)
        self.stale_samples = 0

    def calibrate_adcs(self, *sample_sets: np.ndarray) -> None:
        """Set the ADCs' ranges for `read`, on training samples from each of `sample_sets`."""
        if self.circuit.adc_bits:
            subsets = [subsample_evenly(samples, _CALIBRATION_SAMPLES) for samples in sample_sets]
            self.solve_reads(np.concatenate([subset for subset in subsets if len(subset)]))

    def apply_weight_changes(self, changes: np.ndarray) -> None:
        """Apply the weight `changes`, laid out like `flat_weights`, by the same pulses as learning."""
        for layer in self._layers:
            pair_updates.queue_layer(self.pairs, layer, changes)
            pair_updates.send_queued_pulses(self.pairs, self.network.flat_weights, layer)
        self.pairs.selection_counter[0] += 1

    def clear(self, synapses: np.ndarray) -> None:
        """RESET the cells of the mask `synapses`, except those that already read as RESET."""
        pairs, low = self.pairs, self.device.window[0]
        reset_mask = np.repeat(synapses, 2 * pairs.pairs_per_synapse)
        reset_mask &= pairs.conductances > low + pairs.set_step / 2
        for layer in self._layers:
            pair_updates.reset_cells(pairs, self.network.flat_weights, layer, reset_mask)
        pairs.update_accumulator[synapses] = 0

    def apply_drift(self, seconds: float, seed: int) -> None:
        """Advance every cell's drift by `seconds`, from its own last pulse, and apply drift compensation."""
        pairs, deviates = self.pairs, self.cells.state.read_deviate
        pairs.conductances[:], pairs.scales[:], deviates[:] = self._compute_drifted_state(seconds, seed)
        pairs.ages[:] += seconds
        self._write_nominal_weights()

    def read(self, seconds: float, seed: int) -> LearnedNetwork:
        """Return the exact read path after `seconds` more of drift. The cells are unchanged."""
        conductances, scales, _ = self._compute_drifted_state(seconds, seed)
        return self._build_network(conductances, scales, seconds, seed)

    def build_current_network(self, seed: int) -> LearnedNetwork:
        """Return the exact read path with the cells' present sample of read noise, as learning sees them."""
        return self._build_network(self.pairs.conductances, self.pairs.scales, 0, seed)

    def get_endurance_stats(self) -> dict[str, float]:
        """Count the pulses since initial programming.

        Returns:
            `learning_pulses`, `refreshes`, `set_pulses`, `reset_pulses`, `most_pulses_on_a_cell`,
            `write_cycles` and, if the card has pulse energies and widths, `write_joules` and `write_seconds`.
            SETs and RESETs include refreshes and partial resets.
        """
        state, response = self.cells.state, self.device.require_pulses("learning in place")
        sets, resets = int(state.sets.sum()), int(state.resets.sum())
        stats: dict[str, float] = {
            "learning_pulses": int(self.pairs.event_counts[0]),
            "refreshes": int(self.pairs.event_counts[1]),
            "set_pulses": sets,
            "reset_pulses": resets,
            "most_pulses_on_a_cell": int((state.sets + state.resets).max()),
            "write_cycles": int(self.pairs.write_path.cycle_counts.sum()),
        }
        if (seconds := compute_write_seconds(self.device, self.pairs.write_path)) is not None:
            stats["write_seconds"] = seconds
        if response.set_energy is not None and response.reset_energy is not None:
            stats["write_joules"] = sets * response.set_energy + resets * response.reset_energy
        return stats

    def get_state_arrays(self) -> dict[str, np.ndarray]:
        """Return writable views of all state that learning and drift change, by stored key."""
        return {key: attrgetter(path)(self.pairs) for key, path in _STORED_ARRAYS.items()}

    def get_circuit_arrays(self) -> dict[str, np.ndarray]:
        """Return writable views of the state that format 2 of a saved learner adds, by stored key."""
        pairs = self.pairs
        arrays = {"selection_counter": pairs.selection_counter, "write_cycles": pairs.write_path.cycle_counts}
        return arrays | {f"adc_ranges_{layer}": ranges for layer, ranges in enumerate(self._adc_ranges)}

    def reseed(self, seed: int) -> None:
        """Restart the random stream of the pulses from `seed`."""
        self.cells.rng.bit_generator.state = create_generator(seed, "pulses").bit_generator.state

    def _compute_drifted_state(self, seconds: float, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the conductances (S), scales and read-noise deviates after `seconds` more of drift."""
        self.device.check_time(seconds)
        pairs, max_age = self.pairs, float(self.pairs.ages.max()) + seconds
        check_ageing(self.device, max_age)
        deviates = create_generator(seed, "read").standard_normal(len(pairs.conductances), np.float32)
        deviates *= (1 - self._get_fast_noise_fraction(seconds)) ** 0.5
        conductances = self.cells.read_at_ages(pairs.ages + np.float32(seconds), deviates, seconds)
        if self.device.cell and self.device.is_volatile:
            ages, levels = pairs.ages + np.float32(seconds), pairs.cells.level
            for age in filter(None, np.unique(ages).tolist()):
                mask = ages == np.float32(age)
                conductances[mask] = self.device.cell.apply_relaxation(conductances[mask], levels[mask], age)
        scales = pairs.scales.copy()
        if seconds:
            # Both cells of a pair are pulsed and age separately. Their difference can grow while both decay,
            # so the reference is their sum, and not their difference as on a programmed crossbar.
            totals = (
                self._sum_pairs(cells[::2] + cells[1::2]) for cells in (pairs.conductances, conductances)
            )
            sums = map(self.network.split_by_synapse, totals)
            for columns, before, after in zip(self._split_scales(scales), *sums, strict=True):
                columns *= compute_drift_gains(before, after, self.circuit.drift_compensation, input_axis=0)
        return conductances, scales, deviates

    def _split_scales(self, scales: np.ndarray) -> list[np.ndarray]:
        return self.network.split_by_neuron(scales)[1:]

    def _sum_pairs(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(-1, self.pairs.pairs_per_synapse).sum(axis=1)

    def _get_fast_noise_fraction(self, seconds: float) -> float:
        """Return the fraction of the read noise's variance that is drawn for each input vector."""
        if not (self.device.statistics and has_noise_per_read(self.device, self.circuit)):
            return 0.0
        return self.device.statistics.compute_fast_noise_fraction(seconds, self.circuit.inference_seconds)

    def _write_nominal_weights(self) -> None:
        """Set the weights that an ideal circuit would read, until `solve_reads` replaces them."""
        pairs, network = self.pairs, self.network
        differences = self._sum_pairs(pairs.conductances[::2] - pairs.conductances[1::2])
        factors = network.split_by_synapse(differences), self._split_scales(pairs.scales)
        for weights, layer_differences, scales in zip(network.weights, *factors, strict=True):
            weights[:] = layer_differences * scales
        pairs.slopes[:], self.stale_samples = pairs.scales, None

    def _build_network(
        self, conductances: np.ndarray, scales: np.ndarray, seconds: float, seed: int
    ) -> LearnedNetwork:
        (low, high), circuit = self.device.window, self._array_circuit
        fast_noise = None
        if has_noise_per_read(self.device, circuit):
            fast_noise = (
                self.cells.compute_read_noise(seconds) * self._get_fast_noise_fraction(seconds) ** 0.5
            )
        crossbars = [
            LearnedCrossbar(
                self._arrange_cells(conductances, layer),
                None if fast_noise is None else self._arrange_cells(fast_noise, layer),
                layer_scales * np.float32(circuit.parallel * (high - low)),
                self._adc_ranges[layer],
                self.device,
                circuit,
                derive_seed(self.seed, "layer", layer),  # the ADCs' mismatch is fixed for a chip
            )
            for layer, layer_scales in enumerate(self._split_scales(scales))
        ]
        return LearnedNetwork(self.network, crossbars, self.neuron, self._neuron_gains, seed)

    def _arrange_cells(self, values: np.ndarray, layer: int) -> np.ndarray:
        """Copy one layer of the per-cell `values` as (outputs, 1 slice, 2 polarities, pairs, inputs)."""
        bounds, pair_count = self._layers[layer], self.pairs.pairs_per_synapse
        synapses = values.reshape(-1, pair_count, 2)[bounds.first_synapse :][
            : bounds.row_count * bounds.width
        ]
        cells = synapses.reshape(bounds.row_count, bounds.width, 1, pair_count, 2)
        return cells[:, : self.network.layout.sizes[layer + 1]].transpose(1, 2, 4, 3, 0).copy()
