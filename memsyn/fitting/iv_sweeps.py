"""I-V fit: the current against voltage of each conductance state, from voltage sweeps."""

import shlex
from collections.abc import Iterator
from itertools import compress, count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import binary_dilation

from memsyn.devices.iv_curves import IVCurves
from memsyn.errors import DataError, InputError
from memsyn.fitting.headers import parse_header
from memsyn.fitting.labels import split_groups
from memsyn.fitting.levels import round_significant
from memsyn.fitting.notes import Notes
from memsyn.fitting.units import find_unit

_DEFAULT_READ_VOLTAGE = 0.1  # V
_MIN_POINTS, _MAX_POINTS = 3, 50  # per polarity
_MAX_STATES = 16
_STATE_RATIO = 1.25  # between the conductances of curves that are taken as different states


class Branch(NamedTuple):
    """The points of one polarity in a monotone run of a sweep, by ascending magnitude of the voltage."""

    run: int
    sign: int
    start: int  # the row position of the run's first point
    is_return: bool  # whether it descends from the peak of the preceding run
    voltages: np.ndarray  # V, magnitudes
    g: np.ndarray  # S, I/V

    def interpolate(self, voltages: np.ndarray | float) -> Any:
        """Return I/V in S at the magnitudes `voltages`; NaN beyond the branch's end."""
        return np.interp(voltages, self.voltages * (1 + 1e-9), self.g, right=np.nan)


def fit_iv_curves(
    rows: pd.DataFrame, read_voltage: float | None, notes: Notes
) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return the card's `[iv]` table, and one read per run of the sweeps, at the table's `read_volts`."""
    branches = list(_find_branches(rows, notes))
    if not branches:
        raise DataError(f"an I-V sweep needs {_MIN_POINTS} or more voltages of one polarity, in order")
    low, high = (float(np.median([branch.voltages[end] for branch in branches])) for end in (0, -1))
    magnitude = abs(read_voltage or np.clip(_DEFAULT_READ_VOLTAGE, low, high))
    if magnitude > high * 1.001:
        raise DataError(f"the read voltage, {magnitude:g} V, is beyond the sweeps, which reach {high:g} V")
    magnitude = min(magnitude, high)
    branches = [branch for branch in branches if branch.interpolate(magnitude) > 0]
    signs = sorted({branch.sign for branch in branches})
    read_sign = -1 if signs == [-1] or (-1 in signs and (read_voltage or 0) < 0) else 1
    # A run's conductance is that of its branch of the read polarity, if it has one.
    ordered = sorted(branches, key=lambda branch: branch.sign == read_sign)
    conductances = pd.Series({branch.run: branch.interpolate(magnitude) for branch in ordered}).sort_index()
    starts = {branch.run: branch.start for branch in branches}
    reads = rows.iloc[conductances.index.map(starts)].set_axis(conductances.index).assign(g=conductances)
    _check_switching(rows, branches, magnitude, notes)
    if "level" in reads:
        states = pd.Series(pd.factorize(reads["level"])[0], reads.index)
    else:
        logs = np.log(conductances / conductances.min())
        logs /= max(np.log(_STATE_RATIO), logs.max() / (_MAX_STATES - 1))
        # Bins with close means hold one state that straddles their common edge.
        states = logs.round().map(logs.groupby(logs.round()).mean().diff().ge(0.5).cumsum())
    order = conductances.groupby(states).mean().sort_values().index
    branch_states = states[[branch.run for branch in branches]].to_numpy()
    groups = [list(compress(branches, branch_states == state)) for state in order]
    voltages, currents = zip(*(_tabulate_polarity(groups, sign, magnitude) for sign in signs), strict=True)
    table = {
        "read_volts": round_significant(read_sign * magnitude),
        "voltages": round_significant(np.concatenate(voltages)),
        "currents": [round_significant(curve) for curve in np.hstack(currents)],
    }
    try:
        IVCurves(**table)
    except InputError as error:
        raise DataError(
            f"the I-V curves cannot be used ({error}); {_suggest_limit(branches, notes)}"
        ) from None
    notes.fitted["iv"] = (
        f"{len(groups)} state(s) from {len(reads)} sweep(s), {table['voltages'][0]:g} to "
        f"{table['voltages'][-1]:g} V; conductance is I/V at {table['read_volts']:g} V"
    )
    return table, reads[["g", "source", "line"]].assign(level=states).reset_index(drop=True)


def _find_branches(rows: pd.DataFrame, notes: Notes) -> Iterator[Branch]:
    """Yield the branches of each labelled sweep, without the points at the current compliance."""
    voltages, g, row_indices = (rows[key].to_numpy() for key in ("sweep_voltage", "g", "row_index"))
    is_limited = _find_compliance(voltages, g)
    notes.drop(rows[["source", "line"]], is_limited, "at the current compliance")
    run_numbers = count()
    for track in split_groups(rows, "source", "level", "cell", "cycle"):
        track, previous = track[~is_limited[track]], None
        if len(track) < _MIN_POINTS:
            continue
        for run in np.split(track, _find_run_starts(voltages[track], row_indices[track])):
            number, first = next(run_numbers), run[0]
            is_adjacent = previous is not None and row_indices[first] == row_indices[previous] + 1
            for sign in (-1, 1):
                points = run[sign * voltages[run] > 0]
                magnitudes, indices = np.unique(sign * voltages[points], return_index=True)
                if len(indices) >= _MIN_POINTS:
                    peak = sign * voltages[previous] if is_adjacent else np.nan
                    is_return = 0.6 * peak <= sign * voltages[first] <= peak
                    yield Branch(number, sign, first, is_return, magnitudes, g[points[indices]])
            previous = run[-1]


def _find_compliance(voltages: np.ndarray, g: np.ndarray) -> np.ndarray:
    """Return whether each point is one of three or more between which the current stays within 0.05%."""
    is_flat = np.abs(np.diff(voltages)) > 0.005
    currents = g * voltages
    is_flat &= np.abs(np.diff(currents)) < 5e-4 * np.abs(currents[1:])
    return binary_dilation(np.r_[False, is_flat[:-1] & is_flat[1:], False][: len(g)])


def _find_run_starts(voltages: np.ndarray, row_indices: np.ndarray) -> np.ndarray:
    """Return the indices at which a sweep turns, or resumes after excluded rows, where it may switch."""
    steps = np.diff(row_indices)
    is_gap = steps > 3 * np.median(steps)
    is_rising = voltages[1:] > voltages[:-1]
    is_moving = (is_rising | (voltages[1:] < voltages[:-1])) & ~is_gap
    is_turn = np.zeros(len(steps), bool)
    is_turn[np.flatnonzero(is_moving)[1:]] = np.diff(is_rising[is_moving])
    # A sweep that restarts turns twice in succession.
    return np.flatnonzero(is_gap | (is_turn & ~np.r_[False, is_turn[:-1]])) + 1


def _check_switching(rows: pd.DataFrame, branches: list[Branch], read_voltage: float, notes: Notes) -> None:
    """Raise `DataError` if a sweep returns from its peak in another state than it left."""
    conductances = {(branch.run, branch.sign): branch.interpolate(read_voltage) for branch in branches}
    for branch, conductance in zip(branches, conductances.values(), strict=True):
        ratio = conductance / conductances.get((branch.run - 1, branch.sign), conductance)
        if branch.is_return and max(ratio, 1 / ratio) > _STATE_RATIO:
            source, line = rows[["source", "line"]].iloc[branch.start]
            problem = f"{source}: the cell switches in the sweep that turns at line {line}"
            raise DataError(f"{problem}; {_suggest_limit(branches, notes)}")


def _suggest_limit(branches: list[Branch], notes: Notes) -> str:
    """Return the row filters that keep half of the range below the largest jump in conductance."""
    jumps = [np.abs(np.diff(np.log(np.maximum(branch.g, 1e-30)))) for branch in branches]
    largest = max(jump.max() for jump in jumps)
    onsets = [
        b.voltages[1 + j.argmax()] for b, j in zip(branches, jumps, strict=True) if 2 * j.max() >= largest
    ]
    name = notes.get_title("sweep_voltage")
    limit = min(onsets) / 2 / find_unit(parse_header(name).unit or "V", "voltage").factor
    filters = (shlex.quote(f"{name}{condition}{limit:.2g}") for condition in (">=-", "<="))
    return "keep the voltages that do not switch the cell, as with --where {} --where {}".format(*filters)


def _tabulate_polarity(
    groups: list[list[Branch]], sign: int, read_voltage: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return ascending voltages (V) of one polarity, and the mean currents (A), shape (states, voltages)."""
    # A state that was swept in the other polarity only is taken as symmetric.
    groups = [[branch for branch in group if branch.sign == sign] or group for group in groups]
    longest = [max(group, key=lambda branch: branch.voltages[-1]) for group in groups]
    grid = min(longest, key=lambda branch: branch.voltages[-1]).voltages
    grid = grid[np.unique(np.linspace(0, len(grid) - 1, _MAX_POINTS).round().astype(int))][::sign]
    curves = []
    for group in groups:
        # Shapes are averaged apart from their scale, since the branches may end at different voltages.
        scales = np.array([branch.interpolate(read_voltage) for branch in group])
        shapes = np.array([branch.interpolate(grid) for branch in group]) / scales[:, None]
        curves.append(sign * grid * scales.mean() * np.nanmean(shapes, axis=0))
    return sign * grid, np.array(curves)
