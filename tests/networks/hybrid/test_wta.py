import numpy as np
import pytest

from memsyn import load_circuit, load_device, solve_currents
from memsyn.crossbar.synapses import FastArray
from memsyn.networks.hybrid.designs import DESIGNS
from memsyn.networks.hybrid.wta import StdpConfig, create_neurons, present_pattern, present_patterns

SYNAPSE = load_device("pcm-1t1r")
IR_DROP = {"row_ohms": 5, "column_ohms": 20, "selector_ohms": 1500, "rows": 50}


def generate_noisy_codes(classes, count, seed):
    """Dual-rail codes of 64 bits, with a tenth of the bits flipped."""
    words, rng = np.random.default_rng(0).random((10, 64)) < 0.5, np.random.default_rng(seed)
    labels = rng.choice(classes, count)
    bits = words[labels] ^ (rng.random((count, 64)) < 0.1)
    return np.hstack([bits, ~bits]), labels


def create_layer(parallel=4, synapse=SYNAPSE, **circuit):
    array = FastArray(synapse, np.full((128 * parallel, 20), synapse.g_min), 0, load_circuit(**circuit))
    config = DESIGNS["wide"]._replace(parallel=parallel).build_stdp_config(synapse, 64)
    return array, config, create_neurons(20, recruited=False), np.random.default_rng(0)


@pytest.mark.parametrize("circuit", [{}, IR_DROP])
def test_the_compiled_loop_equals_the_python_loop(circuit):
    patterns, _ = generate_noisy_codes([0, 1, 2], 300, 0)
    array, config, neurons, rng = create_layer(2, **circuit)
    compiled = present_patterns(array, config, neurons, patterns, rng)
    other, config, neurons, rng = create_layer(2, **circuit)
    assert [
        present_pattern(other, config, neurons, np.tile(p, 2), rng) for p in patterns
    ] == compiled.tolist()
    np.testing.assert_array_equal(other.conductances, array.conductances)
    per_pattern = [array.read_currents(np.tile(pattern, 2)) for pattern in patterns[:5]]
    np.testing.assert_allclose(array.read_lines(patterns[:5])[0], per_pattern, rtol=1e-5)


def test_currents_are_those_of_the_gated_circuit_with_the_selector_counted_once():
    initial = np.random.default_rng(0).uniform(1e-6, 9e-5, (40, 3))
    array, spikes = FastArray(SYNAPSE, initial, 0, load_circuit(**IR_DROP)), np.arange(40) % 3 == 0
    expected = solve_currents(array.conductances, 1.0 * spikes, 5, 20, topology="gated")
    np.testing.assert_allclose(array.read_currents(spikes), expected, rtol=1e-6)


def test_only_pulses_change_weights():
    unresponsive = SYNAPSE.replace(spread=0, **{"pulse.after_set": SYNAPSE.pulse.conductances})
    array, config, neurons, rng = create_layer(synapse=unresponsive)
    present_patterns(array, config, neurons, generate_noisy_codes([0, 1], 200, 0)[0], rng)
    assert array.cells.state.sets.sum() > 1000
    np.testing.assert_allclose(array.conductances, unresponsive.g_min, rtol=0.01)


def test_only_the_neuron_with_the_max_current_learns_and_noise_resets_only_inactive_rows():
    array = FastArray(SYNAPSE.replace(spread=0), np.tile([30e-6, 40e-6], (8, 1)), 0)
    config, neurons = StdpConfig(400e-6, noise_density=1.0), create_neurons(2, recruited=True)
    assert present_pattern(array, config, neurons, np.arange(8) < 4, np.random.default_rng(0)) == 1
    np.testing.assert_allclose(array.conductances[:, 0], 30e-6)
    assert (array.conductances[:4, 1] > 50e-6).all() and (array.conductances[4:, 1] < 1e-6).all()


def test_new_classes_recruit_the_reserve_and_old_neurons_keep_their_labels():
    array, config, neurons, rng = create_layer()

    def find_winners(classes):
        patterns, labels = generate_noisy_codes(classes, 500, 9)
        return array.read_lines(patterns)[0].argmax(axis=1), labels

    present_patterns(array, config, neurons, generate_noisy_codes([0, 1, 2, 3, 4], 4000, 1)[0], rng)
    assert neurons.recruited.sum() == 15
    neuron_labels = dict(zip(*find_winners([0, 1, 2, 3, 4]), strict=True))
    present_patterns(array, config, neurons, generate_noisy_codes([5, 6], 2000, 2)[0], rng)
    consolidated = array.conductances
    present_patterns(array, config, neurons, generate_noisy_codes(range(7), 500, 3)[0], rng)
    changed = (array.conductances != consolidated).any(axis=0)
    assert not changed[:15].any() and changed[15:].any()
    neuron_labels = dict(zip(*find_winners([5, 6]), strict=True)) | neuron_labels
    winners, labels = find_winners(range(7))
    assert np.mean([neuron_labels.get(winner) for winner in winners] == labels) > 0.97
