"""The role of every column of a table, from its header, its values and the options."""

import re

import pandas as pd

from memsyn.errors import DataError
from memsyn.fitting.filters import format_row_filter
from memsyn.fitting.headers import UNUSED, VALUE_ROLES, parse_header
from memsyn.fitting.tables import Table, find_columns
from memsyn.fitting.units import QUANTITIES, is_unit
from memsyn.fitting.value_columns import find_unnamed_values

DIRECTIONS = {
    **dict.fromkeys(("set", "up", "p", "ltp", "potentiation", "+", "+1", "1"), 1.0),
    **dict.fromkeys(("reset", "down", "d", "ltd", "depression", "-", "-1"), -1.0),
}
WIDE_ROLES = {"levels": "level", "cells": "cell", "ramps": "cycle"}
COMPOSITE_ROLES = ("cell", "chip")  # which several columns identify together, as a word line and a bit line
_WIDE_NAMES = {"levels": "level|state|lvl|l", "cells": "cell|device|dev", "ramps": "ramp|rmp|cycle"}
_COORDINATES = ({"row", "col"}, {"row", "column"}, {"x", "y"})  # which name a cell only as a pair
_MIN_ENDURANCE_CYCLES = 100


def assign_roles(table: Table) -> None:
    """Set the `role` of each column and the table's `layout`, or raise `DataError` if they are ambiguous."""
    _apply_options(table)
    _apply_unit_columns(table)
    _apply_headers(table)
    _select_values(table)
    for role in dict.fromkeys(column.role for column in table.columns):
        columns = table.select(role)
        if len(columns) > 1 and not table.layout and role not in (None, UNUSED, *COMPOSITE_ROLES):
            option = f"--column {'read_voltage' if role == 'voltage' else role}"
            wide = ", or --wide levels|cells|ramps if each is one of those" if role in VALUE_ROLES else ""
            raise DataError(
                f"{columns[0].text!r} and {columns[1].text!r} both match {role}; choose with "
                f"{option}={columns[0].position} or {option}={columns[1].position}{wide}"
            )
    _revise_roles(table)


def _apply_options(table: Table) -> None:
    options = table.options
    for column in (column for name in options.ignore for column in find_columns(table.columns, name)):
        column.role = UNUSED
    for role, name in options.columns.items():
        columns = [] if name == "none" else find_columns(table.columns, name)
        if columns and columns[0].text and options.wide and role not in VALUE_ROLES:
            columns = find_columns(table.columns, columns[0].text)  # the X of every pair
        for column in columns:
            column.role, column.is_explicit = role, True


def _apply_unit_columns(table: Table) -> None:
    """Move the content of a `Unit` column, as a Keithley 2450 writes it, to the preceding column."""
    for previous, column in zip(table.columns, table.columns[1:], strict=False):
        if re.fullmatch(r"units?\d*", column.name) and not column.role:
            units = table.rows[column].dropna().astype(str).str.strip().unique()
            if len(units) > 1:
                raise DataError(f"the unit varies; give {format_row_filter(table, column)}")
            if len(units) and is_unit(units[0]) and not previous.unit:
                previous.unit = units[0]
                previous.header_role = parse_header(f"{previous.text} ({units[0]})").header_role


def _apply_headers(table: Table) -> None:
    """Give each remaining column the role of its header, unless an option gave that to another column."""
    options, columns = table.options, table.select(None)
    taken = {column.role for column in table.columns if column.is_explicit}
    taken |= set(VALUE_ROLES) if taken & set(VALUE_ROLES) else set()
    taken |= {"voltage"} if taken & {"read_voltage", "program_voltage", "sweep_voltage"} else set()
    coordinates = set().union(*(pair for pair in _COORDINATES if pair <= {column.name for column in columns}))
    for column in columns:
        role = "cell" if column.name in coordinates and not options.wide else column.header_role
        if options.columns.get(role or "") == "none" or table.rows[column].isna().all():
            column.role = UNUSED
        elif role not in taken:
            column.role = role
    for column in columns:
        if column.header_role == "voltage" and not table.parse_numbers(column).fillna(0).any():
            # The current at a grounded terminal repeats that at the driven one.
            column.role, currents = UNUSED, table.select("current")
            for current in currents if len(currents) > 1 and "current" not in taken else []:
                current.role = UNUSED if current.name == column.name.replace("v", "i") else "current"


def _select_values(table: Table) -> None:
    """Leave one quantity a value role, since a second, such as R beside I, is derived. Set the layout."""
    options = table.options
    is_explicit = any(column.is_explicit for column in table.values)
    is_summary = table.select("mean") and table.select("std") and not options.wide
    roles = ["mean", "std"] if is_summary else [role for role in QUANTITIES if table.select(role)][:1]
    for role in {*VALUE_ROLES, "std"}.difference(roles):
        table.change_role(role, UNUSED)
    if roles and not options.wide:
        return
    for column in [] if is_explicit else find_unnamed_values(table):
        column.role = "value"
    values, table.layout = table.values, options.wide
    for layout, prefix in _WIDE_NAMES.items():
        if values and all(re.fullmatch(rf"({prefix})\d+", column.name) for column in values):
            table.layout = options.wide or layout
    if table.layout and len(values) > 1 and (labels := table.select(WIDE_ROLES[table.layout])):
        fix = labels[0].format_option("--ignore")
        raise DataError(
            f"the columns cannot be {table.layout}, since one names the {table.layout}; give {fix}"
        )
    is_single = len(values) == 1 and (options.unit or options.window or values[0].unit)
    if not (is_single or (values and table.layout)):
        is_named = any(column.text for column in table.columns)
        fix = "--column conductance=NAME" if is_named else "--names 'level,G (uS)', --unit for one column"
        raise DataError(
            f"no column is a conductance, resistance or current ({table.format_headers()}); give {fix}, "
            "or --wide levels|cells|ramps if each column is one of those"
        )


def _revise_roles(table: Table) -> None:
    """Change the roles that depend on the other columns or on the column's values."""
    if table.has_pulses:
        table.change_role("time", UNUSED)
        table.change_role("program_time", UNUSED)
    for column in table.select("direction")[:1]:
        is_direction = set(table.parse_labels(column).dropna().unique()) <= DIRECTIONS.keys()
        has_levels = table.select("level") or table.layout == "levels" or table.options.level_of_row
        if not is_direction or (has_levels and not table.has_pulses):
            table.change_role("direction", None)
        elif not table.has_pulses and table.options.per_file != "level":
            table.change_role("direction", "level")  # the states after SET and after RESET
    for column in table.select("cycle", "cycles")[:1]:
        counts = pd.to_numeric(pd.Series(table.rows[column].dropna().unique(), dtype=object), errors="coerce")
        # Under the header `cycle`, only counts that rise in large steps are taken as endurance.
        scale = max(counts.min(), len(counts) / 10) if column.role == "cycle" else 1
        is_endurance = len(counts) > 2 and counts.notna().all() and not table.has_pulses
        role = "cycles" if is_endurance and counts.max() >= _MIN_ENDURANCE_CYCLES * scale else "cycle"
        if not column.is_explicit and not table.select(role):
            table.change_role(column.role, role)
