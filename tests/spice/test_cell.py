import json
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

from memsyn.core.files import get_bundled_directory
from memsyn.experiments.cell_check import save_check
from memsyn.experiments.cell_yield import sweep_cell
from memsyn.spice.cell import load_cell
from memsyn.spice.cell_card import Specs
from memsyn.spice.check import MEASUREMENTS, check_cell
from memsyn.spice.measure import measure_cycle
from memsyn.spice.ngspice import find_ngspice, simulate

CELL_TEMPLATE = ".include pcm.sub\n.include selector.sub\n.subckt cell te g be\n{}\n.ends\n"
FAST_SETTINGS = {"set.count": 4, "reltol": 1e-3}
SHORT_TRAINS = "--set=set.count=2", "--set=set.seconds=1u", "--set=reset.count=1", "--set=reset.seconds=2u"


def run_in_batch_mode(deck):
    """Run `ngspice -b` and return the values of the deck's .meas lines."""
    process = subprocess.run([find_ngspice(), "-n", "-b", deck], capture_output=True, text=True, check=True)
    return {name: float(value) for name, value in re.findall(r"^(\w+) += +(\S+e\S+)", process.stdout, re.M)}


@pytest.fixture(scope="module")
def default_check():
    return check_cell(load_cell())


def test_the_built_in_cell_passes_and_has_the_stdp_window(default_check):
    assert default_check.passed and default_check.cause is None
    assert default_check.cycle.g_max / default_check.cycle.g_min > 100
    assert (np.diff(default_check.cycle.set_train) > 0).all()
    delays, ratio = default_check.stdp.delays, default_check.stdp.after / default_check.stdp.before
    assert (ratio[:2, (delays > 0) & (delays < 0.01)] > 1.5).all()
    assert (ratio[1:, (delays < 0) & (delays > -0.01)] < 0.01).all()
    assert np.abs(ratio[:, np.abs(delays) > 0.01] - 1).max() < 0.01


def test_every_spec_has_a_measurement_and_a_direction():
    assert set(MEASUREMENTS) == set(Specs.model_fields)
    assert all(spec.startswith(("min_", "max_")) for spec in MEASUREMENTS)


def test_cell_and_check_have_short_reprs(default_check):
    assert repr(default_check.cell) == "Cell('pcm-1t1r', subckt='cell_1t1r')"
    assert repr(default_check) == "CellCheck('pcm-1t1r', passed=True, cause=None)"


def test_a_saved_deck_gives_the_same_reads_in_batch_mode(default_check, tmp_path):
    save_check(default_check, tmp_path)
    currents = list(run_in_batch_mode(tmp_path / "cycle.cir").values())
    np.testing.assert_allclose(currents[2:-1], default_check.cycle.set_train * 0.05, rtol=1e-3)
    assert json.loads((tmp_path / "check.json").read_text())["passed"]
    assert (tmp_path / "waveforms.png").exists() and (tmp_path / "response.png").exists()


def test_the_benches_run_without_python_and_agree_with_the_check(default_check):
    read, sets, reset, stdp = (
        run_in_batch_mode(get_bundled_directory("netlists") / "benches" / f"{name}.cir")
        for name in ("read", "set", "reset", "stdp")
    )
    assert read["window"] > 100 and read["leak_amperes"] < 1e-9
    assert sets["after_4"] == pytest.approx(default_check.cycle.set_train[4], rel=0.02)
    assert reset["after_fast"] == pytest.approx(default_check.cycle.g_min, rel=0.02)
    assert reset["after_slow"] > 5 * reset["after_fast"]
    assert stdp["minus_5ms"] < 1e-6 < 30e-6 < stdp["plus_5ms"]
    assert [stdp["plus_15ms"], stdp["minus_15ms"]] == pytest.approx([25e-6, 25e-6], rel=0.01)


@pytest.mark.parametrize("mode", ["psa", "lta", "hsa"])
def test_the_built_in_cell_is_the_same_in_other_compatibility_modes(default_check, mode):
    train = measure_cycle(load_cell(mode=mode)).set_train
    np.testing.assert_allclose(train, default_check.cycle.set_train, rtol=0.005)


def test_an_operating_point_is_the_element_in_series_with_the_square_law():
    deck = f"op\n{load_cell().text}\nX1 te g 0 cell_1t1r r0=50k\nVt te 0 0.01\nVg g 0 1.8\n.op\n.end\n"
    assert -0.01 / simulate(deck)["i(vt)"][0] == pytest.approx(50e3 + 1 / (200e-6 * 2.5 * 1.3), rel=1e-3)


@pytest.mark.parametrize("pin", ["top", "bottom"])
def test_current_and_energy_of_a_resistor_match_the_closed_form(netlist, pin):
    cell = load_cell(netlist=netlist(".subckt r a g b\nR1 a b 2k\n.ends"), **{"reset.pin": pin})
    cycle = measure_cycle(cell)
    assert cycle.compute_peak_current("reset") == pytest.approx(1.75 / 2e3)
    assert cycle.compute_energies("reset")[0] == pytest.approx(
        1.75**2 / 2e3 * (40e-9 + 10e-9 / 3), rel=0.01, abs=0
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("X1 te d pcm\nR1 d be 1", "shorted selector"),
        ("X1 te d pcm\nX2 floating g be selector", "open cell"),
        ("R1 te be 20k", "plain resistor"),
        ("R1 te d 20k\nX2 d g be selector", "plain resistor"),
        ("X1 te d pcm r0=8.5k\nX2 d g be selector w=0.8u", "RESET fails"),
        ("X1 te d pcm k0=1\nX2 d g be selector", "SET fails"),
    ],
)
def test_a_broken_cell_fails_for_the_right_reason(netlist, skip_retention, body, cause):
    check = check_cell(load_cell(netlist=netlist(CELL_TEMPLATE.format(body)), subckt="cell", **FAST_SETTINGS))
    assert not check.passed
    assert re.search(rf"\b{cause}", check.cause)


def test_disturb_and_stress_can_fail():
    settings = {"read.volts": 0.62, "gate.off_volts": 1.6, "specs.max_selector_volts": 1.5}
    settings |= {"set.count": 2, "reset.count": 1}
    findings = check_cell(load_cell("rram-1t1r", **settings)).findings
    for spec in ("max_read_disturb", "max_unselected_disturb", "max_leakage", "max_selector_volts"):
        assert not findings[spec].passed


def test_a_foundry_selector_passes_when_wide_enough(real_data, skip_retention):
    real_data("sky130")
    cell = load_cell("pcm-sky130", **FAST_SETTINGS)
    assert check_cell(cell).passed
    assert measure_cycle(cell.replace(w=1e-6)).g_min > cell.card.specs.max_reset_conductance


def test_a_bipolar_cell_passes_from_its_terminals_alone(cli):
    result = cli(
        "cell",
        "check",
        "rram-1t1r",
        "--netlist",
        get_bundled_directory("netlists") / "cell_rram.sub",
        "--json",
    )
    summary = json.loads(result.out)
    assert (result.status, summary["passed"], summary["card"]["state_nodes"]) == (0, True, [])


def test_a_sweep_finds_the_failing_value_and_sets_the_exit_status(cli, tmp_path, skip_retention):
    result = cli(
        "cell", "check", "rram-1t1r", "--sweep", "reset.volts=0.5,1.6", *SHORT_TRAINS, "--out", tmp_path
    )
    assert "exists" in cli("cell", "check", "rram-1t1r", "--sweep", "reset.volts=1", "--out", tmp_path).err
    table = pd.read_csv(tmp_path / "results.csv")
    assert result.status == 1 and "RESET fails" in result.out
    assert table["passed"].tolist() == [False, True]
    assert (table["window_margin"] > 0).tolist() == [False, True]


def test_yield_is_seeded_and_counts_the_cells_inside_the_spec(skip_retention):
    settings = {"set.count": 2, "set.seconds": 1e-6, "reset.count": 1, "reset.seconds": 2e-6}
    settings["specs.max_selector_volts"] = 3.0
    cell = load_cell("rram-1t1r", **settings)
    variation = {"vary": {"gate.volts": 0.02}, "relative": ["gate.volts"], "seed": 1}
    result = sweep_cell(cell, trials=5, **variation)
    assert result.table["passed"].tolist() == (result.table["gate.volts"] <= 3).tolist()
    low, high = result.points()[0]["interval"]
    assert 0 < low < result.pass_fraction < high < 1
    assert sweep_cell(cell, trials=1, **variation).table["gate.volts"][0] == result.table["gate.volts"][0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "set.volt=1"], "volts"),
        (["--set", "w=wide"], "wide"),
        (["--set", "w"], "KEY=VALUE"),
        (["--set", "state_nodes=nowhere", "--set", "set.count=1"], "nowhere"),
        (["--sweep", "width=1u,2u"], "unknown netlist parameter"),
        (["--vary", "corner=5%"], "a list"),
        (["--vary", "set.count=1"], "is an integer"),
        (["--vary", "gate.off_volts=5%"], "no effect"),
        (["--trials", "5"], "without --vary"),
    ],
)
def test_invalid_options_are_rejected(cli, options, cause):
    result = cli("cell", "check", *options)
    assert result.status == 2 and cause in result.err


def test_a_wrong_pin_order_suggests_the_pins_setting(cli, tmp_path):
    netlist = tmp_path / "my.sp"
    netlist.write_text(".include cell_rram.sub\n.subckt mine te be g\nX1 te g be cell_rram\n.ends\n")
    command = "cell", "check", "rram-1t1r", "--netlist", netlist, "--subckt", "mine", *SHORT_TRAINS
    failed = cli(*command)
    assert failed.status == 1 and "--set pins=top,bottom,gate" in failed.out
    assert cli(*command, "--set", "pins=top,bottom,gate").status == 0
