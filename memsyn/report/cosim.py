"""The figure of a co-simulation: weight maps, conductance against time, and the spike raster."""

from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from memsyn.report.figures import write_figure


def plot_cosim(
    times: np.ndarray,
    history: np.ndarray,
    patterns: np.ndarray,
    neurons: list[int],
    shown: np.ndarray,
    winners: np.ndarray,
    path: Path,
) -> Path:
    """Plot one column per pattern, for the neuron that responds most to it, above the spike raster.

    `history` is (times, rows, columns) in siemens, `times` is in seconds and `patterns` is (patterns, height,
    width). `shown` and `winners` are the pattern and neuron index of each presentation.
    """
    figure = Figure(figsize=(11, 7.5), layout="constrained")
    grid = figure.add_gridspec(3, len(patterns), height_ratios=(1, 1.2, 0.8))
    history_us = np.maximum(history * 1e6, 1e-3)
    norm = LogNorm(history_us.min() / 1.5, history_us.max() * 1.5)
    raster = figure.add_subplot(grid[2, :], xlabel="time (s)", ylabel="neuron")
    for index, (pattern, neuron) in enumerate(zip(patterns, neurons, strict=True)):
        cells, colour = history_us[:, :, neuron], f"C{index}"
        weights = figure.add_subplot(grid[0, index], xticks=[], yticks=[])
        weights.set_title(f"pattern {index}: neuron {neuron}")
        image = weights.imshow(cells[-1].reshape(pattern.shape), norm=norm)
        traces = figure.add_subplot(grid[1, index], xlabel="time (s)", yscale="log")
        traces.set_ylim(norm.vmin, norm.vmax)
        mask = pattern.ravel()
        for rows, row_colour, label in ((~mask, "grey", "background"), (mask, colour, "pattern")):
            traces.plot(times, cells[:, rows], color=row_colour, linewidth=0.5, alpha=0.4)
            traces.plot(times, cells[:, rows].mean(axis=1), color=row_colour, lw=2, label=f"{label}, mean")
        traces.legend(fontsize="small", loc="center right")
        traces.set_ylabel("conductance (µS)" if index == 0 else "")
        spikes = shown == index
        raster.plot(times[1:][spikes], winners[spikes], "|", color=colour, ms=14, label=f"pattern {index}")
    figure.colorbar(image, ax=weights, label="final conductance (µS)")
    raster.set_ylim(-0.5, history.shape[2] - 0.5)
    raster.locator_params(axis="y", integer=True)
    figure.legend(*raster.get_legend_handles_labels(), loc="outside lower center", ncols=len(patterns))
    return write_figure(figure, path)
