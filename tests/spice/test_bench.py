"""Data-sheet pulses, diagnoses, retries, the I-V sweep and the pulse search."""

import json
import subprocess
import time
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest

from memsyn.errors import InputError, ResourceError
from memsyn.experiments import cell_yield
from memsyn.experiments.cosim import Cosim
from memsyn.report import cell as cell_figures
from memsyn.spice import bench
from memsyn.spice.cell import load_cell
from memsyn.spice.characterise import characterise_cell
from memsyn.spice.check import MEASUREMENTS, check_cell
from memsyn.spice.iv_sweep import sweep_iv
from memsyn.spice.measure import measure_cycle, measure_response, measure_stdp
from memsyn.spice.ngspice import ConvergenceError, find_ngspice, make_timeout_error, simulate
from memsyn.spice.session import Session
from memsyn.spice.simulator import Simulator
from memsyn.spice.tune import tune_cell

CELL = ".include cell_rram.sub\n.subckt cell te g be\n{}\nXs d g be selector w=2.5u\n.ends\n"
SHORT_TRAINS = {"set.count": 2, "set.seconds": 1e-6, "reset.count": 1, "reset.seconds": 2e-6}
# The element is in series with a barrier, which breaks down above 2 V.
UNFORMED = """Xr m d rram
Bbarrier te m I = v(te,m)*(10n + 10m*v(f))
Bf 0 f I = 0.05*max(v(te,be) - 2, 0)*(1 - v(f))
Cf f 0 1n ic=0"""
FADING = """B1 te d I = v(te,d)*(0.5u + 100u*v(x))
Bx 0 x I = 5m*(max(v(te,d) - 0.6, 0)*(1 - v(x)) - max(v(d,te) - 0.6, 0)*v(x))
Cx x 0 1n ic=0
Rx x 0 {}e9"""
OSCILLATING = "Xr te d rram\nB1 x 0 V=v(te)>0.5 ? (v(x)>0.5 ? 0 : 1) : 0"


@pytest.fixture
def load_body(netlist):
    return lambda body, **changes: load_cell(
        "rram-1t1r", netlist(CELL.format(body)), "cell", **SHORT_TRAINS | changes
    )


def test_each_pulse_has_its_own_gate_voltage_in_every_test(load_body):
    check = check_cell(load_body("Xr te d rram", **{"set.gate": 0.8, "reset.gate": 3.2, "read.gate": 2.0}))
    # The compliance current of the square law: kp/2 × W/L × (Vgs − Vt)².
    assert check.cycle.compute_peak_current("set") == pytest.approx(100e-6 * 5 * 0.3**2, rel=0.01)
    assert check.cycle.g_max < 0.9 * measure_cycle(load_body("Xr te d rram")).g_max
    for run in check.runs.values():
        top, bottom, gate = (run.vectors[f"v({node})"] for node in ("top", "bottom", "gate0"))
        for is_active, expected in ((top > 1, 0.8), (bottom > 1, 3.2), (np.isclose(top, 0.05, atol=0), 2.0)):
            assert set(gate[is_active].round(6)) - {0} == {expected}


def test_a_supply_pin_is_held_at_its_voltage(netlist):
    path = netlist(".subckt cell te g be vdd\nB1 te be I=v(te,be)*v(vdd)*1m\n.ends")
    pins = ["top", "gate", "bottom", "supply"]
    cell = load_cell(netlist=path, pins=pins, supply_volts=2.5)
    assert measure_response(cell, []).conductances == pytest.approx(2.5e-3)
    with pytest.raises(InputError, match="supply_volts"):
        load_cell(netlist=path, pins=pins)


def test_a_formed_cell_passes_is_characterised_and_switches_in_an_array(load_body):
    cell = load_body(UNFORMED, **{"form.volts": 3, "form.seconds": 1e-6})
    device = characterise_cell(cell)
    assert device.failed_checks == () and device.g_max > 100 * device.g_min
    assert device.cell.reset.selected.after[0][0][-1] == pytest.approx(device.g_min, rel=0.05)
    history = Cosim(experiment="late-pattern", rows=4, epochs=4).run(cell).history
    assert (history[-1].min(), history[-1].max()) == pytest.approx(device.window, rel=0.05)


@pytest.mark.parametrize(
    ("body", "changes", "cause"),
    [
        ("Xr te d rram goff=5u", {}, "window below the spec: RESET completes"),
        ("Xr te d rram gon=8u", {}, "window below the spec: SET completes"),
        ("Xr te d rram", {"reset.seconds": 1e-7}, "RESET fails"),
        ("Xr te d rram tau=2m x0=0.5", {}, "the pulses are too short; the cell switches with 10 ms"),
        ("Xr te d rram vset=1.5", {}, "the pulses are too weak"),
        ("Xr d te rram", {}, "reversed polarity"),
        ("Xr te d rram\nRleak d be 1meg", {}, "leaky selector: 49.5 nA"),
        ("Xr te d rram\nRleak g be 400meg", {"gate.off_volts": -1}, "leaky selector: 2.5 nA"),
        (UNFORMED, {}, "the cell is not formed"),
        (FADING.format(10), {}, "volatile cell"),
    ],
)
def test_the_diagnosis_names_the_cause(load_body, body, changes, cause):
    assert check_cell(load_body(body, **changes)).cause.startswith(cause)


def test_retention_loss_follows_the_decay_time(load_body):
    cell = load_body(FADING.format(1000), retention_seconds=50)
    assert check_cell(cell).findings["max_retention_loss"].value == pytest.approx(1 - np.exp(-0.05), rel=0.06)


def test_drift_that_is_a_function_of_time_counts_as_retention_loss(load_body):
    body = FADING.format(1e9).replace("100u*v(x)", "100u*v(x)*pow(1 + time, -0.1)")
    result = check_cell(load_body(body, retention_seconds=100)).findings["max_retention_loss"]
    assert result.value == pytest.approx(1 - 101**-0.1, rel=0.05)


def test_gate_edges_that_differ_by_rounding_do_not_stall_a_slow_cell(load_body):
    timing = {"gate.seconds": 12, "read.seconds": 1e-3, "reset.seconds": 1, "reset.edge": 1e-4}
    cell = load_body("Xr te d rram\nCg g d 10f", **timing | {"set.count": 1})
    with patch.object(bench, "simulate", wraps=simulate) as spy:
        stdp = measure_stdp(cell, measure_cycle(cell))
    assert spy.call_count == 2 and stdp.potentiation.min() > 1


def test_read_settling_agrees_with_a_simulated_discharge(load_body):
    cell = load_body("B1 te d I=20u*sinh(v(te,d)/0.1)", **{"read.volts": 0.3, "read.line_farads": 1e-9})
    result = check_cell(cell).findings["max_read_settling"]
    deck = f"line\n{cell.text}\nX1 te g 0 cell\nVg g 0 3\nC1 te 0 1n ic=0.3\n.tran 10n 50u uic\n.end\n"
    vectors = simulate(deck)
    assert result.value == pytest.approx(vectors["time"][np.argmax(vectors["v(te)"] < 0.003)], rel=0.03)
    assert not result.passed


def test_the_iv_sweep_finds_the_thresholds_and_the_nonlinearity(cli, load_body, tmp_path):
    result = cli("cell", "iv", "rram-1t1r", "--set", "vreset=0.9", "--out", tmp_path, "--json")
    sweep = json.loads(result.out)
    assert (sweep["set_threshold"], sweep["reset_threshold"]) == pytest.approx((0.6, -0.9), rel=0.1)
    currents = pd.read_csv(tmp_path / "iv.csv").set_index("ramp")["current"]
    assert currents["SET down"].iloc[-20] > 100 * currents["SET up"].iloc[19] > 0
    sweep = sweep_iv(load_body("B1 te d I=1n*sinh(v(te,d)/0.2)", **{"read.volts": 0.4}))
    assert sweep.nonlinearity["set"] == pytest.approx(np.cosh(1), rel=1e-3)
    assert sweep.set_threshold is None and sweep.reset_threshold is None


@pytest.mark.parametrize("scales", [(1, 1.01), (1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6)])
def test_a_retry_uses_the_netlists_options_and_needs_confirmation(load_body, monkeypatch, scales):
    cell, decks = load_body("R1 te be 1k\n.option gmin=1e-11 reltol=0.1"), []

    def fail_first_run(deck, **options):
        decks.append(deck)
        if len(decks) == 1:
            raise ConvergenceError("Timestep too small")
        vectors = simulate(deck, **options)
        return vectors | {"i(v_sense0)": vectors["i(v_sense0)"] * scales[len(decks) - 2]}

    monkeypatch.setattr(bench, "simulate", fail_first_run)
    monkeypatch.setattr(bench, "_RETRY_SETTINGS", [(50, "itl4=100")] * 5)
    if len(scales) == 2:
        assert measure_response(cell, []).conductances == pytest.approx(1.01e-3)
    else:
        with pytest.raises(bench.BenchError, match="no two settings agree"):
            measure_response(cell, [])
    assert "gmin" not in decks[0] and ".options gmin=1e-11\n" in decks[1]


def test_copies_that_do_not_converge_together_are_simulated_separately(load_body, monkeypatch):
    cell = load_body("Xr te d rram")
    program = bench.PulseProgram(cell.card, 3)
    program.select_copies([1])
    program.add_pulses(cell.card.set)
    program.select_copies()
    program.add_read()
    expected = bench.run_program(cell, program).conductances

    def fail_with_copies(deck, **options):
        if "xcell1" in deck:
            raise ConvergenceError("Timestep too small")
        return simulate(deck, **options)

    monkeypatch.setattr(bench, "simulate", fail_with_copies)
    np.testing.assert_allclose(bench.run_program(cell, program).conductances, expected, rtol=0.01)
    assert expected[0, 1] > 50 * expected[0, 0]


def test_a_restored_run_is_retried_with_the_netlists_options(load_body, monkeypatch):
    cell, run_transient = load_body("Xr te d rram\n.option method=gear"), Session.run_transient

    def fail_without_gear(session, *arguments):
        if "gear" not in (session._directory / "deck.cir").read_text():
            raise ConvergenceError("Timestep too small")
        return run_transient(session, *arguments)

    with Simulator(cell, 1, can_restore=True) as simulator:
        state, _ = simulator.apply_pulses(None, cell.card.set, 2)
        _, expected = simulator.apply_pulses(state, cell.card.reset.replace(seconds=2e-7), 1)
        monkeypatch.setattr(Session, "run_transient", fail_without_gear)
        _, retried = simulator.apply_pulses(state, cell.card.reset.replace(seconds=2e-7), 1)
    assert retried == pytest.approx(expected, rel=0.02)


def test_a_run_that_never_converges_leaves_its_deck(cli, netlist, tmp_path):
    path, out = netlist(CELL.format(OSCILLATING)), tmp_path / "out"
    result = cli("cell", "check", "rram-1t1r", "--netlist", path, "--subckt", "cell", "--out", out)
    assert result.status == 2 and "in the cycle test" in result.err and "cycle.cir" in result.err
    assert json.loads((out / "check.json").read_text())["failed_test"] == "cycle"
    process = subprocess.run([find_ngspice(), "-n", "-b", out / "cycle.cir"], capture_output=True, text=True)
    assert "too small" in process.stdout + process.stderr


def test_a_timeout_stops_a_sweep_which_then_resumes_and_draws_every_spec(
    load_body, skip_retention, monkeypatch, tmp_path
):
    cell, grid = load_body("Xr te d rram"), {"temperature_c": [27, 50], "reset.volts": [0.5, 1.6]}

    def time_out_when_hot(deck, **options):
        if "temp=50" in deck and options["timeout"] == 30:
            raise make_timeout_error(30)
        return simulate(deck, **options)

    figures = []
    monkeypatch.setattr(bench, "simulate", time_out_when_hot)
    monkeypatch.setattr(cell_figures, "write_figure", lambda figure, path: figures.append(figure))
    with pytest.raises(ResourceError, match="larger time_limit"):
        cell_yield.sweep_cell(cell, grid, out=tmp_path / "out")
    result = cell_yield.sweep_cell(cell.replace(time_limit=60), grid, out=tmp_path / "out")
    assert result.table["passed"].tolist() == [False, True, False, True]
    image = figures[0].axes[0].images[0].get_array()
    assert image.shape == (1 + len(MEASUREMENTS), 4) and image[0].tolist() == [-1, 1, -1, 1]
    cell_figures.plot_margins(result.table, ["reset.volts"], result.labels, tmp_path)
    assert len(figures[1].axes[0].lines) == len(MEASUREMENTS)


def test_tune_finds_polarity_and_width_and_writes_a_card_that_passes(cli, netlist, tmp_path, monkeypatch):
    monkeypatch.setattr("memsyn.spice.tune._EVALUATION_COUNT", 15)
    path, card = netlist(CELL.format("Xr d te rram vset=0.9 tau=50n")), tmp_path / "cards" / "tuned.toml"
    options = [
        "--set=set.count=2",
        "--limit=min_seconds=100n",
        "--limit=max_seconds=1u",
        "--limit=max_volts=2",
    ]
    result = cli("cell", "tune", "--netlist", path, "--subckt", "cell", *options, "--out", card)
    assert result.status == 0 and (card.parent / "tuned-shmoo.png").exists()
    cell = load_cell(card)
    assert (cell.card.set.pin, cell.card.reset.pin) == ("bottom", "top") and check_cell(cell).passed
    for pulse in (cell.card.set, cell.card.reset):
        assert pulse.volts <= 2 and 1e-7 <= pulse.seconds <= 1e-6
    assert "exists" in cli("cell", "tune", "--out", card).err


def test_tune_starts_from_the_cards_own_pulses(load_body, skip_retention, monkeypatch):
    monkeypatch.setattr("memsyn.spice.tune._Search.scan_range", lambda *_: [])
    monkeypatch.setattr("memsyn.spice.tune._Search.find_starting_points", lambda *_: None)
    monkeypatch.setattr("memsyn.spice.tune._EVALUATION_COUNT", 1)
    assert tune_cell(load_body("Xr te d rram"), min_seconds=1e-6, max_seconds=2e-6).check.passed


def test_tune_stops_at_its_timeout(cli, netlist, tmp_path, children):
    # Above 0.3 V a 1 THz source forces tiny time steps, so a read finishes but a scan does not.
    path = netlist(
        CELL.format("R1 te d 10k\nB1 0 x I=(v(te,be)**2>0.09)*sin(6e12*time)\nC1 x 0 1p\nR2 x 0 1")
    )
    options = "--subckt=cell", "--limit=timeout=3", "--limit=min_seconds=1m", "--out", tmp_path / "tuned.toml"
    start = time.monotonic()
    result = cli("cell", "tune", "--netlist", path, *options)
    assert time.monotonic() - start < 30 and all(child.returncode is not None for child in children)
    assert result.status == 1 and "within timeout = 3 s" in result.out and "--limit timeout=" in result.out


def test_tune_writes_no_card_for_a_resistor(cli, netlist, tmp_path):
    path, card = netlist(CELL.format("R1 te d 10k")), tmp_path / "tuned.toml"
    result = cli("cell", "tune", "--netlist", path, "--subckt=cell", "--limit=max_seconds=10n", "--out", card)
    assert result.status == 1 and "no pulses" in result.out and not card.exists()
    assert "max_volts" in cli("cell", "tune", "--limit=max_volt=1", "--out", tmp_path / "other.toml").err
