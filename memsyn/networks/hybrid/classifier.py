"""The second and third blocks of the hybrid network: the pattern store and the WTA array."""

import numpy as np

from memsyn.core.seeds import create_generator, derive_seed
from memsyn.crossbar.circuit import Circuit
from memsyn.crossbar.cost import Cost
from memsyn.crossbar.periphery import price_neurons
from memsyn.crossbar.synapses import FastArray
from memsyn.devices.device import Device
from memsyn.networks.hybrid import wta
from memsyn.networks.hybrid.designs import Design
from memsyn.networks.hybrid.equalizer import DualRailEqualizer, Equalizer, PaperEqualizer
from memsyn.networks.hybrid.filters import Filters
from memsyn.networks.hybrid.pattern_store import PatternStore
from memsyn.neurons.card import Neuron


class StdpClassifier:
    """Learns classes from the bits of a `FilterBank`, (images, bits). Call `learn`, then `classify`."""

    def __init__(
        self,
        filters: Filters,
        design: Design,
        neurons: int,
        synapse: Device,
        neuron: Neuron,
        circuit: Circuit,
        seed: int,
    ) -> None:
        self._circuit, self._seed = circuit, seed
        self.equalizer: Equalizer = (
            PaperEqualizer(filters.codebook)
            if filters.codebook.size
            else DualRailEqualizer(filters.firing_fractions.size)
        )
        self.store = PatternStore(self.equalizer.words, synapse, circuit, derive_seed(seed, "store"))
        row_count = self.equalizer.words.shape[1] * design.parallel
        initial = np.full((row_count, neurons), synapse.window[0])
        self.synapses = FastArray(synapse, initial, derive_seed(seed, "wta"), circuit)
        self.neurons = wta.create_neurons(
            neurons, recruited=False, neuron=neuron, seed=seed, read_volts=circuit.read_volts
        )
        self.labels = np.full(neurons, -1)
        self.stdp_config = design.build_stdp_config(synapse, self.equalizer.active_lines)
        self._rng = create_generator(seed, "spikes")

    def learn(self, bits: np.ndarray, labels: np.ndarray) -> None:
        """Run STDP on `bits` alone; then assign each unlabelled neuron its majority of `labels`."""
        lines, _ = self.store.read(bits, self.equalizer.select)
        wta.present_patterns(self.synapses, self.stdp_config, self.neurons, lines, self._rng)
        votes = np.zeros((len(self.labels), labels.max() + 1), int)
        winners, _ = self._find_winners(lines, 0.0, self._rng)
        np.add.at(votes, (winners, labels), winners >= 0)
        self.labels = np.where((self.labels < 0) & votes.any(axis=1), votes.argmax(axis=1), self.labels)

    def classify(self, bits: np.ndarray, time: float) -> tuple[np.ndarray, Cost]:
        """Return each image's class (-1 if no labelled neuron fires) and the cost, at `time` (s)."""
        lines, store_cost = self.store.read(bits, self.equalizer.select, time)
        winners, wta_cost = self._find_winners(lines, time, create_generator(self._seed, "inference"))
        neuron_cost = price_neurons(self._circuit, len(self.labels), len(lines))
        predicted = np.where(winners >= 0, self.labels[winners], -1)
        return predicted, store_cost + wta_cost + neuron_cost

    def _find_winners(
        self, lines: np.ndarray, time: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, Cost]:
        currents, cost = self.synapses.read_lines(lines, time)
        currents = np.ascontiguousarray(currents, np.float32)
        return wta.find_winners(self.neurons, currents, self.stdp_config.full_scale, rng), cost
