"""Create figures outside pyplot's global state, and save them as PNG and PDF."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from memsyn.core.files import stage_outputs, write_atomically


def create_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (5.5, 3.8), **options: Any
) -> Any:
    """Return a figure and its axes. `size` is the width and height of one panel, in inches."""
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)


def create_panels(count: int, max_columns: int, **options: Any) -> tuple[Figure, list[Any]]:
    """Return a figure and exactly `count` axes, in rows of at most `max_columns`."""
    columns = min(count, max_columns)
    figure, grid = create_figure(-(-count // columns), columns, squeeze=False, **options)
    for unused_axes in grid.flat[count:]:
        unused_axes.remove()
    return figure, list(grid.flat[:count])


def escape_mathtext(text: object) -> str:
    """Escape `$`, so that matplotlib does not parse a user's text as mathtext."""
    return str(text).replace("$", r"\$")


def save_figure(figure: Figure, path: str | Path, overwrite: bool = False) -> Path:
    """Save a figure as both PNG and PDF.

    Args:
        figure: A matplotlib figure.
        path: The file name, with or without the suffix `.png` or `.pdf`.
        overwrite: Whether to replace existing files that have different content.

    Returns:
        The path of the PNG file.

    Raises:
        OutputError: The directory is not writable, or either file exists with different content and
            `overwrite` is false. Neither file is written then.
    """
    path = Path(path).expanduser()
    with stage_outputs(path.parent, overwrite) as staging_directory:
        return path.parent / write_figure(figure, staging_directory / path.name).name


def write_figure(figure: Figure, path: Path) -> Path:
    """Like `save_figure`, for a caller that has already checked that it may replace both files."""
    # Any other suffix is part of the name, as in sigma_0.1.
    stem = path.stem if path.suffix.lower() in (".png", ".pdf") else path.name
    for suffix in (".pdf", ".png"):
        with write_atomically(path.with_name(stem + suffix)) as temporary_path:
            figure.savefig(temporary_path, dpi=150)
    return path.with_name(f"{stem}.png")
