"""A cell's margins and yield over swept or randomly drawn settings."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from memsyn.core.cache import compute_fingerprint
from memsyn.core.coercion import to_builtin
from memsyn.core.files import RESULTS_FORMAT
from memsyn.core.seeds import create_generator
from memsyn.errors import InputError, ResourceError, SpiceError
from memsyn.spice.bench import is_timeout
from memsyn.spice.cell import Cell, CellLike, resolve_cell
from memsyn.spice.check import MEASUREMENTS, check_cell
from memsyn.spice.measure import measure_cycle
from memsyn.spice.ngspice import get_ngspice_version
from memsyn.sweeps.journal import JOURNAL_NAME, Journal, OutputLayout, open_journal
from memsyn.sweeps.progress import create_progress_bar
from memsyn.sweeps.results import write_csv

MAX_POINTS = 100_000
_LAYOUT = OutputLayout("run.json", ("results.csv", JOURNAL_NAME, "margins.png", "margins.pdf"))


@dataclass
class CellSweep:
    """The result of `sweep_cell`.

    Attributes:
        table: One row per cell: its settings, `trial`, `passed`, `cause`, and each spec's value in SI units
            and margin (the distance inside the limit, as a fraction of the limit).
        keys: The names of the swept and randomly drawn settings.
        labels: The label of the spec in each margin column.
        settings: The arguments of the sweep and the cell's card, as JSON values.
    """

    table: pd.DataFrame
    keys: list[str]
    labels: dict[str, str]
    settings: dict[str, Any]

    @property
    def pass_fraction(self) -> float:
        """The fraction of all cells that meet every spec."""
        return float(self.table["passed"].mean())

    def points(self) -> list[dict[str, Any]]:
        """Summarise each grid point.

        Returns:
            One dictionary per point: its `settings`, the number of `cells`, the `yield` as a fraction, its
            95% Wilson `interval` (None without draws), the smallest `margin`, the label of that spec as
            `tightest`, and the `cause` of the first failure.
        """
        points = []
        is_random = self.settings["vary"] or self.settings["netlist_statistics"]
        grid = _list_grid_points(self.settings["sweep"])
        for index, rows in self.table.groupby(self.table.index // self.settings["trials"]):
            pass_count, min_margins = int(rows["passed"].sum()), rows[list(self.labels)].min().dropna()
            causes = rows["cause"].dropna()
            interval = _compute_wilson_interval(pass_count, len(rows)) if is_random else None
            point = {
                "settings": grid[index],
                "cells": len(rows),
                "yield": pass_count / len(rows),
                "interval": interval,
                "tightest": self.labels[min_margins.idxmin()] if len(min_margins) else None,
                "margin": float(min_margins.min()) if len(min_margins) else None,
                "cause": causes.iloc[0] if len(causes) else None,
            }
            points.append(point)
        return points

    def summary(self) -> dict[str, Any]:
        """Summarise the sweep as JSON values.

        Returns:
            The overall `yield`, the `points` as `points()` returns them, and the items of `settings`.
        """
        summary = {"format": RESULTS_FORMAT, "yield": self.pass_fraction, "points": self.points()}
        return summary | self.settings

    def __repr__(self) -> str:
        return f"CellSweep(keys={self.keys}, cells={len(self.table)}, pass_fraction={self.pass_fraction:.3g})"


def sweep_cell(
    cell: CellLike,
    sweep: Mapping[str, Any] | None = None,
    vary: Mapping[str, Any] | None = None,
    *,
    relative: Sequence[str] = (),
    trials: int = 1,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
) -> CellSweep:
    """Check a cell in ngspice at every combination of `sweep`, with the settings in `vary` drawn at random.

    With `vary`, or more than one trial, each trial also draws the netlist's own statistics, such as `agauss`.

    Args:
        cell: A loaded cell, or a cell card or its name or path.
        sweep: The values of each swept netlist parameter (`w`) or card key (`reset.volts`), in SI units.
        vary: For each random setting, a list to choose from, or the standard deviation of a normal
            distribution about its nominal or swept value. Every grid point gets the same draws.
        relative: The keys of `vary` whose deviation is a fraction of the value.
        trials: The number of cells drawn per grid point.
        seed: The seed of the draws.
        out: The directory for results.csv, run.json and margins.png. Each cell is saved as it finishes,
            so the same call resumes after an interruption and a larger `trials` extends the sweep.
        overwrite: Whether to start again and replace the files in `out`.

    Returns:
        Every cell's margins and verdict, including any further trials that `out` already holds.

    Raises:
        InputError: A setting is unknown or invalid, or there are more than 100,000 cells.
        SpiceError: The nominal cell cannot be simulated. Any other such cell counts as failed.
        OutputError: `out` is not writable, is locked, or holds other results.
        ResourceError: The environment failed, for example with a full disk or an ngspice timeout.
    """
    cell = resolve_cell(cell)
    sweep, vary = _convert_settings(sweep), _convert_settings(vary)
    sweep = {key: values if isinstance(values, list) else [values] for key, values in sweep.items()}
    relative, trials, seed = map(_convert_to_builtin, (relative, trials, seed))
    if not isinstance(trials, int):
        raise InputError(f"trials must be an integer, not {trials!r}")
    cell_count = math.prod(len(values) for values in sweep.values()) * trials
    if not 1 <= cell_count <= MAX_POINTS:
        raise InputError(f"a cell sweep needs 1 to {MAX_POINTS} cells, not {cell_count}")
    # A library section can bring statistics that the cell as loaded lacks.
    corners = [
        corner
        for values in (sweep.get("corner"), vary.get("corner"))
        if isinstance(values, list)
        for corner in values
    ]
    variants = [cell.replace(corner=corner) for corner in corners] or [cell]
    draws_netlist = bool(vary or trials > 1 or not sweep) and any(
        variant.definitions.has_statistics for variant in variants
    )
    if not (vary or draws_netlist) and (trials > 1 or not sweep):
        raise InputError(
            "--trials and --seed do nothing without --vary or statistics, such as agauss(), in the netlist"
            if trials > 1
            else "a cell sweep needs `sweep` or `vary`"
        )
    for key, values in (sweep | vary).items():
        if key in sweep and isinstance(vary.get(key), list):
            raise InputError(f"sweeping {key} would have no effect, since `vary` chooses it from a list")
        for value in values if isinstance(values, list) else [cell.get_value(key)]:
            cell.replace(**{key: value})
    points = _list_grid_points(sweep)

    def draw_changes(point_index: int, trial: int) -> dict[str, Any]:
        point = points[point_index]
        return point | {
            key: _draw_value(cell, point, key, vary[key], key in relative, seed, trial) for key in vary
        }

    draw_changes(0, 0)  # validates `vary` before `out` is created
    # The fingerprint excludes `trials`, so that a sweep can be extended.
    inputs = [list(sweep.items()), list(vary.items()), sorted(relative), seed]
    inputs += [draws_netlist, [variant.draw(seed).fingerprint for variant in variants]]
    version = get_ngspice_version()
    run = {"fingerprint": compute_fingerprint(cell.fingerprint, inputs, version), "ngspice": version}
    with open_journal(out, _LAYOUT, run, overwrite) as journal:
        trials = max(trials, journal.run.get("trials", 0))
        changes = {key: draw_changes(*key) for key in itertools.product(range(len(points)), range(trials))}
        # A netlist that cannot run at all is bad input, not a yield of zero.
        measure_cycle(cell.replace(**points[0]))
        labels = {f"{spec.partition('_')[2]}_margin": label for spec, (label, *_) in MEASUREMENTS.items()}
        table = pd.DataFrame(_check_cells(cell, changes, seed if draws_netlist else None, journal))
        table = table.reindex(columns=list(dict.fromkeys([*table, *labels])))
        for key in (key for key in sweep if key in vary):
            table[f"{key}_nominal"] = [points[point_index][key] for point_index, _ in changes]
        settings = {"sweep": sweep, "vary": vary, "relative": list(relative), "trials": trials, "seed": seed}
        settings |= {
            "netlist_statistics": draws_netlist,
            "mode": cell.mode or "ngspice",
            "position": cell.position,
            "card": cell.card.model_dump(mode="json"),
        }
        result = CellSweep(table, list(sweep | vary), labels, settings)
        if journal.directory:
            from memsyn.report.cell import plot_margins

            write_csv(table, journal.directory / "results.csv")
            plot_margins(
                table, result.keys or ["trial"], labels, journal.directory / "margins", sweep, trials
            )
            journal.update_run(**result.summary())
    return result


def _list_grid_points(sweep: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]


def _check_cells(
    cell: Cell, changes: dict[tuple[int, int], dict[str, Any]], netlist_seed: int | None, journal: Journal
) -> list[dict[str, Any]]:
    """Return the row of each (point, trial) in `changes`, simulating those that `journal` lacks."""
    rows = {record[:2]: record.rows[0] for record in journal.read_records()}
    missing = [key for key in changes if key not in rows]
    with ThreadPoolExecutor(os.process_cpu_count()) as pool, create_progress_bar() as bar:
        progress_id = bar.add_task("cells", total=len(changes), completed=len(changes) - len(missing))
        new_rows = pool.map(lambda key: _check_point(cell, changes[key], key[1], netlist_seed), missing)
        try:
            for key, row in zip(missing, new_rows, strict=True):
                journal.add(key, ([row], {}))
                rows[key] = row
                bar.advance(progress_id)
        finally:
            pool.shutdown(cancel_futures=True)
    return [rows[key] for key in changes]


def _convert_settings(settings: Mapping[str, Any] | None) -> dict[str, Any]:
    return {} if settings is None else {key: _convert_to_builtin(value) for key, value in settings.items()}


def _convert_to_builtin(value: Any) -> Any:
    """NumPy, pandas and torch values, and any sequence, as Python scalars and lists."""
    value = to_builtin(value)
    is_sequence = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return [_convert_to_builtin(item) for item in value] if is_sequence else value


def _draw_value(
    cell: Cell, point: dict[str, Any], key: str, spread: Any, is_relative: bool, seed: int, trial: int
) -> Any:
    rng = create_generator(seed, "cell", key, trial)
    if isinstance(spread, list) and spread:
        return spread[int(rng.integers(len(spread)))]
    nominal = point[key] if key in point else cell.get_value(key)
    if not isinstance(nominal, float | int) or not isinstance(spread, float | int) or not spread > 0:
        raise InputError(f"varying {key} needs a numeric nominal value and a deviation above 0, or a list")
    if key.endswith(".count"):
        raise InputError(f"{key} is an integer, so varying it needs a list of values, such as 4,5,6")
    if is_relative and nominal == 0:
        raise InputError(f"{key} is 0, so a relative deviation would have no effect; give an absolute one")
    return nominal + rng.standard_normal() * spread * (abs(nominal) if is_relative else 1)


def _check_point(cell: Cell, changes: dict[str, Any], trial: int, netlist_seed: int | None) -> dict[str, Any]:
    row = changes | {"trial": trial}
    try:
        cell = cell.replace(**changes)
        check = check_cell(cell if netlist_seed is None else cell.draw(netlist_seed, trial))
    except (SpiceError, InputError) as error:  # not ResourceError, which is no property of the cell
        if is_timeout(error):
            raise ResourceError(
                f"cell {row}: {error}; repeat the command with a larger time_limit, which resumes from --out"
            ) from None
        return row | {"passed": False, "cause": f"not simulated: {error}"}
    row |= {"passed": check.passed, "cause": check.cause}
    for result in check.findings.values():
        row |= {result.quantity: result.value, f"{result.quantity}_margin": result.margin}
    return row


def _compute_wilson_interval(pass_count: int, cell_count: int) -> list[float]:
    from scipy.stats import binomtest

    return [float(bound) for bound in binomtest(pass_count, cell_count).proportion_ci(method="wilson")]
