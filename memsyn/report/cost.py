"""The breakdown of cost by part, and the Pareto fronts of a metric against energy and area."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from memsyn.crossbar.cost import PARTS
from memsyn.devices.sampling import select_even_indices
from memsyn.report.cost_table import MM2_PER_M2, PART_LABELS, group_trials, list_omissions
from memsyn.report.curves import MAX_CURVES, set_x_scale
from memsyn.report.figures import create_figure, escape_mathtext
from memsyn.report.labels import format_metric_name, format_point
from memsyn.sweeps.intervals import compute_mean_intervals, get_error_bars
from memsyn.sweeps.metrics import Direction, is_percentage

# The suffix of a part's column, the total's column, the factor to the displayed unit, and the axis title.
_RESOURCES = (
    ("joules", "energy_joules", 1.0, "Energy per inference (J)"),
    ("area_m2", "area_m2", MM2_PER_M2, "Area (mm²)"),
)


def plot_cost_breakdown(table: pd.DataFrame, keys: list[str], title: str) -> Figure:
    """Plot each part's percentage of the energy and the area, for at most 12 combinations of `keys`."""
    groups, omissions = list(group_trials(table, keys)), list_omissions(table, keys)
    indices = select_even_indices(len(groups), MAX_CURVES)
    trials = [groups[index][1] for index in indices]
    figure, panels = create_figure(1, 2, (5, 1.8 + 0.4 * len(trials)), sharey=True)
    handles = {}
    for axes, (suffix, _, scale, axis_title) in zip(panels, _RESOURCES, strict=True):
        names = [f"{part}_{suffix}" for part in PARTS]
        values = np.nan_to_num([rows[names].astype(float).mean() for rows in trials]) * scale
        totals = values.sum(axis=1, keepdims=True)
        percentages = 100 * values / np.where(totals > 0, totals, 1)
        starts = percentages.cumsum(axis=1) - percentages
        for index in np.flatnonzero(values.any(axis=0)).tolist():
            style = {"left": starts[:, index], "color": f"C{index}", "height": 0.7}
            handles[index] = axes.barh(range(len(trials)), percentages[:, index], **style)
        for index, total in enumerate(totals[:, 0]):
            axes.text(102, index, f"{total:.3g}", va="center", size="small")
        axes.set(xlim=(0, 124), xticks=range(0, 101, 25), xlabel="Percentage of the total")
        axes.set_title(axis_title, size="medium")
    labels = [
        "\n".join(filter(None, [_format_label(rows.iloc[0], keys), omissions[i] and f"omits {omissions[i]}"]))
        for i, rows in zip(indices, trials, strict=True)
    ]
    panels[0].set_yticks(range(len(trials)), labels, size="small")
    panels[0].invert_yaxis()
    order = sorted(handles)
    legend = [handles[index] for index in order], [PART_LABELS[PARTS[index]] for index in order]
    figure.legend(*legend, loc="outside lower center", ncols=len(PARTS), fontsize="small")
    figure.suptitle(escape_mathtext(title), size="medium", wrap=True)
    return figure


def find_pareto_front(costs: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return, by ascending cost, the indices of the points that score higher than every cheaper point."""
    order = np.lexsort((-scores, costs))
    previous_best = np.maximum.accumulate(np.append(-np.inf, scores[order]))[:-1]
    return order[scores[order] > previous_best]


def select_comparable_trials(table: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the trials whose costs omit the fewest parts and, within each run, the fewest layers.

    An ideal converter or a digital layer would otherwise rank first, since it costs nothing.
    """
    table = table.dropna(subset=[metric, "omitted_parts"]).reset_index(drop=True)
    omissions = sorted(table["omitted_parts"].unique(), key=lambda text: (text != "none", text.count(" ")))
    table = table[table["omitted_parts"].isin(omissions[:1])]
    if {"weight_fraction", "digital_layers"} <= set(table):
        ranked = table.sort_values("weight_fraction", ascending=False, kind="stable")
        runs = group_trials(ranked, [name for name in ("run", "model") if name in table])
        top_layers = runs["digital_layers"].transform("first").reindex(table.index)
        table = table[table["digital_layers"].isna() | (table["digital_layers"] == top_layers)]
    return table


def plot_pareto_fronts(
    table: pd.DataFrame, keys: list[str], title: str, metric: str, direction: Direction
) -> Figure:
    """Plot `metric` against energy and area for each combination of `keys`, with one front per `time`.

    `table` is the result of `select_comparable_trials`. `direction` says which values of `metric` are better.
    """
    means = compute_mean_intervals(table, keys, [metric, "energy_joules", "area_m2"])
    factor, sign = 100 if is_percentage(table, metric) else 1, 1 if direction == "higher" else -1
    time_keys, design_keys = [key for key in keys if key == "time"], [key for key in keys if key != "time"]
    labels = np.array([_format_label(row, design_keys) for _, row in means.iterrows()])
    scores, error_bars = factor * means[metric].to_numpy(), get_error_bars(means, metric, factor)
    figure, panels = create_figure(1, 2, (5, 4.2), sharey=True)
    handles, fronts = {}, []
    for axes, (_, name, scale, axis_title) in zip(panels, _RESOURCES, strict=True):
        costs = scale * means[name].to_numpy()
        handles["other designs"] = axes.errorbar(costs, scores, error_bars, fmt=".", color="0.6")
        for (_, rows), style in zip(group_trials(means, time_keys), cycle(["-", "--", ":", "-."])):
            front = rows.index[find_pareto_front(costs[rows.index], sign * scores[rows.index])]
            label = ", ".join(filter(None, ["Pareto front", _format_label(rows.iloc[0], time_keys)]))
            (handles[label],) = axes.step(costs[front], scores[front], f"k{style}", where="post", linewidth=1)
            fronts.append((axes, costs, front))
        set_x_scale(axes, pd.Series(costs))
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel(axis_title)
        axes.grid(alpha=0.3)
    optimal = list(dict.fromkeys(label for _, _, front in fronts for label in labels[front]))
    palette = colormaps["tab10" if len(optimal) <= 10 else "tab20"]
    for colour_index, index in enumerate(select_even_indices(len(optimal), MAX_CURVES)):
        for axes, costs, front in fronts:
            points = front[labels[front] == optimal[index]]
            marker_style = {"color": palette(colour_index), "zorder": 3}
            (handles[optimal[index]],) = axes.plot(costs[points], scores[points], "o", **marker_style)
    panels[0].set_ylabel(escape_mathtext(format_metric_name(metric)) + " (%)" * (factor == 100))
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, fontsize="small")
    omission = list_omissions(table, [])[0]
    heading = title + (omission and f"; costs omit {omission}")
    figure.suptitle(escape_mathtext(heading), size="medium", wrap=True)
    return figure


def _format_label(row: pd.Series, keys: list[str]) -> str:
    return escape_mathtext(format_point({key: row[key] for key in keys}))
