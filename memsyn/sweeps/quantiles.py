"""Confidence bounds on the accuracy that a given fraction of chips reaches."""

import math

import numpy as np
from scipy.special import bdtr, ndtri

from memsyn.sweeps.intervals import CONFIDENCE

_TAIL_MASS = (1 - CONFIDENCE) / 2
_PIVOT_COUNT = 20_000


def count_required_passes(chip_count: int, chip_yield: float) -> tuple[int | None, int, int | None]:
    """Return the pass counts that confirm `chip_yield`, that estimate it, and below which it is rejected.

    These are order statistics of independent chips, so they hold for any distribution of accuracy.
    A bound is None where `chip_count` is too small for it.
    """
    cumulative = bdtr(np.arange(chip_count + 1), chip_count, chip_yield)
    confirm_count = int(np.argmax(cumulative >= 1 - _TAIL_MASS)) + 1
    reject_count = int(np.argmax(cumulative > _TAIL_MASS))
    estimate = math.ceil(round(chip_yield * chip_count, 9))
    return confirm_count if confirm_count <= chip_count else None, estimate, reject_count or None


def bound_nested_quantile(
    accuracies: np.ndarray, training_count: int, chip_yield: float
) -> tuple[float, float]:
    """Return bounds on the accuracy that `chip_yield` of chips reach, over all trainings and chips.

    Chip i has training i modulo `training_count`. The bounds are quantiles of the generalised pivotal
    quantity of a one-way normal random-effects model. Needs 2 <= `training_count` < `len(accuracies)`.
    """
    trainings = np.arange(len(accuracies)) % training_count
    sizes = np.bincount(trainings)
    means = np.bincount(trainings, accuracies) / sizes
    rng = np.random.default_rng(0)  # Monte Carlo integration: the same accuracies give the same bounds.
    between_dof, within_dof = training_count - 1, len(accuracies) - training_count
    between_variance = np.square(means - means.mean()).sum() / rng.chisquare(between_dof, _PIVOT_COUNT)
    within_variance = np.square(accuracies - means[trainings]).sum() / rng.chisquare(within_dof, _PIVOT_COUNT)
    mean = means.mean() + rng.standard_normal(_PIVOT_COUNT) * np.sqrt(between_variance / training_count)
    deviation = np.sqrt(between_variance + (1 - np.mean(1 / sizes)) * within_variance)
    lower, upper = np.quantile(mean - ndtri(chip_yield) * deviation, [_TAIL_MASS, 1 - _TAIL_MASS])
    return float(lower), float(upper)
