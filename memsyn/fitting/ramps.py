"""Segmentation of pulse measurements into ramps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import median_filter

from memsyn.errors import DataError
from memsyn.fitting.labels import split_groups
from memsyn.fitting.notes import Notes

# Without a direction column, a ramp ends when the conductance reverses by this fraction of its range.
_REVERSAL_FRACTION = 0.6
# A reversal that lasts for several reads may be smaller, as long as it is well above the noise.
_LASTING_FRACTION, _LASTING_NOISE_RATIO = 0.1, 6


class Ramp(NamedTuple):
    """Consecutive reads of one cell under pulses of one direction."""

    cell: object  # None where cells are not named
    is_set: bool
    pulses: np.ndarray  # cumulative pulse count since the ramp's first read
    g: np.ndarray  # S, one conductance per read


def find_ramps(frames: list[pd.DataFrame], notes: Notes) -> list[Ramp]:
    """Split tables with a `pulse` column into ramps, raising `DataError` if there are under 3 steps."""
    ramps = [ramp for rows in frames for ramp in _split_table(rows, notes)]
    if frames and sum(len(ramp.g) - 1 for ramp in ramps) < 3:
        raise DataError("a pulse response needs at least 4 reads of one cell at rising pulse numbers")
    return ramps


def _split_table(rows: pd.DataFrame, notes: Notes) -> Iterator[Ramp]:
    pulses, g = rows["pulse"].to_numpy(), rows["g"].to_numpy()
    tracks = split_groups(rows, "cell", "cycle")
    directions = _find_directions(rows, tracks, notes)
    tracks = _drop_repeated_reads(rows, tracks, directions, notes)
    if all(np.diff(np.sort(pulses[track])).all() for track in tracks):
        tracks = [track[np.argsort(pulses[track])] for track in tracks]
    if directions is None:
        notes.remarks.append(f"{rows['source'].iloc[0]}: rising ramps were taken as SET, falling as RESET")
    cells = rows["cell"].array if "cell" in rows else None
    for track in sorted(tracks, key=lambda track: track[0]):
        if directions is None or np.isnan(directions[track]).all():
            spans = _split_by_trend(pulses[track], g[track])
        else:
            spans = _split_by_direction(pulses[track], directions[track])
        for first, last, is_set in spans:
            indices = track[first : last + 1]
            counts = np.diff(pulses[indices])
            # A count that starts again at 1 is one pulse after the read before it.
            counts = np.where(counts > 0, counts, np.maximum(pulses[indices][1:], 1))
            cell = None if cells is None else cells[track[0]]
            yield Ramp(cell, is_set, np.r_[0, np.cumsum(counts)], g[indices])


def _find_directions(rows: pd.DataFrame, tracks: list[np.ndarray], notes: Notes) -> np.ndarray | None:
    """Return 1 for SET, -1 for RESET or NaN per row. Of two pulse polarities, SET raises the conductance."""
    voltages = rows["program_voltage"].to_numpy() if "program_voltage" in rows else np.zeros(0)
    magnitudes = [np.unique(np.abs(voltages[mask])) for mask in (voltages > 0, voltages < 0) if mask.any()]
    if any(values[-1] > 1.1 * values[0] for values in magnitudes):
        source = rows["source"].iloc[0]
        notes.remarks.append(f"{source}: the pulse amplitude varies; the card has the mean response")
    if "direction" in rows:
        return rows["direction"].to_numpy()
    if len(magnitudes) < 2:
        return None
    polarity, g = np.sign(voltages).astype(np.float32), rows["g"].to_numpy()
    polarity[polarity == 0] = np.nan
    trend = sum(np.nansum(np.diff(g[track]) * polarity[track[1:]]) for track in tracks)
    return polarity if trend > 0 else -polarity


def _drop_repeated_reads(
    rows: pd.DataFrame, tracks: list[np.ndarray], directions: np.ndarray | None, notes: Notes
) -> list[np.ndarray]:
    """Return `tracks` with one read per pulse. Unnumbered repeats are refused, since they may be writes."""
    pulses, is_repeat = rows["pulse"].to_numpy(), np.zeros(len(rows), bool)
    for track in tracks:
        is_same_direction = True if directions is None else np.diff(directions[track]) == 0
        is_repeat[track[1:]] = (np.diff(pulses[track]) == 0) & is_same_direction
    if "read" in rows:
        notes.drop(rows[["source", "line"]], is_repeat, "a repeated read after one pulse")
        return [track[~is_repeat[track]] for track in tracks]
    if is_repeat.mean() > 0.3:
        source, line = rows[["source", "line"]].iloc[is_repeat.argmax()]
        raise DataError(
            f"{source}: line {line} repeats a pulse number; give --where NAME=VALUE to keep only the reads, "
            "--column cell=NAME for several cells, or --column read=NAME for repeated reads"
        )
    return tracks


def _split_by_direction(pulses: np.ndarray, directions: np.ndarray) -> list[tuple[int, int, bool]]:
    """Return (first index, last index, is_set) per ramp.

    A row's direction is that of the pulse before its read; pulse 0 is a read before any pulse.
    """
    if np.isnan(directions).any():
        directions = pd.Series(directions).bfill().ffill().to_numpy()
    is_reversal = np.r_[False, directions[1:] != directions[:-1]]
    is_restart = np.r_[True, np.diff(pulses) <= 0]
    starts = np.flatnonzero(is_reversal | is_restart)
    firsts = starts - (is_reversal & (pulses > 0))[starts]
    lasts = np.r_[starts[1:] - 1, len(pulses) - 1]
    return [(i, j, directions[j] > 0) for i, j in zip(firsts, lasts, strict=True) if j > i]


def _split_by_trend(pulses: np.ndarray, g: np.ndarray) -> list[tuple[int, int, bool]]:
    spans = []
    for run in np.split(np.arange(len(g)), np.flatnonzero(np.diff(pulses) <= 0) + 1):
        if len(run) > 1 and np.ptp(g[run]):
            ends, rising = _find_turning_points(g[run])
            spans += [(run[ends[n]], run[ends[n + 1]], rising == (n % 2 == 0)) for n in range(len(ends) - 1)]
    return spans


def _find_turning_points(g: np.ndarray) -> tuple[list[int], bool]:
    """Return the indices of the ramp boundaries, and whether the first ramp rises."""
    values, threshold = g.data, _REVERSAL_FRACTION * np.ptp(g)
    noise = np.quantile(np.abs(np.diff(g, 2)), 0.75) if len(g) > 8 else np.inf
    lasting_threshold = max(_LASTING_NOISE_RATIO * noise, _LASTING_FRACTION * np.ptp(g))
    medians = median_filter(g, 5, mode="nearest").data
    onset = int(np.argmax(np.maximum.accumulate(g) - np.minimum.accumulate(g) >= threshold))
    rising = bool(g[onset] > g[0])
    ends, sign, extreme = [0], 1 if rising else -1, onset
    for index in range(onset, len(values)):
        reversal = sign * (values[extreme] - values[index])
        if reversal <= 0:
            extreme = index
        elif (
            reversal >= threshold
            or min(reversal, sign * (medians[extreme] - medians[index])) >= lasting_threshold
        ):
            ends.append(_find_plateau_end(sign * g[ends[-1] : index + 1], extreme - ends[-1]) + ends[-1])
            sign, extreme = -sign, index
    return [*ends, len(values) - 1], rising


def _find_plateau_end(g: np.ndarray, peak: int) -> int:
    """Return the index at which a ramp reverses: if saturated, the end of its plateau, not `peak`."""
    noise = np.median(np.abs(np.diff(g, 2))) if len(g) > 2 else 0.0
    last = int(np.flatnonzero(g[:-1] >= g[peak] - 2 * noise)[-1])
    return last if last > peak + 3 else peak
