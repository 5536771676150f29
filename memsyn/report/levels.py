"""The conductance distribution of each level of a device."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps

from memsyn.devices.device import Device
from memsyn.devices.sampling import sample_levels
from memsyn.report.figures import create_figure, escape_mathtext, write_figure

MICRO = 1e6
_MAX_LEVELS = 32


def get_level_colours(count: int) -> np.ndarray:
    """Return `count` RGBA colours, shape (count, 4), from the lowest level to the highest."""
    return colormaps["viridis"](np.linspace(0, 0.9, count))


def plot_levels(device: Device, path: Path, time: float = 0.0) -> Path:
    """Plot each level's density and cumulative distribution `time` seconds after the first read."""
    device.check_time(time)
    cells = sample_levels(device, _MAX_LEVELS)
    reads = np.sort(cells.read(time), axis=1) * MICRO
    figure, (density, cumulative) = create_figure(2, size=(6.5, 2.5), sharex=True)
    probabilities = np.linspace(0.001, 0.999, 400)
    for level, target, colour in zip(reads, cells.targets[:, 0], get_level_colours(len(reads)), strict=True):
        quantiles = np.quantile(level, probabilities)
        _draw_density(density, level, (quantiles[0], quantiles[-1]), colour)
        cumulative.plot(quantiles, 100 * probabilities, color=colour, linewidth=1.2)
        cumulative.plot(target * MICRO, 0, "^", color=colour, markersize=4, clip_on=False)
    density.set(ylabel="Density (peak = 1)", ylim=(0, 1.05), title=_format_title(device, len(reads), time))
    cumulative.set(xlabel="Conductance (µS); triangles mark the targets", ylabel="Cells below (%)")
    cumulative.set_ylim(0, 100)
    return write_figure(figure, Path(path))


def _draw_density(axes: Any, reads: np.ndarray, span: tuple[float, float], colour: np.ndarray) -> None:
    if span[1] - span[0] <= 1e-4 * span[1]:
        axes.vlines(span[0], 0, 1, color=colour)
        return
    counts, edges = np.histogram(reads, 40, span)
    axes.stairs(counts / counts.max(), edges, color=colour, fill=True, alpha=0.35)
    axes.stairs(counts / counts.max(), edges, color=colour, linewidth=0.8)


def _format_title(device: Device, level_count: int, time: float) -> str:
    targets = device.level_targets
    levels = f"{level_count} points of a continuous window" if targets is None else f"{level_count} levels"
    if targets is not None and level_count < len(targets):
        levels = f"{level_count} of {len(targets)} levels"
    parts = [f"{escape_mathtext(device.name)}: {levels}"]
    if device.sigma is not None:
        parts.append(f"sigma {device.sigma:g}")
    elif device.spread != 1:
        parts.append(f"spread × {device.spread:g}")
    return ", ".join([*parts, f"after {time:g} s" if time else "first read"])
