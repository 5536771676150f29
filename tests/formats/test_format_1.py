"""Files that release 0.1.0 wrote must load losslessly in later releases. Never regenerate `format-1/`."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import memsyn
from memsyn.core.files import read_json

FIXTURES = Path(__file__).parent / "format-1"


@pytest.fixture
def fixture_copy(tmp_path):
    """A copy of the fixtures that commands may write to."""
    return shutil.copytree(FIXTURES, tmp_path / "stored")


def assert_contains(actual, expected, key="the file"):
    """Every stored value is present and unchanged; a later release may add keys."""
    if isinstance(expected, dict):
        for name, value in expected.items():
            assert_contains(actual[name], value, name)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item, key)
    else:
        assert actual == expected, key


@pytest.mark.parametrize(
    ("name", "load_card"),
    [
        *((path.name, memsyn.load_device) for path in sorted(FIXTURES.glob("device-*.toml"))),
        ("circuit.toml", memsyn.load_circuit),
        ("cell.toml", lambda path: memsyn.load_cell(path).card),
    ],
)
def test_cards_keep_every_value(name, load_card):
    expected = tomllib.loads((FIXTURES / name).read_text(encoding="utf-8"))
    del expected["format"]
    assert_contains(load_card(FIXTURES / name).model_dump(mode="json"), expected)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("device-*.toml")), ids=lambda path: path.stem)
def test_device_cards_program_a_crossbar(path):
    weights = np.sign(np.random.default_rng(0).normal(size=(8, 50)))
    effective = memsyn.Crossbar(weights, path).effective_weights
    assert np.corrcoef(effective.ravel(), weights.ravel())[0, 1] > 0.98


def test_study_file_reproduces_the_stored_run(cli, fixture_copy):
    result = cli("sweep", "emstdp", "--study", fixture_copy / "study.toml", "--out", fixture_copy / "rerun")
    assert result.status == 0, result.err
    old, new = (memsyn.load_results(fixture_copy / name) for name in ("sweep", "rerun"))
    keys = ("network", "seed", "trials", "axes", "parameters", "training_seeds")
    assert_contains(new.run, {key: old.run[key] for key in keys})
    assert set(old.table) <= set(new.table)


@pytest.mark.parametrize("name", ["sweep", "continual"])
def test_sweep_results_load_and_redraw(name, cli, fixture_copy):
    results, expected = memsyn.load_results(fixture_copy / name), pd.read_csv(FIXTURES / name / "results.csv")
    pd.testing.assert_frame_equal(results.table[list(expected)], expected)
    assert_contains(results.run, json.loads((FIXTURES / name / "run.json").read_bytes()))
    confusions = json.loads((FIXTURES / name / "results.json").read_bytes())["confusions"]
    assert {str(point): counts.tolist() for point, counts in results.confusions.items()} == confusions
    assert cli("report", fixture_copy / name).status == 0
    assert f"{100 * results.summary().accuracy[0]:.1f}" in (fixture_copy / name / "report.html").read_text()


@pytest.mark.parametrize(
    "name",
    [
        "tolerance/run.json",
        "cell-check/check.json",
        "cell-sweep/run.json",
        "cosim/run.json",
        "array/array.json",
    ],
)
def test_other_result_files_load(name):
    assert_contains(read_json(FIXTURES / name), json.loads((FIXTURES / name).read_bytes()))


@pytest.mark.parametrize("kind", ["software", "in-place"])
def test_saved_learners_keep_every_array_predict_and_continue(kind, tmp_path):
    path = FIXTURES / f"learner-{kind}.npz"
    learner = memsyn.load_learner(path)
    memsyn.save_learner(learner, tmp_path / "resaved.npz")
    with np.load(path) as expected, np.load(tmp_path / "resaved.npz") as actual:
        for name in set(expected) - {"settings"}:
            np.testing.assert_array_equal(actual[name], expected[name], name)
        assert_contains(*(json.loads(str(arrays["settings"])) for arrays in (actual, expected)))
    recorded = json.loads((FIXTURES / "learner-predictions.json").read_bytes())
    samples, labels = np.array(recorded["samples"], np.uint8), np.array(recorded["labels"])
    assert learner.predict(samples).tolist() == recorded[kind]
    learner.learn_task(samples, labels)
    assert np.mean(learner.predict(samples) == labels) >= 0.75
