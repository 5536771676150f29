"""Conversion of any supported table layout to a tidy table in SI units, with one row per read."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

from memsyn.errors import DataError, InputError, MemsynError
from memsyn.fitting import checks, filters, units
from memsyn.fitting.ambiguity import check_unassigned_columns
from memsyn.fitting.conductances import convert_to_conductance, resolve_units, scale_to_window
from memsyn.fitting.headers import LABEL_ROLES, UNUSED, VALUE_ROLES, Column, fold_text
from memsyn.fitting.labels import concatenate_rows, create_labels, group_rows, repeat_label
from memsyn.fitting.notes import Notes
from memsyn.fitting.options import FitOptions
from memsyn.fitting.roles import COMPOSITE_ROLES, DIRECTIONS, WIDE_ROLES, assign_roles
from memsyn.fitting.tables import Table, find_columns, read_table
from memsyn.fitting.times import parse_times
from memsyn.fitting.voltages import assign_voltage_levels, resolve_voltages

type Source = str | Path | pd.DataFrame


def read_measurements(sources: Sequence[Source], options: FitOptions, notes: Notes) -> list[pd.DataFrame]:
    """Return one table per source, with columns `g` (S), `source`, `line` and one per other role."""
    if options.times and len(options.times) != len(sources):
        raise InputError(f"--times needs one time for each of the {len(sources)} files")
    tables, frames = [], []
    for index, source in enumerate(sources):
        name = f"DataFrame {index + 1}" if isinstance(source, pd.DataFrame) else str(source)
        constants: dict[str, str | float] = {options.per_file: name} if options.per_file else {}
        constants |= {"time": options.times[index]} if options.times else {}
        try:
            tables.append(read_table(source, name, options, notes))
            frames.append(_convert_table(tables[-1], constants, len(sources)))
        except MemsynError as error:
            raise DataError(f"{name}: {error}") from None
    _validate_options_used(tables, options)
    return scale_to_window(frames, options.window) if options.window else frames


def _validate_options_used(tables: list[Table], options: FitOptions) -> None:
    names = {f"--column {role}={name}": name for role, name in options.columns.items() if name != "none"}
    names |= {f"--ignore {name}": name for name in options.ignore}
    names |= {f"--where {condition}": filters.parse_condition(condition)[0] for condition in options.where}
    for option, name in names.items():
        if not any(find_columns(table.columns, name) for table in tables):
            raise InputError(f"{option}: there is no such column")
    has_voltages = any(t.quantity == "current" or t.select("read_voltage", "sweep_voltage") for t in tables)
    if options.read_voltage and not has_voltages:
        raise InputError("--read-voltage would have no effect: there are no currents and no read voltages")
    if (options.time_unit or options.programmed_at is not None) and not any(t.select("time") for t in tables):
        option = "--time-unit" if options.time_unit else "--programmed-at"
        raise InputError(f"{option} would have no effect: there is no time column")


def _convert_table(table: Table, constants: dict[str, str | float], file_count: int) -> pd.DataFrame:
    """Return one row per valid read. `constants` are the roles that options give to the whole file."""
    options, notes = table.options, table.notes
    filters.exclude_summary_rows(table)
    lines = table.rows.index  # before any filter, so that row indices stay those of the file
    filter_columns = [filters.apply_filter(table, condition) for condition in options.where]
    assign_roles(table)
    if table.layout:
        filters.exclude_computed_rows(table)
    if not options.window:
        resolve_units(table)
    rows = _stack_columns(table)
    _add_labels(rows, table, constants, lines)
    rows = _complete_layout(resolve_voltages(rows, table), table, file_count)
    total_count, first_exclusion = len(rows), len(notes.set_aside)
    rows = _drop_incomplete_rows(rows, notes)
    if len(rows) and not options.window:
        rows = convert_to_conductance(rows, table)
    checks.check_excluded_rows(len(rows), total_count, notes.set_aside[first_exclusion:], options)
    check_unassigned_columns(table, rows)
    checks.check_temperature(rows, table)
    checks.check_wear(rows, table)
    for column in table.columns:
        role = "row filter" if column in filter_columns and not column.role else _describe_role(table, column)
        notes.columns.append({"file": table.name, "column": column.title, "role": role})
    if (options.times and "cell" not in rows) or "sweep_voltage" in rows:
        rows["row_index"] = lines.get_indexer(rows["line"]).astype(np.int32)
    return rows


def _stack_columns(table: Table) -> pd.DataFrame:
    """Return one row per field of the value columns, with one column per role, in SI units."""
    parse_column = cache(partial(_parse_column, table))
    roles = {column.role for column in table.columns if column.role} - {UNUSED, "program_time", *VALUE_ROLES}
    parts, lines = [], table.rows.index[:].to_numpy(np.int32)  # the slice does not keep an int64 copy
    for column in table.values:
        fields = {role: parse_column(table.get_column(role, column)) for role in sorted(roles)}
        fields |= {"g": _parse_column(table, column), "line": lines}
        part = pd.DataFrame(fields, table.rows.index, copy=False)
        part["source"] = repeat_label(table.name, len(part))
        is_present = table.rows.pop(column).notna().to_numpy()  # frees the column once it is converted
        if table.layout:
            if (role := WIDE_ROLES[table.layout]) not in part:
                part[role] = repeat_label(_get_wide_label(table, column), len(part))
            # Shorter columns end in blanks, which are not reported as excluded values.
            part = part[np.logical_or.accumulate(is_present[::-1])[::-1]]
        parts.append(part)
    return concatenate_rows(parts)


def _get_wide_label(table: Table, column: Column) -> str:
    """Return a wide column's label. Equal headers denote one level, unless they name the quantity."""
    is_level_name = table.layout == "levels" and (column.comment or not column.header_role)
    label = fold_text(f"{column.text} {column.comment}")
    return label if label and (is_level_name or column.title == column.text) else f"column {column.index + 1}"


def _parse_column(table: Table, column: Column) -> pd.Series | pd.Categorical | np.ndarray:
    role, columns = column.role or "", table.select(column.role)
    # Columns with equal headers are the X of several X, Y pairs, not parts of one name.
    if role in COMPOSITE_ROLES and len({part.name for part in columns}) == len(columns) > 1:
        return create_labels(*map(table.parse_labels, columns))
    if role == "direction":
        return pd.Series(table.parse_labels(column)).map(DIRECTIONS).to_numpy(float)
    if role in LABEL_ROLES:
        return table.parse_labels(column)
    if role == "time":
        return parse_times(table, column)
    if role == "temperature":
        return table.parse_numbers(column) + units.get_kelvin_offset(column.unit)
    if role.endswith("voltage"):
        column.factor = units.find_unit(column.unit or "V", "voltage").factor
    return table.parse_numbers(column) if column.factor == 1 else table.parse_numbers(column) * column.factor


def _add_labels(rows: pd.DataFrame, table: Table, constants: dict[str, str | float], lines: pd.Index) -> None:
    """Add to `rows` the roles that options give, and identify the cells."""
    if table.options.level_of_row:
        if "level" in rows:
            raise DataError("the table has a level column, so --level-of-row would have no effect")
        levels = create_labels(table.options.compute_row_levels(len(lines)))
        rows["level"] = levels[lines.get_indexer(rows["line"])]
    for role, value in constants.items():
        if role == "time" and (role in rows or table.has_pulses):
            raise DataError("--times is for tables without a time column or pulses")
        if role in rows:
            raise DataError(f"--per-file is for tables without a {role} column")
        rows[role] = repeat_label(value, len(rows)) if isinstance(value, str) else value
    if table.layout == "levels" and "time" in rows and "cell" not in rows:
        rows["cell"] = create_labels(group_rows(rows, "level", "time", "chip", "cycle", "cycles").cumcount())
    if "chip" in rows:  # each chip numbers its cells anew, so it joins the label that separates traces
        chips, key = rows.pop("chip").array, "cell" if "cell" in rows else "cycle"
        rows[key] = create_labels(chips, rows[key].array) if key in rows else chips


def _complete_layout(rows: pd.DataFrame, table: Table, file_count: int) -> pd.DataFrame:
    """Derive the level or pulse number where no column gives it, or raise `DataError`."""
    if table.layout == "ramps" and "pulse" not in rows:
        rows["pulse"] = group_rows(rows, "cell", "cycle").cumcount().astype(float)
    if "pulse" in rows and "level" in rows:
        raise DataError("both levels and pulses found; give --column pulse=none or --column level=none")
    if "pulse" in rows and "std" in rows:
        raise DataError("a pulse response needs single ramps, not their mean and std")
    if "program_voltage" in rows and "pulse" not in rows:
        rows = assign_voltage_levels(rows, table)
    if "std" in rows and "level" not in rows and "time" not in rows:
        rows["level"] = create_labels(rows["line"])
    if {"pulse", "level", "sweep_voltage"} & set(rows) or {"cell", "time"} <= set(rows):
        return rows
    fixes = ["--column level=NAME", "--column pulse=NAME", "--level-of-row"]
    fixes.insert(len(fixes) if "time" in rows else 0, "--wide ramps if each row follows one pulse")
    for column in table.select(None)[::-1]:
        if 1 < table.rows[column].nunique() <= len(rows) / 2:
            fixes.insert(0, f"--column level={column.position} if {column.title!r} names the level")
    if file_count > 1 and not table.options.per_file and not table.options.times:
        kinds = ("cell", "level") if "time" in rows else ("level",)
        fixes = [f"--per-file {kind} if each file is one {kind}" for kind in kinds] + fixes
    raise DataError(
        f"no column says which level or pulse a value belongs to ({table.format_headers()}); "
        f"give {', or '.join(fixes)}"
    )


def _drop_incomplete_rows(rows: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    rows = notes.drop(rows, rows["g"].isna(), "no finite number")
    required = ("pulse", "cell", "cycle") if "pulse" in rows else ("level", "cell", "time", "std", "cycles")
    for role in (role for role in required if role in rows):
        if role in LABEL_ROLES:
            if rows[role].isna().mean() >= 0.5:
                raise DataError(f"most rows have no {role}; repeat it in every row, or remove those rows")
            rows = notes.drop(rows, rows[role].isna(), f"no {role}")
        else:
            rows = notes.drop(rows, ~(rows[role] >= 0), f"{role} missing or negative")
    return rows


def _describe_role(table: Table, column: Column) -> str:
    if column.role not in VALUE_ROLES:
        return column.role or UNUSED
    unit = (
        ", normalised" if table.options.window else f" in {units.format_unit(table.quantity, column.factor)}"
    )
    layout = f", one {table.layout[:-1]} per column" if table.layout and len(table.values) > 1 else ""
    return f"{'mean ' if column.role == 'mean' else ''}{table.quantity}{unit}{layout}"
