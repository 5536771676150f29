"""Retention fit: drift exponents, their variation and read noise, from reads of the levels over time."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar

from memsyn.fitting.levels import compute_stage_times, fit_distributions, round_significant, sum_blocks
from memsyn.fitting.notes import Notes

# Root-mean-square misfit, in standard errors, above which the card tabulates the data instead.
_MAX_MISFIT = 2.0


class PowerLaw(NamedTuple):
    """Per-level drift exponent moments. `read_sigmas` (S) is the residual of the per-cell fits."""

    means: np.ndarray
    sigmas: np.ndarray
    read_sigmas: np.ndarray | None


def fit_retention(rows: pd.DataFrame, moments: pd.DataFrame, notes: Notes) -> dict[str, Any]:
    """Return the `[statistics]` keys for read noise and retention; `moments` is from `compute_moments`."""
    read_sigmas, method = _estimate_read_noise(rows, moments), "repeated reads of each cell"
    values: dict[str, Any] = {}
    if rows["stage"].any():
        times = compute_stage_times(rows)
        start, elapsed = times[0], times - times[0]
        first_read = start or _fit_first_read(moments, elapsed, notes)
        log_times = np.log1p(elapsed / first_read)
        law = _fit_per_cell(rows, moments, start, first_read) or _fit_from_moments(moments, log_times)
        values = {
            "first_read": round_significant(first_read),
            "max_time": round_significant(rows["time"].max() - start),
            "exponent_means": round_significant(law.means.round(8), 4),
            "exponent_sigmas": round_significant(law.sigmas.round(8), 4),
        }
        noise = law.read_sigmas if read_sigmas is None else read_sigmas
        if len(times) > 2 and _compute_misfit(moments, log_times, law, noise) < _MAX_MISFIT:
            notes.fitted["statistics.exponent_means"] = f"a power law through {len(times)} times"
            method = method if read_sigmas is not None else "the scatter of each cell about its own power law"
            read_sigmas = noise
        else:
            values["later"] = [
                {"time": round_significant(elapsed[stage]), "correlation": _estimate_correlation(rows, stage)}
                | fit_distributions(rows, moments, stage, read_sigmas)
                for stage in range(1, len(times))
            ]
            values["max_time"] = values["later"][-1]["time"]
            cause = "a power law does not fit" if len(times) > 2 else "two times cannot test a power law"
            notes.fitted["statistics.later"] = (
                f"the levels as measured at each later time, since {cause}; assumed linear in log time in "
                "between. The exponents only summarise them"
            )
    else:
        notes.missing["drift"] = "there is only one time; give a time column, or several files with --times"
    if read_sigmas is None:
        notes.missing["read noise"] = "no cell was read twice at one time; it stays within the levels' spread"
    else:
        values["read_sigmas"] = round_significant(read_sigmas, 4)
        notes.fitted["statistics.read_sigmas"] = method
    return values


def _fill_levels(values: pd.Series, moments: pd.DataFrame) -> np.ndarray | None:
    """Interpolate `values` to levels without an estimate; return None if over half have none."""
    means, known = moments.loc[0]["mean"], values.replace(np.inf, np.nan).dropna()
    return np.interp(means, means[known.index], known) if 2 * len(known) >= len(means) else None


def _estimate_read_noise(rows: pd.DataFrame, moments: pd.DataFrame) -> np.ndarray | None:
    """Return the pooled standard deviation (S) of repeated reads, scaled to the first read."""
    sums = sum_blocks(rows, _sum_repeats)
    if sums["count"].sum() < len(rows) / 10:
        return None
    decay = moments["mean"].div(moments.loc[0]["mean"], level="level").fillna(1.0)
    variances = (sums["squares"] / decay**2).groupby("level").sum() / sums["dof"].groupby("level").sum()
    # Duplicate rows have zero variance and give no noise estimate.
    return _fill_levels(np.sqrt(variances), moments) if variances.any() else None


def _sum_repeats(reads: pd.DataFrame) -> pd.DataFrame:
    repeats = reads[reads.duplicated(["track", "time"], keep=False)]
    cells = repeats.groupby(["stage", "level", "track", "time"])["g"].agg(["var", "count"])
    cells["dof"] = cells["count"] - 1
    return cells.assign(squares=cells["var"] * cells["dof"]).groupby(["stage", "level"]).sum()


def _fit_first_read(moments: pd.DataFrame, elapsed: np.ndarray, notes: Notes) -> float:
    """Return the t0 (s) that makes log G most linear in log time, for times that start at 0."""
    if len(elapsed) < 3:
        notes.fitted["statistics.first_read"] = "assumed"
        return min(1.0, elapsed[1] / 10)
    logs = np.log(moments["mean"].where(moments["mean"] > 0)).unstack().dropna(axis=1)
    curve = (logs * np.exp(2 * logs.iloc[0])).sum(axis=1).to_numpy()
    curve = (curve - curve.mean()) / (np.ptp(curve) or 1)

    def compute_residual(log_first_read: float) -> float:
        log_times = np.log1p(elapsed / np.exp(log_first_read))
        return float(np.square(np.polyval(np.polyfit(log_times, curve, 1), log_times) - curve).sum())

    bounds = np.log([elapsed[1] / 1e3, elapsed[-1]])
    notes.fitted["statistics.first_read"] = "fitted with the power law, since the times start at 0"
    return round_significant(np.exp(minimize_scalar(compute_residual, bounds=bounds).x), 3)


def _fit_per_cell(
    rows: pd.DataFrame, moments: pd.DataFrame, start: float, first_read: float
) -> PowerLaw | None:
    """Regress log G on log time for each cell; return None if reads cannot be attributed to cells."""
    if "std" in rows:
        return None
    sums = sum_blocks(rows, lambda block: _regress_cells(block[block["g"] > 0], start, first_read))
    if 2 * (sums["dof"] + 2 * sums["count"]).sum() < len(rows):
        return None
    count, dof = sums["count"], sums["dof"].replace(0, np.nan)
    exponents = sums["exponent"] / count
    variances = ((sums["squared_exponent"] - count * exponents**2) / (count - 1)).where(count > 1, 0)
    # Read noise adds variance to the fitted slopes, which is subtracted from that of the exponent.
    variances -= (sums["squares"] / dof).fillna(0) * sums["leverage"] / count
    means, sigmas = _fill_levels(exponents, moments), _fill_levels(np.sqrt(variances.clip(lower=0)), moments)
    if means is None or sigmas is None:
        return None
    return PowerLaw(means, sigmas, _fill_levels(np.sqrt(sums["absolute_squares"] / dof), moments))


def _regress_cells(reads: pd.DataFrame, start: float, first_read: float) -> pd.DataFrame:
    """Return each level's sums of the exponents and residuals of its cells."""
    track = np.unique(reads["track"], return_inverse=True)[1]
    x = np.log(np.maximum(1 + (reads["time"].to_numpy() - start) / first_read, 1e-3))
    y = np.log(reads["g"].to_numpy())
    count = np.bincount(track)
    x_mean, y_mean = np.bincount(track, x) / count, np.bincount(track, y) / count
    x, y = x - x_mean[track], y - y_mean[track]
    xx, xy, yy = (np.bincount(track, product) for product in (x * x, x * y, y * y))
    level = np.bincount(track, reads["level"]) // count
    cells = pd.DataFrame({"level": level.astype(int), "xx": xx, "xy": xy, "dof": count - 2})[xx > 1e-6]
    cells["exponent"] = -cells["xy"] / cells["xx"]
    cells["squares"] = np.maximum(yy[cells.index] + cells["exponent"] * cells["xy"], 0)
    intercepts = y_mean[cells.index] + cells["exponent"] * x_mean[cells.index]
    cells["absolute_squares"] = cells["squares"] * np.exp(2 * intercepts)
    cells = cells.assign(leverage=1 / cells["xx"], squared_exponent=cells["exponent"] ** 2, count=1)
    return cells.groupby("level").sum()


def _fit_from_moments(moments: pd.DataFrame, log_times: np.ndarray) -> PowerLaw:
    """Fit mean(log G) as linear in log time, and var(log G) as linear in its square."""
    slopes = {}
    for level, stages in moments[moments["mean"] > 0].groupby("level"):
        if len(stages) > 1:
            x = log_times[stages.index.get_level_values("stage")]
            variance = np.log1p((stages["std"] / stages["mean"]) ** 2)
            exponent = -np.polyfit(x, np.log(stages["mean"]) - variance / 2, 1)[0]
            slopes[level] = (exponent, max(np.polyfit(x**2, variance, 1)[0], 0) ** 0.5)
    means = moments.loc[0]["mean"]
    exponents, sigmas = np.array(list(slopes.values()) or [(0, 0)]).T
    known = means[list(slopes) or [0]]
    return PowerLaw(np.interp(means, known, exponents), np.interp(means, known, sigmas), None)


def _compute_misfit(
    moments: pd.DataFrame, log_times: np.ndarray, law: PowerLaw, read_sigmas: np.ndarray | None
) -> float:
    """Return the RMS error of the power law's means and standard deviations, in standard errors."""
    stage, level = (moments.index.get_level_values(name).to_numpy() for name in ("stage", "level"))
    mean, sigma = (moments.loc[0][name].to_numpy()[level] for name in ("mean", "std"))
    sigma = sigma if read_sigmas is None else np.maximum(sigma, read_sigmas[level])
    log_variance = np.minimum((law.sigmas[level] * log_times[stage]) ** 2, 50)
    decay = np.exp(np.minimum(log_variance / 2 - law.means[level] * log_times[stage], 50))
    expected_sigma = decay * np.sqrt((mean**2 + sigma**2) * np.exp(log_variance) - mean**2)
    is_single = moments["count"] == 1
    scale = moments["std"].mask(is_single, expected_sigma)
    # Large samples reject any model, so the standard error has a floor of 5% of the spread.
    error = np.sqrt(scale**2 * (2 / moments["count"] + 0.05**2) + (0.002 * moments["mean"]) ** 2) + 1e-30
    sigma_misfits = ((moments["std"] - expected_sigma) / error)[~is_single]
    misfits = [(moments["mean"] - mean * decay) / error, sigma_misfits]
    return float(np.sqrt(np.square(pd.concat(misfits)).mean()))


def _estimate_correlation(rows: pd.DataFrame, stage: int) -> float:
    """Return the correlation of normal scores between stage 0 and `stage`; 1 if cells are unpaired.

    It is converted from Spearman's rank correlation.
    """
    first, later = (
        rows.loc[rows["stage"] == n, ["level", "track", "g"]].groupby(["level", "track"])["g"].mean()
        for n in (0, stage)
    )
    pairs = pd.concat([first, later], axis=1, join="inner").groupby("level")
    ranks = pairs.rank()
    correlation = (ranks - ranks.groupby("level").transform("mean")).corr(min_periods=10).iat[0, 1]
    return 1.0 if np.isnan(correlation) else round(float(2 * np.sin(np.pi / 6 * correlation)), 3)
