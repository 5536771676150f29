"""What a netlist does in ngspice reaches its device card, and from there the fast engine."""

import json
import re
from functools import cache

import numpy as np
import pytest

import memsyn
from memsyn.crossbar.synapses import FastArray
from memsyn.errors import InputError
from memsyn.experiments.cosim import Cosim
from memsyn.networks.hybrid.designs import DESIGNS
from memsyn.networks.hybrid.equalizer import build_arbitrary_codebook
from memsyn.networks.hybrid.pattern_store import PatternStore
from memsyn.networks.hybrid.wta import create_neurons, present_patterns
from memsyn.spice.synapses import SpiceArray

# A bipolar cell with a resistor across its selector, whose filament dissolves with a time constant.
NETLIST = """
.include selector.sub
.subckt cell te g be shunt=1e12 lifetime=1e20 sigma=0
.param gon={100u*agauss(1, sigma, 1)}
Bcell te d I=v(te,d)*(0.5u + gon*v(x))
Bx 0 x I=5m*(max(v(te,d)-0.6, 0)*(1-v(x)) - max(v(d,te)-0.6, 0)*v(x)) - 1n*v(x)/lifetime
Cx x 0 1n ic=0
Xsel d g be selector w=2.5u
Rshunt d be {shunt}
.ends
"""
FEW_PULSES = {"set.count": 6, "set.seconds": 250e-9, "reset.count": 3}
SYNAPSE = memsyn.load_device("pcm-1t1r")


@pytest.fixture(scope="module")
def load_cell(tmp_path_factory):
    directory = tmp_path_factory.mktemp("netlists")
    (directory / "random.sp").write_text(NETLIST)
    (directory / "cell.sp").write_text(NETLIST.replace("agauss(1, sigma, 1)", "1"))
    return lambda **changes: memsyn.load_cell(
        "rram-1t1r", directory / ("random.sp" if "sigma" in changes else "cell.sp"), **FEW_PULSES | changes
    )


@pytest.fixture(scope="module")
def characterise(load_cell):
    return cache(lambda **changes: memsyn.characterise_cell(load_cell(**changes)))


def measure_accuracy(device, time=0.0, **circuit):
    """The accuracy of a WTA layer on four noisy dual-rail codes, labelled at time 0."""
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=600)
    bits = (rng.random((4, 32)) < 0.5)[labels] ^ (rng.random((600, 32)) < 0.1)
    patterns = np.hstack([bits, ~bits])
    array = FastArray(device, np.full((128, 12), device.g_min), 0, memsyn.load_circuit(**circuit))
    config = DESIGNS["wide"].build_stdp_config(device, 32)
    present_patterns(array, config, create_neurons(12, recruited=False), patterns, rng)
    votes = np.zeros((12, 4))
    np.add.at(votes, (array.read_lines(patterns)[0].argmax(axis=1), labels), 1)
    return np.mean(votes.argmax(axis=1)[array.read_lines(patterns, time)[0].argmax(axis=1)] == labels)


def measure_store_errors(device, time=0.0, **circuit):
    words = build_arbitrary_codebook(7)[:64]
    store = PatternStore(words, device, memsyn.load_circuit(**circuit), seed=0)
    return np.mean(store.read(np.arange(64), lambda rows, table: table[rows], time)[0] != words)


def assert_close(actual, expected, key=""):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            assert_close(actual[name], expected[name], name)
    elif isinstance(expected, float) or (isinstance(expected, tuple) and expected):
        np.testing.assert_allclose(actual, expected, rtol=0.05, atol=5e-8 * ("sigma" in key), err_msg=key)
    else:
        assert actual == expected, key


def test_the_default_synapse_card_is_up_to_date(full_load_table):
    """Regenerate it with `memsyn cell characterise --out devices/pcm-1t1r.toml --overwrite`."""
    generated = memsyn.characterise_cell("pcm-1t1r")
    assert_close(generated.model_dump(), SYNAPSE.model_dump())
    assert generated.failed_checks == generated.missing_characteristics == ()


def test_the_command_writes_the_levels_and_the_failed_check(cli, tmp_path):
    path = tmp_path / "rram.toml"
    command = "cell", "characterise", "rram-1t1r", "--set", "goff=9u", "--set", "set.count=8", "--out", path
    result = cli(*command, "--levels", 8)
    assert result.status == 0 and "FAILS" in result.out and "exists" in cli(*command).err
    device = memsyn.load_device(path)
    assert device.name == "rram"
    assert any("min_window" in sentence for sentence in device.failed_checks)
    spacing = (device.g_max - device.g_min) / 7
    np.testing.assert_allclose(device.levels, np.linspace(*device.window, 8), atol=spacing / 4)
    assert all(0 < sigma < spacing / 2 for sigma in device.statistics.sigmas)
    assert set(device.replace(levels=4).levels) < set(device.levels)
    for levels in (9, "continuous", [device.g_min, 1.1 * device.g_min]):
        with pytest.raises(InputError, match="programmed to 8 levels"):
            device.replace(levels=levels)


def test_a_cell_that_does_not_switch_is_refused(load_cell):
    with pytest.raises(InputError, match="does not switch"):
        memsyn.characterise_cell(load_cell(**{"set.volts": 0.5}))


@pytest.mark.parametrize("options", [{"levels": 1}, {"levels": 65}, {"levels": 2.5}, {"program_by": "gate"}])
def test_invalid_level_options_are_refused(options):
    with pytest.raises(InputError, match="levels"):
        memsyn.characterise_cell("rram-1t1r", **options)


def test_the_spread_and_the_gate_programmed_levels_come_from_netlist_draws(load_cell, monkeypatch):
    monkeypatch.setattr("memsyn.spice.population.DRAW_COUNT", 6)
    cell = load_cell(sigma=0.2)
    device = memsyn.characterise_cell(cell, 3, program_by="gate")
    texts = (cell.draw(0, trial).text for trial in range(6))
    samples = np.array([float(re.search(r"/\(1\)\*\((.*?)\)", text)[1]) for text in texts])
    g_max = 1 / (1 / (100e-6 * (1 + 0.2 * samples)) + 400)  # in series with the selector
    assert device.pulse.cell_spread == pytest.approx(g_max.std(ddof=1) / g_max.mean(), rel=0.05)
    assert "draws" in device.sources["cell_spread"]
    _, verified, unverified = np.divide(device.statistics.sigmas, device.levels)
    assert verified < unverified and device.levels[1] == pytest.approx(np.mean(device.window), rel=0.2)


def test_draws_that_do_not_switch_become_stuck_cells_and_a_failed_check(netlist):
    # The RESET threshold is 0.6 V or, beyond the pulse, 2.6 V.
    text = ".include cell_rram.sub\n.subckt cell te g be\nXr te d rram vreset={0.6 + max(limit(0, 2), 0)}\n"
    text += "Xs d g be selector w=2.5u\n.ends"
    cell = memsyn.load_cell("rram-1t1r", netlist(text), "cell", **FEW_PULSES)
    device = memsyn.characterise_cell(cell)
    stuck_count = sum("(1)" in cell.draw(0, trial).text.split("vreset={")[1] for trial in range(24))
    assert 0 < stuck_count < 24 and device.stuck_low == 0
    assert device.stuck_high == pytest.approx(stuck_count / 24, rel=1e-3)
    assert f"min_window = 100 in {stuck_count} of 24 draws" in device.failed_checks[0]
    assert measure_store_errors(device) > 0.1


def test_the_states_of_a_cell_with_an_incomplete_reset_are_those_of_a_cycled_cell(load_cell):
    cell = load_cell(**{"reset.seconds": 1e-7, "reset.count": 2})
    device = memsyn.characterise_cell(cell)
    assert device.g_min > 10e-6  # a new cell has 0.5 µS
    expected = np.interp(device.cell.states, device.pulse.conductances, device.pulse.after_set)
    np.testing.assert_allclose(device.cell.set.selected.after[0][0], expected, rtol=0.02)
    with SpiceArray(cell, np.zeros((1, 1), bool)) as array:
        assert array.conductances.item() == pytest.approx(device.g_min, rel=0.02)


def test_each_cell_of_a_drawn_array_has_its_own_mismatch(load_cell):
    with SpiceArray(load_cell(sigma=0.2).draw(0, 0, 6), np.ones((6, 1), bool)) as array:
        assert 0.05 < np.log(array.conductances).std() < 0.4


def test_a_leaky_selector_adds_the_same_current_and_disturb_in_both_engines(load_cell, characterise):
    device, is_set = characterise(shunt=5e3).replace(spread=0), np.ones((4, 1), bool)
    rows, no_rows = np.arange(4) == 0, np.zeros(4, bool)
    fast = FastArray(device, is_set * device.g_max, 0)
    with SpiceArray(load_cell(shunt=5e3), is_set) as spice:
        assert spice.read_currents(no_rows)[0] > 2 * device.g_max
        np.testing.assert_allclose(fast.read_currents(rows), spice.read_currents(rows), rtol=0.01)
        np.testing.assert_allclose(fast.read_lines(rows[None])[0][0], spice.read_currents(rows), rtol=0.01)
        for array in (fast, spice):
            array.pulse(0, no_rows, rows)
        assert (spice.conductances < device.g_max / 2).all()
        np.testing.assert_allclose(fast.conductances, spice.conductances, rtol=0.02)


def test_a_shorted_selector_ruins_the_layer_the_store_and_the_cosimulation(characterise):
    good, shorted = characterise(lifetime=20), characterise(shunt=1)
    assert measure_accuracy(good) > 0.95 and measure_accuracy(shorted) < 0.4
    assert measure_store_errors(good) == 0 and measure_store_errors(shorted) > 0.2
    assert Cosim(experiment="late-pattern").run(shorted).learned == [None] * 3
    assert "shorted selector" in shorted.failed_checks[0]


def test_retention_follows_the_closed_form_and_ruins_the_network(characterise):
    device = characterise(lifetime=20)
    array = FastArray(device.replace(spread=0), np.full((1, 1), device.g_max), 0)
    for time in (1, 10, 31.6):
        conductance = array.read_lines(np.ones((1, 1), bool), time)[0].item()
        assert conductance == pytest.approx(0.5e-6 + device.g_max * np.exp(-time / 20), rel=0.05)
    assert measure_accuracy(device, 1) > 0.95 and measure_accuracy(device, 3e7) < 0.4
    assert measure_store_errors(device, 3e7) > 0.2


def test_a_volatile_cell_forgets_between_presentations_in_both_engines(load_cell, characterise):
    setup = Cosim(experiment="late-pattern", rows=4, epochs=4)
    for synapse in (load_cell(lifetime=1e-3), characterise(lifetime=1e-3)):
        history = setup.run(synapse).history
        assert history[0].max() > 50e-6 and history[-1].max() < 1e-6


def test_an_early_drop_is_not_repeated_by_reads_or_by_time_steps(netlist):
    # A second state, which a SET also fills, carries 12% of the conductance and decays in 1 ms.
    text = NETLIST.replace("agauss(1, sigma, 1)", "1").replace("gon*v(x)", "gon*v(x)*(0.88 + 0.12*v(y))")
    text = text.replace("Cx x", "By 0 y I=20m*max(v(te,d)-0.6, 0)*(1-v(y)) - 1u*v(y)\nCy y 0 1n ic=0\nCx x")
    device = memsyn.characterise_cell(memsyn.load_cell("rram-1t1r", netlist(text), **FEW_PULSES))
    assert device.cell.read_disturb.after == (device.cell.states,)
    array, spikes = FastArray(device.replace(spread=0), np.full((2, 1), device.g_max), 0), np.arange(2) == 0
    for _ in range(2):
        for _ in range(50):
            array.read_currents(spikes)
            array.advance_time(0.01, spikes)
        np.testing.assert_allclose(array.conductances, 0.885 * device.g_max, rtol=0.015)
        for _ in range(6):
            array.pulse(0, np.ones(2, bool), np.zeros(2, bool))


def test_read_disturb_acts_in_learning_and_in_inference(characterise):
    device = characterise(lifetime=20)
    saturating = {"times": [1e-5], "after": [[device.g_max] * len(device.cell.states)]}
    disturbed = device.replace(spread=0, **{"cell.read_disturb": saturating})
    array, spikes = FastArray(disturbed, np.full((2, 1), device.g_min), 0), np.array([True, False])
    array.read_currents(spikes)  # 100 ns, a hundredth of the time to saturation
    expected = [device.g_min + (device.g_max - device.g_min) / 100, device.g_min]
    np.testing.assert_allclose(array.conductances[:, 0], expected, rtol=1e-3)
    assert measure_accuracy(disturbed) < 0.4 and measure_store_errors(disturbed, read_seconds=1e-3) > 0.2


@pytest.mark.parametrize(
    "scheme", [{}, {"write_drivers": 2}, {"write_rows": 2, "rows": 6}, {"column_ohms": 0, "driver_ohms": 150}]
)
def test_both_engines_deliver_the_same_pulses_through_the_lines(scheme):
    circuit = memsyn.load_circuit(**{"row_ohms": 12, "column_ohms": 12} | scheme)
    device, is_set = SYNAPSE.replace(spread=0), np.arange(8)[:, None] % 4 > 0
    initial, rows = np.where(is_set, device.g_max, device.g_min), is_set[:, 0]
    fast, unloaded = FastArray(device, initial, 0, circuit), FastArray(device, initial, 0)
    with SpiceArray(memsyn.load_cell(), is_set, circuit) as spice:
        np.testing.assert_allclose(fast.read_currents(rows), spice.read_currents(rows), rtol=0.005)
        for array in (fast, unloaded, spice):
            array.pulse(0, ~rows, rows)
        # Just short of melting a RESET has no effect, and the table cannot resolve that discontinuity.
        actual, without_lines, expected = (
            np.minimum(array.conductances, device.g_max / 6) for array in (fast, unloaded, spice)
        )
        np.testing.assert_allclose(actual, expected, rtol=0.3, atol=device.g_min)
        assert not np.allclose(without_lines, expected, rtol=0.3, atol=device.g_min)
        assert fast.write_seconds == pytest.approx(spice.write_seconds)


def test_long_lines_ruin_writes_unless_few_rows_are_selected():
    lines = {"rows": 128, "row_ohms": 1, "column_ohms": 1}
    limited = lines | {"write_rows": 2, "write_drivers": 2}
    rows, fractions = np.arange(128) % 5 == 0, []
    for settings in (lines, limited):
        array = FastArray(SYNAPSE, np.full((128, 1), SYNAPSE.g_max), 0, memsyn.load_circuit(**settings))
        array.pulse(0, np.zeros(128, bool), rows)
        fractions.append(np.mean(array.conductances[rows] < 5e-6))
    assert fractions[0] < 0.2 and fractions[1] == 1
    assert array.write_seconds == pytest.approx(13 * 50e-9)
    assert measure_accuracy(SYNAPSE, sense_ohms=100, write_rows=1) > 0.95
    assert measure_accuracy(SYNAPSE, sense_ohms=100) < 0.7
    assert measure_store_errors(SYNAPSE, row_ohms=15, column_ohms=15) > 0.1
    assert measure_store_errors(SYNAPSE.replace(cell=None), row_ohms=15, column_ohms=15) == 0


def test_the_default_cell_passes_on_tile_128_only_with_its_write_scheme(cli, tmp_path):
    result = cli("cell", "check", "--circuit", "tile-128")
    assert result.status == 0 and "worst position of circuit tile-128" in result.out
    path = tmp_path / "tile.toml"
    path.write_text(memsyn.load_circuit("tile-128", write_rows=1, write_drivers=1).to_toml())
    summary = json.loads(cli("cell", "check", "--circuit", path, "--json").out)
    assert not summary["passed"] and "RESET" in summary["cause"]
    path.write_text("format = 1\nrow_ohms = 1")
    assert "needs `rows`" in cli("cell", "check", "--circuit", path).err


def test_overriding_the_window_rescales_the_cell_table():
    narrow = SYNAPSE.replace(g_min=50e-6)
    assert narrow.cell.states[0] == pytest.approx(50e-6, rel=1e-3) == narrow.cell.levels[0]
    assert np.min(narrow.cell.reset.selected.after) > 49e-6
