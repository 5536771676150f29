"""Confusion matrices, as percentages of each true class."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from memsyn.report.figures import create_panels, escape_mathtext


def plot_confusions(counts: Mapping[str, np.ndarray], class_names: Sequence[str], title: str) -> Figure:
    """Plot one panel per matrix of counts, (true, predicted + 1). The last column is "no prediction"."""
    figure, grid = create_panels(len(counts), 2 if len(counts) == 4 else 3, size=(4.4, 4.3))
    names = [escape_mathtext(name) for name in class_names]
    for axes, (label, matrix) in zip(grid, counts.items(), strict=True):
        percentages = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        percentages = percentages if percentages[:, -1].max() >= 0.5 else percentages[:, :-1]
        axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
        if len(names) <= 20:
            for row, column in np.argwhere(percentages >= 0.5):
                value = percentages[row, column]
                colour = "white" if value > 55 else "black"
                axes.text(column, row, f"{value:.0f}", ha="center", va="center", size="small", color=colour)
            tick_labels = [*names, "–"][: percentages.shape[1]]
            axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=90 * (max(map(len, names)) > 2))
            axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted class", ylabel="True class")
        accuracy = 100 * np.trace(matrix) / matrix.sum()
        axes.set_title(f"{escape_mathtext(label)}\n{accuracy:.1f}% correct".strip(), fontsize="medium")
    figure.suptitle(escape_mathtext(title), fontsize="medium", wrap=True)
    return figure
