"""SEMINAR's important nodes: selection, re-evaluation and the partial reset (Mei et al., §4.3 to §4.7)."""

import numpy as np

from memsyn.networks.emstdp.network import Network

_RESET_PROBABILITY = 0.5


def select_top_neurons(spikes: np.ndarray, fraction: float) -> np.ndarray:
    """Return a mask of the fewest neurons that emit more than `fraction` of `spikes` (Eqs. 5 and 6)."""
    order = np.argsort(-spikes, kind="stable")
    is_selected = np.zeros(len(spikes), bool)
    last_index = np.searchsorted(np.cumsum(spikes[order]), fraction * spikes.sum(), side="right")
    is_selected[order[: last_index + 1]] = True
    return is_selected & (spikes > 0)


def mark_important_nodes(network: Network, samples: np.ndarray, fraction: float) -> None:
    """Mark the hidden nodes that emit `fraction` of each layer's spikes on `samples` as important."""
    layers = zip(
        network.split_by_neuron(network.important), network.measure_activity(samples).counts, strict=True
    )
    for important, counts in list(layers)[1:-1]:
        important[select_top_neurons(counts.sum(axis=0, dtype=float), fraction)] = 1


def get_downgrade_fraction(tasks_learned: int) -> float:
    """Return ε: 0.3 after the second task, rising linearly to 0.5 after the fifth."""
    return float(np.interp(tasks_learned, [1, 2, 5], [0, 0.3, 0.5]))


def downgrade_nodes(network: Network, hypothetical: Network, fraction: float, max_fraction: float) -> None:
    """Unmark the `fraction` of important nodes with the largest weight change (Eq. 7).

    More are unmarked if over `max_fraction` of a layer would remain important.
    """
    weight_changes = network.split_by_synapse(np.abs(network.flat_weights - hypothetical.flat_weights))
    for layer, important in enumerate(network.split_by_neuron(network.important)[1:-1]):
        node_changes = weight_changes[layer].sum(axis=0) + weight_changes[layer + 1].sum(axis=1)
        nodes = np.flatnonzero(important)
        kept_count = min(len(nodes) - round(fraction * len(nodes)), int(max_fraction * len(important)))
        important[nodes[np.argsort(node_changes[nodes], kind="stable")[kept_count:]]] = 0


def find_prunable_synapses(network: Network, threshold: float, rng: np.random.Generator) -> np.ndarray:
    """Return a `flat_weights` mask of a random half of the unfrozen weights below `threshold`."""
    magnitudes = np.abs(network.flat_weights)
    is_candidate = (magnitudes > 0) & (magnitudes < threshold) & ~network.get_frozen_mask()
    return is_candidate & (rng.random(len(magnitudes)) < _RESET_PROBABILITY)
