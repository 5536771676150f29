from dataclasses import replace

import numpy as np
import pytest
import torch

import memsyn
from memsyn import HybridExperiment, load_circuit, load_data, load_device
from memsyn.networks.hybrid.equalizer import build_arbitrary_codebook
from memsyn.networks.hybrid.forgetting import train_sequentially
from memsyn.networks.hybrid.responses import compute_max_responses
from memsyn.sweeps.experiment import TrialConfig

SHORT_RUN = {"training": {"steps": 20}, "presentations": 1000, "trainings": 1}


def create_trial_config(**circuit):
    return TrialConfig(load_device("pcm"), load_device("pcm-1t1r"), load_circuit(**circuit), 0.0, 5)


def test_the_training_kernel_has_torchs_values_and_gradient():
    generator = torch.Generator().manual_seed(0)
    images = (torch.rand(35, 1, 31, 31, generator=generator) - 0.6).relu()
    filters = torch.randn(19, 1, 20, 20, generator=generator, requires_grad=True)
    upstream = torch.randn(35, 19, generator=generator)
    actual, expected = (
        compute_max_responses(filters, images.numpy()),
        torch.conv2d(images, filters).amax((2, 3)),
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(y, filters, upstream)[0] for y in (actual, expected)))


@pytest.mark.parametrize("design", ["paper", "paper-literal", "compact"])
def test_filters_and_thresholds_are_independent_of_test_images_and_untrained_classes(
    design, tmp_path, monkeypatch
):
    training = {"steps": 20} | ({"strokes": 20} if design == "paper" else {})
    experiment = HybridExperiment(design=design, **SHORT_RUN | {"training": training})
    data = load_data("mnist-sample")

    def collect_calibration(data, name):
        monkeypatch.setenv("MEMSYN_CACHE", str(tmp_path / name))  # the cache must not hide a leak
        filters = experiment.train(data, seed=0)
        bank = experiment.read_filters(data, filters, create_trial_config(adc_bits=8, dac_bits=8)).bank
        ranges = bank.crossbar.ranges
        return np.concatenate(
            [
                filters.weights.ravel(),
                filters.codebook.ravel(),
                bank.thresholds,
                [ranges.inputs, *ranges.sums.values()],
            ]
        )

    def invert_classes(classes):
        mask = np.isin(data.train_labels, classes)[:, None, None]
        return replace(data, train_images=np.where(mask, 255 - data.train_images, data.train_images))

    baseline = collect_calibration(data, "plain")
    np.testing.assert_array_equal(
        collect_calibration(replace(data, test_images=255 - data.test_images), "test"), baseline
    )
    np.testing.assert_array_equal(collect_calibration(invert_classes([8, 9, 0]), "untrained"), baseline)
    assert not np.array_equal(collect_calibration(invert_classes([1]), "trained"), baseline)


def test_stdp_is_independent_of_labels():
    experiment, data = HybridExperiment(design="compact", **SHORT_RUN), load_data("mnist-sample")
    filters = experiment.train(data, seed=0)
    swapped = replace(data, train_labels=np.array([9, 2, 1, 3, 4, 5, 6, 7, 8, 0])[data.train_labels])
    chip = create_trial_config()
    one, other = (
        experiment.train_classifier(experiment.read_filters(d, filters, chip), filters, chip, 10)
        for d in (data, swapped)
    )
    np.testing.assert_array_equal(one.synapses.conductances, other.synapses.conductances)
    assert (one.labels != other.labels).any()


def test_only_trials_with_the_same_filter_inputs_share_their_outputs():
    experiment, data = HybridExperiment(design="compact", **SHORT_RUN), load_data("mnist-sample")
    filters, chip = experiment.train(data, seed=0), create_trial_config()

    def is_shared(other_chip=chip, other_data=data, other_filters=filters, **settings):
        outputs = experiment.read_filters(data, filters, chip)
        return experiment.replace(**settings).read_filters(other_data, other_filters, other_chip) is outputs

    assert is_shared(chip._replace(synapse=chip.synapse.replace(spread=2)), neurons=20)
    changes = {
        "device": load_device("pcm", sigma=0.1),
        "circuit": load_circuit(adc_bits=6),
        "time": 1,
        "seed": 6,
    }
    assert [key for key, value in changes.items() if is_shared(chip._replace(**{key: value}))] == []
    assert not is_shared(other_data=replace(data, test_images=255 - data.test_images))
    assert not is_shared(other_filters=filters._replace(weights=-filters.weights))
    assert not is_shared(untrained=(1, 2)) and not is_shared(presentations=999)


@pytest.fixture(scope="module")
def run_sweep():
    experiment = HybridExperiment(training={"steps": 500, "filters": 64}, presentations=4000, trainings=1)
    return lambda **settings: memsyn.sweep(experiment, "mnist-sample", trials=3, **settings).summary().iloc[0]


def test_the_network_learns_classes_excluded_from_filter_training(run_sweep):
    mixed, sequential = run_sweep(), run_sweep(order="old-then-new")
    assert mixed.accuracy > 0.82 and mixed.accuracy_untrained > 0.7
    assert sequential.accuracy_trained > 0.85 and sequential.accuracy_untrained > 0.55


@pytest.mark.parametrize(
    "degradation",
    [
        {"sigma": 0.5},
        {"spread": 10},
        {"time": 1e12, "drift_scale": 4},
        {"synapse.spread": 20},
        {"comparator_noise": 0.3},
        {"adc_bits": 2},
        {"stuck_high": 0.3},
    ],
)
def test_degraded_hardware_reduces_accuracy(run_sweep, degradation):
    assert run_sweep(**degradation).accuracy < run_sweep().accuracy - 0.01


@pytest.fixture(scope="module")
def run_paper_design():
    data = load_data("mnist-sample")
    experiment = HybridExperiment(design="paper", training={"steps": 500}, presentations=4000)
    filters = experiment.train(data, seed=0)

    def measure_accuracy(levels=10, **filter_changes):
        chip = create_trial_config()._replace(device=load_device("pcm", levels=levels))
        changed = filters._replace(**filter_changes)
        results = [experiment.run_trial(data, changed, chip._replace(seed=seed)) for seed in range(4)]
        return np.mean([result.rows[0]["accuracy"] for result in results])

    return measure_accuracy


def test_fewer_levels_reduce_accuracy(run_paper_design):
    assert run_paper_design(levels=2) < run_paper_design() - 0.02


def test_fitted_patterns_are_more_accurate_than_arbitrary_ones(run_paper_design):
    assert run_paper_design() > max(run_paper_design(codebook=build_arbitrary_codebook(7)) + 0.02, 0.68)


@pytest.mark.parametrize(("size", "class_count", "untrained"), [(20, 3, (2,)), (31, 12, ())])
def test_the_paper_design_trains_on_other_sizes_and_class_counts(size, class_count, untrained):
    rng, labels = np.random.default_rng(0), np.arange(120) % class_count
    # Identical images would tie at a threshold, which is a quantile of the responses.
    is_flipped = rng.random((len(labels), size, size)) < 0.02
    images = ((rng.random((class_count, size, size)) < 0.2)[labels] ^ is_flipped) * np.uint8(255)
    data = memsyn.Dataset("patterns", images, labels, images, labels)
    experiment = HybridExperiment(
        design="paper", untrained=untrained, **SHORT_RUN | {"training": {"steps": 60}}
    )
    result = experiment.run_trial(data, experiment.train(data, seed=0), create_trial_config())
    assert result.rows[0]["accuracy_trained"] > 0.8


def test_the_network_runs_with_every_circuit_effect_on():
    all_effects = {
        "circuit": "tile-128",
        "read_noise_per": "vector",
        "verify_tolerance": 0.05,
        "stuck_low": 0.001,
        "time": 3600,
    }
    experiment = HybridExperiment(design="compact", **SHORT_RUN | {"training": {"steps": 300}})
    row = memsyn.sweep(experiment, "mnist-sample", trials=1, **all_effects).table.iloc[0]
    assert row.accuracy > 0.45
    assert row.energy_joules > row.converter_joules > 0
    assert row.cells == 16 * 400 * 2 + 2 * 224 + 224 * 4 * 30  # filters, store and WTA array


def test_the_perceptron_forgets():
    data = load_data("mnist-sample")
    new, new_test = np.isin(data.train_labels, [8, 9, 0]), np.isin(data.test_labels, [8, 9, 0])
    phases = [(data.train_images[part], data.train_labels[part]) for part in (~new, new)]
    first, second = (
        predictions == data.test_labels
        for predictions in train_sequentially(phases, data.test_images, 10, 12, 0)
    )
    assert first[~new_test].mean() > 0.7 and first[new_test].mean() == 0
    assert second[new_test].mean() > 0.8 and second[~new_test].mean() < 0.1


@pytest.mark.parametrize(
    ("data_name", "settings", "hardware", "expected"),
    [
        ("mnist", {}, {}, 0.852),
        ("mnist", {"design": "paper-literal"}, {"device": load_device("pcm", levels=10, sigma=None)}, 0.852),
        ("mnist", {}, {"device": load_device("ideal")}, 0.93),
        ("mnist", {"untrained": ()}, {"device": load_device("ideal")}, 0.98),
        ("mnist-sample", {}, {}, None),
        ("mnist", {"design": "wide"}, {}, None),
        ("mnist", {"order": "old-then-new"}, {}, None),
        ("mnist", {"neurons": 20}, {}, None),
        ("mnist", {"untrained": (1, 2)}, {}, None),
        ("mnist", {}, {"device": load_device("pcm", stuck_low=0.1)}, None),
        ("mnist", {}, {"circuit": load_circuit("tile-128")}, None),
        ("mnist", {}, {"time": 1.0}, None),
    ],
)
def test_a_published_figure_is_shown_only_for_its_own_protocol(data_name, settings, hardware, expected):
    experiment, chip = HybridExperiment(**{"design": "paper"} | settings), create_trial_config()
    data = replace(load_data("mnist-sample"), name=data_name)
    assert experiment.get_published_accuracy(data, chip._replace(**hardware)) == expected
