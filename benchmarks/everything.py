"""Every feature through the API and the command line: first and later runs, beside a baseline.

python benchmarks/everything.py --crosssim CROSSSIM_DIRECTORY --emstdp EMSTDP_DIRECTORY [--only PATTERN]

Each figure comes from a process of its own, on one core; the main job gets all cores. The first API call
includes any training, and in the first row of a feature the compilation. The command runs after it, with the
caches filled. Needs Linux, and the peers of trial.py, wires.py and emstdp.py.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer
from features import list_features

import memsyn

FEATURES = list(list_features())
MAIN_JOB = Path(__file__).parents[1] / "examples" / "hybrid_pcm_montecarlo.py"
COLUMNS = (
    "API first",
    "later",
    "MB",
    "command",
    "MB",
    "imports torch",
    "baseline",
    "over later API",
    "",
)
_REPEAT_SECONDS = 2


class ProcessResult(NamedTuple):
    """Wall time, peak memory and output of a child process."""

    seconds: float
    megabytes: float
    stdout: str
    imports_torch: bool


def time_job(job, min_count):
    """Return the seconds of the first call, and the minimum over at least `min_count` calls."""
    times = []
    while len(times) < min_count or sum(times[min_count - 1 :]) < _REPEAT_SECONDS:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return times[0], min(times)


def measure_feature(index: int, part: str) -> None:
    """Print the timings of a feature's `part` as JSON. This runs in a child process."""
    job = getattr(FEATURES[index], part)()
    print("\n" + json.dumps(time_job(job, 2 if part == "api" else 1) if callable(job) else [job, job]))


def run_process(arguments, directory, environment):
    """Run Python with `arguments` in `directory`, which also holds the cached trainings."""
    environment = environment | {"MEMSYN_CACHE": str(directory / "cache")}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        start, command = time.perf_counter(), [sys.executable, "-X", "importtime", *map(str, arguments)]
        child = subprocess.Popen(command, cwd=directory, env=environment, stdout=out, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        out.seek(0)
        log.seek(0)
        lines = log.read().splitlines()
        # A short co-simulation does not learn, which its command reports with status 1.
        if os.waitstatus_to_exitcode(status) not in (0, int("cosim" in arguments)):
            sys.exit("\n".join([shlex.join(command), *(line for line in lines if "import time" not in line)]))
        return ProcessResult(
            seconds, usage.ru_maxrss / 1e3, out.read(), any(line.endswith(" torch") for line in lines)
        )


def time_command(arguments, directory, environment):
    """Return the table cells of one run of Python with `arguments`."""
    run = run_process(arguments, directory, environment)
    return [f"{run.seconds:.3g}", f"{run.megabytes:.0f}", "yes" if run.imports_torch else "no"]


def time_feature(index, directory, environment):
    """Return the table cells of feature number `index`."""

    def measure_part(name):
        child = run_process([__file__, "--measure", index, name], directory, environment)
        return *json.loads(child.stdout.splitlines()[-1]), child.megabytes

    feature, api, command, ratio = FEATURES[index], [""] * 3, [""] * 3, ""
    if feature.prepare:
        run_process([__file__, "--measure", index, "prepare"], directory, environment)
    if feature.api:
        cold, warm, megabytes = measure_part("api")
        api = [f"{cold:.3g}", f"{warm:.3g}", f"{megabytes:.0f}"]
    if feature.command:
        command = time_command(["-m", "memsyn", *feature.command.split()], directory, environment)
    baseline = measure_part("baseline")[1]
    ratio = f"{baseline / warm:,.2f}×" if feature.api else ""
    return [*api, *command, f"{baseline:.3g}", ratio, feature.baseline_name]


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("|", " | ".join(cells), "|", flush=True)


def main(
    crosssim: Annotated[Path, typer.Option(exists=True, resolve_path=True, help="CrossSim's checkout.")],
    emstdp: Annotated[Path, typer.Option(exists=True, resolve_path=True, help="EMSTDP's checkout.")],
    only: Annotated[str, typer.Option(help="Only the rows whose name matches this pattern.")] = "",
) -> None:
    """Time every feature, and print a Markdown table."""
    paths = [crosssim, emstdp / "EMSTDP_python", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    if data := environment.get("MEMSYN_DATA"):
        environment["MEMSYN_DATA"] = str(Path(data).expanduser().resolve())
    print_row("Seconds", *COLUMNS)
    print_row(*["---"] * (len(COLUMNS) + 1))
    if re.search(only, "main job"):
        with tempfile.TemporaryDirectory() as directory:
            for name in ("first", "later"):
                arguments, variables = [MAIN_JOB, "--out", name], environment | {"NUMBA_CACHE_DIR": directory}
                cells = time_command(arguments, Path(directory), variables)
                print_row(f"main job, {name}", *[""] * 3, *cells, *[""] * 3)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    with tempfile.TemporaryDirectory() as kernel_directory:
        for index, feature in enumerate(FEATURES):
            if re.search(only, feature.name):
                environment["NUMBA_CACHE_DIR"] = str(Path(kernel_directory, feature.name.partition(":")[0]))
                with tempfile.TemporaryDirectory() as directory:
                    print_row(feature.name, *time_feature(index, Path(directory), environment))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_feature(int(sys.argv[2]), sys.argv[3])
    else:
        memsyn.run_script(main)
