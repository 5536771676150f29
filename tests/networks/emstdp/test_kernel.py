import numpy as np
import pytest
from hypothesis import example, given, strategies as st
from networks.emstdp import plain_emstdp as plain

from memsyn.errors import InputError
from memsyn.networks.emstdp.config import EmstdpConfig
from memsyn.networks.emstdp.network import Network, compute_scores


def quantise_weights(network):
    """Multiples of 1/1024 add up exactly, so that no spike depends on the order of a sum."""
    network.flat_weights[:] = np.rint(network.flat_weights * 1024) / 1024


def generate_samples(rng, count, inputs, events):
    if events:
        return np.bitwise_and(*rng.integers(0, 2**32, (2, count, inputs), dtype=np.uint32))
    return rng.integers(0, 256, (count, inputs), dtype=np.uint8) * (rng.random((count, inputs)) < 0.7)


@given(
    inputs=st.integers(1, 140),
    hidden=st.lists(st.integers(1, 140), min_size=1, max_size=3),
    classes=st.integers(2, 70),
    steps=st.integers(4, 50),
    reset=st.sampled_from(["subtract", "zero"]),
    feedback=st.sampled_from(["direct", "layered"]),
    events=st.booleans(),
)
@example(784, [300, 300], 10, 32, "subtract", "direct", False)
@example(784, [300, 300], 10, 49, "zero", "layered", False)
@example(64, [64, 128], 64, 16, "subtract", "layered", True)
def test_spikes_and_updates_equal_the_reference_equations(
    inputs, hidden, classes, steps, reset, feedback, events
):
    rng = np.random.default_rng(inputs)
    network = Network(
        inputs, classes, EmstdpConfig(hidden=hidden, steps=steps, reset=reset, feedback=feedback), seed=1
    )
    network.flat_weights *= 3
    network.input_power = 50.0
    for sample in generate_samples(rng, 4, inputs, events):
        quantise_weights(network)
        label, before = rng.integers(classes), [weights.copy() for weights in network.weights]
        trains, potentials = plain.run_free_phase(network, sample)
        for counts, train in zip(network.measure_activity(sample[None]).counts, trains, strict=True):
            assert (counts[0] == train.sum(axis=0)).all()
        assert (
            network.compute_scores(sample[None])[0] == compute_scores(trains[-1].sum(axis=0), potentials[-1])
        ).all()
        changes = plain.compute_weight_changes(network, sample, label)
        network.learn(sample[None], np.array([label]))
        for old, change, new in zip(before, changes, network.weights, strict=True):
            np.testing.assert_allclose(new, old + change, rtol=3e-7, atol=1e-7)
            assert (new == old)[change == 0].all()


def test_a_neuron_fires_at_the_analytic_rate():
    for reset, spikes in (("subtract", 11), ("zero", 10)):  # 32 × 0.37 = 11.84; every third step
        network = Network(1, 2, EmstdpConfig(hidden=1, reset=reset))
        network.weights[0][:] = 0.37
        assert network.measure_activity(np.full((1, 1), 255, np.uint8)).counts[1] == spikes


def test_synapses_between_important_neurons_do_not_change():
    rng = np.random.default_rng(0)
    network = Network(100, 4, EmstdpConfig(hidden="70x70"))
    for important in network.split_by_neuron(network.important)[1:3]:
        important[::2] = 1
    before, frozen = network.flat_weights.copy(), network.get_frozen_mask()
    network.learn(generate_samples(rng, 200, 100, False), rng.integers(4, size=200))
    changed = network.flat_weights != before
    assert frozen.sum() == 35 * 35
    assert not changed[frozen].any()
    assert (
        network.split_by_synapse(changed)[1][::2, 1::2].any()
        and network.split_by_synapse(changed)[1][1::2, ::2].any()
    )


@pytest.mark.parametrize(
    ("samples", "labels", "order", "message"),
    [
        (np.zeros((2, 5)), [0, 1], None, "uint8"),
        (np.zeros((2, 6), np.uint8), [0, 1], None, "5 inputs"),
        (np.zeros((2, 5), np.uint8), [0], None, "one whole-number label"),
        (np.zeros((2, 5), np.uint8), [0, 3], None, "outputs are 0 to 2"),
        (np.zeros((2, 5), np.uint8), [0, 1], [2], "order"),
    ],
)
def test_out_of_bounds_inputs_are_rejected_before_the_kernel(samples, labels, order, message):
    with pytest.raises(InputError, match=message):
        Network(5, 3).learn(samples, labels, order)


def test_an_oversized_network_is_refused():
    with pytest.raises(InputError, match="limit"):
        Network(784, 10, EmstdpConfig(hidden="16000x16000"))
