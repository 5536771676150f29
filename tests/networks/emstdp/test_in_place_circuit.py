"""Learning in place through wires, converters and neurons, and with several pairs per synapse."""

import json

import numpy as np
import pytest

import memsyn
from memsyn import load_circuit, load_device, load_neuron
from memsyn.errors import InputError
from memsyn.networks.emstdp.config import EmstdpConfig
from memsyn.networks.emstdp.in_place import InSituTrainer
from memsyn.networks.emstdp.network import Network
from memsyn.networks.emstdp.programming import ProgrammingConfig
from memsyn.sweeps.experiment import TrialConfig

SMALL_TILES = load_circuit("tile-128", rows=32, columns=32)


@pytest.fixture(scope="module")
def patterns():
    """Noisy copies of four prototypes, as 600 training and 100 test samples."""
    rng = np.random.default_rng(0)
    prototypes, labels = rng.random((4, 8, 8)) < 0.3, np.arange(700) % 4
    images = (prototypes[labels] ^ (rng.random((700, 8, 8)) < 0.05)) * np.uint8(255)
    return memsyn.Dataset("patterns", images[:600], labels[:600], images[600:], labels[600:])


def train_learner(data, device="pcm", circuit=SMALL_TILES, neuron=None, **programming):
    strategy = memsyn.Strategy(hidden=32, steps=16, epochs=1, exemplars=10)
    learner = memsyn.Learner(
        64, 4, strategy, 0, device, ProgrammingConfig(**programming), None, circuit, neuron
    )
    learner.learn_task(data.train_images, data.train_labels)
    return learner


def measure_accuracy(classifier, data):
    return np.mean(classifier.predict(data.test_images) == data.test_labels)


def create_trainer(device, circuit=None, **programming):
    return InSituTrainer(
        Network(64, 4, EmstdpConfig(hidden=64)), device, ProgrammingConfig(**programming), circuit
    )


def pulse_first_layer(chip, step_count, rows=slice(None)):
    changes = np.zeros_like(chip.network.flat_weights)
    scales = chip.network.split_by_neuron(chip.pairs.scales)[1]
    chip.network.split_by_synapse(changes)[0][rows] = step_count * scales * chip.pairs.set_step
    chip.apply_weight_changes(changes)


def get_first_layer(chip, values):
    """Return per-cell `values` as (rows, outputs, pairs, polarities)."""
    return values[: 64 * 64 * 2 * chip.pairs.pairs_per_synapse].reshape(64, 64, -1, 2)


@pytest.mark.parametrize(
    ("changes", "ruinous_changes"),
    [
        ({}, {"row_ohms": 1e5, "column_ohms": 1e5}),
        ({"topology": "gated"}, {"sense_ohms": 1e7}),
    ],
)
def test_large_resistances_ruin_learning(patterns, changes, ruinous_changes):
    circuit = SMALL_TILES.replace(**changes)
    assert measure_accuracy(train_learner(patterns, circuit=circuit), patterns) > 0.95
    assert (
        measure_accuracy(train_learner(patterns, circuit=circuit.replace(**ruinous_changes)), patterns) < 0.6
    )


def test_a_tiny_weight_range_ruins_stochastic_learning(patterns):
    """The default rate is too low for 600 samples."""
    default, tiny = (
        measure_accuracy(train_learner(patterns, update="stochastic", rate_scale=1, **changes), patterns)
        for changes in ({}, {"weight_range": 1e-3})
    )
    assert default > 0.9 and tiny < 0.6


def test_a_coarse_adc_reaches_the_tests_and_the_learning_loop(patterns):
    def measure_errors(adc_bits):
        learner = train_learner(patterns, circuit=load_circuit(adc_bits=adc_bits), neuron="ideal")
        exact = learner.chip.read(0, seed=0)
        scores = exact.compute_scores(patterns.test_images)
        test_error = np.abs(scores - exact.network.compute_scores(patterns.test_images)).mean()
        return np.array([test_error, learner.chip.pairs.disturbances.std()])

    assert (measure_errors(2) > 20 * measure_errors(12)).all()


@pytest.mark.parametrize("key", ["noise_amperes", "leak_amperes"])
def test_a_poor_neuron_ruins_learning_and_not_only_the_test(patterns, key):
    learner = train_learner(patterns, circuit=None, neuron=load_neuron("ideal", **{key: 1e-3}))
    assert measure_accuracy(learner, patterns) < 0.5
    assert measure_accuracy(learner.network, patterns) < 0.8  # the learned weights, on noiseless neurons


def test_noise_per_read_reaches_the_learning_loop(patterns):
    def measure_disturbance(read_noise_per):
        learner = train_learner(
            patterns, circuit=load_circuit(selector_ohms=1, read_noise_per=read_noise_per), neuron="ideal"
        )
        return learner.chip.pairs.disturbances.std()

    assert measure_disturbance("vector") > 1e-3 > 100 * measure_disturbance("trial")


@pytest.mark.parametrize("pair_count", [1, 2])
def test_solved_weights_are_the_currents_of_each_tile(patterns, pair_count):
    circuit = load_circuit(rows=32, columns=64, row_ohms=20, column_ohms=30, selector_ohms=2000)
    chip = create_trainer(load_device("pcm"), circuit, pairs_per_synapse=pair_count)
    chip.solve_reads(patterns.train_images[:8])
    output_count = 32 // pair_count
    cells = get_first_layer(chip, chip.pairs.conductances)[32:, :output_count].swapaxes(2, 3)
    currents = memsyn.solve_currents(cells.reshape(32, 64), np.eye(32), 20, 30, selector_ohms=2000)
    expected = currents.reshape(cells.shape).sum(axis=3) @ [1, -1] * chip.pairs.scales[64]
    weights = chip.network.weights[0][32:, :output_count]
    gains = (weights * expected).sum(axis=0) / np.square(expected).sum(axis=0)  # cancel the mean attenuation
    np.testing.assert_allclose(weights, expected * gains, atol=1e-5)
    assert ((gains > 1) & (gains < 1.5)).all()


def test_weights_between_solves_track_the_exact_solution(patterns):
    chip = create_trainer(load_device("pcm"), load_circuit(row_ohms=10, column_ohms=10, selector_ohms=1540))
    chip.solve_reads(patterns.train_images[:8])
    solved = chip.network.weights[0].copy()
    pulse_first_layer(chip, 1.01, rows=slice(None, None, 4))
    exact = chip.build_current_network(seed=0).network.weights[0]
    assert np.linalg.norm(chip.network.weights[0] - exact) < 0.2 * np.linalg.norm(solved - exact)


def test_the_wires_are_solved_at_the_interval(patterns, monkeypatch):
    chip = create_trainer(load_device("pcm"), load_circuit(row_ohms=1), solve_interval=250)
    stale_counts, solve_reads = [], chip.solve_reads
    monkeypatch.setattr(
        chip, "solve_reads", lambda samples: (stale_counts.append(chip.stale_samples), solve_reads(samples))
    )
    assert len(list(chip.iterate_solved_batches(patterns.train_images))) == 3
    assert stale_counts == [None, 250, 250]


def test_write_rows_trades_the_pulses_strength_against_latency():
    device = load_device("pcm-1t1r", spread=0)

    def write_all_rows(**changes):
        chip = create_trainer(device, load_circuit("tile-128", **changes), weight_range=100)
        before = chip.pairs.conductances.sum(dtype=float)
        pulse_first_layer(chip, 1.01)
        return chip.pairs.conductances.sum(dtype=float) - before, chip.get_endurance_stats()

    ideal_rise, ideal_stats = write_all_rows(row_ohms=0, column_ohms=0)
    rise, stats = write_all_rows()
    parallel_rise, parallel_stats = write_all_rows(write_rows=64)
    assert (stats["write_cycles"], parallel_stats["write_cycles"]) == (64 * 32, 64)
    assert ideal_stats == stats
    assert stats["write_seconds"] == pytest.approx(64 * 32 * device.cell.set.seconds)
    assert ideal_rise > rise > 1.5 * parallel_rise
    assert write_all_rows(driver_ohms=1e6)[0] < 0.02 * ideal_rise


def test_a_volatile_cell_loses_its_weights_between_tasks():
    device = load_device("pcm-1t1r", drift=False, spread=0)
    chip = create_trainer(device, load_circuit(drift_compensation="none"), weight_range=0.3)
    before = chip.network.flat_weights.std()
    chip.apply_drift(1e9, seed=0)
    cell = device.cell
    low, high = cell.apply_relaxation(np.array(device.window), np.array(device.window), 1e9)
    assert chip.network.flat_weights.std() / before == pytest.approx(
        (high - low) / np.ptp(device.window), rel=0.02
    )
    assert chip.network.flat_weights.std() < 0.97 * before


def test_pairs_take_pulses_in_turn_and_sum_to_the_weight():
    chip = create_trainer(load_device("pcm"), pairs_per_synapse=3, weight_range=100)
    for pair in range(3):
        pulse_first_layer(chip, 1.01)
        assert (get_first_layer(chip, chip.cells.state.sets)[..., 0] == (np.arange(3) <= pair)).all()
    differences = get_first_layer(chip, chip.pairs.conductances).sum(axis=2) @ [1, -1]
    np.testing.assert_allclose(chip.network.weights[0], differences * chip.pairs.scales[64], atol=1e-4)


def test_the_variance_of_a_stochastic_update_falls_with_the_number_of_pairs():
    def measure_variance(pair_count):
        chip = create_trainer(load_device("pcm"), update="stochastic", pairs_per_synapse=pair_count)
        before = chip.network.weights[0].copy()
        for _ in range(40):
            pulse_first_layer(chip, 0.02 * pair_count)
        return (chip.network.weights[0] - before).var()

    assert 6 < measure_variance(1) / measure_variance(8) < 11


@pytest.mark.parametrize("update", ["mixed-precision", "stochastic"])
def test_a_learner_with_a_circuit_is_saved_in_format_2_and_resumes_exactly(patterns, tmp_path, update):
    learner = train_learner(patterns, update=update, pairs_per_synapse=3, solve_interval=256)
    memsyn.save_learner(learner, tmp_path / "learner.npz")
    with np.load(tmp_path / "learner.npz") as arrays:
        assert json.loads(str(arrays["settings"]))["format"] == 2
    learners = learner, memsyn.load_learner(tmp_path / "learner.npz")
    np.testing.assert_array_equal(
        *(item.chip.read(9, 0).compute_scores(patterns.test_images) for item in learners)
    )
    for item in learners:
        item.learn_task(patterns.test_images, patterns.test_labels)
    np.testing.assert_array_equal(*(item.network.flat_weights for item in learners))
    assert learners[0].chip.get_endurance_stats() == learners[1].chip.get_endurance_stats()


@pytest.mark.parametrize("changes", [{"mapping": "offset"}, {"slices": 2}])
def test_a_mapping_that_pulses_cannot_train_is_refused(changes):
    with pytest.raises(InputError, match="mapping = differential and slices = 1"):
        create_trainer(load_device("pcm"), load_circuit(**changes))


def test_the_assumptions_state_the_linear_model_only_where_it_is_used():
    def list_idealisations(circuit):
        chip = TrialConfig(load_device("pcm"), None, load_circuit(circuit), 0, 0)
        return "; ".join(memsyn.ContinualExperiment().list_idealisations(chip))

    assert "every 8192 samples" in list_idealisations("tile-128")
    assert "wires during learning pulses" in list_idealisations("tile-128")
    assert "linear model" not in list_idealisations("ideal")
