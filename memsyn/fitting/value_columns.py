"""Which columns hold measured values, when their headers name a state or a cell instead of a quantity."""

import re

import numpy as np

from memsyn.errors import DataError
from memsyn.fitting.headers import Column, infer_condition
from memsyn.fitting.tables import Table, find_numbers
from memsyn.fitting.units import QUANTITIES, get_quantity

_ROW_NUMBER_NAME = re.compile(r"|unnamed0|(row|sample|point|item|trial|repeat)?(index|no|nr|n|number|id)?")
# Names of levels and cells: numbered ones (`Sample 3`, `0.8 V`) and states; and these or one or two letters.
_LABEL_NAME = (
    r"^$|\d|[hilm]rs|^[gri]?(on|off|high|mid(dle)?|medium|intermediate|low|(re)?set|pristine)(state)?$"
)
_NAME_FAMILIES = (_LABEL_NAME, f"{_LABEL_NAME}|^..?$")


def find_unnamed_values(table: Table) -> list[Column]:
    """Return the columns without a role that hold values; raise `DataError` if one of them may not."""
    columns = [column for column in table.select(None) if find_numbers(table.rows[column]).any()]
    with_units = [column for column in columns if get_quantity(column.unit) in QUANTITIES]
    if len(columns) + bool(table.values) > 1:
        if any(column.text for column in table.columns):
            columns = [column for column in columns if not _ROW_NUMBER_NAME.fullmatch(column.name)]
        columns = with_units or [column for column in columns if not _is_condition(column)]
    if "value-columns" in table.options.allow:
        return columns
    if len(columns) > 1 and not with_units and _starts_with_axis(table, columns):
        fixes = [f"{columns[0].format_option('--ignore')} if it numbers the rows"]
        is_logarithmic = table.parse_numbers(columns[0]).skew() > 1
        fixes.insert(not is_logarithmic, "--column time=#1 if it is the time")
        _reject(columns[:1], "ascends like an axis", ", ".join(fixes))
    derived = [column for column in columns if column.is_derived]
    _reject(derived or _find_aggregate(table, columns), "seems to be computed from other values")
    if table.options.wide:
        _reject(_find_dissimilar(table, columns), "is unlike the other columns")
    return columns


def _is_condition(column: Column) -> bool:
    kind = infer_condition(column)
    is_label = re.search(r"\d", column.name) or (kind in ("phase", "chip") and " " in column.text)
    return kind == "time" or bool(kind and not is_label)


def _is_counter(values: np.ndarray) -> bool:
    return bool(len(values) > 2 and values[0] in (0, 1) and (np.diff(values) == 1).all())


def _starts_with_axis(table: Table, columns: list[Column]) -> bool:
    """Return whether the table's first column counts the rows, or ascends regularly, unlike the second."""
    if columns[0].index or re.search(r"\d", columns[0].name):
        return False
    series = [table.parse_numbers(column).dropna().to_numpy() for column in columns[:2]]
    if min(map(len, series)) < 3 or (table.options.wide == "ramps" and not columns[0].text):
        return _is_counter(series[0])
    first, second = (
        (np.diff(x) > 0).all()
        & np.array([(x % 1 == 0).all(), x[-1] > 20 * x[0], np.ptp(np.diff(x)) < 1e-9 * x[-1]])
        for x in series
    )
    return _is_counter(series[0]) or bool((first & ~second).any())


def _find_dissimilar(table: Table, columns: list[Column]) -> list[Column]:
    """Return the columns outside a family of names that two others share, or with regular values."""
    for pattern in _NAME_FAMILIES:
        others = [column for column in columns if not re.search(pattern, column.name)]
        if len(columns) - len(others) > 1 and others:
            return others
    others = [c for c in columns if not re.search(_LABEL_NAME, c.name) and _is_annotation(table, c)]
    return others if others != columns else []


def _is_annotation(table: Table, column: Column) -> bool:
    """Return whether a column counts the rows, is constant or has an unknown unit."""
    values = table.parse_numbers(column).dropna().to_numpy()
    is_unknown_unit = bool(column.unit) and not get_quantity(column.unit)
    return is_unknown_unit or _is_counter(values) or (len(values) > 2 and not np.ptp(values))


def _find_aggregate(table: Table, columns: list[Column]) -> list[Column]:
    """Return the last of `columns` in a list if it is the mean or the sum of the others in every row."""
    if len(columns) < 3 or re.search(r"\d", columns[-1].name):
        return []
    *others, last = (table.parse_numbers(column).iloc[:100].to_numpy(copy=True) for column in columns)
    # The tolerance allows for rounding, and is far below the differences between the columns.
    total, tolerance = np.sum(others, axis=0), 0.02 * np.std(others, axis=0)
    is_match = (np.abs(last - total / len(others)) < tolerance) | (np.abs(last - total) < tolerance / 100)
    return columns[-1:] if is_match.sum() > max(2, 0.9 * np.isfinite(total).sum()) else []


def _reject(columns: list[Column], cause: str, fix: str = "") -> None:
    if columns:
        fix = fix or " ".join(column.format_option("--ignore") for column in columns) + " if so"
        raise DataError(
            f"{columns[0].title!r} {cause}, so it may not hold measured values; give {fix}, "
            "or --allow value-columns if it holds values"
        )
