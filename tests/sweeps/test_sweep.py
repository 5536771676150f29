import errno
import json
import multiprocessing
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from sweeps.toy import DATA, Toy

import memsyn
from memsyn import MemsynError, load_device, load_results
from memsyn.core.files import translate_write_errors
from memsyn.sweeps.journal import Journal

AXES = {"levels": [2, 10], "sigma": ["own", 0.1, 0.2]}
CHILD_OPTIONS = {"env": os.environ | {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3]))}}


def run_sweep(out, experiment=None, axes=AXES, trials=4, **options):
    return memsyn.sweep(
        experiment or Toy(), DATA, axes, trials=trials, out=out, **{"report": False} | options
    )


def read_files(directory):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.glob("[!.]*")}


def test_one_row_per_trial_with_the_same_chips_at_every_point(tmp_path):
    results = run_sweep(tmp_path)
    table = pd.read_csv(tmp_path / "results.csv")
    assert list(table) == [
        "levels",
        "sigma",
        "trial",
        "training",
        "accuracy",
        "sensitivity",
        "trained",
        "data",
    ]
    assert len(table) == 24 and (table.groupby("trial").sensitivity.nunique() == 1).all()
    assert table.sensitivity.nunique() == 4 and table.trained.nunique() == 3
    pd.testing.assert_frame_equal(load_results(tmp_path).table, results.table)
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["format"], record["seed"], record["data"]["name"]) == (1, 0, "toy")
    assert record["parameters"]["device"]["g_max"] == 25e-6 and "aihwkit" in record["versions"]


def test_an_edited_csv_changes_no_result_and_is_unchanged(tmp_path):
    table = run_sweep(tmp_path).table
    (tmp_path / "results.csv").write_text("accuracy;trial\n99,5;0\n")
    pd.testing.assert_frame_equal(run_sweep(tmp_path).table, table)
    assert "99,5" in (tmp_path / "results.csv").read_text()


def test_any_card_key_and_the_card_itself_can_be_an_axis():
    axes = {
        "device": ["pcm", load_device("pcm", name="mine")],
        "pulse.cell_spread": [0, 0.1],
        "circuit.rows": [None, 8],
    }
    points = run_sweep(None, axes=axes, trials=1).run["points"]
    last = points[-1]["differs"]
    assert (last["device"]["name"], last["device"]["pulse"]["cell_spread"], last["circuit"]["rows"]) == (
        "mine",
        0.1,
        8,
    )


def test_a_finished_study_is_unchanged_and_more_trials_extend_it(tmp_path):
    run_sweep(tmp_path / "a", trials=2)
    before = read_files(tmp_path / "a")
    assert (
        len(run_sweep(tmp_path / "a", trials=2).table) == len(run_sweep(tmp_path / "a", trials=1).table) == 12
    )
    assert read_files(tmp_path / "a") == before
    run_sweep(tmp_path / "a"), run_sweep(tmp_path / "b")
    assert (tmp_path / "a/trials.jsonl").read_bytes().startswith(before["trials.jsonl"][1])
    assert (tmp_path / "a/results.csv").read_bytes() == (tmp_path / "b/results.csv").read_bytes()


@pytest.mark.parametrize(
    "change", [{"seed": 1}, {"axes": {"sigma": [0.1]}}, {"device": "hermes"}, {"pause": 1e-6}]
)
def test_a_different_study_cannot_use_the_directory(tmp_path, change):
    run_sweep(tmp_path)
    before = read_files(tmp_path)
    with pytest.raises(MemsynError, match="different study"):
        run_sweep(tmp_path, **change)
    assert read_files(tmp_path) == before


def test_a_second_writer_and_a_users_results_are_refused(tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(MemsynError, match="another memsyn"):
        run_sweep(tmp_path)
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(MemsynError, match="not this study's"):
        run_sweep(tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_full_disk_loses_only_the_truncated_line(tmp_path, monkeypatch):
    add, journal_path = Journal.add, tmp_path / "a/trials.jsonl"

    def add_until_disk_is_full(self, task, result):
        add(self, task, result)
        if journal_path.stat().st_size > 1000:
            os.truncate(journal_path, 1000)
            with translate_write_errors(journal_path):
                raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(MemsynError, match="No space"):
        patch.setattr(Journal, "add", add_until_disk_is_full)
        run_sweep(tmp_path / "a")
    run_sweep(tmp_path / "a"), run_sweep(tmp_path / "b")
    assert (tmp_path / "a/results.csv").read_bytes() == (tmp_path / "b/results.csv").read_bytes()
    assert len(journal_path.read_bytes().splitlines()) == 24 + 1


def test_ten_kills_change_nothing(tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["memsyn.experiments.studies", "torch"])  # imported once for all children
    options = {"trials": 150, "out": tmp_path / "killed", "report": False, "workers": 2}
    journal_path, rng = tmp_path / "killed/trials.jsonl", np.random.default_rng(0)
    for _ in range(10):
        previous_size = journal_path.stat().st_size if journal_path.exists() else 0
        child = context.Process(target=memsyn.sweep, args=(Toy(pause=0.004), DATA, AXES), kwargs=options)
        child.start()
        while child.is_alive() and not (
            journal_path.exists() and journal_path.stat().st_size > previous_size
        ):
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.03))
        child.kill()
        child.join()
        assert child.exitcode == -9
    for name in ("killed", "uninterrupted"):
        run_sweep(tmp_path / name, Toy(pause=0.004), trials=150, workers=8)
    assert (tmp_path / "killed/results.csv").read_bytes() == (
        tmp_path / "uninterrupted/results.csv"
    ).read_bytes()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"axes": {"sigmma": [0]}}, "did you mean 'sigma'"),
        ({"axes": {"sigma": []}}, "no values"),
        ({"axes": {"sigma": [0.1, 0.1]}}, "twice"),
        ({"sigma": 0.1}, "twice"),
        ({"axes": {"time": [0, 10]}, "device": "ideal"}, "no effect: no card drifts"),
        ({"axes": {"spread": [1, 2]}, "device": "ideal"}, "no effect"),
        ({"axes": {"verify_pulses": [1, 2]}}, "verify_tolerance"),
        ({"axes": {"time": [5]}, "device": "reram"}, "measured at"),
        ({"synapse": "pcm-1t1r"}, "no effect"),
        ({"trials": 0}, "trials"),
        ({"trials": 10**9}, "at most"),
        ({"workers": 0}, "workers"),
    ],
)
def test_bad_studies_are_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(MemsynError, match=cause):
        run_sweep(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_users_model_is_swept_over_time():
    import torch

    sample = memsyn.load_data("mnist-sample")
    means = np.stack([sample.train_images[sample.train_labels == c].mean(0).ravel() for c in range(10)]) / 255
    layer = torch.nn.Linear(784, 10)
    layer.load_state_dict({"weight": torch.tensor(means), "bias": torch.tensor(-0.5 * (means**2).sum(1))})
    experiment = memsyn.ModelExperiment(model=torch.nn.Sequential(torch.nn.Flatten(), layer))
    summary = memsyn.sweep(
        experiment, sample, {"time": [0, 1e8]}, trials=2, drift_compensation="none"
    ).summary()
    assert summary.software_accuracy[0] > 0.78
    assert summary.accuracy[0] > summary.software_accuracy[0] - 0.04 > summary.accuracy[1] + 0.1
