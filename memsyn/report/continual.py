"""Figures of continual learning. Tables have one row per trial and `task`, as in results.csv."""

from pathlib import Path

import numpy as np
import pandas as pd

from memsyn.report.figures import create_figure, escape_mathtext, write_figure


def plot_task_matrix(results: pd.DataFrame, title: str, path: Path) -> Path:
    """Plot the accuracy on each task after learning each task, averaged over trials."""
    matrix = results.groupby("task")[list(results.filter(like="accuracy_task_"))].mean().to_numpy(float)
    figure, axes = create_figure(size=(5, 4.2))
    edges = np.arange(len(matrix) + 1) + 0.5
    mesh = axes.pcolormesh(edges, edges, matrix, vmin=0, vmax=1, cmap="viridis")
    if len(matrix) <= 10:
        for row, column in zip(*np.tril_indices(len(matrix)), strict=True):
            value = matrix[row, column]
            colour = "white" if value < 0.6 else "black"
            axes.text(column + 1, row + 1, f"{value:.2f}", ha="center", va="center", color=colour)
    axes.set(xlabel="Tested on task", ylabel="After learning task", title=escape_mathtext(title))
    axes.set_ylim(edges[[-1, 0]])
    axes.locator_params(integer=True)
    figure.colorbar(mesh, label="Accuracy")
    return write_figure(figure, path)
