"""Measure how cells drawn from a netlist's statistics differ: their spread, stuck cells and failed specs."""

from typing import NamedTuple

import numpy as np

from memsyn.spice.cell import Cell
from memsyn.spice.check import CYCLE_SPECS, CellCheck
from memsyn.spice.measure import measure_cycle

DRAW_COUNT = 24
_MIN_DRAWN_SPREAD = 1e-4  # below this, the netlist's random calls do not affect the cell
_MAX_STUCK_FRACTION = 0.1  # of the nominal g_max - g_min; a draw that spans less is stuck


class Population(NamedTuple):
    """The variation between cells.

    Attributes:
        draws: The drawn cells that switch; empty if the spreads are the cell card's assumed value.
        spreads: The standard deviations of log g_min and log g_max among `draws`.
        cell_spread: The standard deviation of the log of one factor for both, with the same total variance.
        stuck_low: The fraction of all draws that stay in the lower half of the nominal window.
        stuck_high: The fraction that stay in its upper half.
        failures: One sentence for each spec that the nominal cell meets and some draws fail.
    """

    draws: list[Cell]
    spreads: np.ndarray
    cell_spread: float
    stuck_low: float
    stuck_high: float
    failures: list[str]


def measure_population(nominal: CellCheck, seed: int) -> Population:
    """Simulate a SET-RESET cycle of `DRAW_COUNT` draws of the cell of `nominal`, if it has statistics."""
    cell, g_min, g_max = nominal.cell, nominal.cycle.g_min, nominal.cycle.g_max
    assumed = cell.card.variation.cell
    population = Population([], np.full(2, assumed), assumed, 0.0, 0.0, [])
    if not cell.definitions.has_statistics:
        return population
    draws = [cell.draw(seed, trial) for trial in range(DRAW_COUNT)]
    checks = [CellCheck(draw, measure_cycle(draw)) for draw in draws]
    windows = np.array([(check.cycle.g_min, check.cycle.g_max) for check in checks])
    is_stuck = windows[:, 1] - windows[:, 0] < _MAX_STUCK_FRACTION * (g_max - g_min)
    is_high = windows.mean(axis=1) > (g_min + g_max) / 2
    population = population._replace(
        stuck_low=float(np.mean(is_stuck & ~is_high)),
        stuck_high=float(np.mean(is_stuck & is_high)),
        failures=_describe_failures(nominal, checks),
    )
    windows = windows[~is_stuck]
    if len(windows) < 2 or (spreads := np.log(windows).std(axis=0, ddof=1)).max() < _MIN_DRAWN_SPREAD:
        return population
    cell_spread = np.linalg.norm(windows.std(axis=0, ddof=1)) / np.linalg.norm(windows.mean(axis=0))
    draws = [draws[index] for index in np.flatnonzero(~is_stuck)]
    return population._replace(draws=draws, spreads=spreads, cell_spread=float(cell_spread))


def _describe_failures(nominal: CellCheck, checks: list[CellCheck]) -> list[str]:
    sentences = []
    for spec in (*CYCLE_SPECS, "max_leakage"):
        failed_count = sum(not check.evaluate_spec(spec).passed for check in checks)
        if failed_count and (result := nominal.findings[spec]).passed:
            sentences.append(
                f"{result.label} misses {spec} = {result.limit:.3g} in {failed_count} of {len(checks)} draws "
                "of the netlist's statistics"
            )
    return sentences
