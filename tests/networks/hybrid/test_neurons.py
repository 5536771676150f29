from dataclasses import replace

import numpy as np
import pytest

from memsyn import Dataset, HybridExperiment, TrialConfig, load_circuit, load_device, load_neuron
from memsyn.networks.hybrid.filters import FILTER_SIZE, Filters

RNG = np.random.default_rng(0)
FILTERS = Filters(
    RNG.normal(size=(96, 1, FILTER_SIZE, FILTER_SIZE)).astype(np.float32), np.full((1, 96), 0.5)
)
LABELS = np.arange(2500) % 10
IMAGES = ((RNG.random((10, 20, 20)) < 0.3)[LABELS] ^ (RNG.random((2500, 20, 20)) < 0.08)).astype(np.uint8)
DATA = Dataset("patterns", IMAGES[:2000], LABELS[:2000], IMAGES[2000:], LABELS[2000:])
SYNAPSE = load_device("pcm-1t1r")


def measure_accuracy(neuron=None, synapse=SYNAPSE):
    experiment = HybridExperiment(presentations=2000)
    chip = TrialConfig(load_device("ideal"), synapse, load_circuit(), 0.0, 0, neuron)
    return experiment.run_trial(DATA, FILTERS, chip).rows[0]["accuracy"]


@pytest.mark.parametrize(
    "setting",
    [
        {"gain_mismatch": 0.8},
        {"threshold_mismatch": 0.8},
        {"threshold_noise": 0.8},
        {"noise_amperes": 0.01},
        {"leak_amperes": 0.01},
        {"inhibition_seconds": 1e-5},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_each_error_of_the_neuron_can_ruin_the_accuracy(setting):
    assert measure_accuracy(load_neuron("ideal", **setting)) < 0.7


def test_the_default_neuron_exposes_a_narrow_window_and_a_tiny_conductance():
    narrow = SYNAPSE.replace(g_min=SYNAPSE.g_max / 1.05, spread=0)
    assert measure_accuracy() > 0.97 > 0.7 > measure_accuracy(synapse=narrow)
    tiny = SYNAPSE.replace(g_min=SYNAPSE.g_min * 1e-6, g_max=SYNAPSE.g_max * 1e-6)
    assert measure_accuracy(load_neuron("ideal"), tiny) > 0.97 > 0.3 > measure_accuracy(synapse=tiny)


@pytest.mark.parametrize(("order", "plastic_count"), [("mixed", 10), ("old-then-new", 3)])
def test_ten_neurons_reserve_one_for_each_class_that_comes_later(order, plastic_count):
    chip = TrialConfig(load_device("ideal"), SYNAPSE, load_circuit(), 0.0, 1)
    experiment = HybridExperiment(presentations=2000, neurons=10, order=order)
    neurons = experiment.train_classifier(
        experiment.read_filters(DATA, FILTERS, chip), FILTERS, chip, 10
    ).neurons
    assert neurons.recruited.all() and neurons.plastic.sum() == plastic_count


def test_the_published_accuracy_is_not_shown_for_another_synapse():
    experiment, data = HybridExperiment(design="paper"), replace(DATA, name="mnist")
    chip = TrialConfig(load_device("pcm"), SYNAPSE, load_circuit(), 0.0, 0)
    assert experiment.get_published_accuracy(data, chip) == 0.852
    assert experiment.get_published_accuracy(data, chip._replace(synapse=SYNAPSE.replace(g_min=5e-5))) is None
