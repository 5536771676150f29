"""`none` is a choice of `drift_compensation`, and the unset value of an optional key."""

import json

import numpy as np
import pandas as pd
import pytest

import memsyn
from memsyn.cli.values import parse_settings
from memsyn.report.labels import format_point


@pytest.fixture
def run_sweep(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("memsyn.report.page.write_report", lambda *_: None)
    images, labels = np.random.default_rng(0).integers(0, 256, (40, 6, 6), np.uint8), np.arange(40) % 4
    np.savez("data.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    command = "sweep emstdp --data data.npz --epochs 1 --set hidden=8 --trials 1 --time 1e6 --out out"
    return lambda options: cli(*command.split(), *options.split())


@pytest.mark.parametrize(
    "options",
    [
        "--set drift_compensation=none --set adc_bits=none",
        "--set circuit.drift_compensation=NONE --set circuit.adc_bits=None",
        "--study study.toml",
    ],
)
def test_none_is_interpreted_by_the_type_of_its_key(run_sweep, tmp_path, options):
    (tmp_path / "study.toml").write_text('[settings]\ndrift_compensation = "None"\nadc_bits = "none"\n')
    completed = run_sweep(f"--circuit tile-128 {options}")
    assert completed.status == 0, completed.err
    circuit = memsyn.load_results("out").run["parameters"]["circuit"]
    assert (circuit["drift_compensation"], circuit["adc_bits"]) == ("none", None)


def test_none_on_an_axis_is_labelled(run_sweep):
    assert run_sweep("--axis drift_compensation=column,None --axis adc_bits=none,4").status == 0
    table = pd.read_csv("out/results.csv")
    assert table.drift_compensation.tolist() == ["column", "column", "none", "none"]
    assert table.adc_bits.isna().tolist() == [True, False, True, False]
    assert table.energy_joules[0] != table.energy_joules[2]
    assert format_point({"design": "wide", "drift_compensation": "none"}) == "wide, drift_compensation none"


@pytest.mark.parametrize("card", ["device", "circuit"])
def test_a_required_card_cannot_be_none(run_sweep, card):
    completed = run_sweep(f"--{card} none")
    assert completed.status == 2 and f"needs a {card} card" in completed.err


def test_array_and_device_commands_take_none(cli, tmp_path):
    assert parse_settings(["drift_compensation=NONE", "adc_bits=none"]) == {
        "drift_compensation": "none",
        "adc_bits": None,
    }
    command = "array --random 4x4 --time 1e6 --set drift_compensation=none --no-run --out"
    completed = cli(*command.split(), tmp_path)
    assert completed.status == 0, completed.err
    assert (
        json.loads(cli("device", "show", "pcm", "--levels", "none", "--json").out)["card"]["levels"] is None
    )


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({"drift_compensation": "column"}, "drift_compensation column"),
        ({"design": "wide", "device": "pcm", "sigma": 0.05}, "wide, pcm, sigma 0.05"),
        ({"method": "er", "update": "verified", "device": None}, "er, update verified, device none"),
    ],
)
def test_legend_names_the_parameter_unless_the_value_is_a_name(labels, expected):
    assert format_point(labels) == expected
