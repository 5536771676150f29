"""Every key is either refused or changes a result column. Keys are enumerated from the models."""

import re
from functools import cache
from numbers import Number
from pathlib import Path

import numpy as np
import pytest
import torch

import memsyn
from memsyn.core.cards import Card
from memsyn.crossbar.circuit import Circuit
from memsyn.devices.device import Device
from memsyn.devices.models.measured import NORMAL_SCORES, MeasuredModel
from memsyn.devices.pulse_response import PulseResponse
from memsyn.errors import InputError
from memsyn.networks.hybrid.filters import CodeTraining
from memsyn.sweeps.grid import build_grid_points
from memsyn.sweeps.plan import Plan
from memsyn.sweeps.runner import derive_training_seed
from memsyn.sweeps.workers import start_workers

pytestmark = pytest.mark.filterwarnings("ignore::memsyn.nn.digital_layers.DigitalLayerWarning")

# A characterised netlist is tested in tests/spice/test_characterise.py.
NETLIST_KEYS = {"cell", "failed_checks"}
DEVICE_KEYS = [
    *(
        key
        for key in Device.model_fields
        if key not in {*Card.model_fields, *NETLIST_KEYS, "statistics", "pulse", "iv", "endurance"}
    ),
    *(f"pulse.{key}" for key in PulseResponse.model_fields),
    *(f"statistics.{key}" for key in MeasuredModel.model_fields),
]
CIRCUIT_KEYS = [key for key in Circuit.model_fields if key not in Card.model_fields]
RETENTION_POINT = {"time": 1e6, "means": [5e-6, 10e-6], "sigmas": [4e-6, 4e-6], "correlation": 0.1}

# For each key a value far from that of every scenario, or a function of the scenario's value.
CHANGES = {
    "time": 5e5,
    "g_min": 9e-6,
    "g_max": lambda g_max: 0.7 * g_max if g_max > 21e-6 else 25e-6,
    "levels": 3,
    "spread": 8,
    "sigma": 0.4,
    "drift_scale": 20,
    "stuck_low": 0.4,
    "stuck_high": 0.4,
    "temperature": 380,
    "cycles": 1e6,
    "pulse.conductances": lambda curve: 0.5 * np.array(curve),
    "pulse.after_set": lambda curve: 1.5 * np.array(curve),
    "pulse.set_sigma": lambda curve: np.add(curve, 5e-6),
    "pulse.after_reset": lambda curve: np.add(curve, 3e-6),
    "pulse.reset_sigma": lambda curve: np.add(curve, 5e-6),
    "pulse.early_step": 9e-6,
    "pulse.early_sigma": 20e-6,
    "pulse.early_pulses": 20,
    "pulse.cell_spread": 0.5,
    "pulse.set_energy": 1e-9,
    "pulse.reset_energy": 1e-9,
    "statistics.model": "hermes",
    "statistics.means": [0, 90e-6],
    "statistics.sigmas": [5e-6, 5e-6],
    "statistics.shapes": [np.exp(2 * NORMAL_SCORES).tolist()] * 2,
    "statistics.read_sigmas": [4e-6, 4e-6],
    "statistics.exponent_means": [0.3, 0],
    "statistics.exponent_sigmas": [0.1, 0.1],
    "statistics.first_read": 1e5,
    "statistics.max_time": 9e5,
    "statistics.measured_temperature": 360,
    "statistics.activation_energy": 0.001,
    "statistics.later": [RETENTION_POINT | {"time": 1e12}],
    "rows": 9,
    "columns": 2,
    "topology": lambda topology: "gated" if topology == "connected" else "connected",
    **dict.fromkeys(["row_ohms", "column_ohms", "driver_ohms", "sense_ohms", "selector_ohms"], 3000),
    "write_rows": 1,
    "write_drivers": lambda count: 3 - count,
    "dac_bits": 1,
    "adc_bits": 2,
    "adc_range": 0.01,
    **dict.fromkeys(["adc_offset", "adc_gain_error"], 1),
    **dict.fromkeys(["adc_nonlinearity", "output_noise", "short_term_noise"], 10),
    "comparator_offset": 0.5,
    "comparator_noise": 0.5,
    "mapping": "offset",
    "parallel": 2,
    "slices": 2,
    "drift_compensation": "none",
    "read_noise_per": "vector",
    "inference_seconds": 100,
    "verify_tolerance": 0.001,
    "verify_pulses": 1,
    "read_volts": 0.4,
    "read_seconds": 1e-6,
    **dict.fromkeys(["adc_joules_per_step", "dac_joules_per_step", "comparator_joules"], 1e-12),
    **dict.fromkeys(["adc_seconds", "adc_seconds_per_bit", "clock_seconds"], 1e-6),
    **dict.fromkeys(["adder_joules", "multiplier_joules", "neuron_joules", "line_farads"], 1e-9),
    **{key: 1e-8 for key in CIRCUIT_KEYS if "area_m2" in key},
    "columns_per_adc": 2,
    **dict.fromkeys(["gain_mismatch", "threshold_mismatch", "threshold_noise", "trim_error"], 0.5),
    **dict.fromkeys(["noise_amperes", "leak_amperes"], 1e-3),
    "integration_seconds": 1e-10,
    "inhibition_seconds": 1e-6,
    "trim_bits": 1,
    "trim_range": 0.01,
    "trainings": 2,
    "hidden": "12x12",
    "steps": 6,
    "reset": "zero",
    "feedback": "layered",
    "learning_rate": 0.3,
    "activity_decay": 0.9,
    "epochs": 2,
    "method": "mi",
    "final_rate": 0,
    "exemplars": 2,
    "block": 3,
    "replay_share": 2,
    "replay_rate": 10,
    "consolidation_epochs": 3,
    "activity_share": 1,
    "important_share": 0,
    "reset_below": 1,
    "strength": 0,
    "classes_per_task": 3,
    "update": "stochastic",
    "weight_range": 0.3,
    "task_seconds": 1e5,
    "pairs_per_synapse": 2,
    "rate_scale": 3,
    "solve_interval": 10,
    "design": "compact",
    "untrained": [1],
    "neurons": 5,
    "order": "old-then-new",
    "presentations": 150,
    "training.filters": 5,
    "training.comparators": 3,
    "training.steps": 12,
    "training.rate": 0.2,
    "training.real_batch": 9,
    "training.invented_batch": 9,
    "training.splices": 0,
    "training.overlays": 5,
    "training.strokes": 5,
    "training.keeps_moments": True,
    "training.likeness_limit": 0.1,
    "training.softmax_scale": 1,
    "training.real_weight": 0,
    "training.warp": 0,
    "training.weight_noise": 0.5,
    "training.weight_limit": 1,
    "training.final_slope": 9,
    "model": torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 5)),
    "batch_size": 7,
    "calibration_samples": 1,
}

POWER_LAW = {
    "model": "measured",
    "means": [0, 25e-6],
    "sigmas": [1e-6, 2e-6],
    "read_sigmas": [0.5e-6, 1e-6],
    "exponent_means": [0.1, 0.03],
    "exponent_sigmas": [0.02, 0.02],
    "max_time": 1e12,
    "measured_temperature": 300,
    "activation_energy": 0.5,
}
ENDURANCE = {"cycle_counts": [1, 1e6], "g_min": [1e-6, 8e-6], "g_max": [25e-6, 15e-6]}
FITTED = memsyn.load_device(statistics=POWER_LAW, temperature=330, endurance=ENDURANCE)
TABULATED = memsyn.load_device(
    statistics=POWER_LAW | {"read_sigmas": None, "later": [RETENTION_POINT], "max_time": 1e6},
    levels=[9e-6, 13e-6, 20e-6],
    g_max=20e-6,
)
TILED = memsyn.load_circuit("tile-128", rows=256, columns=8, dac_bits=3, verify_tolerance=0.05)
GATED = memsyn.load_circuit(topology="gated", dac_bits=2, column_ohms=5)
SCENARIOS = {
    "default": {"device": "pcm"},
    "every effect": {"device": FITTED, "synapse": FITTED, "circuit": TILED, "time": 1e3},
    "sigma": {"device": memsyn.load_device(sigma=0.1), "circuit": GATED, "time": 1e3},
    "tabulated": {"device": TABULATED, "synapse": TABULATED, "time": 1e3},
    "exact": {"device": "ideal"},
}


@cache
def create_data(side):
    """Overlapping classes, so that any change to the hardware moves some predictions."""
    rng = np.random.default_rng(0)
    prototypes, labels = rng.random((4, side, side)) < 0.25, np.arange(220) % 4
    is_nonzero = prototypes[labels] ^ (rng.random((220, side, side)) < 0.2)
    images = is_nonzero * rng.integers(64, 256, is_nonzero.shape, np.uint8)
    return memsyn.Dataset("patterns", images[:100], labels[:100], images[100:], labels[100:])


@cache
def create_experiment(network):
    learner = {"hidden": "16x16", "steps": 8, "epochs": 1, "learning_rate": 0.1}
    if network == "hybrid":
        training = {"filters": 4, "steps": 10, "splices": 4}
        return memsyn.HybridExperiment(untrained=(3,), presentations=100, neurons=8, training=training)
    if network == "model":
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = torch.nn.Flatten(), torch.nn.Linear(36, 16), torch.nn.ReLU(), torch.nn.Linear(16, 4)
        return memsyn.ModelExperiment(model=torch.nn.Sequential(*layers))
    classes = {"emstdp": "Emstdp", "seminar": "Seminar", "continual": "Continual"}
    return getattr(memsyn, f"{classes[network]}Experiment")(**learner)


TRAINING_CACHE = {}
# Their values are objects or hardware; test_metrics.py and test_backends.py cover them.
UNSWEPT_FIELDS = {
    "training",
    "torch_device",
    "evaluate",
    "calibration",
    "layers",
    "after_drift",
    "directions",
    "isolated_layer",
}


@pytest.fixture(autouse=True)
def single_thread():
    """Limit threads as a sweep does; thread pools slow down small matrix products."""
    with start_workers(1, None):
        torch.set_num_threads(1)
        yield


def run_trial(point, data):
    """The result rows of trial 2, whose training depends on `trainings`."""
    experiment = point.experiment
    if (key := repr(experiment)) not in TRAINING_CACHE:
        TRAINING_CACHE[key] = experiment.train(data, derive_training_seed(0, 2 % experiment.trainings))
    rows = experiment.run_trial(data, TRAINING_CACHE[key], point.get_trial_config(0, 2)).rows
    return [{name: value for name, value in row.items() if isinstance(value, Number)} for row in rows]


def get_value(point, name):
    """The value of a dotted key at `point`; None if it or its table is unset."""
    value = point.describe()
    owners = [] if name.split(".")[0] in value else ["experiment"]
    for part in [*owners, *name.split(".")]:
        value = (value or {}).get(part)
    return value


def find_mismatches(network, settings, names):
    """Keys that are accepted without an effect, or refused although they have one; and the accepted keys."""
    experiment, data = create_experiment(network), create_data(20 if network == "hybrid" else 6)
    (base,) = build_grid_points(experiment, {}, settings)
    expected = [pytest.approx(row, rel=1e-6, abs=0) for row in run_trial(base, data)]
    mismatches, accepted = [], []
    for name in names:
        old_value = get_value(base, name)
        new_value = (
            not old_value
            if isinstance(old_value, bool)
            else CHANGES[re.sub(r"^(device|synapse|neuron|circuit)\.", "", name)]
        )
        if callable(new_value) and name != "model":
            if old_value is None:
                continue  # The card has no such table.
            new_value = np.asarray(new_value(old_value)).tolist()
        try:
            (changed,) = build_grid_points(experiment, {}, settings | {name: new_value})
            changed.experiment.check(data, changed.get_trial_config(0, 0))
            has_effect = run_trial(changed, data) != expected
        except InputError:
            continue  # The value is invalid in this scenario.
        try:
            other_settings = {key: value for key, value in settings.items() if key != name}
            values = [new_value] if old_value is None or name == "model" else [old_value, new_value]
            Plan(experiment, data, {name: values}, other_settings, 1, 0)
            accepted.append(name)
        except InputError as error:
            assert "no effect" in str(error)
        if (name in accepted) != has_effect:
            mismatches.append(f"{name} is {'accepted' if name in accepted else 'refused'}")
    return mismatches, accepted


@pytest.mark.parametrize(
    ("network", "scenario"),
    [
        *((network, scenario) for network in ("model", "emstdp") for scenario in SCENARIOS),
        *(("hybrid", scenario) for scenario in ("default", "every effect", "tabulated")),
        *(("continual", scenario) for scenario in ("default", "every effect", "sigma")),
        ("seminar", "every effect"),
    ],
)
def test_a_card_key_is_accepted_if_and_only_if_it_changes_a_result(network, scenario):
    cards = ["device", "synapse"] if network == "hybrid" else ["device"]
    allowed = {*cards, "time", "circuit"}
    settings = {name: value for name, value in SCENARIOS[scenario].items() if name in allowed}
    names = [f"{card}.{key}" for card in cards for key in DEVICE_KEYS]
    mismatches, accepted = find_mismatches(
        network, settings, [*names, *(f"circuit.{key}" for key in CIRCUIT_KEYS), "time"]
    )
    assert mismatches == []
    assert "device.stuck_low" in accepted
    if (network, scenario) == ("hybrid", "every effect"):
        # No key goes untested by being invalid or refused everywhere. A fitted card with a temperature cannot
        # change its model or disable drift; the other scenarios cover those two.
        keys = {name.partition(".")[2] for name in accepted}
        # It has no [cell] table either, which the write scheme needs.
        untested_keys = {"drift", "statistics.model", "statistics.max_time", "write_rows", "write_drivers"}
        untested_keys.add("inference_seconds")  # its read noise is white
        assert {*DEVICE_KEYS, *CIRCUIT_KEYS} - keys == untested_keys


@pytest.mark.parametrize("network", ["hybrid", "emstdp"])
@pytest.mark.parametrize(
    "changes",
    [{}, {"trim_bits": 4, "trim_range": 0.3, "inhibition_seconds": 0}],
    ids=["untrimmed", "trimmed"],
)
def test_a_neuron_key_is_accepted_if_and_only_if_it_changes_a_result(network, changes):
    names = [f"neuron.{key}" for key in memsyn.Neuron.model_fields if key not in Card.model_fields]
    neuron = memsyn.load_neuron(gain_mismatch=0.2, **changes)
    mismatches, accepted = find_mismatches(network, {"neuron": neuron}, names)
    assert mismatches == [] and "neuron.leak_amperes" in accepted


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        ("model", {}),
        ("emstdp", {}),
        ("hybrid", {}),
        ("seminar", {}),
        ("seminar", {"method": "ewc"}),
        ("continual", {"consolidate": True}),
        ("continual", {"device": "pcm"}),
    ],
)
def test_an_experiment_field_is_accepted_if_and_only_if_it_changes_a_result(network, settings):
    names = [name for name in type(create_experiment(network)).model_fields if name not in UNSWEPT_FIELDS]
    names += [f"training.{key}" for key in CodeTraining.model_fields if network == "hybrid"]
    mismatches, accepted = find_mismatches(network, settings, names)
    assert mismatches == [] and accepted


@pytest.mark.parametrize(
    ("network", "axes", "settings", "reason"),
    [
        (
            "hybrid",
            {"pulse.cell_spread": [0, 0.2]},
            {},
            "no component of hybrid reads device.pulse.cell_spread",
        ),
        ("hybrid", {}, {"synapse.sigma": 0.1, "synapse.cycle_to_cycle": False}, "sigma replaces"),
        ("hybrid", {}, {"sigma": 0.1, "synapse.spread": 2, "spread": 3}, "sigma replaces"),
        ("hybrid", {}, {"untrained": (), "training.splices": 9}, "no synthetic classes"),
        ("hybrid", {"synapse.name": ["a", "b"]}, {}, "no component"),
        ("model", {"sigma": [0, 0.1]}, {"device.sigma": 0.2}, "given twice"),
        ("model", {}, {"adc_joules_per_step": 1e-15}, "adc_bits is not set"),
        ("model", {}, {"device": "reram", "read_noise": False}, "no read noise"),
        ("model", {"statistics.max_time": [1e9, 1e10]}, {"device": FITTED, "time": 1}, "only limits time"),
        ("continual", {}, {"circuit": "tile-128"}, "rows would have no effect"),
        ("continual", {}, {"device": "pcm", "method": "oracle", "task_seconds": 9}, "all tasks at once"),
    ],
)
def test_the_error_names_the_unmet_condition(network, axes, settings, reason):
    with pytest.raises(InputError, match=reason):
        Plan(create_experiment(network), create_data(20), axes, settings, 1, 0)


@pytest.mark.parametrize(
    ("network", "axes", "settings"),
    [
        ("model", {"adc_bits": [None, 4]}, {"adc_seconds": 1e-9}),
        ("model", {}, {"device": "ideal", "spread": 1, "time": 0, "sigma": "own", "batch_size": 9}),
        ("model", {}, {"device": FITTED, "time": 1, "statistics.max_time": 1e9}),
        ("hybrid", {}, {"sigma": 0.1, "spread": 2}),
        ("seminar", {}, {"method": "ewc", "exemplars": 20}),
    ],
)
def test_defaults_limits_and_keys_that_act_at_one_point_are_accepted(network, axes, settings):
    plan = Plan(create_experiment(network), create_data(20), axes, settings, 1, 0)
    assert len(plan.points) == 1 + len(axes)


def test_constructor_arguments_are_validated_too():
    with pytest.raises(InputError, match="update would have no effect"):
        Plan(memsyn.ContinualExperiment(update="verified"), create_data(6), {}, {}, 1, 0)


def test_every_axis_of_the_manuals_study_file_changes_a_result(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("memsyn.report.page.write_report", lambda *_: None)
    manual = (Path(__file__).parents[2] / "docs/sweeps.md").read_text(encoding="utf-8")
    (tmp_path / "study.toml").write_text(re.search(r"```toml\n(.*?)```", manual, re.DOTALL)[1])
    data = create_data(20)
    arrays = {"x_train": data.train_images, "y_train": data.train_labels}
    np.savez(tmp_path / "data.npz", **arrays, x_test=data.test_images, y_test=data.test_labels)
    options = (
        "--trials 1 --set training.filters=4 --set training.steps=10 --set presentations=100 --untrained 3"
    )
    paths = "--study", tmp_path / "study.toml", "--data", tmp_path / "data.npz", "--out", tmp_path / "out"
    completed = cli("sweep", "hybrid", *options.split(), *paths)
    assert completed.status == 0, completed.err
    assert memsyn.load_results(tmp_path / "out").table.energy_joules.is_unique
