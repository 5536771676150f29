"""Cell sweeps resume and extend through the same journal as network sweeps."""

import json

import pandas as pd
import pytest
from filelock import FileLock
from matplotlib.figure import Figure

import memsyn
from memsyn.errors import OutputError, ResourceError
from memsyn.experiments import cell_yield
from memsyn.spice.check import SpecResult


class VoltageCheck:
    """Replaces the ngspice benches: a cell passes if its gate voltage is at most 3 V."""

    def __init__(self, cell):
        result = SpecResult("max_selector_volts", "selector stress", cell.card.gate.volts, 3.0, "V")
        self.findings, self.passed = {result.spec: result}, result.passed
        self.cause = None if result.passed else "selector stress"


@pytest.fixture
def checked_cells(monkeypatch):
    """The cells checked so far."""
    cells = []
    monkeypatch.setattr(cell_yield, "check_cell", lambda cell: cells.append(cell) or VoltageCheck(cell))
    monkeypatch.setattr(cell_yield, "measure_cycle", lambda cell: None)
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, dpi: path.touch())
    return cells


def run_sweep(out, trials=3, **options):
    sweep, vary = {"temperature_c": [27, 30]}, {"gate.volts": 0.5}
    return memsyn.sweep_cell("rram-1t1r", sweep, vary, trials=trials, out=out, **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_an_interrupted_sweep_simulates_only_the_missing_cells(checked_cells, monkeypatch, tmp_path):
    def fail_at_second_point(cell):
        if cell.card.temperature_c == 30:
            raise ResourceError("killed")
        return VoltageCheck(cell)

    with monkeypatch.context() as patch, pytest.raises(ResourceError):
        patch.setattr(cell_yield, "check_cell", fail_at_second_point)
        run_sweep(tmp_path / "resumed")
    assert set(read_files(tmp_path / "resumed")) == {"run.json", "trials.jsonl"}
    resumed = run_sweep(tmp_path / "resumed")
    assert [cell.card.temperature_c for cell in checked_cells] == [30, 30, 30]
    pd.testing.assert_frame_equal(resumed.table, run_sweep(tmp_path / "uninterrupted").table)
    assert read_files(tmp_path / "resumed") == read_files(tmp_path / "uninterrupted")


def test_more_trials_extend_a_sweep_and_fewer_keep_it(checked_cells, tmp_path):
    run_sweep(tmp_path, trials=2)
    checked_cells.clear()
    extended = run_sweep(tmp_path, trials=5)
    assert len(checked_cells) == 2 * 3
    pd.testing.assert_frame_equal(extended.table, run_sweep(None, trials=5).table)
    assert 0 < extended.pass_fraction < 1
    assert repr(extended) == (
        f"CellSweep(keys=['temperature_c', 'gate.volts'], cells=10, pass_fraction={extended.pass_fraction})"
    )
    before = read_files(tmp_path)
    assert json.loads(before["run.json"])["trials"] == 5
    assert len(run_sweep(tmp_path, trials=1).table) == 10 and read_files(tmp_path) == before


@pytest.mark.parametrize("change", ["seed", "relative", "code", "ngspice"])
def test_a_different_sweep_needs_overwrite_and_reuses_no_cell(checked_cells, monkeypatch, tmp_path, change):
    run_sweep(tmp_path)
    before = read_files(tmp_path)
    options = {"seed": {"seed": 1}, "relative": {"relative": ["gate.volts"]}}.get(change, {})
    if change == "code":
        monkeypatch.setattr("memsyn.spice.cell.compute_code_fingerprint", lambda: "edited")
    if change == "ngspice":
        monkeypatch.setattr(cell_yield, "get_ngspice_version", lambda: "1")
    with pytest.raises(OutputError, match=r"different study.*--overwrite"):
        run_sweep(tmp_path, **options)
    assert read_files(tmp_path) == before
    checked_cells.clear()
    run_sweep(tmp_path, trials=2, overwrite=True, **options)
    assert len(checked_cells) == 4 and (tmp_path / "trials.jsonl").read_text().count("\n") == 4


def test_overwrite_keeps_the_old_results_if_no_cell_finishes(checked_cells, monkeypatch, tmp_path):
    def raise_error(cell):
        raise ResourceError("killed")

    run_sweep(tmp_path)
    before = read_files(tmp_path)
    monkeypatch.setattr(cell_yield, "check_cell", raise_error)
    with pytest.raises(ResourceError):
        run_sweep(tmp_path, seed=1, overwrite=True)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    "command",
    [
        "cell check",
        "cell check --sweep w=1u",
        "cosim three-patterns --engine fast",
        "reproduce hybrid-figure-7 --quick",
    ],
)
def test_every_command_refuses_a_locked_directory(cli, tmp_path, command):
    with FileLock(tmp_path / ".lock"):
        result = cli(*command.split(), "--out", tmp_path)
    assert result.status == 2 and "another memsyn" in result.err


@pytest.mark.parametrize("name", ["run.json", "trials.jsonl", "results.csv", "margins.pdf"])
def test_a_users_file_is_replaced_only_with_overwrite(checked_cells, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(OutputError, match=rf"{name} exists.*--overwrite"):
        run_sweep(tmp_path)
    assert read_files(tmp_path) == {name: b"mine"} and not checked_cells
    run_sweep(tmp_path, overwrite=True)
    assert b"mine" not in (tmp_path / name).read_bytes()


def test_a_key_that_is_swept_and_varied_labels_each_point_with_its_nominal_value():
    widths = [1.25e-6, 1.5e-6]
    result = memsyn.sweep_cell("pcm-1t1r", {"w": widths}, {"w": 0.05}, relative=["w"])
    assert [point["settings"]["w"] for point in result.points()] == result.table.w_nominal.tolist() == widths
    assert (result.table.w != widths).all()
    with pytest.raises(memsyn.InputError, match="sweeping w would have no effect"):
        memsyn.sweep_cell("pcm-1t1r", {"w": widths}, {"w": widths})
