"""Costs in the printed table and the report."""

import numpy as np
import pandas as pd
import torch
from torch import nn

import memsyn
from memsyn.report.cost import find_pareto_front, plot_pareto_fronts, select_comparable_trials
from memsyn.report.cost_table import format_cost_columns
from memsyn.report.table import format_summary


def test_the_pareto_front_holds_exactly_the_undominated_points():
    rng = np.random.default_rng(0)
    for _ in range(50):
        points = np.unique(rng.integers(6, size=(12, 2)), axis=0)
        costs, scores = rng.permutation(points).T
        expected = [i for i in np.argsort(costs) if ((costs <= costs[i]) & (scores >= scores[i])).sum() == 1]
        assert find_pareto_front(costs, scores).tolist() == expected


def test_the_front_of_an_error_is_minimised_and_excludes_ideal_converters():
    table = pd.DataFrame({"design": list("abcd"), "mse": [0, 3, 1, 2], "energy_joules": [0.1, 1, 2, 3]})
    table = table.assign(area_m2=table.energy_joules, omitted_parts=["adc", "none", "none", "none"])
    figure = plot_pareto_fronts(select_comparable_trials(table, "mse"), ["design"], "", "mse", "lower")
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["other designs", "Pareto front", "b", "c"]


def test_designs_with_more_digital_layers_are_not_compared_within_a_run():
    table = pd.DataFrame(
        {
            "run": list("aaabc"),
            "weight_fraction": [0.8, 1, 1, 0.5, None],
            "digital_layers": ["head", "", "", "embedding", None],
        }
    ).assign(mse=1.0, omitted_parts="none")
    assert list(select_comparable_trials(table, "mse").index) == [1, 2, 3, 4]


def test_the_full_table_has_the_write_time_and_no_unknown_column():
    table = pd.DataFrame({"write_seconds": [1, 3], "write_joules": [None, None]})
    assert format_cost_columns(table, [], reads_only=False) == {"s of writes": ["2"]}


def test_a_sweep_of_circuits_prints_and_draws_its_costs(tmp_path):
    torch.manual_seed(0)
    model, inputs = nn.Linear(12, 5), torch.randn(200, 12)
    labels = model(inputs).argmax(1)
    arguments = memsyn.ModelExperiment(model=model), memsyn.Dataset("noise", inputs, labels, inputs, labels)
    axes = {"adc_bits": [None, 3, 6, 10]}
    results = memsyn.sweep(*arguments, axes, trials=1, workers=1, dac_bits=8, out=tmp_path / "out")
    summary = format_summary(results)
    assert summary["cost omits"].tolist() == ["ADCs, digital sums, compensation", "", "", ""]
    assert summary["TOPS/W"][0] == "–" and summary["TOPS/W"][1:].astype(float).is_monotonic_decreasing
    assert {"cost_breakdown.png", "accuracy_pareto.png"} <= {
        path.name for path in results.directory.iterdir()
    }
    assert format_summary(memsyn.load_results(results.directory)).equals(summary)
    assert "mm²" not in format_summary(memsyn.sweep(*arguments, {"sigma": [0, 0.1]}, trials=1, workers=1))
