"""The progress bar of every long run."""

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn


def create_progress_bar(enabled: bool = True) -> Progress:
    """Create a transient progress bar on standard error, drawn only if `enabled` and in a terminal."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not (enabled and console.is_terminal))
