"""A measurement file as a table: its columns, and its rows of data."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from memsyn.core.tables import NUMBER, TableFile, parse_numbers
from memsyn.errors import DataError
from memsyn.fitting.headers import LABEL_ROLES, VALUE_ROLES, Column, fold_text, parse_header
from memsyn.fitting.notes import Notes
from memsyn.fitting.options import FitOptions
from memsyn.fitting.units import is_unit

_NO_VALUE = re.compile(r"|nan|[-+]?inf|n/?a|null|none|-+|#.*[!?]|#n/a", re.IGNORECASE)
_MISSING_LABELS = ("", "nan", "n/a", "#n/a")
_OVERFLOW = 9e37  # what SCPI instruments write for a reading out of range
_SEVERAL_TABLES = "the file has several tables with different headers or titles; give each its own file"


@dataclass
class Table:
    """A source in the course of a fit. `rows` is labelled by `columns` and by line number in the file."""

    name: str
    columns: list[Column]
    rows: pd.DataFrame
    options: FitOptions
    notes: Notes
    decimal: str
    preamble: list[str] = field(default_factory=list)  # the lines above the data, with the header
    layout: str | None = None  # what each of several value columns is: `levels`, `cells` or `ramps`
    quantity: str = "conductance"  # of the value columns

    def __post_init__(self) -> None:
        if self.rows.empty:
            raise DataError("the table has no rows")
        self.rows.columns = pd.Index(self.columns, dtype=object)

    @property
    def values(self) -> list[Column]:
        """The columns of measured values."""
        return self.select(*VALUE_ROLES)

    @property
    def has_pulses(self) -> bool:
        """Whether the rows follow programming pulses."""
        return bool(self.select("pulse")) or self.layout == "ramps"

    def select(self, *roles: str | None) -> list[Column]:
        """Return the columns with one of `roles`."""
        return [column for column in self.columns if column.role in roles]

    def get_column(self, role: str, following: Column | None = None) -> Column:
        """Return the column of `role`; of repeated X, Y pairs, the one that precedes `following`."""
        columns = self.select(role)
        return next((c for c in columns[::-1] if following and c.index < following.index), columns[0])

    def change_role(self, old: str | None, new: str | None) -> None:
        """Give the role `new` to the columns that have the role `old`."""
        for column in self.select(old):
            column.role = new

    def format_headers(self) -> str:
        """Return the first headers, for an error message."""
        return ", ".join(repr(column.text) for column in self.columns[:12] if column.text) or "no header"

    def parse_numbers(self, column: Column) -> pd.Series:
        """Return a column as floats, with NaN for non-numbers, infinities and overflows."""
        if self.rows[column].dtype.kind in "mM":
            raise DataError(f"column {column.text!r} holds dates or durations; give numbers")
        numbers = parse_numbers(self.rows[column], self.decimal)
        is_overflow = (numbers >= _OVERFLOW) | (numbers <= -_OVERFLOW)
        return numbers.mask(is_overflow) if is_overflow.any() else numbers

    def parse_labels(self, column: Column) -> pd.Categorical:
        """Return a column as text labels that ignore letter case, Unicode form and a final `.0`."""
        values = self.rows[column].astype("category").array
        names = [normalize_label(str(name)) for name in values.categories]
        if names == list(values.categories):
            return values
        codes, labels = pd.factorize(np.array([*names, None], object))
        return pd.Categorical.from_codes(codes.astype(np.int32)[values.codes], pd.Index(labels, dtype=object))

    def exclude_rows(self, mask: pd.Series | np.ndarray, reason: str) -> None:
        """Remove the rows where `mask` is true, and record them in `notes` with `reason`."""
        if mask.any():
            self.notes.record_exclusion(self.name, self.rows.index[mask], reason)
            self.rows = self.rows[~mask]


def read_table(source: str | Path | pd.DataFrame, name: str, options: FitOptions, notes: Notes) -> Table:
    """Parse a DataFrame or a text, gzipped or workbook file; raise `DataError` if it is ambiguous."""
    if isinstance(source, pd.DataFrame):
        rows = source.reset_index(drop=not any(source.index.names))  # a named index becomes a column
        columns = _create_columns(options.names or [str(header) for header in rows])
        if len(columns) != rows.shape[1]:
            raise DataError(f"{len(columns)} names were given for {rows.shape[1]} columns")
        return Table(name, columns, rows, options, notes, options.decimal or ".")
    path = Path(source)
    has_columns = len(options.names) > 1 if options.names else (True if options.wide else None)
    file = TableFile(path, options.encoding, options.sheet, options.decimal, has_columns)
    names, comments, start = _read_header(file, options)
    columns = _create_columns(options.names or names, comments)
    labels = [column for column in columns if column.header_role in LABEL_ROLES]
    for role in options.columns.keys() & LABEL_ROLES:
        labels += find_columns(columns, options.columns[role])
    is_b1500 = names[:1] == ["DataName"]
    rows = file.read_rows(start, 0 if is_b1500 else len(columns), {column.index for column in labels})
    if file.comment_count:
        notes.remarks.append(f"{path.name}: skipped {file.comment_count} lines that start with #")
    if is_b1500:
        rows = _select_b1500_records(rows, columns)
    elif names:
        rows = _remove_repeated_headers(rows, file.head[:start])
    columns = columns or _create_columns([""] * rows.shape[1])
    return Table(path.name, columns, rows, options, notes, file.get_decimal_mark(start), file.lines[:start])


def find_columns(columns: list[Column], name: str) -> list[Column]:
    """Return those of `columns` with the header `name`, with or without its unit, or at the position `#2`."""
    key, header = fold_text(name), parse_header(name)
    matches = [column for column in columns if key in (fold_text(column.text), column.position)]
    is_stem = header.name and key[0] != "#" and not header.unit
    return matches or [column for column in columns if is_stem and column.name == header.name]


def find_numbers(values: pd.Series) -> pd.Series:
    """Return whether each of `values` is a number."""
    if values.dtype.kind in "iuf":
        return values.notna()
    return values.map(lambda value: bool(NUMBER.fullmatch(str(value).strip()))).eq(True)


def normalize_label(text: str) -> str | None:
    """Return the form that the spellings of a label share, as `L 1` and `l1` do; None if it is missing."""
    if text.isascii() and text.isdigit():
        return text
    label = re.sub(r"^(-?\d+)[.,]0$", r"\1", fold_text(text))  # pandas writes integers beside blanks as 1.0
    return None if label in _MISSING_LABELS else re.sub(r"(?<=[^\W\d])[ _](?=\d)", "", label)


def _create_columns(headers: Sequence[str], comments: Sequence[str] = ()) -> list[Column]:
    columns = [parse_header(header) for header in headers]
    texts = [column.text for column in columns]
    for index, column in enumerate(columns):
        column.index, column.comment = index, "".join(comments[index : index + 1])
        column.title = column.text if column.text and texts.count(column.text) == 1 else column.position
    return columns


def _read_header(file: TableFile, options: FitOptions) -> tuple[list[str], list[str], int]:
    """Return the column names (empty without a header), their comments and the first data line's index."""
    head = file.head
    numeric = [n for n, row in enumerate(head) if any(map(NUMBER.fullmatch, row)) and not file.is_comment(n)]
    if not numeric:
        raise DataError("the file has no rows of numbers")
    index, start = _locate_header(head, numeric, options, file.is_comment)
    if index is None:
        return [], [], start
    names, comments, start = head[index], [], index + 1
    for line_index in range(index + 1, len(head)):
        fields = head[line_index] + [""] * len(names)
        if _is_unit_row(fields):
            units = [unit.strip("()[]-") for unit in fields]
            names = [
                f"{name} ({unit})" if unit and not parse_header(name).unit else name
                for name, unit in zip(names, units, strict=False)
            ]
        elif fields[0].strip("-") or (line_index in numeric):
            break
        elif any(fields):
            comments = fields[: len(names)]
        start = line_index + 1
    if start > numeric[-1]:
        raise DataError("the file has no rows of numbers below its header")
    return names, comments, start


def _locate_header(
    head: list[list[str]], numeric: list[int], options: FitOptions, is_comment: Callable[[int], bool]
) -> tuple[int | None, int]:
    """Return the index of the header line, or None and the index of the first data line."""
    if (index := next((n for n, row in enumerate(head) if row[:1] == ["DataName"]), None)) is not None:
        return index, 0
    tail = [head[n] for n in numeric[len(numeric) // 2 :]]
    width = np.median([len(row) for row in tail])
    text_lines = sorted(set(range(numeric[-1])).difference(numeric))
    # A line that names two roles is the header; of several, the last one above the data.
    named = [n for n in text_lines if len(head[n]) >= width - 1 and _count_roles(head[n], options) > 1]
    if named and options.header is not False:
        best = max(named, key=lambda n: _count_roles(head[n], options))
        data_start = next(n for n in numeric if n > best)
        best_count = _count_roles(head[best], options)
        return max(n for n in named if n < data_start and _count_roles(head[n], options) == best_count), 0
    # Otherwise the data starts at the first full line with text only where the later lines have it.
    text_counts = pd.Series([n for row in tail for n in _find_text_fields(row)]).value_counts()
    label_columns = set(text_counts.index[2 * text_counts > len(tail)])
    data_lines = (n for n in numeric if _find_text_fields(head[n]) <= label_columns and len(head[n]) >= width)
    start = next(data_lines, numeric[0])
    above = [n for n in range(start) if any(text.strip("-") for text in head[n])][-3:]
    index = next((n for n, unit_line in pairwise(above) if _is_unit_row(head[unit_line])), None)
    index = above[-1] if index is None and above else index
    if index in numeric and not parse_header(head[index][0]).header_role:
        # A first row with a damaged value is not the header if a full line of names precedes it.
        index = next((n for n in above[::-1] if len(_find_text_fields(head[n])) == width > 1), index)
    if (
        index is not None
        and options.header is not False
        and _is_header(head[index], is_comment(index), width)
    ):
        return index, 0
    return (start if _is_numeric_header(head[start], tail[-1], options) else None), start


def _count_roles(fields: list[str], options: FitOptions) -> int:
    requested = {fold_text(name): role for role, name in options.columns.items()}
    roles = {requested.get(fold_text(text)) or parse_header(text).header_role for text in fields}
    return 0 if _is_unit_row(fields) else len(roles - {None})


def _find_text_fields(fields: list[str]) -> set[int]:
    return {n for n, text in enumerate(fields) if not (NUMBER.fullmatch(text) or _NO_VALUE.fullmatch(text))}


def _is_header(fields: list[str], is_comment: bool, width: float) -> bool:
    """Return whether `fields` are names or numbered columns (`pulse,1,2,3`), not a setting (`Vread,0.1`)."""
    text_count = len(_find_text_fields(fields))
    if not any(map(NUMBER.fullmatch, fields)):
        return len(fields) >= width and 2 * text_count >= width
    return len(fields) >= width > 2 and (all(fields[1:]) or (is_comment and not text_count))


def _is_unit_row(fields: list[str]) -> bool:
    units = [unit for text in fields if (unit := text.strip("()[]-"))]
    return 2 * sum(map(is_unit, units)) > len(units) and not any(map(NUMBER.fullmatch, units))


def _is_numeric_header(first: list[str], last: list[str], options: FitOptions) -> bool:
    """Return whether a first row of numbers, such as level numbers or voltages, is the header."""
    if options.header is not None or not options.wide or options.names:
        return bool(options.header)
    numbers = [text for text in first if text]
    is_sequential = any(numbers == [str(n + start) for n in range(len(numbers))] for start in (0, 1))
    is_paired = all(last[1:-1:2]) and not any(first[1::2])
    is_header = len(numbers) > 1 and (is_sequential or is_paired)
    if is_header or options.wide == "ramps":
        return is_header
    raise DataError("the first row is numbers; give --header if they name the columns, or --no-header")


def _select_b1500_records(rows: pd.DataFrame, columns: list[Column]) -> pd.DataFrame:
    """Return the `DataValue` lines of a Keysight B1500 export. The first column then numbers its records."""
    rows = rows.reindex(columns=range(len(columns)))
    is_header, is_data = rows[0].eq("DataName"), rows[0].eq("DataValue")
    for fields in rows[is_header].drop_duplicates().to_numpy():
        if [parse_header(str(text)).name for text in fields] != [column.name for column in columns]:
            raise DataError(_SEVERAL_TABLES)
    has_cycles = any(column.header_role in ("cycle", "cycles") for column in columns)
    columns[0] = Column("record", "record", "", "chip" if has_cycles else "cycle", title="record")
    rows[0] = is_header.cumsum().astype("category")
    return rows[is_data]


def _remove_repeated_headers(rows: pd.DataFrame, preamble: list[list[str]]) -> pd.DataFrame:
    """Remove the lines above the data where concatenated files repeat them, and reject other headers."""
    text_rows = rows
    for column in sorted(rows, key=lambda column: rows[column].dtype.kind not in "iuf"):
        text_rows = text_rows[~find_numbers(text_rows[column])]
    known = {tuple(fold_text(text) for text in fields if text) for fields in preamble}
    lines = {
        line: tuple(fold_text(text) for text in fields if isinstance(text, str) and text.strip())
        for line, *fields in text_rows.iloc[:10_000].itertuples()
    }
    repeats = [line for line, fields in lines.items() if fields in known]
    for line, fields in lines.items():
        is_title = bool(repeats) and len(fields) == 1 and line < repeats[-1]
        if fields not in known and (is_title or _count_roles(list(fields), FitOptions()) > 1):
            raise DataError(f"line {line}: {_SEVERAL_TABLES}")
    return rows.drop(repeats) if repeats else rows
