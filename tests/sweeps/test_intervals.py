import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sweeps.toy import DATA

import memsyn
from memsyn.core.seeds import create_generator
from memsyn.report.table import format_caption, format_summary
from memsyn.sweeps.experiment import Experiment, TrialResult
from memsyn.sweeps.intervals import compute_mean_intervals

FIXTURES = Path(__file__).parents[1] / "formats" / "format-1"


class IndependentTrials(Experiment):
    network: ClassVar[str] = "independent"
    mean: float = 0.5
    training: str = "default"

    def run_trial(self, data, trained, chip):
        accuracy = self.mean + (trained or 0) + create_generator(chip.seed).normal(0, 0.01)
        return TrialResult([{"accuracy": float(np.clip(accuracy, 0, 1)), "energy_joules": 1.0}], {})


class SharedTrainings(IndependentTrials):
    def train(self, data, seed):
        return create_generator(seed).normal(0, 0.03)


def run_sweep(experiment, axes=None, trials=12, **options):
    return memsyn.sweep(experiment, DATA, axes, trials=trials, workers=1, progress=False, **options)


def compute_t_half_width(values):
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return (high - low) / 2


def test_intervals_cover_the_true_mean_over_seeds():
    summary = pd.concat(run_sweep(SharedTrainings(), seed=seed).summary() for seed in range(30))
    assert ((summary.accuracy - 0.5).abs() <= summary.accuracy_ci).sum() >= 26


@pytest.mark.parametrize("sizes", [(4, 4, 4), (2, 1, 1), (4, 3, 3), (2, 1), (2, 2, 2, 1, 1, 1)])
@pytest.mark.parametrize("training_deviation", [0, 1, 10])
def test_coverage_holds_for_unbalanced_counts(sizes, training_deviation):
    rng, study_count = np.random.default_rng(0), 2000
    trainings = np.repeat(np.arange(len(sizes)), sizes)
    offsets = rng.normal(0, training_deviation, (study_count, len(sizes)))[:, trainings]
    table = pd.DataFrame(
        {
            "study": np.repeat(np.arange(study_count), len(trainings)),
            "training": np.tile(trainings, study_count),
            "score": (offsets + rng.normal(size=offsets.shape)).ravel(),
        }
    )
    summary = compute_mean_intervals(table, ["study"], ["score"])
    coverage = ((summary.score_low <= 0) & (summary.score_high >= 0)).mean()
    assert 0.935 < coverage <= (0.985 if training_deviation == 10 else 1)


def test_balanced_interval_is_the_t_interval_of_the_training_means():
    results = run_sweep(SharedTrainings())
    assert results.table.training.tolist() == [0, 1, 2] * 4
    expected = compute_t_half_width(results.table.groupby("training").accuracy.mean())
    assert results.summary().accuracy_ci[0] == pytest.approx(expected)
    assert "between chips and between 3 trainings" in format_caption(results)


def test_interval_is_never_narrower_than_the_within_training_estimate():
    table = pd.DataFrame({"training": [0, 0, 1, 1], "accuracy": [0.4, 0.6, 0.4, 0.6]})
    half_width = compute_mean_intervals(table, [], ["accuracy"]).accuracy_ci[0]
    assert half_width == pytest.approx(stats.t.ppf(0.975, 2) * (0.02 / 4) ** 0.5)


@pytest.mark.parametrize(
    ("experiment", "expected_caption"),
    [
        (IndependentTrials(), "every trial is independent"),
        (SharedTrainings(trainings=1), "only chips of that one training"),
    ],
)
def test_independent_trials_and_one_training_use_the_plain_t_interval(experiment, expected_caption):
    results = run_sweep(experiment, trials=7)
    assert results.summary().accuracy_ci[0] == pytest.approx(compute_t_half_width(results.table.accuracy))
    assert expected_caption in format_caption(results)


def test_trainings_and_training_can_be_axes(tmp_path):
    results = run_sweep(SharedTrainings(), {"trainings": [1, 3], "training": ["a", "b"]}, out=tmp_path)
    expected = [
        run_sweep(SharedTrainings(trainings=count)).summary().accuracy_ci[0] for count in (1, 1, 3, 3)
    ]
    summary = memsyn.load_results(tmp_path).summary()
    assert summary.training.tolist() == ["a", "b"] * 2
    assert summary.accuracy_ci.tolist() == pytest.approx(expected)
    assert "3 trainings; with one training, only chips" in format_caption(results)


def test_tables_and_figures_stay_between_0_and_100_percent():
    results = run_sweep(SharedTrainings(), {"mean": [0.03, 0.5, 0.97]})
    summary = results.summary()
    assert summary.accuracy_ci.min() > 0.04
    assert (summary.accuracy_low[0], summary.accuracy_high[2]) == (0, 1)
    text = format_summary(results)["accuracy %"]
    assert "(0.0 to " in text[0] and " ± " in text[1] and text[2].endswith(" to 100.0)")
    figures = [
        memsyn.accuracy_curves(results.table, "mean", [], ""),
        memsyn.accuracy_curves(results.table.astype({"mean": str}), "mean", [], ""),
        memsyn.energy_points(results.table, ["mean"], ""),
    ]
    for figure in figures:
        drawn = np.concatenate([path.vertices[:, 1] for path in figure.axes[0].collections[0].get_paths()])
        assert (drawn.min(), drawn.max()) == pytest.approx((0, 100))
        assert np.isclose(drawn, 100 * summary.accuracy_high[1]).any()


@pytest.mark.parametrize(("name", "expected"), [("sweep", [0, 1, 0, 1] * 2), ("continual", [0, 0, 1, 1])])
def test_format_1_results_get_their_training_indices(name, expected):
    results = memsyn.load_results(FIXTURES / name)
    assert results.table.training.tolist() == expected
    assert "training" not in json.loads((FIXTURES / name / "results.json").read_bytes())["columns"]
    assert "training" not in results.summary()
