"""Selection of a table's rows: the user's filters, and a spreadsheet's summary rows."""

import operator
import re
import shlex

import numpy as np
import pandas as pd

from memsyn.core.tables import NUMBER
from memsyn.errors import DataError, InputError
from memsyn.fitting.headers import LABEL_ROLES, Column, fold_text
from memsyn.fitting.tables import Table, find_columns, find_numbers, normalize_label

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_SUMMARY_LABEL = re.compile(
    r"(\S+ )?(average|avg|mean|median|sum|(sub)?total|count|variance|sd|sem"
    r"|(std|st\.? ?dev|standard (dev|err)).*)\W*(\(.*\))?"
)
_SUMMARY_REASON = "a summary row, such as an average"
_MAX_SUMMARY_ROWS, _EDGE_ROWS = 12, 500


def parse_condition(condition: str) -> tuple[str, ...]:
    """Return the column name, the operator and the value of a `--where` condition."""
    if match := re.fullmatch(r"(.+?)(<=|>=|!=|==|=|<|>)(.+)", condition):
        return match.groups()
    raise InputError(f"--where takes a column, one of = != < <= > >=, and a value, not {condition!r}")


def apply_filter(table: Table, condition: str) -> Column | None:
    """Keep the rows that meet a `--where` condition; return its column, or None if the table lacks it."""
    name, symbol, text = parse_condition(condition)
    if not (columns := find_columns(table.columns, name)):
        return None
    column, values = columns[0], [fold_text(value) for value in text.split(",")]
    are_numbers = all(NUMBER.fullmatch(value) and value.count(".") < 2 for value in values)
    is_label = column.header_role in LABEL_ROLES or table.rows[column].dtype == "category"
    if symbol in _COMPARISONS:
        if not are_numbers or len(values) > 1:
            raise InputError(f"--where {condition}: {symbol} needs one number with a decimal point")
        is_kept = _COMPARISONS[symbol](table.parse_numbers(column), float(values[0]))
    elif are_numbers and not is_label and find_numbers(table.rows[column]).mean() > 0.5:
        numbers = table.parse_numbers(column).to_numpy()
        is_kept = np.isclose(numbers[:, None], np.array(values, float), rtol=1e-9, atol=0).any(axis=1)
    else:
        is_kept = table.parse_labels(column).isin(list({*map(normalize_label, [*values, text])} - {None}))
    is_kept = ~is_kept if symbol == "!=" else is_kept
    if not is_kept.any():
        examples = ", ".join(map(str, table.rows[column].dropna().unique()[:6]))
        raise DataError(f"--where {condition} matches no row; the column holds {examples}")
    table.exclude_rows(~is_kept, f"--where {condition}")
    return column


def format_row_filter(table: Table, column: Column) -> str:
    """Return a `--where` option for the value of `column` that marks reads, else for its most frequent."""
    counts = table.rows[column].value_counts()
    values = [str(value).strip() for value in counts.index[counts > 0]]
    reads = [value for value in values if re.match(r"r$|rd|read|verify|meas", value, re.IGNORECASE)]
    reads += ["1"] if column.header_role == "read" and "1" in values else []
    value = (reads or values)[0]
    others = ", ".join([shlex.quote(other) for other in values if other != value][:5])
    return column.format_option("--where", f"={value}") + (f" (the others: {others})" if others else "")


def exclude_summary_rows(table: Table) -> None:
    """Exclude rows labelled as a statistic, and the other rows of a header or footer block."""
    is_summary = np.zeros(len(table.rows), bool)
    text_columns = [column for column in table.columns if table.rows[column].dtype.kind == "O"]
    for column in text_columns:
        if column.index == 0 or column.header_role in LABEL_ROLES:
            labels = table.parse_labels(column)
            matches = labels.isin([label for label in labels.categories if _SUMMARY_LABEL.fullmatch(label)])
            is_summary |= matches & (not matches.all())
        else:
            labels = table.rows[column].iloc[-_MAX_SUMMARY_ROWS:].astype(str).str.strip().str.lower()
            is_match = labels.str.fullmatch(_SUMMARY_LABEL) & ~labels.duplicated(keep=False)
            is_summary[len(is_summary) - len(labels) :] |= is_match.to_numpy(bool)
    if (first := table.columns[0]) in text_columns and len(table.columns) > 1:
        edges = np.unique(np.arange(-_EDGE_ROWS, _EDGE_ROWS) % len(is_summary))
        labels = table.rows[first].iloc[edges].astype(object).fillna("").astype(str).str.strip()
        is_summary[edges] |= _find_annotations(labels, is_summary[edges], first.header_role == "level")
    table.exclude_rows(is_summary, _SUMMARY_REASON)


def _find_annotations(labels: pd.Series, is_statistic: np.ndarray, are_levels: bool) -> np.ndarray:
    """Return whether each of a first column's `labels` is unlike the data's, as `Target` or `CV` is."""
    is_unique = ~labels.duplicated(keep=False) & labels.ne("") & ~labels.str.startswith("#")
    is_word = is_unique & ~labels.str.contains(r"\d")
    is_outer = is_word.cummin() | is_word[::-1].cummin()[::-1]
    body = labels[~is_outer & ~is_statistic & labels.ne("")]
    is_annotation = is_outer & (len(body) > 2 and body.str.fullmatch(r"\d+").all() and not are_levels)
    is_tail = np.arange(len(labels)) >= len(labels) - _MAX_SUMMARY_ROWS
    # A statistic that recurs closes a group of rows; only its last occurrence starts the footer.
    is_last = ~labels.str.rpartition()[2].duplicated(keep="last")
    is_footer = (is_statistic & is_tail & is_last).cummax()
    if is_footer.any():
        stems = labels.str.replace(r"[\d.,]", "", regex=True)
        is_extreme = is_outer & labels.str.fullmatch("(min|max)(imum)?", case=False)
        is_annotation |= is_extreme | (is_footer & is_unique & ~stems.isin(stems[~is_footer]))
    return is_annotation.to_numpy(bool)


def exclude_computed_rows(table: Table) -> None:
    """Exclude an unlabelled footer: the means of the values, after a gap or above their deviations."""
    tail = table.rows.index[-_MAX_SUMMARY_ROWS:]
    numbers = [table.parse_numbers(column) for column in table.values[:3]]
    for previous, line, following in zip(tail, tail[1:], [*tail[2:], tail[-1]], strict=False):
        above = [values.loc[:previous] for values in numbers]
        means, stds = np.array([(values.mean(), values.std()) for values in above]).T
        row, next_row = np.array([values.loc[[line, following]] for values in numbers]).T
        is_footer = line - previous > tail[1] - tail[0] or np.allclose(next_row, stds, rtol=0.25, atol=0)
        is_mean = min(values.count() for values in above) > 2 and (np.abs(row - means) < 0.02 * stds).all()
        if is_footer and is_mean:
            table.exclude_rows(table.rows.index >= line, _SUMMARY_REASON)
            return
