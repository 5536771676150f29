"""The meaning of a voltage column: that of the reads, of the writes, or of an I-V sweep."""

import re

import pandas as pd

from memsyn.errors import DataError
from memsyn.fitting.ambiguity import is_function
from memsyn.fitting.labels import create_labels, group_rows
from memsyn.fitting.tables import Table

_MAX_READ_VOLTAGE = 0.5  # V; a column with a generic header is not assumed to hold reads above it
_MAX_VOLTAGE = 50  # V; larger numbers are in another unit
_TOLERANCE = 0.05  # between the set and the measured values of one voltage
_MIN_SWEEP_POINTS, _MAX_SWEEP_SAMPLES = 5, 500_000
# `Vread = 200 mV`, `Read voltage (V),0.2` or `I @ 0.2 V`.
_NUMBER = r"(-?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?)"
_STATED_VOLTAGE = re.compile(
    rf'(?:read[ _]?(?:voltage|bias)|\bv[ _]?read)[ _]?(?:[(\[]?m?V[)\]]?)?[ \t,;:="]+{_NUMBER}(?: ?mV)?'
    rf"|\b(?:read|current|I) ?(?:@|at) ?{_NUMBER} ?m?V\b",
    re.IGNORECASE,
)


def resolve_voltages(rows: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Give a `voltage` column its role, in `rows` and in `table`, and check `--read-voltage` against it."""
    expected, is_current = table.options.read_voltage, table.quantity == "current"
    for column in table.select("voltage", "read_voltage", "program_voltage", "sweep_voltage"):
        if (median := rows[column.role].abs().median()) > _MAX_VOLTAGE:
            raise DataError(
                f"{column.title!r} is about {median:g} V; add its unit to the header, or use --names"
            )
    if "read_voltage" in rows and "voltage" not in rows and not table.get_column("read_voltage").is_explicit:
        magnitudes = rows["read_voltage"].abs()
        if _varies(magnitudes) and (magnitudes.max() > _MAX_READ_VOLTAGE or not is_current):
            table.change_role("read_voltage", "voltage")
            rows = rows.rename(columns={"read_voltage": "voltage"})
    if "voltage" in rows:
        role = _classify_voltages(rows, table)
        if role == "read_voltage" and _varies(rows["voltage"].abs()) and expected:
            rows = _select_reads(rows, table, abs(expected))
        table.change_role("voltage", role)
        rows = rows.rename(columns={"voltage": role})
    if "read_voltage" in rows and expected:
        voltages = rows["read_voltage"].dropna()
        if len(others := voltages[~_match_voltage(voltages, expected)]):
            raise DataError(
                f"--read-voltage {expected:g} contradicts {table.get_column('read_voltage').title!r}, which "
                f"holds {others.iloc[0]:g} V; leave out --read-voltage to use the column"
            )
    elif is_current and "sweep_voltage" not in rows and expected:
        _check_stated_voltage(table, expected)
    return rows


def assign_voltage_levels(rows: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Take each `program_voltage` as a level if there are no levels; raise `DataError` for pulse trains."""
    voltages, g = rows.pop("program_voltage").round(3), rows["g"]
    if "level" in rows or voltages.nunique() < 2:
        return rows
    column, is_repeat = table.get_column("program_voltage"), voltages.diff().eq(0)
    if not column.is_explicit and is_repeat.mean() >= 0.5:
        # In a pulse train the effects accumulate, so consecutive reads are closer than independent ones.
        variance = (g - g.groupby(voltages).transform("mean")).pow(2).median()
        if voltages.abs().nunique() < 3 or g.diff()[is_repeat].pow(2).median() < variance / 2:
            raise DataError(
                "the rows may be pulse trains; give --wide ramps if so, or "
                f"--column program_voltage={column.position} if each voltage writes one level"
            )
    return rows.assign(level=create_labels(voltages), program_voltage=voltages)


def _check_stated_voltage(table: Table, expected: float) -> None:
    """Raise `DataError` if the headers or the lines above them state another read voltage than `expected`."""
    text = "\n".join([*table.preamble, *(column.text for column in table.columns)])
    stated = {}
    for match in _STATED_VOLTAGE.finditer(text):
        factor = 1e-3 if "mv" in match[0].lower() else 1
        stated[match[0]] = factor * float((match[1] or match[2]).replace(",", "."))
    if stated and not _match_voltage(pd.Series(stated), expected).any():
        phrase, voltage = next(iter(stated.items()))
        raise DataError(
            f"--read-voltage {expected:g} contradicts {phrase.strip()!r}; give --read-voltage {voltage:g}, "
            "or correct the file"
        )


def _varies(magnitudes: pd.Series) -> bool:
    return bool(magnitudes.max() > (1 + 2 * _TOLERANCE) * magnitudes.min())


def _match_voltage(voltages: pd.Series, expected: float) -> pd.Series:
    return (voltages.abs() / abs(expected) - 1).abs() <= _TOLERANCE


def _classify_voltages(rows: pd.DataFrame, table: Table) -> str:
    """Return the role of the `voltage` column, or raise `DataError` with the options that give one."""
    voltages, option, is_current = rows["voltage"], table.options.read_voltage, table.quantity == "current"
    magnitudes, (column, *others) = voltages.abs(), table.select("voltage")
    is_high = magnitudes.min() > _MAX_READ_VOLTAGE
    has_currents = is_current or any(other.header_role == "current" for other in table.columns)
    if "read_voltage" not in rows:
        if has_currents and not table.has_pulses and _is_sweep(voltages):
            return "sweep_voltage"
        if (option and _match_voltage(voltages, option).any()) or not (_varies(magnitudes) or is_high):
            return "read_voltage"
        is_pair_constant = others and not any(
            _varies(table.parse_numbers(c).abs()) for c in (column, *others)
        )
        if is_current and is_pair_constant and magnitudes.max() <= _MAX_READ_VOLTAGE:
            return "read_voltage"
    is_known_read = not is_current or option or "read_voltage" in rows
    is_label = "level" not in rows or is_function(pd.factorize(voltages.round(2))[0], rows["level"])
    if is_high and is_known_read and is_label and "program_voltage" not in rows:
        return "program_voltage"
    position, biased = column.position, magnitudes[magnitudes > 1e-3]
    lowest = float(f"{biased[biased < biased.min() * (1 + 2 * _TOLERANCE)].median():.2g}")
    fixes = {
        f"--column program_voltage={position}": "if it is the voltage of the write before each read",
        f"--column read_voltage={position}": "if each row is a read at that voltage",
        f"--column sweep_voltage={position}": "if it is an I-V sweep",
    }
    if _varies(magnitudes) and _match_voltage(voltages, lowest).mean() >= 0.2 and not is_high:
        fixes = {f"--read-voltage {lowest:g}": "if only the rows at that voltage are reads"} | fixes
    raise DataError(
        f"{column.title!r} ({voltages.min():g} to {voltages.max():g} V) may change the meaning of the "
        f"values; give {', '.join(map(' '.join, fixes.items()))}, or {column.format_option('--ignore')}"
    )


def _is_sweep(voltages: pd.Series) -> bool:
    """Return whether `voltages` rise from near zero in small steps, unlike alternating writes and reads."""
    voltages = voltages.iloc[:_MAX_SWEEP_SAMPLES]
    magnitudes = voltages.abs().dropna()
    counts = (magnitudes / magnitudes.max()).round(2).value_counts(normalize=True)
    is_gradual = voltages.diff().abs().median() <= 0.3 * magnitudes.max()
    reaches_zero = magnitudes.min() <= min(0.25 * magnitudes.max(), _MAX_READ_VOLTAGE / 2)
    return bool(len(counts) >= _MIN_SWEEP_POINTS and counts.max() < 0.3 and is_gradual and reaches_zero)


def _select_reads(rows: pd.DataFrame, table: Table, expected: float) -> pd.DataFrame:
    """Keep the rows at the voltage magnitude `expected`. In a pulse train, those above it are the pulses."""
    is_read = _match_voltage(rows["voltage"], expected)
    is_write = ~is_read & (rows["voltage"].abs() > expected)
    if "level" in rows and not is_read.groupby(rows["level"]).any().all():
        raise DataError(
            f"some levels have no read at {expected:g} V; replace --read-voltage with --column "
            f"read_voltage={table.get_column('voltage').position} if each row is a read at its own voltage"
        )
    if is_write.any() and (table.has_pulses or not {"level", "cycles", "time"} & set(rows)):
        is_edge = is_write & ~is_write.shift(fill_value=False)  # an instrument may sample a pulse many times
        tracks = group_rows(rows.assign(write=rows["voltage"].where(is_write), edge=is_edge), "cell", "cycle")
        if "program_voltage" not in rows:
            rows["program_voltage"] = tracks["write"].ffill()
        if "pulse" not in rows:
            rows = rows.assign(pulse=tracks["edge"].cumsum().astype(float), read=rows["line"])
    return table.notes.drop(rows, ~is_read, f"not at the read voltage, {expected:g} V")
