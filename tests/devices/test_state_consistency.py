"""Drift, relaxation and pulses act on a cell's programmed state, not its target."""

import numpy as np
import pytest

from memsyn import MemsynError, load_device
from memsyn.devices.array import DeviceArray, WriteVerify
from memsyn.devices.device import Device
from memsyn.devices.pulsed import PulsedArray

CELL_COUNT = 20_000
ALL_CELLS = np.ones(CELL_COUNT, bool)


@pytest.mark.parametrize("variation", [{"sigma": 0.3}, {"spread": 30}])
def test_drift_exponent_depends_on_the_programmed_conductance(variation):
    cells = DeviceArray(load_device("pcm", **variation), np.zeros(CELL_COUNT), seed=0)
    exponents = cells.sample_drift_exponents()
    # aihwkit's mean exponent is 0.1 at 0 S, and 0.049 above a fifth of g_max.
    assert exponents[cells.programmed > 6e-6].mean() == pytest.approx(0.049, abs=0.002)
    assert exponents[cells.programmed == 0].mean() == pytest.approx(0.1, abs=0.003)


@pytest.mark.parametrize("correlation", [0, 0.3, 0.9])
def test_write_verify_leaves_only_the_uncorrelated_part_of_the_later_spread(correlation):
    levels = {"means": [10e-6, 40e-6], "sigmas": [1e-6, 1e-6]}
    later = [levels | {"time": 100, "correlation": correlation}]
    device = Device(
        name="fitted",
        g_min=10e-6,
        g_max=40e-6,
        statistics={"model": "measured", "max_time": 100, "later": later} | levels,
    )
    unverified, verified = (
        DeviceArray(device, np.full(CELL_COUNT, 40e-6), 0, verify).read(100).std()
        for verify in (None, WriteVerify(0.002, 200))
    )
    assert unverified == pytest.approx(1e-6, rel=0.03)
    assert verified == pytest.approx(1e-6 * np.sqrt(1 - correlation**2), rel=0.03)


def test_verified_reram_cells_keep_the_rank_of_their_last_write():
    cells = DeviceArray(load_device("reram"), np.full(CELL_COUNT, 20e-6), 0, WriteVerify(0.01, 100))
    assert np.corrcoef(cells.programmed, cells.read(86_400))[0, 1] > 0.999


def test_a_hundred_sets_saturate_as_in_the_cited_model():
    scale, rng = 25e-6 / (0.880 / 0.084), np.random.default_rng(0)
    cells = PulsedArray(load_device("pcm", cell_to_cell=False), np.full(CELL_COUNT, 0.1 * scale), 0)
    expected = np.full(CELL_COUNT, 0.1)  # µS, before rescaling
    for pulse in range(1, 101):
        cells.pulse(ALL_CELLS, is_set=True)
        early = np.exp(-pulse / 2.6)
        step = rng.normal(0.880 - 0.084 * expected + 1.40 * early, 0.260 + 0.091 * expected + 2.15 * early)
        expected = np.clip(expected + step, 0.1, 12)
    assert cells.programmed.mean() == pytest.approx(scale * expected.mean(), rel=0.01)
    assert cells.programmed.std() == pytest.approx(scale * expected.std(), rel=0.03)


@pytest.mark.parametrize("card", ["pcm-1t1r", "pcm"])
@pytest.mark.parametrize("window", [(9e-5, 1e-4), (0, 5e-6), (1e-6, 1e-3)])
def test_pulses_span_an_overridden_window(card, window):
    changes = {"g_min": window[0], "g_max": window[1], "spread": 0}
    device = load_device(card, **changes)
    assert device == load_device(card).replace(**changes)
    cells, tolerance = PulsedArray(device, np.full(1, window[0]), 0), 0.02 * (window[1] - window[0])
    for is_set, expected in ((True, window[1]), (False, window[0])):
        for _ in range(100):
            cells.pulse(np.ones(1, bool), is_set=is_set)
        assert cells.programmed[0] == pytest.approx(expected, abs=tolerance)


def test_a_card_file_whose_pulse_table_contradicts_its_window_cannot_be_pulsed(tmp_path):
    path = tmp_path / "edited.toml"
    path.write_text(load_device("pcm-1t1r").to_toml().replace("g_min = 1.022e-07", "g_min = 9e-05"))
    with pytest.raises(MemsynError, match=r"g_min = 9e-05 .* between 1\.022e-07 and"):
        PulsedArray(load_device(path), np.zeros(1), 0)


def test_read_noise_does_not_diverge_above_the_window():
    cells = DeviceArray(load_device("hermes", programming_noise=False), np.full(CELL_COUNT, 3 * 10.35e-6), 0)
    relative_deviation = cells.read().std() / cells.programmed.mean()
    assert relative_deviation == pytest.approx(cells.compute_read_noise().mean(), rel=0.03)
    assert relative_deviation < 0.2
