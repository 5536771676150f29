"""A stored result is returned only for the model, data and code that produced it."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sweeps.toy import DATA, Toy
from torch import nn

import memsyn
from memsyn import MemsynError

FIXTURES = Path(__file__).parents[1] / "formats" / "format-1"
GLOBAL_SETTINGS = {"sign": 1.0}


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.output = nn.Linear(12, 9), nn.Linear(9, 5)
        self.activation, self.gain, self.limit = torch.relu, 1.0, 100.0
        self.register_buffer("offset", torch.zeros(9), persistent=False)

    def forward(self, inputs):
        hidden = self.activation(self.gain * self.hidden(inputs) + self.offset).clamp(max=self.limit)
        return GLOBAL_SETTINGS["sign"] * self.output(hidden)


class StochasticClassifier(Classifier):
    def forward(self, inputs):
        noise = torch.randn_like(inputs) + random.random() + np.random.random()  # noqa: NPY002
        return super().forward(inputs + noise)


class OwnGeneratorClassifier(Classifier):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator().manual_seed(0)

    def forward(self, inputs):
        return super().forward(inputs + torch.randn(inputs.shape, generator=self.generator))


class InPlaceClassifier(Classifier):
    def forward(self, inputs):
        return super().forward(inputs.sub_(0.5).div_(2))


class NonMutatingClassifier(Classifier):
    def forward(self, inputs):
        return super().forward((inputs - 0.5) / 2)


def build_study(model_class=Classifier):
    torch.manual_seed(0)
    model, inputs = model_class(), 3 * torch.randn(200, 12)
    labels = Classifier.forward(model, inputs).argmax(1)
    return model, memsyn.Dataset("noise", inputs.clone(), labels.clone(), inputs, labels)


def run_sweep(experiment, data, out=None, axes=None, **options):
    if isinstance(experiment, nn.Module):
        experiment = memsyn.ModelExperiment(model=experiment)
    defaults = {"trials": 2, "report": False, "progress": False}
    return memsyn.sweep(experiment, data, axes, out=out, **defaults | options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


MODEL_EDITS = {
    "activation": lambda model, patch: setattr(model, "activation", torch.tanh),
    "attribute": lambda model, patch: setattr(model, "gain", -1.0),
    "attribute without digital effect": lambda model, patch: setattr(model, "limit", 99.0),
    "non-persistent buffer": lambda model, patch: model.offset.add_(1),
    "forward": lambda model, patch: patch.setattr(Classifier, "forward", lambda self, x: self.hidden(x)),
    "hook": lambda model, patch: model.hidden.register_forward_hook(lambda module, x, y: -y),
    "global": lambda model, patch: patch.setitem(GLOBAL_SETTINGS, "sign", -1.0),
}


@pytest.mark.parametrize("edit", MODEL_EDITS)
def test_an_edited_model_is_a_different_study(edit, tmp_path, monkeypatch):
    model, data = build_study()
    run_sweep(model, data, tmp_path)
    before = read_files(tmp_path)
    MODEL_EDITS[edit](model, monkeypatch)
    with pytest.raises(MemsynError, match="another model"):
        run_sweep(model, data, tmp_path, trials=3)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("model_class", [Classifier, StochasticClassifier, OwnGeneratorClassifier])
def test_an_unchanged_model_resumes_with_any_workers_and_keeps_the_global_random_state(model_class, tmp_path):
    def get_random_states():
        return torch.get_rng_state().tolist(), random.getstate(), repr(np.random.get_state())  # noqa: NPY002

    model, data = build_study(model_class)
    run_sweep(model, data, tmp_path, workers=2)
    torch.manual_seed(1)
    states = get_random_states()
    resumed = run_sweep(model, data, tmp_path, trials=5, workers=3)
    assert get_random_states() == states and model.training
    pd.testing.assert_frame_equal(resumed.table, run_sweep(model, data, trials=5, workers=1).table)


def test_a_study_resumes_in_another_process_with_another_thread_count(tmp_path):
    script = (
        "import sys; from experiments.test_identity import *; torch.set_num_threads(3);"
        "run_sweep(*build_study(StochasticClassifier), sys.argv[1])"
    )
    python_path = os.pathsep.join(map(str, [Path(memsyn.__file__).parents[1], Path(__file__).parents[1]]))
    subprocess.run(
        [sys.executable, "-c", script, tmp_path], env=os.environ | {"PYTHONPATH": python_path}, check=True
    )
    assert len(run_sweep(*build_study(StochasticClassifier), tmp_path, trials=3).table) == 3


def test_the_model_is_fingerprinted_once_per_study(monkeypatch):
    calls, original = [], memsyn.ModelExperiment.compute_fingerprint
    monkeypatch.setattr(
        memsyn.ModelExperiment, "compute_fingerprint", lambda *args: calls.append(1) or original(*args)
    )
    run_sweep(*build_study(), axes={"sigma": [0, 0.1], "calibration_samples": [50, 200]}, trials=1)
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["train_images", "train_labels", "test_images", "test_labels"])
def test_data_edited_in_place_is_a_different_study(name, tmp_path):
    _, data = build_study()
    run_sweep(Toy(), data, tmp_path)
    getattr(data, name)[:50] = 0
    with pytest.raises(MemsynError, match="other data"):
        run_sweep(Toy(), data, tmp_path)


def test_editing_a_loaded_data_set_does_not_change_the_next_load():
    expected = memsyn.load_data("mnist-sample").test_images.copy()
    memsyn.load_data("mnist-sample").test_images[:] = 0
    np.testing.assert_array_equal(memsyn.load_data("mnist-sample").test_images, expected)


def test_class_names_are_validated_and_identify_the_study(tmp_path):
    arrays = DATA.train_images, DATA.train_labels, DATA.test_images, DATA.test_labels
    for names in (["a", "b"], "abcd", 4):
        with pytest.raises(MemsynError, match="class_names"):
            memsyn.Dataset("toy", *arrays, names)
    results = run_sweep(Toy(), memsyn.Dataset("toy", *arrays, np.arange(10, 15)), tmp_path)
    assert results.run["class_names"] == ["10", "11", "12", "13"]
    with pytest.raises(MemsynError, match="other class_names"):
        run_sweep(Toy(), memsyn.Dataset("toy", *arrays, pd.Series(list("abcd"))), tmp_path)


EXPERIMENT_SOURCE = """
from sweeps.toy import TrialResult, Toy
SCALE, call_count = 0.5, 0
def compute_accuracy(gain=1.0):
    return SCALE * gain
class Custom(Toy):
    def run_trial(self, data, trained, chip):
        global call_count
        call_count += 1
        return TrialResult([{"accuracy": compute_accuracy() + 0.25}], {})
"""


@pytest.mark.parametrize("edit", [("0.25", "0.3"), ("SCALE *", "SCALE /"), ("0.5", "0.6"), ("1.0", "0.9")])
def test_edited_experiment_code_is_a_different_study(edit, tmp_path):
    def define_experiment(source):
        namespace = {"__name__": "__main__"}
        exec(source, namespace)
        return namespace["Custom"]()

    experiment = define_experiment(EXPERIMENT_SOURCE)
    run_sweep(experiment, DATA, tmp_path)
    run_sweep(experiment, DATA, tmp_path, trials=3)
    assert len(run_sweep(define_experiment("# comment" + EXPERIMENT_SOURCE), DATA, tmp_path).table) == 3
    with pytest.raises(MemsynError, match="other experiment code"):
        run_sweep(define_experiment(EXPERIMENT_SOURCE.replace(*edit)), DATA, tmp_path)


def test_edited_memsyn_source_neither_extends_a_study_nor_reuses_cached_networks(tmp_path):
    root = Path(memsyn.__file__).parents[1]
    for name in ("memsyn", "devices", "circuits"):
        shutil.copytree(root / name, tmp_path / name)
    with (tmp_path / "memsyn/kernels/simd.py").open("a") as file:
        file.write("EDITED = True\n")
    from memsyn.core.cache import load_or_build_arrays

    load_or_build_arrays("test", "key", lambda: {"value": np.array(1)})
    run_sweep(Toy(), DATA, tmp_path / "out")
    before = read_files(tmp_path / "out")
    script = (
        "import memsyn; from memsyn.core.cache import load_or_build_arrays; from sweeps.toy import *;"
        "print(load_or_build_arrays('test', 'key', lambda: {'value': np.array(2)})['value']);"
        "print(len(memsyn.load_results('out').table)); memsyn.sweep(Toy(), DATA, trials=3, out='out')"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    child = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert child.stdout.split() == ["2", "2"] and "another version of memsyn" in child.stderr
    assert read_files(tmp_path / "out") == before


def test_format_1_results_are_never_extended(cli, tmp_path):
    directory = shutil.copytree(FIXTURES / "sweep", tmp_path / "sweep")
    result = cli("sweep", "emstdp", "--study", FIXTURES / "study.toml", "--trials", 5, "--out", directory)
    assert result.status == 2 and "another version of memsyn" in result.err
    assert read_files(directory) == read_files(FIXTURES / "sweep")


def test_reproduce_does_not_continue_a_run_of_other_code(cli, tmp_path):
    record = {"format": 1, "quick": True, "items": {"hybrid-figure-7": {}}, "partial": {}}
    (tmp_path / "reproduce.json").write_text(json.dumps(record))
    result = cli("reproduce", "hybrid-figure-7", "--quick", "--out", tmp_path)
    assert result.status == 2 and "another version of memsyn" in result.err


@pytest.mark.parametrize("converters", [{}, {"adc_bits": 6}])
def test_an_in_place_forward_changes_neither_the_data_nor_the_results(converters):
    model, data = build_study(InPlaceClassifier)
    actual = run_sweep(model, data, trials=3, **converters).table
    reference_model, reference_data = build_study(NonMutatingClassifier)
    assert data.fingerprint == reference_data.fingerprint
    expected = run_sweep(reference_model, reference_data, trials=3, **converters).table
    pd.testing.assert_frame_equal(actual, expected)


def test_nan_outputs_are_an_error(tmp_path):
    model, data = build_study()
    model.activation = torch.log
    with pytest.raises(MemsynError, match=r"NaN .* in software"):
        run_sweep(model, data, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    # The weights are small and positive, but variation makes some of a chip's negative.
    layer = nn.Linear(12, 5, bias=False)
    layer.weight.data = torch.eye(5, 12) + 0.01
    layer.register_forward_hook(lambda module, inputs, outputs: outputs.sqrt())
    inputs, labels = torch.eye(12), torch.arange(12) % 5
    data = memsyn.Dataset("one-hot", inputs, labels, inputs, labels)
    with pytest.raises(MemsynError, match=r"NaN .* on a simulated chip"):
        run_sweep(layer, data, sigma=0.3)


def damage_results(directory, damage):
    if damage == "missing":
        (directory / "results.json").unlink()
    else:
        os.truncate(directory / "results.json", {"truncated": 100, "empty": 0}[damage])


@pytest.mark.parametrize("damage", ["missing", "truncated", "empty"])
def test_sweep_rebuilds_results_json_from_the_journal(damage, tmp_path):
    axes = {"sigma": ["own", 0.1]}
    run_sweep(Toy(), DATA, tmp_path, axes)
    (tmp_path / "results.csv").write_text("edited")
    before = read_files(tmp_path)
    damage_results(tmp_path, damage)
    run_sweep(Toy(), DATA, tmp_path, axes)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(("name", "damage"), [("sweep", "truncated"), ("continual", "missing")])
def test_format_1_results_are_rebuilt_from_the_journal(name, damage, tmp_path):
    directory = shutil.copytree(FIXTURES / name, tmp_path / name)
    damage_results(directory, damage)
    actual, expected = memsyn.load_results(directory), memsyn.load_results(FIXTURES / name)
    pd.testing.assert_frame_equal(actual.table, expected.table)
    np.testing.assert_equal(actual.confusions, expected.confusions)
    os.truncate(directory / "trials.jsonl", 2000)
    with pytest.raises(MemsynError, match=r"trials\.jsonl holds \d of \d trials"):
        memsyn.load_results(directory)


def test_a_worker_with_other_source_runs_nothing(monkeypatch):
    from memsyn.sweeps import workers

    def run_on_other_source(job, *inputs):
        monkeypatch.setattr("memsyn.sweeps.runner.SOURCE_FINGERPRINT", object())
        return job(*inputs)

    monkeypatch.setattr(workers, "_run_single_threaded", run_on_other_source)
    with pytest.raises(MemsynError, match="a worker runs another version"):
        run_sweep(Toy(), DATA, workers=1)
