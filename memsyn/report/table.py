"""The summary table, for the terminal and the page."""

import math
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Table
from rich.text import Text

from memsyn.report.assumptions import format_assumptions
from memsyn.report.cost_table import format_cost_columns
from memsyn.report.labels import format_network, format_value
from memsyn.sweeps.intervals import get_training_column
from memsyn.sweeps.metrics import is_percentage
from memsyn.sweeps.results import Results
from memsyn.sweeps.trials import get_training_count

_PERCENTAGES = {
    "accuracy": "accuracy",
    "accuracy_trained": "trained",
    "accuracy_untrained": "untrained",
    "software_accuracy": "in software",
    "forgetting": "forgetting",
}


def format_percentage(mean: float, half_width: float, low: float, high: float) -> str:
    """`97.1 ± 0.4`; or `99.5 (98.3 to 100.0)` if a bound is clipped or the rounded sum exceeds 100."""
    if pd.isna(mean):
        return "–"
    if pd.isna(half_width):
        return f"{100 * mean:.1f}"
    is_clipped = low > mean - half_width or high < mean + half_width
    if is_clipped or round(1000 * mean) + round(1000 * half_width) > 1000:
        return f"{100 * mean:.1f} ({100 * low:.1f} to {100 * high:.1f})"
    return f"{100 * mean:.1f} ± {100 * half_width:.1f}"


def format_estimate(mean: float, half_width: float, low: float, high: float) -> str:
    """`14.37 ± 0.52`, to two digits of the half-width; or the bounds if one is clipped."""
    if pd.isna(mean):
        return "–"
    if not 1e-9 * abs(mean) < half_width < math.inf:
        return f"{mean:.4g}"
    digits = min(
        max(2 + math.floor(math.log10(abs(mean) or half_width)) - math.floor(math.log10(half_width)), 2), 9
    )
    if low > mean - half_width or high < mean + half_width:
        return f"{mean:.{digits}g} ({low:.{digits}g} to {high:.{digits}g})"
    return f"{f'{mean:#.{digits}g}'.rstrip('.')} ± {float(f'{half_width:.2g}'):g}"


def format_axis_columns(summary: pd.DataFrame, axes: list[str]) -> dict[str, list[str]]:
    """Return the columns `axes` of `summary` as text."""
    return {name: [format_value(name, value) for value in summary[name]] for name in axes}


def format_summary(results: Results) -> pd.DataFrame:
    """Return the summary as text, with one row per grid point."""
    summary = results.summary()
    columns = format_axis_columns(summary, results.axes)

    def get_estimates(name: str) -> list[list[float]]:
        return summary[[name, f"{name}_ci", f"{name}_low", f"{name}_high"]].to_numpy().tolist()

    has_percentages = "accuracy" in summary and is_percentage(summary, "accuracy")
    percentages = {name: title for name, title in _PERCENTAGES.items() if has_percentages and name in summary}
    for name, title in percentages.items():
        columns[f"{title} %"] = [format_percentage(*estimate) for estimate in get_estimates(name)]
    for metric in results.metrics:
        for name, title in ((metric, metric), (f"software_{metric}", f"{metric} in software")):
            if name in summary and name not in percentages:
                columns[title] = [format_estimate(*estimate) for estimate in get_estimates(name)]
    if "layers" in results.axes or any(
        "circuit" in point.get("differs", ()) for point in results.run["points"]
    ):
        columns |= format_cost_columns(results.final, results.axes, reads_only=True)
    published = [point["published"] for point in results.run["points"]]
    if any(published) and len(published) == len(summary):
        columns["published %"] = [f"{100 * accuracy:.1f}" if accuracy else "" for accuracy in published]
    has_failed = [bool(point.get("assumptions", {}).get("failed_checks")) for point in results.run["points"]]
    if any(has_failed) and len(has_failed) == len(summary):
        columns["cell check"] = ["FAILED" if flag else "" for flag in has_failed]
    return pd.DataFrame(columns)


def format_subject(run: dict[str, Any]) -> str:
    """Describe the network, its data, and the hardware that is not on a sweep axis."""
    settings, axes = run["parameters"], run["axes"]
    device, circuit = settings["device"], settings["circuit"]
    parts = [format_network(run)]
    if device and "device" not in axes:
        levels = device["levels"]
        count = len(levels) if isinstance(levels, list) else levels or "continuous"
        parts.append(f"device {device['name']}" + ("" if "levels" in axes else f" ({count} levels)"))
    if circuit["name"] != "ideal" and "circuit" not in axes:
        parts.append(f"circuit {circuit['name']}")
    if settings["experiment"].get("layers"):
        parts.append("with per-layer settings")
    has_retention = settings["time"] or any(axes.get("time", ()))
    is_compensation_swept = any("drift_compensation" in point["labels"] for point in run["points"])
    if device and has_retention and not is_compensation_swept:
        circuits = [point["differs"].get("circuit", circuit) for point in run["points"]]
        kinds = dict.fromkeys(card["drift_compensation"] for card in circuits)
        parts.append(f"drift compensation: {' or '.join(kinds)}")
    return ", ".join(parts)


def format_caption(results: Results) -> str:
    """Return the summary table's caption: subject, trial count, seed and interval coverage."""
    trials = results.table["trial"].nunique()
    prefix, seed = format_subject(results.run), results.run["seed"]
    if trials == 1:
        return f"{prefix}; one trial, seed {seed}, so there is no interval"
    return f"{prefix}; mean ± 95% interval of {trials} trials, seed {seed}; {describe_coverage(results)}"


def describe_coverage(results: Results) -> str:
    """Describe which sources of variance the intervals include."""
    if get_training_count(results.run, 0) is None:
        return "the interval covers a rerun with another seed (every trial is independent)"
    trainings = results.table[get_training_column(results.table)]
    keys = [results.table[name] for name in results.axes] or [0] * len(trainings)
    counts = sorted(set(trainings.groupby(keys, dropna=False, sort=False).nunique()))
    if counts == [1]:
        return "the network was trained once, so the interval covers only chips of that one training"
    shared_counts = " or ".join(str(count) for count in counts if count > 1)
    exception = "; with one training, only chips of that one training" if counts[0] == 1 else ""
    return f"the interval covers the variance between chips and between {shared_counts} trainings{exception}"


def format_coverage(table: pd.DataFrame) -> list[str]:
    """Return a line with the percentages of weights and multiplications on crossbars, if `table` has them."""
    parts = []
    for kind in ("weight", "multiplication"):
        if len(fractions := table.get(f"{kind}_fraction", pd.Series()).dropna()):
            ends = dict.fromkeys(f"{fraction:.1%}" for fraction in (fractions.min(), fractions.max()))
            parts.append(f"{' to '.join(ends)} of the {kind}s")
    return [f"On crossbars: {' and '.join(parts)}."] if parts else []


def print_table(table: pd.DataFrame, title: str) -> None:
    """Print a table to standard output without truncating any value.

    Args:
        table: The table. Floats are shown with four significant digits, and the index is omitted.
        title: The line printed above the table.
    """
    console = Console(highlight=False)
    rich_table = Table(box=None, pad_edge=False)
    for name in table:
        rich_table.add_column(Text(str(name)), justify="right", no_wrap=True)
    for row in table.itertuples(index=False):
        rich_table.add_row(*(Text(f"{cell:.4g}" if isinstance(cell, float) else str(cell)) for cell in row))
    # Exceed the terminal width if necessary, so that no number is truncated.
    table_width = console.measure(rich_table, options=console.options.update_width(10_000)).maximum
    console.width = max(console.width, table_width)
    console.print(Text(title), soft_wrap=True)
    console.print(rich_table)


def print_summary(results: Results) -> None:
    """Print each grid point's mean and 95% confidence interval, the assumptions and any output directory.

    Args:
        results: The results of `sweep` or `load_results`.
    """
    print_table(format_summary(results), format_caption(results))
    for line in (*format_coverage(results.table), *format_assumptions(results.run)):
        print(line)
    if results.directory:
        print(f"Results, figures and report.html are in {results.directory}")
