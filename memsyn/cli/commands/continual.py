"""`memsyn continual`, `memsyn sweep seminar` and `memsyn sweep emstdp`."""

from typing import Annotated

import typer

from memsyn.cli.groups import app, sweep
from memsyn.cli.options import StudyOptions, make_option, with_study_options

Method = Annotated[
    str | None,
    make_option(
        "NAME,..", "seminar (default), er, nispa, ags-cl, ewc, si, mi, se-er, exemplars, fine-tune or oracle."
    ),
]
Exemplars = Annotated[str | None, make_option("N,..", "Replay buffer size per class. Default: 150.")]
Consolidate = Annotated[
    bool, typer.Option("--consolidate", help="Replay the exemplars after each later task.")
]
Epochs = Annotated[
    str | None, make_option("N,..", "Epochs per task. Default: depends on the size of the data.")
]
Update = Annotated[
    str | None, make_option("NAME,..", "In place: mixed-precision (default), verified or stochastic.")
]


@app.command("continual")
@with_study_options
def run_continual(
    options: StudyOptions,
    method: Method = None,
    exemplars: Exemplars = None,
    consolidate: Consolidate = False,
    epochs: Epochs = None,
    update: Update = None,
) -> None:
    """Learn classes task by task with EMSTDP: in software, or in place on the cells of --device."""
    from memsyn.experiments.continual import ContinualExperiment

    axes = {"method": method, "exemplars": exemplars, "epochs": epochs, "update": update}
    options.run(ContinualExperiment(consolidate=consolidate), trials=3, axes=axes)


@sweep.command("seminar")
@with_study_options
def sweep_seminar(
    options: StudyOptions,
    method: Method = None,
    exemplars: Exemplars = None,
    consolidate: Consolidate = False,
    epochs: Epochs = None,
) -> None:
    """Learn task by task in software, then program the network on crossbars."""
    from memsyn.experiments.emstdp import SeminarExperiment

    axes = {"method": method, "exemplars": exemplars, "epochs": epochs}
    options.run(SeminarExperiment(consolidate=consolidate), axes=axes)


@sweep.command("emstdp")
@with_study_options
def sweep_emstdp(options: StudyOptions, epochs: Epochs = None) -> None:
    """Learn all classes together in software, then program the network on crossbars."""
    from memsyn.experiments.emstdp import EmstdpExperiment

    options.run(EmstdpExperiment(), axes={"epochs": epochs})
