"""No writer replaces a user's file, and stored results belong to the code that made them."""

import json
import re
import time

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sweeps.toy import DATA, Toy

import memsyn
from memsyn.experiments import cosim
from memsyn.papers import reproduce
from memsyn.papers.item import PaperItem
from memsyn.spice import cell


def make_figure(text):
    figure = Figure(figsize=(1, 1))
    figure.text(0, 0, text)
    return figure


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["voltages.png", "voltages.pdf"])
def test_plot_voltages_keeps_either_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    nodes = memsyn.solve_voltages(np.full((2, 2), 1e-5), [0.1, 0.1], 1)
    with pytest.raises(memsyn.MemsynError, match=f"{name} exists"):
        memsyn.plot_voltages(nodes, tmp_path / "voltages.png")
    assert read_files(tmp_path) == {name: b"mine"}


def test_save_figure_replaces_a_different_figure_only_on_request(tmp_path, monkeypatch):
    for epoch in ("0", "1000"):  # the PDF's timestamp is no difference
        monkeypatch.setenv("SOURCE_DATE_EPOCH", epoch)
        path = memsyn.save_figure(make_figure("a"), str(tmp_path / "figure"))
    before = read_files(tmp_path)
    with pytest.raises(memsyn.MemsynError, match="overwrite"):
        memsyn.save_figure(make_figure("b"), path)
    assert read_files(tmp_path) == before
    memsyn.save_figure(make_figure("b"), path, overwrite=True)
    assert path.read_bytes() != before["figure.png"]


def test_a_dot_in_a_figure_name_is_kept(tmp_path):
    for name in ("sigma_0.1", "sigma_0.2.pdf"):
        memsyn.save_figure(make_figure(name), tmp_path / name)
    assert set(read_files(tmp_path)) == {"sigma_0.1.png", "sigma_0.1.pdf", "sigma_0.2.png", "sigma_0.2.pdf"}


def test_a_first_report_keeps_the_users_figure(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, dpi: path.write_text(str(time.time_ns())))
    memsyn.sweep(Toy(), DATA, trials=1, out=tmp_path, report=False)
    (tmp_path / "confusion.pdf").write_text("mine")
    before = read_files(tmp_path)
    assert cli("report", tmp_path).status == 2
    assert read_files(tmp_path) == before
    assert cli("report", tmp_path, "--overwrite").status == 0
    assert cli("report", tmp_path).status == 0


@pytest.fixture
def item_calls(monkeypatch):
    """Replaces every item of `reproduce` with an instant one, and lists the calls."""
    calls = []

    def build_item(directory, quick):
        calls.append(directory)
        return PaperItem("title", pd.DataFrame({"ours": [0.5]}), [])

    monkeypatch.setattr(reproduce, "ITEMS", dict.fromkeys(reproduce.ITEMS, build_item))
    return calls


@pytest.mark.parametrize(
    "name", ["hybrid-figure-8.csv", "hybrid-figure-10b.pdf", "seminar_figure_3.png", "report.html"]
)
def test_reproduce_keeps_the_users_files(cli, item_calls, tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = cli("reproduce", "--out", tmp_path)
    assert result.status == 2 and name in result.err
    assert read_files(tmp_path) == {name: b"mine"} and not item_calls


def test_reproduce_keeps_a_file_added_between_runs(cli, item_calls, tmp_path):
    (tmp_path / "hybrid-figure-8.csv").write_text("mine")
    assert cli("reproduce", "hybrid-figure-2", "--out", tmp_path).status == 0
    assert cli("reproduce", "--out", tmp_path).status == 2
    assert (tmp_path / "hybrid-figure-8.csv").read_text() == "mine"


def test_reproduce_resumes_an_interrupted_item(item_calls, tmp_path, monkeypatch):
    def draw_then_fail(directory, quick):
        (directory / "hybrid-figure-2.png").touch()
        raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setitem(reproduce.ITEMS, "hybrid-figure-2", draw_then_fail)
        reproduce.reproduce(tmp_path, ["hybrid-figure-2"])
    assert reproduce.reproduce(tmp_path, ["hybrid-figure-2"]).exists()


def test_reproduce_repeats_an_item_only_while_its_data_is_missing(item_calls, tmp_path, monkeypatch):
    notes = ["skipped: first attempt", "skipped: second attempt", "complete"]

    def build_item(directory, quick):
        return PaperItem(f"{len(notes)} left", pd.DataFrame({"note": [notes.pop(0)]}), [])

    monkeypatch.setitem(reproduce.ITEMS, "seminar-table-1", build_item)
    for _ in range(4):
        reproduce.reproduce(tmp_path, ["seminar-table-1"])
    page = reproduce.reproduce(tmp_path, ["hybrid-figure-2"]).read_text()
    assert not notes and "1 left" in page and "skipped" not in page


@pytest.mark.parametrize("version", ["other code", "0.1.0"])
def test_reproduce_does_not_extend_another_version(cli, item_calls, tmp_path, monkeypatch, version):
    if version == "0.1.0":
        record = {"format": 1, "quick": False, "items": {}, "partial": {}}
        (tmp_path / "reproduce.json").write_text(json.dumps(record))
    else:
        assert cli("reproduce", "hybrid-figure-2", "--out", tmp_path).status == 0
        monkeypatch.setattr(reproduce, "compute_code_fingerprint", lambda: "edited")
    before = read_files(tmp_path)
    result = cli("reproduce", "--out", tmp_path)
    assert result.status == 2 and re.search("another version .* another --out", result.err)
    assert read_files(tmp_path) == before


def test_a_stored_cosim_keeps_its_exit_status_and_belongs_to_its_code(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, dpi: path.touch())
    command = "cosim", "three-patterns", "--engine", "fast", "--noise", 0, "--out", tmp_path
    result = cli(*command)
    assert result.status == 1 and "not learned" in result.out
    assert cli(*command) == result
    monkeypatch.setattr(cosim, "compute_code_fingerprint", lambda: "edited")
    assert cli(*command).status == 2


def test_a_cell_fingerprint_depends_on_the_code(monkeypatch):
    before = memsyn.load_cell().fingerprint
    monkeypatch.setattr(cell, "compute_code_fingerprint", lambda: "edited")
    assert memsyn.load_cell().fingerprint != before
