"""Time since programming, from durations or clock times."""

import re
import shlex
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format
from scipy.special import chdtrc

from memsyn.errors import DataError, InputError
from memsyn.fitting import units
from memsyn.fitting.headers import Column
from memsyn.fitting.labels import group_rows
from memsyn.fitting.notes import Notes
from memsyn.fitting.options import FitOptions
from memsyn.fitting.tables import Table

_EPOCH = pd.Timestamp(0, tz="UTC")
_CLOCK_TEXT = re.compile(r"\d:\d|\d[-/.]\d\d?[-/.]\d")
_TIME_ZONE = re.compile(r":\d\d(\.\d+)? ?(Z|UTC|[-+]\d\d:?\d\d)$")
_ARBITRARY_DATE = "2000-01-01 "  # for times of day
_MIN_CLOCK_SECONDS = 1e8  # three years; no first read is this late
_MAX_SHARED_TIMES = 16


def parse_times(table: Table, column: Column) -> pd.Series:
    """Return a time column in s, less the programming time if a column or `--programmed-at` gives it."""
    values, option = table.rows[column], table.options.programmed_at
    origin = table.get_column("program_time", column) if table.select("program_time") else None
    if origin and option is not None:
        raise DataError(f"{origin.title!r} gives the programming time; omit --programmed-at")
    if values.dtype.kind == "m":
        return values.dt.total_seconds()
    if values.dropna().iloc[:5].astype(str).str.contains(_CLOCK_TEXT).any():
        origins = [table.rows[origin]] if origin else [] if option is None else [pd.Series([option])]
        times = _parse_clock(table, column, origins)
    else:
        try:
            start = table.parse_numbers(origin) if origin else float(option or 0)
        except ValueError:
            raise InputError(f"--programmed-at {option} must be a number, as the time column is") from None
        factor = _get_factor(table, column)
        times = table.parse_numbers(column) * factor
        times -= start * (_get_factor(table, origin) if origin else factor)
    if (origin or option is not None) and (times < 0).any():
        raise DataError(f"line {times.idxmin()} was read {-times.min():g} s before the programming time")
    return times


def resolve_times(reads: pd.DataFrame, options: FitOptions, notes: Notes) -> pd.DataFrame:
    """Return `reads` without `time` if that only records a scan; raise `DataError` if it is ambiguous."""
    if "time" not in reads or options.times or reads["time"].min() == reads["time"].max():
        return reads
    if "level" in reads and "std" not in reads and _is_scan(reads):
        has_trend, has_cells = _has_trend(reads), "cell" in reads
        if has_cells and not has_trend:
            notes.remarks.append("each cell was read once, in turn, so the times give no drift")
            notes.change_role("time", "not used: the time of a scan")
            return reads.drop(columns="time")
        if has_cells == has_trend and "time" not in options.columns:
            name = notes.get_title("time")
            raise DataError(
                f"no two reads share a time, so {name!r} may only record a scan of the cells; give --column "
                f"time=none if so, or --column {shlex.quote(f'time={name}')} if it counts from programming"
            )
    first, last = reads["time"].min(), reads["time"].max()
    is_relative = options.programmed_at is not None or any(c["role"] == "program_time" for c in notes.columns)
    # Logarithmic sampling that starts at a late time was counted from another origin.
    times = np.sort(reads["time"].unique())[:4]
    gaps = np.diff(times)
    is_offset = len(times) > 3 and times[2] < 1.05 * first and (gaps[1:] > 1.5 * gaps[:-1]).all()
    if not is_relative and (first > _MIN_CLOCK_SECONDS or last < 1.1 * first or is_offset):
        raise DataError(
            "the times look like clock times, and drift counts from programming; give the programming time "
            "with --programmed-at TIME, written as in the time column, or with --column program_time=NAME "
            "(--column time=none fits no drift)"
        )
    return reads


def _get_factor(table: Table, column: Column) -> float:
    option = table.options.time_unit
    factors = {units.find_unit(name, "time").factor for name in (column.unit, option) if name}
    if len(factors) > 1:
        raise DataError(f"--time-unit {option} contradicts the header {column.text!r}")
    if not factors:
        remark = f"{table.name}: {column.text!r} names no unit and was read as seconds (--time-unit)"
        table.notes.remarks.append(remark)
    return factors.pop() if factors else 1.0


def _parse_clock(table: Table, column: Column, origins: list[pd.Series]) -> pd.Series:
    """Return dates or times of day in s since the times in `origins`, or since 1970 if it is empty."""
    samples = [values.astype("string").str.strip() for values in (table.rows[column], *origins)]
    named = {other.name: other for other in table.columns if other is not column}
    # A Keithley 2450 writes the date, the time of day and the fraction of a second apart.
    if "date" in named and samples[0].dropna().str.match(r"\d\d?:").all():
        dates = table.rows[named["date"]].astype("string").str.strip().str.removesuffix(" 00:00:00")
        samples[0] = dates + " " + samples[0]
    example = samples[0].dropna().iloc[0]
    samples = [sample.str.replace(r"^(?=\d\d?:)", _ARBITRARY_DATE, regex=True) for sample in samples]
    first_values = [sample.dropna().iloc[0] for sample in samples]
    if len({(v.startswith(_ARBITRARY_DATE), bool(_TIME_ZONE.search(v))) for v in first_values}) > 1:
        raise DataError(f"write the programming time as the times are written, as in {example!r}")
    candidates = []
    for is_day_first in (False, True):
        with suppress(ValueError):
            times, *start = (_parse_dates(sample, is_day_first) for sample in samples)
            candidates.append(times - start[0].to_numpy() if start else times)
    if not candidates or (origins and not candidates[0].equals(candidates[-1])):
        problem = "could have the day or the month first" if candidates else "are not all in one date format"
        raise DataError(
            f"times such as {' and '.join(map(repr, first_values))} {problem}; write 2026-01-31 14:05:00"
        )
    return candidates[0] + (table.parse_numbers(named["fractional"]) if "fractional" in named else 0)


def _parse_dates(text: pd.Series, is_day_first: bool) -> pd.Series:
    first = text.dropna().iloc[0]
    is_day_first &= not re.match(r"\d{4}", first)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # about the order of day and month
        date_format = "ISO8601" if re.match(r"\d{4}-", first) else guess_datetime_format(first, is_day_first)
    if date_format is None:
        raise ValueError(first)
    if date_format == "ISO8601":
        text = text.str.replace(r" (?=\d:)", " 0", regex=True)
    return (pd.to_datetime(text, format=date_format, utc=True) - _EPOCH).dt.total_seconds()


def _is_scan(reads: pd.DataFrame) -> bool:
    """Return whether each cell has one time, and few cells share it."""
    time_count = reads["time"].nunique()
    if "cell" not in reads:
        return time_count == len(reads) > _MAX_SHARED_TIMES / 2 and reads["source"].nunique() == 1
    if time_count <= min(_MAX_SHARED_TIMES, len(reads) / 2):
        return False
    return bool((group_rows(reads, "level", "cell", "cycle", "read")["time"].nunique() == 1).mean() > 0.9)


def _has_trend(reads: pd.DataFrame) -> bool:
    """Return whether conductance has a significant rank correlation with time within the levels."""
    groups = reads.groupby("level")
    squares = groups[["time", "g"]].corr("spearman").xs("time", level=1)["g"].dropna() ** 2
    statistic = (squares * (groups.size() - 1)).sum()
    is_monotone = squares.mean() > 0.9 and groups.size().min() > 3
    return bool(len(squares) and (is_monotone or chdtrc(len(squares), statistic) < 1e-4))
