"""Plausibility checks, which stop a misread file from becoming a card."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from memsyn.errors import DataError
from memsyn.fitting.filters import format_row_filter
from memsyn.fitting.options import Check, FitOptions
from memsyn.fitting.ramps import Ramp
from memsyn.fitting.tables import Table

TEMPERATURE_TOLERANCE = 5  # K
_MIN_USED_FRACTION = 0.6
_MAX_EXPONENT = 1.0  # amorphous PCM, the fastest drift in use, has about 0.1
_G_MAX_RANGE = (1e-12, 0.1)  # S
_MIN_WINDOW_RATIO = 1.01
_MIN_IDENTICAL_READS = 8
_MAX_WEAR = 0.1  # relative change of a level between the first and the last cycles


def check_excluded_rows(
    used_count: int, total_count: int, exclusions: list[dict[str, str | int]], options: FitOptions
) -> None:
    """Raise `DataError` if 40% or more of the values were excluded, for the reasons in `exclusions`."""
    if used_count <= _MIN_USED_FRACTION * total_count:
        reasons = "; ".join(f"{entry['count']}: {entry['reason']}" for entry in exclusions[:6])
        problem = f"only {used_count} of {total_count} values can be used ({reasons or 'no rows'})"
        if not used_count:
            raise DataError(problem)
        _reject("excluded-rows", problem, options)


def check_statistics(statistics: dict[str, Any], options: FitOptions) -> None:
    """Raise `DataError` if the window or a drift exponent of a `[statistics]` table is implausible."""
    low, high = statistics["means"][0], statistics["means"][-1]
    window = f"the window is {low:.4g} to {high:.4g} S"
    if not _G_MAX_RANGE[0] <= high <= _G_MAX_RANGE[1]:
        _reject(
            "window", f"{window}, which is no memory cell's; check the unit and the read voltage", options
        )
    if high < _MIN_WINDOW_RATIO * low:
        _reject("window", f"{window}, under 1% wide; check the level and value columns", options)
    exponent = max(statistics.get("exponent_means", [0]), key=abs)
    if abs(exponent) > _MAX_EXPONENT:
        problem = f"the drift exponent is {exponent:g}, and cells have under {_MAX_EXPONENT:g}"
        _reject("drift", f"{problem}; for clock times, give --programmed-at TIME", options)


def check_spread(
    reads: pd.DataFrame, statistics: dict[str, Any], first: pd.DataFrame, options: FitOptions
) -> None:
    """Raise `DataError` if no level has a spread although many were read. `first` has the first moments."""
    sigmas = np.array(statistics["sigmas"])
    if (sigmas > 1e-9 * first["mean"]).any() or "std" in reads:
        return
    if (first["std"] <= 1e-9 * first["mean"]).all():
        if first["count"].min() >= _MIN_IDENTICAL_READS:
            problem = "all reads of each level are equal, as targets or limits are; check the value column"
            _reject("zero-spread", problem, options)
    elif "read" not in reads and reads["track"][reads["stage"] == 0].nunique() > len(first):
        _reject(
            "zero-spread",
            "all variation was taken as read noise, since cells have several reads at one time; if "
            "different cells share a name, give --column chip=NAME or --per-file chip",
            options,
        )


def check_alternation(ramps: list[Ramp], options: FitOptions) -> None:
    """Raise `DataError` if the trend reverses at nearly every row, as it does between writes and reads."""
    reversal_count = sum(len(a.g) == 2 and a.is_set != b.is_set for a, b in pairwise(ramps))
    if reversal_count > max(0.8 * len(ramps), 4):
        problem = "the rows alternate between a low and a high value, so every other one may be a write"
        _reject("window", f"{problem}; remove those, or add a direction column", options)


def check_distinct_files(reads: pd.DataFrame, row_counts: list[int]) -> None:
    """Raise `DataError` if several files hold reads of a cell with one name at one time.

    `row_counts` has the number of `reads` from each file.
    """
    keys = [key for key in ("level", "cell", "cycle", "cycles", "read", "time") if key in reads]
    if {"cell", "time"} <= set(keys) and len(row_counts) > 1:
        distinct = reads[keys].assign(file=np.repeat(range(len(row_counts)), row_counts))
        distinct = distinct.dropna(subset=["cell", "time"]).drop_duplicates()
        if distinct.duplicated(keys).any():
            level_fix = "" if "level" in reads else "--per-file level if each file is one level, "
            raise DataError(
                f"the files name the same cells at the same times; give {level_fix}--per-file chip if each "
                "is another chip or run, or number repeated reads in a column named read"
            )


def check_temperature(rows: pd.DataFrame, table: Table) -> None:
    """Raise `DataError` for several temperatures, except for a first read that precedes a bake."""
    if "temperature" not in rows:
        return
    is_first = rows["time"] == rows["time"].min() if "time" in rows else np.ones(len(rows), bool)
    for low, high in rows["temperature"].groupby(is_first).agg(["min", "max"]).to_numpy():
        if high - low > TEMPERATURE_TOLERANCE:
            fix = format_row_filter(table, table.get_column("temperature"))
            raise DataError(f"temperatures run from {low:g} to {high:g} K; fit one at a time, with {fix}")


def check_wear(rows: pd.DataFrame, table: Table) -> None:
    """Raise `DataError` if a level changes with the cycle number, since wear is not variation."""
    column = next(iter(table.select("cycle")), None)
    if not column or column.is_explicit or "level" not in rows:
        return
    labels = table.parse_labels(column)
    numbers = pd.to_numeric(labels.categories, errors="coerce").to_numpy(float)
    if len(numbers) < 10 or np.isnan(numbers).any():
        return
    cycles = numbers[labels.codes[table.rows.index.get_indexer(rows["line"])]]
    first, last = (
        rows["g"][mask].groupby(rows["level"][mask]).agg(["mean", "sem"])
        for mask in (cycles <= np.quantile(cycles, 0.2), cycles >= np.quantile(cycles, 0.8))
    )
    first, last = first.align(last, join="inner", axis=0)
    change = (last["mean"] - first["mean"]).abs()
    if ((change > _MAX_WEAR * first["mean"]) & (change > 6 * np.hypot(first["sem"], last["sem"]))).any():
        raise DataError(
            f"the levels change with {column.title!r}; give --column cycles={column.position} to fit "
            f"endurance, or --column cycle={column.position} to pool the cycles"
        )


def _reject(check: Check, problem: str, options: FitOptions) -> None:
    if check not in options.allow:
        raise DataError(f"{problem} (if the data is right, give --allow {check})")
