"""Finds the values, ordered from mildest to harshest, at which enough chips reach a target accuracy."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import combinations, groupby, pairwise, product

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import stdtr

from memsyn.sweeps.quantiles import bound_nested_quantile, count_required_passes

_BATCH_SIZE = 8  # chips measured before a verdict is tested again
_PROBE_VALUES = 13  # evenly spaced; a list of up to _PROBE_VALUES + 3 is probed in full
_PROBE_CHIPS = 6
_RETEST_CHIPS = 18
_PREDICTED_STEPS = 6
_SIGNIFICANCE = 0.01


class YieldSearch:
    """An adaptive search that calls `measure` for the accuracy of each (value index, chip) pair at most once.

    A few chips probe the whole range. Unless they show a rise in accuracy, a chip that fails at one value
    is taken to fail at all harsher ones, which saves most trials. Otherwise every verdict is measured.
    """

    def __init__(
        self,
        value_count: int,
        chip_count: int,
        target: float,
        chip_yield: float,
        measure: Callable[[Sequence[tuple[int, int]]], Sequence[float]],
    ) -> None:
        self._target, self._chip_yield, self._measure = target, chip_yield, measure
        self._value_count, self._chips = value_count, range(chip_count)
        self._required_count = count_required_passes(chip_count, chip_yield)[1]
        self._accuracies = np.full((value_count, chip_count), np.nan)
        self._assume_monotonic = True
        # The last three are always probed: at 4, 3 and 2 levels each step is a large change.
        evenly_spaced = np.rint(np.linspace(0, value_count - 1, _PROBE_VALUES)).astype(int).tolist()
        first_consecutive = 0 if value_count <= _PROBE_VALUES + 3 else value_count - 3
        self._probes = sorted({*evenly_spaced, *range(first_consecutive, value_count)})

    def probe_range(self) -> np.ndarray:
        """Return the accuracies of the first chips across the whole range, as (probed values, chips)."""
        return self._get_accuracies(self._probes, self._chips[:_PROBE_CHIPS])

    def find_passing_ranges(self) -> list[range]:
        """Return the ranges of value indices that meet the yield, in ascending order."""
        if not self._detect_rise():
            end = self._find_transition(range(self._value_count), False)
            # Bisection may have ended in a dip between two probes, with passing values beyond it.
            probe_yields = (self.probe_range() >= self._target).mean(axis=1)
            passing_probes = np.compress(probe_yields >= self._chip_yield, self._probes)
            self._assume_monotonic = False
            if not any(self._meets_yield(index) for index in passing_probes if index >= end):
                self._assume_monotonic = True
                return [range(end)] if end else []
        self._assume_monotonic = False
        verdicts = self._measure_verdicts()
        passing = np.full(self._value_count, verdicts[0])
        for left, right in pairwise(verdicts):
            if verdicts[right] != verdicts[left]:
                passing[self._find_transition(range(left + 1, right), verdicts[right]) :] = verdicts[right]
        runs = [list(run) for passes, run in groupby(range(len(passing)), passing.__getitem__) if passes]
        return [range(run[0], run[-1] + 1) for run in runs]

    def find_interval(
        self, passing: list[range], training_count: int | None
    ) -> tuple[int | None, int | None]:
        """Return the index of the last value proved to pass, and that of the first proved to fail.

        The first is -1 if no value is proved to pass, and None if there are too few chips to prove any.
        The second is None if no value is proved to fail. Where chips share trainings, a proof must hold
        both for independent chips and in the nested model, which adds the variance between trainings.
        """
        first_failure = passing[0].stop if passing and passing[0].start == 0 else 0
        next_pass = next((run.start for run in passing if run.start > first_failure), self._value_count)
        nested_count = training_count if 1 < (training_count or 0) < len(self._chips) else None

        confirm_count, _, reject_count = count_required_passes(len(self._chips), self._chip_yield)
        lower = upper = None
        if confirm_count:
            lower = _find_nearest(
                range(first_failure - 1, -1, -1), lambda i: self._meets_yield(i, confirm_count)
            )
            if nested_count:
                lower = self._find_nested_bound(range(lower, -1, -1), nested_count, confirm_count)
        if reject_count:
            upper = _find_nearest(
                range(first_failure, next_pass), lambda i: not self._meets_yield(i, reject_count)
            )
            if nested_count:
                upper = self._find_nested_bound(range(upper, next_pass), nested_count, reject_count)
        return lower, None if upper == next_pass else upper

    def _find_nested_bound(self, indices: range, training_count: int, required_count: int) -> int:
        """The first of `indices` proved to pass if they descend, or to fail if they ascend; else their stop.

        Each step measures every chip, so the probes' mean curve predicts the answer before any bisection.
        """
        is_lower = indices.step < 0
        curve = -indices.step * np.interp(indices, self._probes, self.probe_range().mean(axis=1))
        low, high, offset, step_count = -1, len(indices), 0, 0
        previous: tuple[float, float] | None = None
        while high - low > 1:
            offset = min(max(offset, low + 1), high - 1)
            accuracies = self._get_accuracies([indices[offset]], self._chips)[0]
            lower, upper = bound_nested_quantile(accuracies, training_count, self._chip_yield)
            margin = lower - self._target if is_lower else self._target - upper
            is_proved = margin >= 0 and self._meets_yield(indices[offset], required_count) == is_lower
            low, high = (low, offset) if is_proved else (offset, high)
            # Secant correction: the bound moves faster than the mean where the chips' scatter changes too.
            slope = 1.0
            if previous and curve[offset] != previous[0]:
                slope = (margin - previous[1]) / (curve[offset] - previous[0])
            predicted = np.append(slope * (curve - curve[offset]) + margin >= 0, True).argmax()
            previous = curve[offset], margin
            step_count += 1
            offset = int(predicted) if step_count < _PREDICTED_STEPS else (low + high) // 2
        return indices.start + indices.step * high

    def _detect_rise(self) -> bool:
        """Whether a probed chip passes after it failed, or accuracy rises by more than chips scatter."""
        passes = self.probe_range() >= self._target
        if (passes[1:] & ~passes[:-1]).any():
            return True
        pairs = list(combinations(self._probes, 2))
        candidate_pair = min(pairs, key=self._compute_rise_p_value, default=None)
        if candidate_pair is None or self._compute_rise_p_value(candidate_pair) > _SIGNIFICANCE:
            return False
        # One of many pairs is often significant by chance, so that pair is measured on more chips.
        self._get_accuracies(candidate_pair, self._chips[:_RETEST_CHIPS])
        return self._compute_rise_p_value(candidate_pair) < _SIGNIFICANCE / len(pairs)

    def _measure_verdicts(self) -> dict[int, bool]:
        """Whether each value measured so far meets the yield, with inversions within chip scatter pooled."""
        measured_indices = np.flatnonzero(np.isfinite(self._accuracies).any(axis=1)).tolist()
        verdicts = {index: self._meets_yield(index) for index in measured_indices}
        inversions = [(i, j) for i, j in combinations(measured_indices, 2) if verdicts[j] and not verdicts[i]]

        def is_significant() -> bool:
            return min(map(self._compute_rise_p_value, inversions)) < _SIGNIFICANCE / len(inversions)

        if not inversions or is_significant():
            return verdicts
        inverted_indices = sorted({index for pair in inversions for index in pair})
        pass_counts = (self._get_accuracies(inverted_indices, self._chips) >= self._target).sum(axis=1)
        # Too few chips for a t-test can still be unanimous both ways.
        if is_significant() or np.any(np.diff(pass_counts) == len(self._chips)):
            return verdicts
        pooled = isotonic_regression(pass_counts, increasing=False).x
        return verdicts | dict(zip(inverted_indices, (pooled >= self._required_count).tolist(), strict=True))

    def _find_transition(self, indices: range, verdict: bool) -> int:
        return _find_first(indices, lambda index: self._meets_yield(index) == verdict)

    def _compute_rise_p_value(self, pair: tuple[int, int]) -> float:
        """The p-value of a one-sided paired t-test for a higher accuracy at the second index."""
        rises = self._accuracies[pair[1]] - self._accuracies[pair[0]]
        rises = rises[np.isfinite(rises)]
        if len(rises) < 2 or rises.mean() <= 0:
            return 1.0
        standard_error = max(rises.std(ddof=1) / np.sqrt(len(rises)), 1e-12)
        return float(stdtr(len(rises) - 1, -rises.mean() / standard_error))

    def _meets_yield(self, index: int, required_count: int | None = None) -> bool:
        """Whether at least `required_count` chips pass at `index`; stops once that is decided."""
        required_count = required_count or self._required_count
        while True:
            passes, failures = self._accuracies >= self._target, self._accuracies < self._target
            passed, failed = passes[index], failures[index]
            if self._assume_monotonic:
                passed = passes[index:].any(axis=0) & ~failed
                failed = failures[: index + 1].any(axis=0) & ~passed
            if passed.sum() >= required_count or (~failed).sum() < required_count:
                return bool(passed.sum() >= required_count)
            # Chips that failed at a mild value are the most likely to decide the verdict.
            first_failures = np.where(failures.any(axis=0), failures.argmax(axis=0), self._value_count)
            undecided = np.flatnonzero(~passed & ~failed)
            chips = undecided[np.argsort(first_failures[undecided], kind="stable")][:_BATCH_SIZE]
            self._get_accuracies([index], chips.tolist())

    def _get_accuracies(self, indices: Sequence[int], chips: Sequence[int]) -> np.ndarray:
        missing = [
            (int(i), chip) for i, chip in product(indices, chips) if np.isnan(self._accuracies[i, chip])
        ]
        if missing:
            # A NaN accuracy fails; left as NaN it would count as not yet measured.
            self._accuracies[*zip(*missing, strict=True)] = np.nan_to_num(self._measure(missing))
        return self._accuracies[np.ix_(indices, chips)]


def _find_first(indices: range, predicate: Callable[[int], bool]) -> int:
    """Bisect for the first index at which `predicate` holds; `indices.stop` if there is none."""
    return indices.start + indices.step * bisect_left(indices, True, key=predicate)


def _find_nearest(indices: range, predicate: Callable[[int], bool]) -> int:
    """`_find_first` by exponential search, for a result that is expected near the start."""
    start, offset = 0, 0
    while offset < len(indices) and not predicate(indices[offset]):
        start, offset = offset + 1, 2 * offset + 1
    return _find_first(indices[start:offset], predicate)
