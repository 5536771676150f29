"""The closed loop against one `ngspice -b` run per epoch, and against the fast engine.

All methods learn three-patterns from the same seed, and must end with the same conductances. The sky130 rows
need its model files in $MEMSYN_DATA/sky130. --memory and --learning are longer runs of their own.
"""

import subprocess
import time
from os import getpid
from typing import Annotated

import numpy as np
import typer

from memsyn import load_device
from memsyn.cli.main import run_script
from memsyn.core.files import get_data_directory
from memsyn.core.seeds import create_generator
from memsyn.experiments.cosim import PROTOCOLS, Cosim
from memsyn.networks.hybrid.wta import create_neurons, present_pattern, present_patterns
from memsyn.spice.bench import PulseProgram
from memsyn.spice.cell import load_cell
from memsyn.spice.check import check_cell
from memsyn.spice.ngspice import get_ngspice_version, simulate
from memsyn.spice.synapses import SpiceArray

SETUP = Cosim(experiment="three-patterns")
CRYSTALLINE_RESISTANCE, AMORPHOUS_RESISTANCE = 8.5e3, 10e6  # ohms, as in netlists/pcm.sub


class BatchModeArray:
    """The baseline: a new ngspice process simulates the whole array for every read and every pulse."""

    def __init__(self, cell, initially_set):
        self.cell, self.resistances = (
            cell,
            np.where(initially_set, CRYSTALLINE_RESISTANCE, AMORPHOUS_RESISTANCE),
        )

    def read_currents(self, spikes):
        """Return the column currents per volt, with the gates on where `spikes` is true."""
        program = PulseProgram(self.cell.card, len(spikes))
        program.select_copies(np.flatnonzero(spikes))
        program.add_read()
        columns = range(self.resistances.shape[1])
        vectors = self._simulate_array(program, columns)
        currents = [
            np.interp(program.read_times[0], vectors["time"], vectors[f"i(v_be{c})"]) for c in columns
        ]
        return np.array(currents) / self.cell.card.read.volts

    def pulse(self, column, set_rows, reset_rows):
        """Apply one SET and one RESET pulse to `column`, and store the new resistances."""
        program = PulseProgram(self.cell.card, len(set_rows))
        for rows, pulse in ((set_rows, self.cell.card.set), (reset_rows, self.cell.card.reset)):
            program.select_copies(np.flatnonzero(rows))
            program.add_pulses(pulse)
        vectors = self._simulate_array(program, [column])
        disorder = [vectors[f"v(x{row}_{column}.xpcm.disorder)"][-1] for row in range(len(set_rows))]
        self.resistances[:, column] = CRYSTALLINE_RESISTANCE * (
            AMORPHOUS_RESISTANCE / CRYSTALLINE_RESISTANCE
        ) ** np.array(disorder)

    def _simulate_array(self, program, driven_columns):
        lines = ["array", self.cell.text]
        for node, breakpoints in program.waveforms.items():
            lines.append(f"V_{node} {node} 0 pwl({' '.join(f'{t!r} {v!r}' for t, v in breakpoints)})")
        for (row, column), resistance in np.ndenumerate(self.resistances):
            top = "top" if column in driven_columns else "0"
            lines.append(
                f"X{row}_{column} {top} gate{row} be{column} {self.cell.definitions.name} r0={resistance}"
            )
        lines += [f"V_be{column} be{column} 0 0" for column in range(self.resistances.shape[1])]
        lines += [f".options reltol={self.cell.card.reltol} minbreak=1e-14", f".{program.analysis}", ".end\n"]
        return simulate("\n".join(lines), end=program.time)


def sample_patterns(presentations):
    """Return the input patterns of the first `presentations` presentations."""
    return SETUP.patterns[
        SETUP.replace(epochs=max(2 * presentations, 4)).sample_schedule(0)[0][:presentations]
    ]


def time_epochs(array, patterns):
    """Present `patterns` to `array`, and return the time per epoch in seconds."""
    config, neurons, rng = (
        SETUP.build_stdp_config(100e-6),
        create_neurons(3, recruited=True),
        create_generator(0, "neurons"),
    )
    start = time.perf_counter()
    for pattern in patterns:
        present_pattern(array, config, neurons, pattern, rng)
    return (time.perf_counter() - start) / (2 * len(patterns))


def time_batch_mode(epochs):
    """Return the baseline's time in seconds for `epochs` epochs, extrapolated from at most 50."""
    return epochs * time_epochs(
        BatchModeArray(load_cell(), SETUP.sample_initial_states(0)), sample_patterns(min(epochs, 50) // 2)
    )


def compute_max_difference(first, second):
    """Return the largest relative difference between two arrays, over four evenly spaced rows."""
    rows = np.eye(SETUP.rows, dtype=bool)[:: SETUP.rows // 4]
    return max(np.abs(first.read_currents(row) / second.read_currents(row) - 1).max() for row in rows)


def benchmark_speed(quick):
    """Print the time per epoch of each engine, and assert that their conductances agree."""
    device, initially_set = load_device("pcm-1t1r", spread=0), SETUP.sample_initial_states(0)
    time_epochs(SETUP.create_fast_array(device, 0), sample_patterns(2))  # compiles
    print(f"ngspice {get_ngspice_version()}; 16 x 3 cells; seconds per epoch, excluding start-up")
    print("cell           check  start-up  closed loop  fresh -b  ratio  differ")
    names = ["pcm-1t1r", "pcm-sky130"] if (get_data_directory() / "sky130").is_dir() else ["pcm-1t1r"]
    loop_times = {}
    for name, presentations in zip(names, (2, 1) if quick else (25, 12), strict=False):
        cell, start = load_cell(name), time.perf_counter()
        assert check_cell(cell).passed
        checked = time.perf_counter()
        with SpiceArray(cell, initially_set) as array:
            started = time.perf_counter()
            loop_times[name] = time_epochs(array, sample_patterns(presentations))
            batch_array = BatchModeArray(cell, initially_set)
            batch_time = time_epochs(batch_array, sample_patterns(presentations))
            difference = compute_max_difference(array, batch_array)
        print(
            f"{name:<12}{checked - start:>8.2f}{started - checked:>10.2f}{loop_times[name]:>13.4f}"
            f"{batch_time:>10.4f}{batch_time / loop_times[name]:>7.1f}{difference:>8.1%}"
        )
        assert difference < 0.05
    patterns = sample_patterns(250 if quick else 25_000)
    stepped, compiled = SETUP.create_fast_array(device, 0), SETUP.create_fast_array(device, 0)
    durations = {"Python loop": time_epochs(stepped, patterns)}
    for array in (SETUP.create_fast_array(device, 0), compiled):  # the first compiles
        neurons, rng, start = (
            create_neurons(3, recruited=True),
            create_generator(0, "neurons"),
            time.perf_counter(),
        )
        present_patterns(array, SETUP.build_stdp_config(100e-6), neurons, patterns, rng)
        durations["compiled loop"] = (time.perf_counter() - start) / (2 * len(patterns))
    assert compute_max_difference(stepped, compiled) < 1e-6
    for name, duration in durations.items():
        speedup = loop_times["pcm-1t1r"] / duration
        print(f"fast engine, {name}: {duration * 1e6:.2f} µs per epoch, {speedup:,.0f} x ngspice")


def benchmark_memory(epochs):
    """Print resident memory, and the difference when the fast engine replays ngspice's pulses."""
    replica = SETUP.create_fast_array(load_device("pcm-1t1r", spread=0), 0)

    class ReplayedArray(SpiceArray):
        max_difference = 0.0

        def pulse(self, *pulses):
            super().pulse(*pulses)
            replica.pulse(*pulses)
            self.max_difference = max(
                self.max_difference, np.abs(replica.conductances / self.conductances - 1).max()
            )

    print(f"{'epoch':>6}{'Python MB':>11}{'ngspice MB':>12}{'worst difference':>18}")
    with ReplayedArray(load_cell(), SETUP.sample_initial_states(0)) as array:
        config, neurons, rng = (
            SETUP.build_stdp_config(array.g_max),
            create_neurons(3, recruited=True),
            create_generator(0, "neurons"),
        )
        for count, pattern in enumerate(sample_patterns(epochs // 2), 1):
            present_pattern(array, config, neurons, pattern, rng)
            if 2 * count % (epochs // 10) == 0:
                listing = subprocess.check_output(["ps", "-Ao", "pid=,ppid=,rss=,comm="], text=True)
                processes = [line.split(maxsplit=3) for line in listing.splitlines()]
                python_rss = sum(int(rss) for pid, _, rss, _ in processes if int(pid) == getpid())
                ngspice_rss = sum(int(p[2]) for p in processes if int(p[1]) == getpid() and "ngspice" in p[3])
                memory = f"{python_rss / 1024:>11.1f}{ngspice_rss / 1024:>12.1f}"
                print(f"{2 * count:>6}{memory}{array.max_difference:>18.2%}", flush=True)


def benchmark_learning(quick):
    """Print how many seeds learn each protocol on each engine."""
    cell, device = load_cell(), load_device("pcm-1t1r")
    print(f"{'experiment':<16}{'engine':<18}{'learned':>10}{'least pattern / background':>28}")
    for experiment in PROTOCOLS:
        setup = Cosim(experiment=experiment)
        engines = {"fast": (device, 100), "fast, no spread": (device.replace(spread=0), 100)}
        for engine, (synapse, seeds) in (engines if quick else engines | {"ngspice": (cell, 3)}).items():
            results = [setup.run(synapse, seed) for seed in range(seeds)]
            successes = [result for result in results if result.succeeded]
            min_ratio = min(
                (a.pattern / a.background for result in successes for a in result.compute_responses()),
                default=0,
            )
            print(
                f"{experiment:<16}{engine:<18}{f'{len(successes)}/{seeds}':>10}{min_ratio:>28.0f}", flush=True
            )


def main(
    quick: Annotated[bool, typer.Option("--quick", help="A short run that only checks the answers.")] = False,
    with_memory: Annotated[
        bool, typer.Option("--memory", help="Memory and replay over 2,000 epochs.")
    ] = False,
    with_learning: Annotated[bool, typer.Option("--learning", help="How many seeds learn.")] = False,
) -> None:
    """Run the selected benchmarks, or by default the speed benchmark."""
    if with_memory:
        benchmark_memory(20 if quick else 2000)
    if with_learning:
        benchmark_learning(quick)
    if not (with_memory or with_learning):
        benchmark_speed(quick)


if __name__ == "__main__":
    run_script(main)
