"""SEMINAR on PCM: accuracy after each task, and final accuracy against variation, mapped and in place.

python examples/seminar_on_pcm.py [--data NAME] [--trials N] [--out DIR] [--overwrite]
"""

from pathlib import Path

import pandas as pd

import memsyn


def main(
    data: str = "mnist",
    spread: str = "0,1,2,3",
    hidden: str = "300x300",
    epochs: int | None = None,
    trials: int = 3,
    seed: int = 0,
    out: Path = Path("results/seminar-on-pcm"),
    overwrite: bool = False,
) -> None:
    """`spread` multiplies the pcm card's own variation; the card as measured, 1, is always included."""
    settings = {"consolidate": True, "hidden": hidden, "epochs": epochs}
    axes = {"spread": sorted({1, *map(float, spread.split(","))})}
    sweep_options = {"trials": trials, "seed": seed, "report": False}
    in_place = memsyn.sweep(
        memsyn.ContinualExperiment(**settings),
        data,
        axes,
        device="pcm",
        out=out / "in-place",
        **sweep_options,
    )
    mapped = memsyn.sweep(
        memsyn.SeminarExperiment(**settings), data, axes, out=out / "mapped", **sweep_options
    )
    software = memsyn.sweep(
        memsyn.ContinualExperiment(**settings), data, out=out / "software", **sweep_options
    )

    title = f"SEMINAR, consolidated, on {data}"
    by_task = pd.concat(
        [
            software.table.assign(curve="software"),
            in_place.table.query("spread == 1").assign(curve="learned in place"),
        ]
    )
    by_spread = pd.concat(
        [mapped.final.assign(curve="trained, then mapped"), in_place.final.assign(curve="learned in place")]
    )
    for table, x in ((by_task, "task"), (by_spread, "spread")):
        figure = memsyn.accuracy_curves(table, x, ["curve"], title)
        print(memsyn.save_figure(figure, out / f"accuracy_vs_{x}", overwrite))
    print(by_spread.pivot_table("accuracy", "spread", "curve").round(3))


if __name__ == "__main__":
    memsyn.run_script(main)
