"""Heat maps of the IR drop in an array's wires."""

from pathlib import Path

from matplotlib.ticker import MaxNLocator

from memsyn.ir_drop.voltages import NodeVoltages
from memsyn.report.figures import create_figure, escape_mathtext, save_figure

MILLI = 1e3


def plot_voltages(nodes: NodeVoltages, path: str | Path, title: str = "", overwrite: bool = False) -> Path:
    """Plot heat maps of the supply line's drop, the sense line's rise and the cell voltages, in mV.

    Args:
        nodes: The node voltages from `solve_voltages`, each of shape (rows, columns).
        path: The file name. The figure is saved as both PNG and PDF.
        title: The figure's title.
        overwrite: Whether to replace existing files that have different content.

    Returns:
        The path of the PNG file.

    Raises:
        OutputError: The directory is not writable, or a different file exists and `overwrite` is false.
    """
    panels = {
        "Drop along the supply line": nodes.applied - nodes.supply,
        "Rise of the sense line": nodes.sense,
        "Across cell and selector": nodes.supply - nodes.sense,
    }
    figure, all_axes = create_figure(1, len(panels), size=(4.2, 3.6), sharey=True)
    for axes, (name, voltages) in zip(all_axes, panels.items(), strict=True):
        image = axes.imshow(MILLI * voltages, aspect="auto", interpolation="nearest")
        figure.colorbar(image, label="mV").formatter.set_useOffset(False)
        axes.set(title=name, xlabel="Column")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    all_axes[0].set_ylabel("Row (sensed below the last)")
    if title:
        figure.suptitle(escape_mathtext(title))
    return save_figure(figure, path, overwrite)
