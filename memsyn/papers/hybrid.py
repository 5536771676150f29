"""Figures 2, 4d and 7 to 12 of the hybrid paper, each with the published numbers beside ours."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field

from memsyn.crossbar.circuit import load_circuit
from memsyn.datasets.catalog import load_data
from memsyn.datasets.dataset import Dataset
from memsyn.devices.device import load_device
from memsyn.experiments.cosim import Cosim, run_cosim
from memsyn.experiments.hybrid import HybridExperiment, compute_accuracies
from memsyn.experiments.studies import sweep
from memsyn.networks.hybrid.equalizer import FEATURE_FILTERS
from memsyn.networks.hybrid.forgetting import train_sequentially
from memsyn.papers.item import PaperItem
from memsyn.report.confusion import plot_confusions
from memsyn.report.curves import accuracy_curves
from memsyn.report.figures import write_figure
from memsyn.report.hybrid import plot_feature_maps
from memsyn.report.labels import format_point
from memsyn.report.levels import plot_levels
from memsyn.spice.cell import load_cell
from memsyn.sweeps.experiment import Experiment, TrialConfig, TrialResult, count_confusions
from memsyn.sweeps.results import Results
from memsyn.sweeps.runner import derive_training_seed

_DESIGNS = ["paper", "wide"]
_UNTRAINED = [(), (0,), (9, 0), (8, 9, 0)]
_ACCURACY_COLUMNS = {"all": "accuracy", "trained": "accuracy_trained", "untrained": "accuracy_untrained"}


class ForgettingExperiment(Experiment):
    """The perceptron of Fig. 2, in software: trained on the old classes, and then on any new ones."""

    network: ClassVar[str] = "perceptron"
    default_device: ClassVar[str | None] = None

    untrained: tuple[int, ...] = Field(default=(8, 9, 0), description="classes of the second task")
    epochs: int = Field(default=10, ge=1, description="training epochs per task")

    def run_trial(self, data: Dataset, trained: Any, chip: TrialConfig) -> TrialResult:
        """Train on each task in turn, and return one row of test accuracies per task."""
        is_new = np.isin(data.train_labels, self.untrained)
        masks = [mask for mask in (~is_new, is_new) if mask.any()]
        phases = [(data.train_images[mask], data.train_labels[mask]) for mask in masks]
        rows: list[dict[str, Any]] = []
        confusions = []
        for predicted in train_sequentially(phases, data.test_images, data.classes, self.epochs, chip.seed):
            accuracies = compute_accuracies(data.test_labels, predicted, self.untrained)
            rows.append({"task": len(rows) + 1} | accuracies)
            confusions.append(count_confusions(data.test_labels, predicted, data.classes))
        return TrialResult(rows, {"confusion": confusions})


def _load_data(quick: bool) -> Dataset:
    return load_data("mnist-sample" if quick else "mnist")


def _create_hybrid(quick: bool, **settings: Any) -> HybridExperiment:
    if quick:
        settings = {"training": {"steps": 150}, "presentations": 2000, "trainings": 1} | settings
    return HybridExperiment(**settings)


def _sweep_hybrid(axes: dict[str, Any], out: Path, quick: bool, trials: int, device: str) -> Results:
    """The paper's simulations assume ideal neurons."""
    return _run_sweep(_create_hybrid(quick), axes, out, quick, trials, device=device, neuron="ideal")


def _run_sweep(
    experiment: Experiment, axes: dict[str, Any], out: Path, quick: bool, trials: int, **fixed: Any
) -> Results:
    directory, trials = out / "runs" / "{study}", 2 if quick else trials
    return sweep(experiment, _load_data(quick), axes, trials=trials, out=directory, report=False, **fixed)


def _is_paper_data(results: Results) -> bool:
    return bool(results.run["data"]["name"] == "mnist")


def _compare_with_published(results: Results, published: dict[str, float], **setting: Any) -> pd.DataFrame:
    """Return one row per grid point and class subset, with `published` where the axes match `setting`."""
    rows = []
    for _, point in results.summary().iterrows():
        is_published = _is_paper_data(results) and all(
            point[axis] == value for axis, value in setting.items()
        )
        values = published if is_published else {}
        for classes, name in _ACCURACY_COLUMNS.items():
            if not pd.isna(point.get(name)):
                row = {**point[results.axes], "classes": classes, "published": values.get(classes)}
                row |= {f"ours{suffix}": point[name + suffix] for suffix in ("", "_ci", "_low", "_high")}
                rows.append(row | {"data": results.run["data"]["name"]})
    return pd.DataFrame(rows).astype({"published": float})


def _write_confusions(results: Results, path: Path, panels: dict[str, np.ndarray] | None = None) -> Path:
    """By default there is one panel per grid point."""
    run, confusions = results.run, sorted(results.confusions.items())
    panels = panels or {format_point(run["points"][index]["labels"]): counts for index, counts in confusions}
    return write_figure(plot_confusions(panels, run["class_names"], run["data"]["name"]), path)


def _run_perceptron(untrained: tuple[int, ...], out: Path, quick: bool) -> Results:
    return _run_sweep(ForgettingExperiment(untrained=untrained), {}, out, quick, trials=3)


def _build_figure_2(out: Path, quick: bool) -> PaperItem:
    results, tables = _run_perceptron((8, 9, 0), out, quick), []
    stages = {
        "after 1 to 7": {"trained": 0.978, "untrained": 0.0},
        "after 8, 9 and 0": {"trained": 0.0, "untrained": 0.981},
    }
    for task, (stage, published) in enumerate(stages.items(), start=1):
        task_results = Results(results.table[results.table.task == task], results.run, {})
        tables.append(_compare_with_published(task_results, published))
        tables[-1].insert(0, "stage", stage)
    panels = dict(zip(stages, results.confusions[0], strict=True))
    figure = _write_confusions(results, out / "hybrid-figure-2", panels)
    return PaperItem("Hybrid, Fig. 2: a perceptron forgets", pd.concat(tables), [figure])


def _build_feature_maps(number: str, untrained: tuple[int, ...], out: Path, quick: bool) -> PaperItem:
    data, experiment = _load_data(quick), _create_hybrid(quick, design="paper", untrained=untrained)
    chip = TrialConfig(load_device("ideal"), load_device("pcm-1t1r"), load_circuit(), 0.0, 0)
    bits = experiment.read_filters(data, experiment.train(data, derive_training_seed(0, 0)), chip).test_bits
    class_bits = [bits[data.test_labels == label] for label in range(data.classes)]
    firing_rates = np.stack([rows.mean(axis=0) for rows in class_bits])
    class_filters = bits.shape[1] - FEATURE_FILTERS
    fractions = [(rows[:, :class_filters].sum(axis=1) == 1).mean() for rows in class_bits]
    # Spaces keep a code from being read back as a number.
    codes = [" ".join(f"{rate:.0f}" for rate in rates[class_filters:]) for rates in firing_rates]
    columns = {"exactly one class filter fires": fractions, "typical feature code": codes, "data": data.name}
    table = pd.DataFrame(columns).reset_index(names="class")
    figure = plot_feature_maps(
        firing_rates, class_filters, untrained, data.name, out / f"hybrid-figure-{number}"
    )
    title = f"Hybrid, Fig. {number}: feature maps of the paper's design (it quotes no number)"
    return PaperItem(title, table, [figure])


def _build_cosim_figure(number: int, experiment: str, out: Path, quick: bool) -> PaperItem:
    setup, synapse = Cosim(experiment=experiment), load_device("pcm-1t1r") if quick else load_cell("pcm-1t1r")
    directory = out / "runs" / f"{experiment}-{setup.compute_fingerprint(synapse, 0)[:8]}"
    summary = run_cosim(setup, synapse, 0, directory)
    keys = ("learned", "pattern_conductance", "background_conductance", "engine")
    columns = {key: summary[key] for key in keys}
    table = pd.DataFrame(columns).rename(columns={"learned": "neuron"}).reset_index(names="pattern")
    title = f"Hybrid, Fig. {number}: {experiment}; in the paper each pattern gets its own neuron"
    return PaperItem(title, table, [directory / "cosim.png"])


def _build_figure_10(out: Path, quick: bool) -> PaperItem:
    axes = {"design": _DESIGNS, "untrained": _UNTRAINED[1:], "neurons": [10, 20, 30]}
    results = _sweep_hybrid(axes, out, quick, 12, "ideal")

    comparison = _compare_with_published(
        results, {"all": 0.93, "untrained": 0.83}, design="paper", untrained="8 9 0", neurons=30
    )
    table, name = results.table, results.run["data"]["name"]
    untrained_rows, title = table.assign(accuracy=table.accuracy_untrained), f"{name}: untrained classes"
    redundancy = accuracy_curves(
        untrained_rows, "neurons", ["design", "untrained"], title, [0.83] * _is_paper_data(results)
    )
    tables = [table[table.neurons == 30]]
    for classes in _UNTRAINED[1:]:
        final = _run_perceptron(classes, out, quick).final
        tables.append(final.assign(design="perceptron", untrained=" ".join(map(str, classes))))
    combined = pd.concat(tables)
    combined["untrained classes"] = combined.untrained.str.split().str.len()
    overall = accuracy_curves(
        combined,
        "untrained classes",
        ["design"],
        f"{name}: all classes, 30 neurons",
        [0.93] * _is_paper_data(results),
    )
    panels = {"a": redundancy, "b": overall}
    figures = [write_figure(figure, out / f"hybrid-figure-10{panel}") for panel, figure in panels.items()]
    return PaperItem("Hybrid, Fig. 10: neuronal redundancy, exact filters", comparison, figures)


def _build_figure_11(out: Path, quick: bool) -> PaperItem:
    axes = {"design": _DESIGNS, "untrained": [(), (8, 9, 0)]}
    results = _sweep_hybrid(axes, out, quick, 30, "ideal")
    table = _compare_with_published(
        results, {"all": 0.93, "untrained": 0.83}, design="paper", untrained="8 9 0"
    )
    all_trained = _compare_with_published(results, {"all": 0.98}, design="paper", untrained="none")
    table["published"] = table.published.fillna(all_trained.published)
    figure = _write_confusions(results, out / "hybrid-figure-11")
    return PaperItem("Hybrid, Fig. 11: exact filters", table, [figure])


def _build_figure_12(out: Path, quick: bool) -> PaperItem:
    results = _sweep_hybrid({"design": ["paper", "compact", "wide"]}, out, quick, 30, "pcm")
    figures = [
        plot_levels(load_device("pcm"), out / "hybrid-figure-12a"),
        _write_confusions(results, out / "hybrid-figure-12b"),
    ]
    return PaperItem(
        "Hybrid, Fig. 12: ten-level PCM",
        _compare_with_published(results, {"all": 0.852}, design="paper"),
        figures,
    )


ITEMS: dict[str, Callable[[Path, bool], PaperItem]] = {
    "hybrid-figure-2": _build_figure_2,
    "hybrid-figure-4d": partial(_build_feature_maps, "4d", ()),
    "hybrid-figure-7": partial(_build_cosim_figure, 7, "three-patterns"),
    "hybrid-figure-8": partial(_build_feature_maps, "8", (8, 9, 0)),
    "hybrid-figure-9": partial(_build_cosim_figure, 9, "late-pattern"),
    "hybrid-figure-10": _build_figure_10,
    "hybrid-figure-11": _build_figure_11,
    "hybrid-figure-12": _build_figure_12,
}
