"""`fit_device`, which fits a device card to measurements, and its result type."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from memsyn.core.files import check_overwrite, ensure_writable_directory, write_text
from memsyn.devices.device import Device
from memsyn.errors import DataError, InputError
from memsyn.fitting import checks, levels
from memsyn.fitting.endurance import fit_endurance
from memsyn.fitting.iv_sweeps import fit_iv_curves
from memsyn.fitting.labels import concatenate_rows
from memsyn.fitting.measurements import Source, read_measurements
from memsyn.fitting.notes import Notes
from memsyn.fitting.options import FitOptions
from memsyn.fitting.pulses import fit_cell_spread, fit_pulses
from memsyn.fitting.ramps import Ramp, find_ramps
from memsyn.fitting.retention import fit_retention
from memsyn.fitting.times import resolve_times
from memsyn.fitting.voltage_levels import select_distinct_levels

_KINDS = ("pulse", "sweep_voltage", "cycles")  # the roles that mark a table as other than one of levels
_CARD_HEADER = """\
# Fitted by `memsyn device fit`. Siemens, seconds and kelvin; activation_energy is in eV.
# Lists under [statistics] have an entry for each measured level, from the lowest up. A row of
# `shapes` holds a level's quantiles, in sigmas from its mean, at normal scores -4, -3.8 ... 4.

"""


@dataclass(frozen=True)
class Fit:
    """The result of `fit_device`.

    Attributes:
        device: The fitted device card.
        notes: How each key was fitted, which effects were not measured and which values were excluded.
        reads: One row per level read, with columns `g` (S), `level`, `stage` (the index of the measurement
            time) and `time` (s); None if there are only pulse measurements.
        ramps: The measured pulse ramps; empty if there are none.
        sweeps: The points of the I-V sweeps, with columns `sweep_voltage` (V) and `g` (I/V in S), or None.
    """

    device: Device
    notes: Notes
    reads: pd.DataFrame | None
    ramps: list[Ramp]
    sweeps: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return f"Fit(device={self.device!r}, not_measured={list(self.notes.missing)})"

    def to_toml(self) -> str:
        """Serialise the fitted card.

        Returns:
            TOML text with one line per list. `name` is omitted, so the card is named after its file.
        """
        text = re.sub(r"(?m)^name = .*\n", "", self.device.to_toml(), count=1)
        list_pattern = r"\[\n((?: +[-+.\de]+,\n)+) *\]"
        return _CARD_HEADER + re.sub(list_pattern, lambda match: f"[{' '.join(match[1].split())[:-1]}]", text)

    def save(self, path: str | Path, overwrite: bool = False) -> Path:
        """Write the fitted card to a TOML file.

        Args:
            path: The output file. Missing parent directories are created.
            overwrite: Whether to replace an existing file.

        Returns:
            The path of the file.

        Raises:
            OutputError: The file exists and `overwrite` is false, or it cannot be written.
        """
        path = Path(path).expanduser()
        check_overwrite(path, overwrite=overwrite)
        ensure_writable_directory(path.parent)
        write_text(path, self.to_toml())
        return path


def fit_device(*sources: Source, name: str = "fitted", **options: Any) -> Fit:
    """Fit a device card to measured levels, retention, pulse ramps, I-V sweeps and endurance.

    Args:
        *sources: DataFrames, or paths of CSV, TSV, gzipped text or workbook files. Headers give each column's
            role and unit, as in `level`, `time (s)` and `G (uS)`.
        name: The name of the card.
        **options: The options of `memsyn device fit` as keywords, such as `unit="uS"`, `read_voltage=0.1` (V)
            or `columns={"level": "range"}`. `FitOptions` describes each.

    Returns:
        The card (`device`), the fit's `notes` and the parsed measurements.

    Raises:
        InputError: An option is unknown, invalid or would have no effect.
        DataError: A source is unreadable or ambiguous, or has too few valid values.
    """
    if not sources or not all(isinstance(source, str | Path | pd.DataFrame) for source in sources):
        raise InputError("fit_device takes one or more paths or DataFrames, each as its own argument")
    settings, notes = FitOptions(**options), Notes()
    frames: dict[str, list[pd.DataFrame]] = defaultdict(list)
    for rows in read_measurements(sources, settings, notes):
        frames[next((role for role in _KINDS if role in rows), "level")].append(rows)
    del rows  # so that each table is freed once it is fitted
    source_names = ", ".join(dict.fromkeys(entry["file"] for entry in notes.columns))
    card: dict[str, Any] = {"name": name, "description": f"Fitted to {source_names}"}
    has_directions = any({"direction", "program_voltage"} & set(rows) for rows in frames["pulse"])
    if ramps := find_ramps(frames.pop("pulse"), notes):
        if not has_directions:
            checks.check_alternation(ramps, settings)
        card["pulse"], statistics = fit_pulses(ramps, notes)
        notes.missing["pulse energy"] = "set pulse.set_energy and pulse.reset_energy in the card"
    else:
        notes.missing["pulse response"] = "there is no pulse column, so the card cannot learn in place"
    # Cycling and sweeps give the levels only if no other table does.
    if "cycles" in frames:
        card["endurance"], reads = fit_endurance(concatenate_rows(frames.pop("cycles")), notes)
        frames.setdefault("level", [reads])
    has_levels = all("level" in rows for rows in frames["level"])
    reads = sweeps = None
    if "sweep_voltage" in frames:
        sweeps = concatenate_rows(frames.pop("sweep_voltage"))
        voltages = (rows["read_voltage"].abs().median() for rows in frames["level"] if "read_voltage" in rows)
        card["iv"], states = fit_iv_curves(sweeps, settings.read_voltage or next(voltages, None), notes)
        if not frames["level"] and not ramps:
            if states["level"].nunique() < 2:
                raise DataError("the sweeps show one state, so no window; add a file of levels or ramps")
            frames["level"], has_levels = [states], "level" in sweeps
    if frames["level"]:
        reads = _concatenate_reads(frames.pop("level"), settings, notes)
        reads = levels.index_reads(reads, settings, notes)
        statistics = _fit_levels(reads, has_levels, settings, notes)
        card["levels"] = statistics["means"] if has_levels else None
        if "program_voltage" in reads:
            indices = select_distinct_levels(reads, notes)
            card["levels"] = indices and [statistics["means"][index] for index in indices]
    else:
        _record_pulse_only_notes(statistics, settings, notes)
    statistics |= _fit_temperature(reads, settings, notes)
    checks.check_statistics(statistics, settings)
    card |= {"g_min": statistics["means"][0], "g_max": statistics["means"][-1]}
    card["statistics"] = {"model": "measured"} | statistics
    device = Device(**card)
    if ramps and (spread := fit_cell_spread(device, ramps)) is not None:
        device = device.replace(**{"pulse.cell_spread": spread})
        notes.fitted["pulse.cell_spread"] = "the cells' mean conductances, less their cycle-to-cycle scatter"
    elif ramps:
        notes.missing["cell-to-cell spread"] = "it needs ramps of 3 or more named cells"
    if settings.window:
        low, high = settings.window
        notes.fitted["g_max"] = f"assumed: values without a unit were stretched over {low:g} to {high:g} S"
    missing_effects = {"not measured": ", ".join(notes.missing)}
    return Fit(device.replace(sources=notes.fitted | missing_effects), notes, reads, ramps, sweeps)


def _concatenate_reads(frames: list[pd.DataFrame], options: FitOptions, notes: Notes) -> pd.DataFrame:
    for role in ("std", "level"):
        if len({role in rows for rows in frames}) > 1:
            raise DataError(f"some files have a {role} column and some have none; fit them separately")
    if options.times and all("row_index" in rows and "std" not in rows for rows in frames):
        frames = [rows.assign(cell=rows["row_index"]) for rows in frames]
        notes.remarks.append("values at the same position in each file were taken to be the same cell")
    elif len(frames) > 1 and not any("time" in rows for rows in frames):
        notes.remarks.append("the files were pooled as one measurement; for before and after, give --times")
    reads = concatenate_rows(frames)
    checks.check_distinct_files(reads, [len(rows) for rows in frames])
    if not all("program_voltage" in rows for rows in frames):
        reads = reads.drop(columns="program_voltage", errors="ignore")
    return resolve_times(reads, options, notes)


def _fit_levels(
    reads: pd.DataFrame, has_level_column: bool, options: FitOptions, notes: Notes
) -> dict[str, Any]:
    moments = levels.compute_moments(reads)
    first = moments.loc[0]
    retention = fit_retention(reads, moments, notes)
    noise = np.array(retention["read_sigmas"]) if "read_sigmas" in retention else None
    statistics = levels.fit_distributions(reads, moments, 0, noise)
    if has_level_column:
        checks.check_spread(reads, statistics, first, options)
    origin = "a summary" if "std" in reads else f"{first['count'].sum()} first reads"
    notes.fitted = {"statistics.means": f"{len(first)} levels, from {origin}"} | notes.fitted
    if not has_level_column or not (first["std"] > 1e-9 * first["mean"]).any():
        statistics = {"means": statistics["means"], "sigmas": [0.0] * len(first)}
        cause = "the levels show no spread" if has_level_column else "there is no level column"
        notes.missing["programming error"] = f"{cause}, so the card has NONE; set sigma to add some"
    elif "shapes" not in statistics:
        notes.missing["skew and tails"] = "they need 8 or more values a level; assumed normal"
    return statistics | retention


def _record_pulse_only_notes(statistics: dict[str, Any], options: FitOptions, notes: Notes) -> None:
    if options.min_cells:
        raise InputError("--min-cells would have no effect: there are no levels")
    assumption = "assumed: a cell tuned by pulses lands within one noisy step of its target"
    notes.fitted["statistics.sigmas"] = assumption
    notes.missing["level distributions"] = f"there is no level column; {assumption}"
    notes.missing["drift"] = "there are no reads of levels over time"
    if "read_sigmas" in statistics:
        notes.fitted["statistics.read_sigmas"] = "the anticorrelation of neighbouring steps"
    else:
        notes.missing["read noise"] = "none shows beside the cycle-to-cycle spread"


def _fit_temperature(reads: pd.DataFrame | None, options: FitOptions, notes: Notes) -> dict[str, float]:
    if reads is None or not reads["stage"].any():
        if options.temperature or options.activation_energy:
            raise InputError("--temperature and --activation-energy need reads at two or more times")
        return {}
    recorded = reads["temperature"][reads["stage"] > 0].dropna() if "temperature" in reads else pd.Series()
    temperatures = [*recorded.unique(), *([options.temperature] if options.temperature else [])]
    if temperatures and np.ptp(temperatures) > checks.TEMPERATURE_TOLERANCE:
        raise DataError(
            f"temperatures run from {min(temperatures):g} to {max(temperatures):g} K; fit one at a time"
        )
    values = {}
    if temperatures:
        values["measured_temperature"] = levels.round_significant(options.temperature or recorded.mean())
    if options.activation_energy:
        if not temperatures:
            raise InputError("--activation-energy needs the --temperature at which the cells aged")
        values["activation_energy"] = options.activation_energy
        notes.fitted["statistics.activation_energy"] = "assumed: given with the fit"
    else:
        notes.missing["activation energy"] = "give --activation-energy and --temperature to sweep temperature"
    return values
