"""The rule for columns without a role: one that could change the meaning of a value stops the fit."""

import numpy as np
import pandas as pd
from scipy.special import betaincc

from memsyn.errors import DataError
from memsyn.fitting.filters import format_row_filter
from memsyn.fitting.headers import VALUE_ROLES, Column, infer_condition
from memsyn.fitting.labels import group_rows
from memsyn.fitting.tables import Table
from memsyn.fitting.units import QUANTITIES, get_quantity

_MAX_GROUPS, _BIN_COUNT, _MAX_SAMPLES = 64, 8, 200_000
_MIN_EXPLAINED_VARIANCE, _SIGNIFICANCE = 0.25, 1e-4
_PHYSICAL_KINDS = ("time", "temperature", "voltage", "setting")


def check_unassigned_columns(table: Table, reads: pd.DataFrame) -> None:
    """Raise `DataError` if the header of a column without a role, or the `reads`, show that it matters."""
    # A column named `read` may flag the reads among the writes, instead of numbering them.
    flags = [column for column in table.select("read") if not column.is_explicit]
    for column in table.select(None) + flags:
        kind, values = infer_condition(column), table.rows[column]
        is_resolved = kind in ("time", "temperature") and (kind in reads or kind in table.options.columns)
        is_counter = values.dtype.kind != "f" or (values.dropna() % 1 == 0).all()
        is_identifier = kind not in _PHYSICAL_KINDS and is_counter and len(values) > 2 and values.is_unique
        if is_resolved or is_identifier or (kind == "time" and "pulse" in reads):
            continue
        codes = pd.factorize(values, sort=values.dtype.kind in "iuf")[0]
        if codes.max() + (kind == "phase" and codes.min() < 0) < 1:
            if kind == "voltage" and not {"read_voltage", "sweep_voltage"} & set(reads):
                _check_constant_voltage(table, column)
            continue
        codes = codes[table.rows.index.get_indexer(reads["line"])]
        # A property of each level, such as its target, or of each cell adds nothing to that label.
        labels = {None: ("level", "cell"), "phase": ("level",), "setting": ("level",)}.get(kind, ())
        if any(role in reads and is_function(codes, reads[role]) for role in labels):
            continue
        if not kind and column not in flags and _separates_cells(codes, reads):
            kind = "chip"
        is_scale = values.dtype.kind in "iuf" and not column.is_derived
        is_scale &= column.header_role not in VALUE_ROLES and get_quantity(column.unit) not in QUANTITIES
        if kind or _explains_values(codes, reads, is_scale and column not in flags):
            raise DataError(_describe_ambiguity(table, column, kind))


def is_function(codes: np.ndarray, labels: pd.Series) -> bool:
    """Return whether `codes` has one value for each label."""
    extremes = pd.Series(codes, labels.index).groupby(labels).agg(["min", "max"])
    return bool(extremes["min"].eq(extremes["max"]).all())


def _check_constant_voltage(table: Table, column: Column) -> None:
    expected = abs(table.options.read_voltage or 0)
    voltage = table.parse_numbers(column).abs().max() if table.quantity == "current" else 0
    if voltage > 0 and not np.isclose(voltage, [expected, 1e3 * expected], rtol=0.05).any():
        raise DataError(
            f"{column.title!r} is {voltage:g}, and may contradict --read-voltage; give --column "
            f"read_voltage={column.position} in its place if so, or {column.format_option('--ignore')}"
        )


def _separates_cells(codes: np.ndarray, reads: pd.DataFrame) -> bool:
    """Return whether `codes` tell apart reads that would otherwise be of one cell at one time or pulse."""
    if "cell" not in reads or not {"time", "pulse"} & set(reads):
        return False
    roles = ("level", "cell", "cycle", "cycles", "read", "direction", "time", "pulse")
    keys = reads[[role for role in roles if role in reads]]
    return keys.assign(code=codes).duplicated().sum() < keys.duplicated().sum() - len(keys) / 4


def _explains_values(codes: np.ndarray, reads: pd.DataFrame, is_scale: bool) -> bool:
    """Return whether the groups in `codes` explain much of the variance in each level, by one-way ANOVA.

    If `is_scale`, the codes rank the values of a quantity, and too many of them are grouped into bins.
    """
    if len(reads) > _MAX_SAMPLES:
        indices = np.random.default_rng(0).choice(len(reads), _MAX_SAMPLES, replace=False)
        reads, codes = reads.iloc[indices], codes[indices]
    max_count = min(_MAX_GROUPS, len(reads) / 2)
    if is_scale and codes.max() >= max_count and "level" in reads and "sweep_voltage" not in reads:
        # A column that rises or falls with the conductance across all levels restates it.
        if abs(reads["g"].corr(pd.Series(codes, reads.index), "spearman")) > 0.99:
            return False
        codes = codes * _BIN_COUNT // (codes.max() + 1)
    counts = np.bincount(codes + 1)
    group_count = np.count_nonzero(counts)
    if not 1 < group_count <= max_count:
        return False
    means = group_rows(reads, "level", "time", "program_voltage", "cycles")["g"].transform("mean")
    residuals = (reads["g"] / means - 1).replace([np.inf, -np.inf], np.nan).fillna(0).to_numpy()
    if (total := np.square(residuals).sum()) < 1e-20:
        return False
    fraction = min((np.bincount(codes + 1, residuals) ** 2 / np.maximum(counts, 1)).sum() / total, 1)
    p_value = betaincc((group_count - 1) / 2, (len(reads) - group_count) / 2, fraction)
    return bool(fraction > _MIN_EXPLAINED_VARIANCE and p_value < _SIGNIFICANCE)


def _describe_ambiguity(table: Table, column: Column, kind: str | None) -> str:
    title, position, ignore = column.title, column.position, column.format_option("--ignore")
    if kind in ("time", "temperature"):
        return (
            f"{title!r} may be the {kind} of each read; give --column {kind}={position} if so, "
            f"and --column {kind}=none if not"
        )
    fixes = {
        "chip": f"--column chip={position} if it names the chip",
        "voltage": f"--column read_voltage={position} if it is the voltage of each read, "
        f"--column program_voltage={position} if it is that of the write",
    }
    fix = fixes.get(kind or "", f"{format_row_filter(table, column)} to fit only those rows")
    if not kind and table.rows[column].dtype.kind in "iuf":
        roles = ("time", "chip", "read_voltage")
        fix += f", {' or '.join(f'--column {role}={position}' for role in roles)} if it is one of those"
    cause = "may change the meaning of the values" if kind else "the values depend on it"
    return f"{title!r} varies and {cause}; give {fix}, or {ignore} to pool the rows"
