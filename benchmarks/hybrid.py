"""The tables of docs/hybrid.md, as Markdown: test accuracy in %, with 95% intervals."""

import memsyn
from memsyn.networks.hybrid.equalizer import FEATURE_CODES, build_arbitrary_codebook

PAPER = {"design": "paper"}
ALL_TRAINED = {"untrained": (), "device": "ideal"}
ROWS = {
    "paper": {
        "`paper`": PAPER,
        "with the default neuron card": PAPER | {"neuron": "integrate-and-fire"},
        "with exact weights": PAPER | {"device": "ideal"},
        "with exact weights and all classes trained": PAPER | ALL_TRAINED,
        "with 1, 2 and 3 untrained": PAPER | {"untrained": (1, 2, 3)},
        "with 4, 5 and 7 untrained": PAPER | {"untrained": (4, 5, 7)},
        "with 2, 6 and 7 untrained": PAPER | {"untrained": (2, 6, 7)},
    },
    "designs": {
        "`compact`": {"design": "compact"},
        "`compact`, `training.comparators=1`": {"design": "compact", "training.comparators": 1},
        "`wide`": {},
        "`wide`, default neuron card": {"neuron": "integrate-and-fire"},
        "`wide`, 1, 2 and 3 untrained": {"untrained": (1, 2, 3)},
        "`wide`, 4, 5 and 7 untrained": {"untrained": (4, 5, 7)},
        "`wide`, no synthetic classes": {"training.invented_batch": 0, "training.real_batch": 128},
        "`wide`, `order=old-then-new`": {"order": "old-then-new"},
        "`wide`, `--untrained none --device ideal`": ALL_TRAINED,
        "`wide`, `--data fashion-mnist`": {"data": "fashion-mnist"},
    },
}
# Each table of columns gives the overall accuracy of every design.
COLUMNS = {
    "cells": {
        "3 levels": {"levels": 3},
        "2 levels": {"levels": 2},
        "After a day": {"time": 86_400},
        "After 10⁹ s": {"time": 1e9},
        "`sigma` 0.3": {"sigma": 0.3},
        "`sigma` 0.5": {"sigma": 0.5},
    },
}


class ArbitraryPatterns(memsyn.HybridExperiment):
    """The `paper` design's filters, with the codebook of `paper-literal`."""

    def train(self, data, seed):
        """Return the trained filters with their codebook replaced."""
        filters = super().train(data, seed)
        return filters._replace(codebook=build_arbitrary_codebook(len(filters.codebook) - FEATURE_CODES))


def list_ablation_rows():
    """Return rows that each add one choice to the row above, from the literal recipe to `paper`."""
    settings_without = {
        "+ synthetic classes": {"training.invented_batch": 0, "training.real_batch": 128},
        "+ strokes, and symmetries that keep the moments": {
            "training.strokes": 0,
            "training.keeps_moments": False,
        },
        "+ compactness": {"training.compactness": 0},
        "+ fitted patterns": {"experiment": ArbitraryPatterns},
        "+ warps and the preconditioner": {"training.warp": 0, "training.whitening": 0},
        "+ clipping and weight noise": {"training.weight_limit": 20, "training.weight_noise": 0},
    }
    rows, settings = {}, PAPER
    for name, disabled in reversed(settings_without.items()):
        rows[name], settings = settings, settings | disabled
    del settings["training.strokes"], settings["training.keeps_moments"]  # they need synthetic classes
    first_rows = {"`paper-literal`": {"design": "paper-literal"}, "+ joint training and margins": settings}
    return first_rows | dict(reversed(rows.items()))


def measure_accuracies(settings, trials, held_out):
    """Return the overall, trained and untrained accuracies as text."""
    settings = {"neuron": "ideal"} | settings
    experiment = settings.pop("experiment", memsyn.HybridExperiment)()
    data = memsyn.load_data(settings.pop("data", "mnist"))
    row = memsyn.sweep(experiment, data.held_out() if held_out else data, trials=trials, **settings).summary()
    row = row.iloc[0].dropna()
    names = "accuracy", "accuracy_trained", "accuracy_untrained"
    return [f"{100 * row[name]:.1f} ± {100 * row[name + '_ci']:.1f}" if name in row else "" for name in names]


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("|", " | ".join(cells), "|", flush=True)


def main(table: str = "paper", trials: int = 30, held_out: bool = False) -> None:
    """`table` is paper, ablation, designs or cells. `held_out` leaves the test set unused."""
    if table in COLUMNS:
        print_row("Design", *COLUMNS[table])
        print_row(*["---"] * (len(COLUMNS[table]) + 1))
        for design in ("paper", "compact", "wide"):
            points = [settings | {"design": design} for settings in COLUMNS[table].values()]
            print_row(f"`{design}`", *(measure_accuracies(point, trials, held_out)[0] for point in points))
        return
    rows = (ROWS | {"ablation": list_ablation_rows()})[table]
    print_row("Run", "Overall", "Trained", "Untrained")
    print_row(*["---"] * 4)
    for name, settings in rows.items():
        print_row(name, *measure_accuracies(settings, trials, held_out))


if __name__ == "__main__":
    memsyn.run_script(main)
