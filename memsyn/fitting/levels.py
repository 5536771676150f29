"""Level distributions at each measured time."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from memsyn.devices.models.measured import NORMAL_SCORES
from memsyn.errors import DataError
from memsyn.fitting.checks import check_excluded_rows
from memsyn.fitting.labels import sort_groups
from memsyn.fitting.notes import Notes
from memsyn.fitting.options import FitOptions

MAX_MEASURED_LEVELS = 4096
_BLOCK_ROWS = 250_000
_MAX_STAGES = 16
_STAGES_PER_DECADE = 3
_MIN_SHAPE_SAMPLES = 8
_MAX_INFERRED_LEVELS = 16
_MAX_ALIGNMENT_RATIO = 5  # between a read's time and the common time that it moves to


def index_reads(rows: pd.DataFrame, options: FitOptions, notes: Notes) -> pd.DataFrame:
    """Add the integer columns `level` (by ascending conductance), `stage` (time) and `track` (cell).

    Levels with fewer than `options.min_cells` cells at the first read are excluded and recorded in `notes`.
    """
    total_count, first_exclusion = len(rows), len(notes.set_aside)
    rows["time"] = rows["time"].fillna(rows["time"].min()) if "time" in rows else np.int8(0)
    rows["stage"] = _assign_stages(rows["time"])
    rows["track"] = _assign_tracks(rows)
    if "cell" in rows:
        del rows["cell"]  # frees the names in the caller's table too
    rows = _align_traces(rows, notes)
    if "level" not in rows:
        rows = _infer_levels(rows, notes)
    levels = rows["level"].astype("category").array
    is_used = np.isin(np.arange(len(levels.categories)), pd.unique(levels.codes))
    labels = levels.categories[is_used]
    if len(labels) > MAX_MEASURED_LEVELS:
        raise DataError(f"{len(labels)} levels is over the limit of {MAX_MEASURED_LEVELS}; check --column")
    rows["level"] = (is_used.cumsum() - 1).astype(np.int16)[levels.codes]
    statistics = {"cells": ("track", "nunique"), "g": ("g", "sum"), "n": ("g", "size")}
    sums = sum_blocks(rows, lambda block: block[block["stage"] == 0].groupby("level").agg(**statistics))
    sums = sums.reindex(range(len(labels)), fill_value=0)
    if (sums["cells"] == 0).mean() > 0.4:
        raise DataError(
            "many levels were not read at the earliest time; times must count from each cell's programming, "
            "or be left out with --column time=none"
        )
    min_cells = options.min_cells or int(np.clip(np.ceil(sums["cells"].median() / 5), 1, 100))
    is_sparse = (sums["cells"] < min_cells).to_numpy()
    sparse = sorted(map(str, labels[is_sparse]), key=lambda name: (len(name), name))
    names = ", ".join(sparse[:12]) + (", …" if len(sparse) > 12 else "")
    reason = f"a level with under {min_cells} cells at the first read (--min-cells): {names}"
    rows = notes.drop(rows, is_sparse[rows["level"]], reason)
    means = (sums["g"] / sums["n"])[~is_sparse].clip(lower=0).map(round_significant).sort_values()
    is_duplicate = sums.index.isin(means.index[means.duplicated()])
    rows = notes.drop(rows, is_duplicate[rows["level"]], "a level equal to another")
    order = means.drop_duplicates().index
    if len(order) < 2:
        raise DataError(f"a card needs at least 2 distinct levels, and the data has {len(order)}")
    rows["level"] = order.get_indexer(sums.index).astype(np.int16)[rows["level"]]
    counts = sum_blocks(rows, lambda block: block.groupby(["stage", "level"]).size())
    is_valid = np.bincount(counts.index.get_level_values("stage")) > 1
    rows = notes.drop(rows, ~is_valid[rows["stage"]], "a time at which only one level was read")
    if not options.min_cells:
        check_excluded_rows(len(rows), total_count, notes.set_aside[first_exclusion:], options)
    return rows.assign(stage=(is_valid.cumsum() - 1).astype(np.int16)[rows["stage"]])


def sum_blocks(rows: pd.DataFrame, aggregate: Callable[[pd.DataFrame], Any]) -> Any:
    """Return the sum of the tables that `aggregate` returns for the blocks of `rows`, by their index."""
    parts = pd.concat(map(aggregate, _iterate_blocks(rows)))
    return parts.groupby(parts.index.names).sum()


def _iterate_blocks(rows: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield the reads of whole tracks in blocks, which bounds the memory of pandas' temporary arrays."""
    columns = rows[["level", "stage", "track", "time", "g"]]
    edges = np.linspace(0, int(rows["track"].max()) + 1, len(rows) // _BLOCK_ROWS + 2).astype(int).tolist()
    for start, stop in pairwise(edges):
        yield columns[rows["track"].between(start, stop, inclusive="left")]


def compute_moments(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `mean` (S), `std` (S) and `count`, indexed by stage and level."""
    keys = ["stage", "level"]
    blocks = _iterate_blocks(rows)
    parts = pd.concat(block.groupby(keys)["g"].agg(["mean", "var", "count"]) for block in blocks)
    count = parts["count"].groupby(keys).sum()
    mean = (parts["mean"] * (parts["count"] / count.reindex(parts.index))).groupby(keys).sum()
    # The sums of squares within and between the blocks.
    squares = parts["var"].fillna(0) * (parts["count"] - 1)
    squares += parts["count"] * (parts["mean"] - mean.reindex(parts.index)) ** 2
    std = np.sqrt(squares.groupby(keys).sum() / (count - 1)).fillna(0)
    if "std" in rows:
        if (count > 1).any():
            raise DataError("a summary needs one row for each level and time")
        std, count = rows.groupby(keys)["std"].first(), np.inf
    # A level at zero may have negative reads.
    return pd.DataFrame({"mean": mean.clip(lower=0), "std": std, "count": count})


def compute_stage_times(rows: pd.DataFrame) -> np.ndarray:
    """Return the mean time in s of each stage."""
    return np.array([rows["time"][rows["stage"] == stage].mean() for stage in range(rows["stage"].max() + 1)])


def fit_distributions(
    rows: pd.DataFrame, moments: pd.DataFrame, stage: int, read_sigmas: np.ndarray | None
) -> dict[str, Any]:
    """Return the card's means (S), sigmas (S) and shapes at `stage`, interpolating unread levels."""
    first, current = moments.loc[0], moments.loc[stage]

    def interpolate_moment(column: str) -> np.ndarray:
        change = current[column] - first[column][current.index]
        return np.maximum(first[column] + np.interp(first["mean"], first["mean"][current.index], change), 0)

    means = interpolate_moment("mean")
    noise = 0 if read_sigmas is None else read_sigmas * means / np.maximum(first["mean"], 1e-30)
    sigmas = np.sqrt(np.maximum(interpolate_moment("std") ** 2 - noise**2, 0))
    values = {"means": round_significant(means), "sigmas": round_significant(sigmas, 4)}
    if _MIN_SHAPE_SAMPLES <= current["count"].median() < np.inf:
        shapes = np.tile(NORMAL_SCORES, (len(first), 1))
        columns = rows if not rows["stage"].any() else rows.loc[rows["stage"] == stage, ["level", "g"]]
        for level in current.index:
            reads = columns["g"].to_numpy()[columns["level"].to_numpy() == level]
            if len(reads) >= _MIN_SHAPE_SAMPLES and reads.max() > reads.min():
                quantiles = np.quantile(reads, ndtr(NORMAL_SCORES), method="hazen")
                shapes[level] = (quantiles - reads.mean()) / reads.std(ddof=1)
        values["shapes"] = (shapes.round(3) + 0.0).tolist()
    return values


def round_significant(values: Any, digits: int = 6) -> Any:
    """Round a scalar or sequence to `digits` significant digits, removing unit conversion error."""
    rounded = [float(f"{value * (1 + 1e-12):.{digits}g}") for value in np.ravel(values)]
    return rounded if np.ndim(values) else rounded[0]


def _assign_stages(times: pd.Series) -> np.ndarray:
    """Return each read's stage: the index of its time, or of its log-time bin if there are many times."""
    distinct = np.sort(times.unique())
    bins = np.arange(len(distinct))
    if len(distinct) > _MAX_STAGES:
        positive, counts = distinct[distinct > 0], times.value_counts()
        decades = np.log10(np.maximum(distinct, positive[0]) / positive[0])
        bins = np.rint(_STAGES_PER_DECADE * decades) + (distinct > 0)
        if counts[distinct[0]] == counts.max() > 1:  # all cells share their first read
            bins[0] = -1
    stages = np.unique(bins, return_inverse=True)[1].astype(np.int16)
    chunks = np.array_split(times.to_numpy(), len(times) // _BLOCK_ROWS + 1)
    return np.concatenate([stages[np.searchsorted(distinct, chunk)] for chunk in chunks])


def _assign_tracks(rows: pd.DataFrame) -> np.ndarray:
    """Return each row's track ID, which is shared by all reads of one cell after one write."""
    keys = [key for key in ("level", "cell", "cycle", "cycles") if key in rows]
    is_identified = rows["cell"].notna().to_numpy() if "cell" in rows else np.zeros(len(rows), bool)
    if not is_identified.any():
        # One trace per level is one cell; otherwise reads cannot be attributed to cells.
        parts = (rows.iloc[:_BLOCK_ROWS], rows)  # the first part usually settles it
        is_identified |= not any(part.duplicated([*keys, "time"]).any() for part in parts)
    elif not (rows["stage"].any() or "read" in rows):
        # With no time and no read number, a cell that appears again may have been programmed again.
        is_identified = np.zeros(len(rows), bool)
    if not is_identified.any():
        return np.arange(len(rows), dtype=np.int32)
    order, is_boundary = sort_groups(rows, *keys)
    tracks = np.empty_like(order)
    tracks[order] = is_boundary.cumsum(dtype=np.int32)
    tracks[~is_identified] = tracks.max() + 1 + np.arange((~is_identified).sum())
    return tracks


def _align_traces(rows: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """If a level was first read later than the others, move all reads to the times of the earliest trace.

    Each read moves along its trace's power law, which keeps its noise.
    """
    if not rows["stage"].any() or rows["time"].min() <= 0:
        return rows
    labels = rows["level" if "level" in rows else "track"]
    is_early = rows["time"] <= _MAX_ALIGNMENT_RATIO * rows["time"].min()
    if labels[is_early].isin(labels[rows["stage"] == 0].unique()).all():
        return rows
    tracks, x, y = rows["track"], np.log(rows["time"]), np.log(rows["g"].where(rows["g"] > 0))
    grid = np.unique(rows["time"][tracks == tracks[x.idxmin()]])
    nearest = grid[np.searchsorted(np.sqrt(grid[1:] * grid[:-1]), rows["time"])]
    offsets = x - x.groupby(tracks).transform("mean")
    slopes = (offsets * y).groupby(tracks).transform("sum") / (offsets**2).groupby(tracks).transform("sum")
    shifts = np.log(nearest) - x
    is_moved = (shifts != 0) & (shifts.abs() <= np.log(_MAX_ALIGNMENT_RATIO))
    is_moved &= x.groupby(tracks).transform("nunique").gt(2) & y.notna().groupby(tracks).transform("all")
    if is_moved.any():
        notes.remarks.append(
            f"{is_moved.sum()} reads were moved along their trace's power law to common times"
        )
        rows = rows.assign(
            g=rows["g"] * np.exp(slopes * shifts).where(is_moved, 1),
            time=rows["time"].mask(is_moved, nearest),
        )
        rows["stage"] = _assign_stages(rows["time"])
    return rows


def _infer_levels(rows: pd.DataFrame, notes: Notes) -> pd.DataFrame:
    """Group cells into levels by first read, and scale each cell to the mean of its group."""
    start = rows["track"].map(rows[rows["stage"] == 0].groupby("track")["g"].mean())
    rows = notes.drop(rows.assign(start=start), ~(start > 0), "a cell with no first read")
    starts = rows.groupby("track")["start"].first()
    level_count = int(np.clip(len(starts) // 10, min(len(starts), 4), _MAX_INFERRED_LEVELS))
    level = (starts.rank(method="first") - 1) * level_count // len(starts)
    level_means = starts.groupby(level).transform("mean")
    return rows.assign(level=rows["track"].map(level), g=rows["g"] * rows["track"].map(level_means / starts))
