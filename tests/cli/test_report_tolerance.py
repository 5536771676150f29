"""`memsyn report` redraws a tolerance search with the answer that was stored."""

import json
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from sweeps.toy import DATA, Toy

import memsyn
from memsyn.sweeps.experiment import TrialResult

FIXTURES = Path(__file__).parents[1] / "formats" / "format-1"


class AdcDependent(Toy):
    failing_bits: tuple[int, ...]

    def run_trial(self, data, trained, chip):
        return TrialResult([{"accuracy": 0.5 if chip.circuit.adc_bits in self.failing_bits else 0.9}], {})


@pytest.fixture
def stored_directory(tmp_path):
    return shutil.copytree(FIXTURES / "tolerance", tmp_path / "tolerance")


@pytest.fixture
def skip_rendering(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, dpi: path.touch())


def test_format_1_results_are_redrawn_as_stored(cli, stored_directory):
    assert cli("report", stored_directory).status == 0
    page = (stored_directory / "report.html").read_text()
    assert "fewer than 50% of chips reach 50%, even at sigma 0." in page
    assert "no value is proved safe, and sigma 0 fails (6 chips, 16 trials, seed 0)" in page
    assert "omits the variance between trainings" in page
    assert (stored_directory / "tolerance.png").read_bytes().startswith(b"\x89PNG")
    for path in (FIXTURES / "tolerance").iterdir():
        assert (stored_directory / path.name).read_bytes() == path.read_bytes()


def test_a_stored_answer_is_not_computed_again(cli, stored_directory, skip_rendering):
    run = json.loads((stored_directory / "run.json").read_bytes())
    run["answer"] |= {"limit": 0.1, "interval": [0, 0.5]}
    (stored_directory / "run.json").write_text(json.dumps(run))
    assert cli("report", stored_directory).status == 0
    page = (stored_directory / "report.html").read_text()
    assert "as far as sigma 0.1." in page and "sigma 0 is safe, and sigma 0.5 fails" in page


@pytest.mark.parametrize("failing_bits", [(2,), (8, 4, 2), (8, 2)])
def test_a_redrawn_page_equals_the_original(cli, tmp_path, skip_rendering, failing_bits):
    options = {"target": 0.8, "chip_yield": 0.5, "values": [None, 8, 4, 2], "trials": 6, "out": tmp_path}
    memsyn.tolerance(AdcDependent(failing_bits=failing_bits), DATA, "adc_bits", **options)
    expected = (tmp_path / "report.html").read_text()
    (tmp_path / "report.html").write_text("outdated")
    assert cli("report", tmp_path).status == 0
    assert (tmp_path / "report.html").read_text() == expected
    assert "adc_bits none" in expected or failing_bits == (2,)


def test_overlaid_incomplete_and_unfinished_searches_are_refused(cli, stored_directory, tmp_path):
    def get_error(*arguments):
        result = cli("report", stored_directory, *arguments)
        assert result.status == 2
        return result.err

    assert "holds no sweep of a network" in get_error(FIXTURES / "sweep", "--out", tmp_path / "overlay")
    (stored_directory / "trials.jsonl").unlink()
    assert "holds 0 of 16 trials" in get_error()
    run = json.loads((stored_directory / "run.json").read_bytes())
    del run["answer"]
    (stored_directory / "run.json").write_text(json.dumps(run))
    assert "not finished" in get_error()
