import json
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies as st
from scipy.special import ndtri
from sweeps.toy import DATA, Toy

import memsyn
from memsyn.core.seeds import create_generator
from memsyn.report.tolerance import plot_tolerance
from memsyn.sweeps.experiment import Experiment, TrialResult
from memsyn.sweeps.quantiles import count_required_passes
from memsyn.sweeps.search import YieldSearch
from memsyn.sweeps.tolerance import DEFAULT_SEARCH_VALUES


def create_search(accuracies, target, chip_yield=0.9):
    """A search over a (values, chips) matrix, and the list of pairs that it measures."""
    measured = []

    def measure(pairs):
        measured.extend(pairs)
        return [accuracies[pair] for pair in pairs]

    return YieldSearch(*accuracies.shape, target, chip_yield, measure), measured


def create_experiment(get_accuracy, **fields):
    """Accuracy is `get_accuracy(chip)` plus a chip offset of up to 0.01."""

    class Curve(Toy):
        def run_trial(self, data, trained, chip):
            return TrialResult(
                [{"accuracy": get_accuracy(chip) + 0.01 * create_generator(chip.seed).random()}], {}
            )

    return Curve(**fields)


@given(st.lists(st.integers(-1, 29), min_size=1, max_size=50), st.sampled_from([0.2, 0.5, 0.9]))
def test_the_search_finds_each_order_statistic(limits, chip_yield):
    search, measured = create_search((np.arange(30)[:, None] <= limits) * 1.0, 0.5, chip_yield)
    confirm_count, required_count, reject_count = count_required_passes(len(limits), chip_yield)
    passing, ranked = search.find_passing_ranges(), sorted(limits)
    assert [index for run in passing for index in run] == list(range(ranked[-required_count] + 1))
    expected_upper = ranked[-reject_count] + 1 if reject_count and ranked[-reject_count] < 29 else None
    assert search.find_interval(passing, None) == (confirm_count and ranked[-confirm_count], expected_upper)
    assert len(set(measured)) == len(measured)


@pytest.mark.parametrize(("chip_count", "chip_yield"), [(60, 0.9), (40, 0.5), (400, 0.99)])
def test_each_end_of_the_interval_errs_at_most_once_in_forty(chip_count, chip_yield):
    confirm_count, _, reject_count = count_required_passes(chip_count, chip_yield)
    limits = np.sort(np.random.default_rng(0).random((20_000, chip_count)), axis=1)
    assert (
        np.mean(limits[:, -confirm_count] > 1 - chip_yield)
        < 0.027
        < np.mean(limits[:, 1 - confirm_count] > 1 - chip_yield)
    )
    assert (
        np.mean(limits[:, -reject_count] < 1 - chip_yield)
        < 0.027
        < np.mean(limits[:, -reject_count - 1] < 1 - chip_yield)
    )


def test_the_search_agrees_with_a_dense_grid_and_the_closed_form_in_a_fifth_of_the_trials(tmp_path):
    result = memsyn.tolerance(Toy(), DATA, "sigma", target=0.6, out=tmp_path)
    dense = memsyn.sweep(Toy(), DATA, {"sigma": DEFAULT_SEARCH_VALUES["sigma"]}, trials=60).table
    yields = (dense.accuracy >= 0.6).groupby(dense.sigma).mean()
    assert result.limit == yields[yields >= 0.9].index.max()
    assert result.interval[0] <= 0.4 / 1.9 <= result.interval[1]
    assert len(result.table) <= len(dense) / 5
    journal = (tmp_path / "trials.jsonl").read_bytes()
    assert memsyn.tolerance(Toy(), DATA, "sigma", target=0.6, out=tmp_path).as_json() == result.as_json()
    assert (tmp_path / "trials.jsonl").read_bytes() == journal
    assert "90% of chips reach 60%" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("parameter", "values", "fails", "limit", "ranges", "text"),
    [
        ("levels", None, lambda levels: levels > 2, None, [[2, 2]], "only at levels 2."),
        ("levels", [10, 4, 2], lambda levels: levels > 2, None, [[2, 2]], "only at levels 2."),
        ("levels", None, lambda levels: levels == 3, 4, [[256, 4], [2, 2]], "256 to 4 and at levels 2."),
        ("sigma", None, lambda x: 0.1 < x < 0.15, 0.1, [[0, 0.1], [0.15, 0.5]], "limit is sigma 0.1."),
        ("sigma", None, lambda x: 0.2 < x < 0.4 or x > 0.45, 0.2, [[0, 0.2], [0.4, 0.45]], "0.4 to 0.45"),
        ("stuck_low", [0, 0.1, 0.2, 0.3], lambda x: x == 0.1, 0, [[0, 0], [0.2, 0.3]], "0.1 fails"),
    ],
)
def test_a_curve_that_is_not_monotonic_gives_every_passing_range(
    parameter, values, fails, limit, ranges, text
):
    experiment = create_experiment(lambda chip: 0.5 if fails(getattr(chip.device, parameter)) else 0.9)
    result = memsyn.tolerance(experiment, DATA, parameter, target=0.8, trials=12, values=values)
    answer = json.loads(json.dumps(result.as_json()))
    assert (answer["limit"], answer["passing_ranges"]) == (limit, ranges)
    assert not answer["monotonic"] and not answer["passes_whole_range"]
    assert text in str(result) and "not monotonic" in str(result) and "fewer than" not in str(result)
    lines = plot_tolerance(result).axes[0].lines
    assert [list(line.get_xdata()) for line in lines if line.get_color() == "tab:green"] == ranges


def test_a_dip_between_two_probes_is_not_taken_for_the_limit():
    accuracies = np.ones((101, 60))
    accuracies[76:78] = accuracies[96:] = 0  # bisection tries index 76; the probes are at 75 and 83
    search, measured = create_search(accuracies, 0.5)
    assert search.find_passing_ranges() == [range(76), range(78, 96)]
    assert len(measured) < accuracies.size / 4


def test_a_dip_that_only_chips_beyond_the_probe_fail_is_found():
    accuracies = 0.95 + 0.002 * np.random.default_rng(0).standard_normal((101, 60))
    accuracies[10:20] -= 0.05
    accuracies[:, 40:] -= 0.03
    assert create_search(accuracies, 0.89)[0].find_passing_ranges() == [range(10), range(20, 101)]


@pytest.mark.parametrize("slope", [0, 0.001])
def test_chip_scatter_is_not_reported_as_an_inversion(slope):
    """With slope 0 the yield is exactly 90% at every value, so that half of the verdicts fail by chance."""
    inversion_count = 0
    for seed in range(30):
        noise = 0.01 * np.random.default_rng(seed).standard_normal((101, 60))
        search, _ = create_search(
            0.9 - slope * (np.arange(101)[:, None] - 50) + noise, 0.9 - 0.01 * ndtri(0.9)
        )
        passing = search.find_passing_ranges()
        inversion_count += any(run.start for run in passing)
        assert not slope or abs(passing[0].stop - 50) <= 10
    assert inversion_count <= 2


class TrainingDependent(Experiment):
    """Accuracy is 1 − sigma plus normal offsets of the training and of the chip."""

    network: ClassVar[str] = "training-dependent"
    training_deviation: float

    def train(self, data, seed):
        return self.training_deviation * create_generator(seed).standard_normal()

    def run_trial(self, data, trained, chip):
        offset = trained + 0.01 * create_generator(chip.seed).standard_normal()
        return TrialResult([{"accuracy": 1 - chip.device.sigma + offset}], {})


def test_the_interval_covers_the_limit_over_all_trainings():
    experiment, true_limit = (
        TrainingDependent(training_deviation=0.02),
        0.3 - ndtri(0.9) * np.hypot(0.02, 0.01),
    )
    options = {"target": 0.7, "values": np.arange(41) / 100, "trials": 36, "workers": 1, "progress": False}
    results = [memsyn.tolerance(experiment, DATA, "sigma", seed=seed, **options) for seed in range(20)]
    intervals = np.array([result.interval for result in results], float)
    assert np.sum((intervals[:, 0] <= true_limit) & (true_limit < intervals[:, 1])) >= 17
    assert "between 3 trainings" in str(results[0])
    assert "this one training" in str(memsyn.tolerance(experiment, DATA, "sigma", trainings=1, **options))


@pytest.mark.parametrize(
    ("training_deviation", "training_count", "max_width"), [(0, 3, 8), (1, 3, 14), (3, 3, 32), (3, 7, 14)]
)
def test_interval_coverage_and_width(training_deviation, training_count, max_width):
    """In units of the chips' deviation, accuracy falls by 0.5 for each index."""
    true_index, covered, widths = 75 - 2 * ndtri(0.9) * np.hypot(training_deviation, 1), [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        offsets = np.resize(rng.normal(0, training_deviation, training_count), 60) + rng.standard_normal(60)
        search, measured = create_search(offsets - np.arange(101)[:, None] / 2, -37.5)
        lower, upper = search.find_interval(search.find_passing_ranges(), training_count)
        covered.append(lower <= true_index < upper)
        widths.append((upper - lower) / 2)
        assert len(measured) < 101 * 60 / 8
    assert np.mean(covered) >= 0.9 and np.median(widths) < max_width


class WithSynapses(Toy):
    default_synapse: ClassVar[str] = "pcm-1t1r"


@pytest.mark.parametrize("card_name", ["device", "synapse"])
def test_time_is_searched_wherever_each_card_is_valid(card_name):
    def list_times(card):
        result = memsyn.tolerance(WithSynapses(), DATA, "time", target=0.5, trials=1, **{card_name: card})
        assert result.limit == result.run["axes"]["time"][-1]
        return result.run["axes"]["time"]

    assert list_times("reram") == [0, 1, 86400, 172800]
    statistics = {"model": "measured", "means": [0, 25e-6], "sigmas": [0, 0], "exponent_means": [0.1, 0.1]}
    assert list_times(memsyn.load_device(statistics=statistics | {"max_time": 3599}))[-2:] == [2500, 3599]
    assert list_times(memsyn.load_device(statistics=statistics | {"max_time": 999}))[-2:] == [630, 999]
    with pytest.raises(memsyn.MemsynError, match="only time 0"):
        list_times(memsyn.load_device(statistics=statistics))


@pytest.mark.parametrize(
    "values", [np.array([10, 4, 2]), np.array([2, 4, 10])[::-1], pd.Series([10, 4, 2], index=[5, 3, 1])]
)
def test_values_may_be_an_array_or_a_series(values):
    experiment = create_experiment(lambda chip: 0.9 if chip.device.levels > 2 else 0.5)
    result = memsyn.tolerance(experiment, DATA, "levels", target=0.8, trials=4, values=values)
    assert json.loads(json.dumps(result.as_json()))["limit"] == 4


def test_a_reversed_list_of_any_key_is_refused():
    experiment = create_experiment(lambda chip: 0.9 - chip.device.stuck_low)
    with pytest.raises(memsyn.MemsynError, match="mildest value first"):
        memsyn.tolerance(experiment, DATA, "stuck_low", target=0.8, values=[0.4, 0.1, 0])


def test_a_list_may_start_with_none():
    experiment = create_experiment(lambda chip: 0.5 if chip.circuit.adc_bits == 2 else 0.9)
    result = memsyn.tolerance(experiment, DATA, "adc_bits", target=0.8, values=[None, 8, 2], trials=4)
    assert result.passing_ranges == [(None, 8)]
    assert [label.get_text() for label in plot_tolerance(result).axes[0].get_xticklabels()] == [
        "none",
        "8",
        "2",
    ]


def test_the_text_says_when_nothing_passes_all_passes_or_chips_are_too_few():
    def describe_search(**options):
        return str(memsyn.tolerance(Toy(), DATA, "sigma", **options))

    assert "fewer than 90%" in describe_search(target=0.9, values=[0.2, 0.3])
    assert "end of the range" in describe_search(target=0.5, values=[0, 0.1])
    assert "too few" in describe_search(target=0.6, trials=10)
    with pytest.raises(memsyn.MemsynError, match="mildest value first"):
        describe_search(target=0.5, values=[0.4, 0.1, 0])
    with pytest.raises(memsyn.MemsynError, match=r"write 0\.95"):
        describe_search(target=95)
