"""The SEMINAR paper's figures, drawn from memsyn's results."""

import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from memsyn.report.curves import decorate_axes, iterate_curves
from memsyn.report.figures import create_figure, escape_mathtext, write_figure
from memsyn.sweeps.intervals import compute_mean_intervals, get_error_bars


def plot_task_curves(table: pd.DataFrame, notes: Mapping[str, str], path: Path) -> Path:
    """Plot one panel per `data` and one line per `curve`, with a cross at its `published` accuracy."""
    figure, panels = create_figure(1, len(notes), size=(3.9, 4.4), squeeze=False, sharey=True)
    for axes, (name, note) in zip(panels.flat, notes.items(), strict=True):
        for label, colour, rows in iterate_curves(table[table["data"] == name], ["curve"]):
            means = compute_mean_intervals(rows, ["task"], ["accuracy"])
            style = {"fmt": "o-", "color": colour, "label": label, "markersize": 3}
            axes.errorbar(means.task, 100 * means.accuracy, get_error_bars(means), **style)
            published = 100 * rows["published"].astype(float).iloc[0]
            axes.plot(means.task.max() + 0.2, published, "x", color=colour)
        axes.set_title(escape_mathtext("\n".join([name, *textwrap.wrap(note, 50)])), fontsize="small")
        axes.set(xlabel="Tasks learned", xticks=means.task)
        axes.grid(alpha=0.3)
    first_axes = panels[0, 0]
    if table["published"].notna().any():
        first_axes.plot([], [], "x", color="grey", label="published")
    first_axes.set(
        ylabel="Average accuracy (%), with 95% interval", ylim=(max(first_axes.get_ylim()[0], 0), 102)
    )
    handles, labels = first_axes.get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=min(3 * len(notes), 8), fontsize="small")
    return write_figure(figure, path)


def plot_activity(activity: Mapping[str, np.ndarray], path: Path) -> Path:
    """Plot one histogram per entry of `activity`: each neuron's activity relative to the layer's mean."""
    figure, axes = create_figure()
    edges = np.histogram_bin_edges(np.concatenate(list(activity.values())), 30)
    for name, values in activity.items():
        axes.hist(values, edges, alpha=0.55, label=name)
    axes.set(xlabel="Mean activity of a neuron / mean activity of the layer", ylabel="Neurons")
    return write_figure(decorate_axes(figure, axes, "First hidden layer"), path)
