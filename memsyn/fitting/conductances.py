"""Conversion of measured conductances, resistances and currents to siemens."""

from typing import Any

import numpy as np
import pandas as pd

from memsyn.errors import DataError
from memsyn.fitting import units
from memsyn.fitting.headers import Column
from memsyn.fitting.notes import Notes
from memsyn.fitting.tables import Table

_MAD_TO_SIGMA = 1.4826
_MIN_NEGATIVE_FRACTION = 0.02  # fewer negative reads are faults, and too few to bias a mean


def resolve_units(table: Table) -> None:
    """Set the `quantity` of `table`, and the `factor` of its columns of values and standard deviations."""
    quantities = set()
    for column in table.values:
        table.quantity, column.factor = _resolve_unit(table, column)
        quantities.add(table.quantity)
    if len(quantities) > 1:
        raise DataError("the columns mix conductance, resistance and current; choose with --ignore NAME")
    for std in table.select("std"):
        std.factor = units.find_unit(std.unit, table.quantity).factor if std.unit else table.values[0].factor


def convert_to_conductance(rows: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Return the valid `rows`, with `g` and `std` converted from the table's quantity to S."""
    quantity, notes = table.quantity, table.notes
    if quantity == "resistance":
        rows = notes.drop(rows, rows["g"] == 0, "zero resistance: a short, or a failed read")
        # A resistance summary is taken as log-normal, whose reciprocal has the same relative spread.
        relative = rows["std"] / rows["g"] if "std" in rows else 0
        rows["g"] = (1 + relative**2) / rows["g"]
        rows = rows.assign(std=relative * rows["g"]) if "std" in rows else rows
    elif quantity == "current":
        rows = _divide_by_voltage(rows, table.options.read_voltage, notes)
    if (rows["g"] < 0).any():
        rows = _resolve_negative_reads(rows, quantity, notes)
    return notes.drop(rows, ~(rows["g"] <= 1), "over 1 S: a short, or the wrong unit")


def scale_to_window(frames: list[pd.DataFrame], window: tuple[float, float]) -> list[pd.DataFrame]:
    """Map the normalised values of all `frames` linearly to `window`, in S."""
    low, high = min(rows["g"].min() for rows in frames), max(rows["g"].max() for rows in frames)
    if low == high:
        raise DataError("all values are the same")
    scale = (window[1] - window[0]) / (high - low)
    for rows in frames:
        rows["g"] = window[0] + scale * (rows["g"] - low)
        if "std" in rows:
            rows["std"] *= scale
    return frames


def _resolve_unit(table: Table, column: Column) -> units.Unit:
    option_unit = table.options.unit
    quantities = [column.role] if column.role in units.QUANTITIES else units.QUANTITIES
    header_unit = column.unit if units.is_unit(column.unit) or not option_unit else ""
    if column.role == "value" and header_unit in ("s", "ms"):
        raise DataError(f"{column.text!r} is in seconds; write S for siemens, or put times in one column")
    candidates = {units.find_unit(unit, *quantities) for unit in (header_unit, option_unit) if unit}
    if len(candidates) > 1:
        raise DataError(f"--unit {option_unit} contradicts the header {column.text!r}")
    if candidates:
        return candidates.pop()
    # Assume SI only where reading the values as mS, kΩ or mA would put every cell below 1 µS.
    magnitudes = table.parse_numbers(column).iloc[:: len(table.rows) // 1_000_000 + 1].abs()
    low, high = magnitudes[magnitudes > 0].quantile([0.01, 0.99])
    quantity = quantities[0]
    if column.role != "value" and (low >= 1e3 if quantity == "resistance" else high < 1e-3):
        name = {"conductance": "siemens", "resistance": "ohms", "current": "amperes"}[quantity]
        table.notes.remarks.append(f"{table.name}: {column.text!r} names no unit; its size fits only {name}")
        return units.Unit(quantity, 1.0)
    raise DataError(
        f"no unit is given for the values ({low:.3g} to {high:.3g}); give --unit, such as uS, kOhm or A, "
        "or --window LOW,HIGH in siemens if they are normalised"
    )


def _divide_by_voltage(rows: pd.DataFrame, read_voltage: float | None, notes: Notes) -> pd.DataFrame:
    if role := next((role for role in ("sweep_voltage", "read_voltage") if role in rows), None):
        # A measured zero is a few microvolts, at which I/V is only noise.
        is_biased = rows[role].abs() > 1e-3 * rows[role].abs().max()
        rows = rows[is_biased] if role == "sweep_voltage" else notes.drop(rows, ~is_biased, "no read voltage")
    elif not read_voltage:
        raise DataError("the values are currents; give --read-voltage in volts")
    voltage: Any = rows[role] if role else read_voltage
    rows["g"] /= voltage
    return rows.assign(std=rows["std"] / np.abs(voltage)) if "std" in rows else rows


def _resolve_negative_reads(rows: pd.DataFrame, quantity: str, notes: Notes) -> pd.DataFrame:
    """Invert reads of the opposite polarity, keep the noise of a level at zero, and exclude the others."""
    g = rows["g"]
    groups = rows["level"] if "level" in rows else np.zeros(len(rows))

    def transform(values: pd.Series, statistic: str) -> pd.Series:
        return values.groupby(groups).transform(statistic)

    def estimate_sigma(values: pd.Series) -> pd.Series:
        return _MAD_TO_SIGMA * transform((values - transform(values, "median")).abs(), "median")

    is_negative = g < 0
    fraction = transform(is_negative, "mean")
    if quantity == "current":
        # Noise about zero has magnitudes that reach down to zero; a reversed read has not.
        is_clear_of_zero = transform(g.abs(), "median") > 3 * estimate_sigma(g.abs())
        is_reversed = (fraction > 0.9) | (is_clear_of_zero & (fraction > 0.2))
        is_reversed = is_negative & (is_reversed if "level" in rows else fraction > _MIN_NEGATIVE_FRACTION)
        if is_reversed.any():
            source, count = rows["source"].iloc[0], is_reversed.sum()
            notes.remarks.append(f"{source}: {count} currents were taken as read at the opposite polarity")
            return _resolve_negative_reads(rows.assign(g=g.mask(is_reversed, -g)), "conductance", notes)
    is_noise = (fraction >= _MIN_NEGATIVE_FRACTION) & (transform(g, "median") - g < 5 * estimate_sigma(g))
    is_noise &= "level" in rows and "std" not in rows and quantity != "resistance"
    is_noise &= transform(g, "median") > -2 * estimate_sigma(g)
    return notes.drop(rows, is_negative & ~is_noise, "negative conductance")
