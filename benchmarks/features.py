"""What `everything.py` times: each feature's API call, its command and its baseline.

`api` and `baseline` prepare their inputs and return the job to time; a baseline that is scaled up from a
sample returns its seconds instead. They import what they need themselves, since memory is measured too.
"""

import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import memsyn


class Feature(NamedTuple):
    """One row of the benchmark table."""

    name: str
    api: Callable | None
    command: str | None
    baseline_name: str
    baseline: Callable
    prepare: Callable | None = None  # writes the input files


def import_lazily(name, *arguments):
    """Return a function that imports `name`, given as "module.function", and calls it with `arguments`."""
    module, function = name.split(".")
    return lambda: getattr(importlib.import_module(module), function)(*arguments)


def create_tiny_task():
    """Return a one-layer model, 20 inputs and their labels."""
    import torch

    torch.manual_seed(0)
    inputs, model = torch.rand(20, 16), torch.nn.Sequential(torch.nn.Linear(16, 4))
    return model, inputs, model(inputs).argmax(1)


def prepare_tiny_sweep(trials):
    """Return a sweep whose time is mostly per-trial overhead."""
    model, inputs, labels = create_tiny_task()
    data, experiment = (
        memsyn.Dataset("tiny", inputs, labels, inputs, labels),
        memsyn.ModelExperiment(model=model),
    )
    return lambda: memsyn.sweep(experiment, data, trials=trials, time=3600)


def prepare_tiny_aihwkit_loop(trials):
    """Return the equivalent of `prepare_tiny_sweep` in aihwkit."""
    from trial import prepare_aihwkit

    model, inputs, labels = create_tiny_task()
    program = prepare_aihwkit(model, False, False, None)
    return lambda: [(program()(inputs).argmax(1) == labels).float().mean() for _ in range(trials)]


def prepare_describe_levels(count):
    """Return a job that computes the statistics of `count` PCM levels."""
    from memsyn.devices.sampling import describe_levels

    return partial(describe_levels, memsyn.load_device("pcm", levels=count), 3600)


def prepare_aihwkit_levels(count):
    """Return the equivalent of `prepare_describe_levels` in aihwkit."""
    import torch
    from aihwkit.inference import PCMLikeNoiseModel

    from memsyn.devices.sampling import sample_levels

    model, targets = (
        PCMLikeNoiseModel(),
        torch.from_numpy(sample_levels(memsyn.load_device(levels=count)).targets * 1e6),
    )

    def sample_cells():
        programmed = model.apply_programming_noise_to_conductance(targets)
        reads = model.apply_drift_noise_to_conductance(
            programmed, model.generate_drift_coefficients(targets), 3600
        )
        return torch.std_mean(reads, dim=1)

    return sample_cells


def write_reads(cell_count):
    """Write synthetic reads of `cell_count` cells to reads.csv."""
    import_lazily("fit.generate_reads", cell_count)().to_csv("reads.csv", index=False)


def prepare_pandas_read():
    """Return a job that reads and aggregates reads.csv."""
    import pandas as pd

    return lambda: pd.read_csv("reads.csv").groupby(["level", "t (s)"])["G (uS)"].agg(["mean", "std"])


def prepare_ngspice_runs(*decks):
    """Write `decks` to files, and return a job that runs each in ngspice."""
    from memsyn.spice.ngspice import build_child_environment, find_ngspice

    paths = [Path(f"deck-{number}.cir") for number in range(len(decks))]
    for path, deck in zip(paths, decks, strict=True):
        path.write_text(deck)
    run = partial(subprocess.run, capture_output=True, check=True, env=build_child_environment())
    return lambda: [run([find_ngspice(), "-n", "-b", path]) for path in paths]


def prepare_check_decks(repeats=1, only=("cycle", "disturb", "stdp")):
    """Return a job that runs the cell check's decks `repeats` times in ngspice."""
    runs = memsyn.check_cell(memsyn.load_cell()).runs
    return prepare_ngspice_runs(*[runs[name].deck for name in only] * repeats)


def create_wired_array(size):
    """Return the conductances, voltages and circuit of a `size` × `size` array."""
    conductances, voltages = import_lazily("wires.create_problem", size, 1)()
    return conductances, voltages, memsyn.load_circuit(row_ohms=2.5, column_ohms=2.5)


def prepare_sweep(experiment, data, trials, **settings):
    """Return a function that prepares a sweep of the experiment class named `experiment`."""
    return lambda: partial(
        memsyn.sweep, getattr(memsyn, experiment)(**settings), memsyn.load_data(data), trials=trials
    )


def prepare_search(data, chip_count, dense=False):
    """Return a tolerance search, or with `dense` the extrapolated seconds of a dense grid."""
    experiment = memsyn.HybridExperiment(design="paper", trainings=1)
    search_values = [step / 200 for step in range(101)]
    if dense:  # a tenth of its points
        from trial import measure_min_seconds

        run_sweep = partial(
            memsyn.sweep, experiment, data, {"sigma": search_values[5::10]}, trials=chip_count
        )
        run_sweep(trials=1)  # loads the kernels and the data
        return measure_min_seconds(run_sweep, 1) * 10
    return partial(memsyn.tolerance, experiment, data, "sigma", target=0.6, trials=chip_count)


def prepare_torch_steps(data, trials):
    """Return only the matrix products of 32 time steps of a 784-300-300-10 network."""
    import torch

    weights, samples = (
        [torch.rand(shape) for shape in ((784, 300), (300, 300), (300, 10))],
        len(memsyn.load_data(data).test_labels),
    )
    spikes = torch.rand(1000, 784)
    return lambda: [
        spikes @ weights[0] @ weights[1] @ weights[2] for _ in range(32 * trials * samples // 1000)
    ]


def write_sweep_results():
    """Write a small sweep to the directory `done`."""
    model, inputs, labels = create_tiny_task()
    data, axes = (
        memsyn.Dataset("tiny", inputs, labels, inputs, labels),
        {"levels": [2, 4, 10], "time": [0, 1e3, 1e6]},
    )
    memsyn.sweep(memsyn.ModelExperiment(model=model), data, axes, out="done")


def prepare_report():
    """Return a job that redraws the report in `done`."""
    from memsyn.report.page import write_report

    return lambda: write_report([memsyn.load_results("done")], Path("done"))


def prepare_blank_figures(count=None):
    """Return a job that saves `count` empty figures, by default as many as `done` has."""
    from memsyn.report.figures import create_figure, save_figure

    return lambda: [
        save_figure(create_figure()[0], Path("blank"))
        for _ in range(count or len(list(Path("done").glob("*.png"))))
    ]


def prepare_reproduction(item):
    """Return a job that reproduces the published figure `item` in quick mode."""
    from memsyn.papers.reproduce import reproduce

    return lambda: reproduce(tempfile.mkdtemp(dir="."), [item], quick=True)


def list_features():
    """Yield every feature, in table order."""
    yield Feature(
        "start",
        None,
        "--help",
        "floor: import typer",
        lambda: partial(subprocess.run, [sys.executable, "-c", "import typer"]),
    )
    for case in ("16 filters", "MLP"):
        for variant in (", one image", "", ", dense images", ", converters"):
            name = case + variant
            yield Feature(
                f"trial: {name}",
                import_lazily("trial.prepare_memsyn_trial", name),
                None,
                "fastest peer",
                import_lazily("trial.time_fastest_peer", name),
            )
    for trials in (10, 3000):
        yield Feature(
            f"{trials} tiny trials",
            partial(prepare_tiny_sweep, trials),
            None,
            "aihwkit loop",
            partial(prepare_tiny_aihwkit_loop, trials),
        )
    for size, vectors in ((32, 1), (256, 1), (256, 1000)):
        yield Feature(
            f"wires: {size}², {vectors} vectors",
            import_lazily("wires.prepare_solve", size, vectors),
            None,
            "fastest peer",
            import_lazily("wires.measure_peer_seconds", size, vectors),
        )
    for size in (8, 64):
        yield Feature(
            f"array: {size}²",
            lambda size=size: partial(memsyn.check_array, *create_wired_array(size)),
            f"array --random {size}x{size} --set row_ohms=2.5 --set column_ohms=2.5",
            "its deck in plain ngspice",
            lambda size=size: prepare_ngspice_runs(memsyn.array_deck(*create_wired_array(size))),
        )
    for count in (4, 256):
        yield Feature(
            f"device show: {count} levels",
            partial(prepare_describe_levels, count),
            f"device show pcm --levels {count} --time 3600",
            "floor: aihwkit's draws",
            partial(prepare_aihwkit_levels, count),
        )
    for cell_count in (200, 200_000):
        yield Feature(
            f"device fit: {5 * cell_count:,} reads",
            lambda: partial(memsyn.fit_device, "reads.csv"),
            "device fit reads.csv --out out/card.toml",
            "floor: pandas reads it",
            prepare_pandas_read,
            partial(write_reads, cell_count),
        )
    yield Feature(
        "cell check",
        lambda: partial(memsyn.check_cell, memsyn.load_cell()),
        "cell check",
        "floor: its decks in ngspice",
        prepare_check_decks,
    )
    yield Feature(
        "cell check: 4 drawn",
        lambda: partial(memsyn.sweep_cell, memsyn.load_cell(), vary={"w": 1e-8}, trials=4),
        "cell check --vary w=10n --trials 4",
        "floor: its decks in ngspice",
        partial(prepare_check_decks, 4),
    )
    yield Feature(
        "cell characterise",
        lambda: partial(memsyn.characterise_cell, memsyn.load_cell()),
        "cell characterise --out out/card.toml",
        "floor: one SET-RESET cycle",
        partial(prepare_check_decks, only=["cycle"]),
    )
    for engine, load, epochs in (
        ("ngspice", "load_cell", 10),
        ("ngspice", "load_cell", 100),
        ("fast", "load_device", 500),
    ):
        yield Feature(
            f"cosim: {engine}, {epochs} epochs",
            lambda load=load, epochs=epochs: partial(
                memsyn.Cosim(experiment="three-patterns", epochs=epochs).run,
                getattr(memsyn, load)("pcm-1t1r"),
            ),
            f"cosim three-patterns --engine {engine} --epochs {epochs}",
            "a fresh ngspice an epoch",
            import_lazily("cosim.time_batch_mode", epochs),
        )
    for data, trials in (("mnist-sample", 1), ("mnist", 6)):
        options = f"--data {data} --trials {trials} --set trainings=1 --out out"
        yield Feature(
            f"sweep hybrid: {data}, {trials} chips",
            prepare_sweep("HybridExperiment", data, trials, trainings=1),
            f"sweep hybrid {options}",
            "fastest peer, filters alone",
            import_lazily("trial.time_peer_filters", data, trials),
        )
        yield Feature(
            f"sweep emstdp: {data}, {trials} chips",
            prepare_sweep("EmstdpExperiment", data, trials, trainings=1, epochs=1),
            f"sweep emstdp --epochs 1 {options}",
            "dense steps in torch",
            partial(prepare_torch_steps, data, trials),
        )
        yield Feature(
            f"continual: {data}",
            prepare_sweep("ContinualExperiment", data, 1, epochs=1),
            f"continual --data {data} --epochs 1 --trials 1 --out out",
            "EMSTDP's authors, no replay",
            import_lazily("emstdp.measure_peer_seconds", data),
        )
    for data, chip_count in (("mnist-sample", 4), ("mnist", 8)):
        yield Feature(
            f"tolerance: {data}, {chip_count} chips",
            partial(prepare_search, data, chip_count),
            f"tolerance hybrid --design paper --find sigma --target 0.6 --data {data} "
            f"--trials {chip_count} --set trainings=1 --out out",
            "a dense grid",
            partial(prepare_search, data, chip_count, dense=True),
        )
    yield Feature(
        "report",
        prepare_report,
        "report done",
        "floor: blank figures",
        prepare_blank_figures,
        write_sweep_results,
    )
    yield Feature(
        "reproduce: Fig. 12, quick",
        partial(prepare_reproduction, "hybrid-figure-12"),
        "reproduce hybrid-figure-12 --quick --out out",
        "floor: blank figures",
        partial(prepare_blank_figures, 2),
    )
