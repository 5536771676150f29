"""Run ngspice in a child process: deck text in, named vectors out."""

import math
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from memsyn.core.files import get_cache_directory
from memsyn.errors import ResourceError, SpiceError

Vectors = dict[str, np.ndarray]

DEFAULT_TIMEOUT = 60.0
MIN_OSDI_VERSION = 44
# Statements that make ngspice run a command, or read a file that could contain one.
_COMMAND = re.compile(r"^\s*(\.control|\*#|\*ng_script|\.inc|\.lib)|`", re.IGNORECASE | re.MULTILINE)
_LIBRARY_BLOCK = re.compile(r"^\.control\npre_osdi (.*)\n\.endc$", re.MULTILINE)
_ERROR_MESSAGE = re.compile(
    r"error|too small|undefined|unknown|singular|fatal|abort|no such|could not|can't|cannot|unable|mismatch",
    re.IGNORECASE,
)
_RESOURCE_MESSAGE = re.compile(
    r"^.*(no space left|quota exceeded|file too large|write error|read-only file system|input/output error"
    r"|too many open files|can(no|')t (allocate|fork)|(out of|not enough) memory|memory required|bad_alloc"
    r"|resource temporarily unavailable|tmpfile\(\)).*",
    re.IGNORECASE | re.MULTILINE,
)
# The signals by which ngspice itself fails. Any other was sent by a user, a scheduler or the kernel.
_CRASH_SIGNALS = {signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE}
_EMPTY_INPUT_MESSAGE = "Error: there aren't any circuits loaded."
_EXEC_FAILURE_STATUSES = {126, 127}
_deadline = ContextVar("deadline", default=math.inf)


class SpiceTimeoutError(SpiceError):
    """A run exceeded its timeout. This depends on the machine's load, so it is no verdict on a cell."""


class ConvergenceError(SpiceError):
    """A transient stopped early, or skipped a pulse, at `time` seconds."""

    def __init__(self, message: str, time: float = 0.0) -> None:
        super().__init__(message)
        self.time = time


def find_ngspice() -> str:
    """Return the path of $MEMSYN_NGSPICE, else of this Python environment's ngspice, else of PATH's."""
    configured = os.environ.get("MEMSYN_NGSPICE")
    program = shutil.which(configured or "ngspice", path=None if configured else Path(sys.prefix) / "bin")
    if configured and not program:
        raise ResourceError(f"MEMSYN_NGSPICE is {configured}, which is not a program")
    program = program or shutil.which("ngspice")
    if not program:
        raise ResourceError(
            "this needs ngspice 39 or later: `apt install ngspice`, `brew install ngspice` or "
            "`conda install -c conda-forge ngspice`; or set MEMSYN_NGSPICE to the program"
        )
    return str(Path(program).absolute())


@contextmanager
def translate_os_errors() -> Iterator[None]:
    """Re-raise an `OSError` as a `ResourceError` that names the temporary directory."""
    try:
        yield
    except OSError as error:
        raise ResourceError(
            f"cannot run ngspice in the temporary directory {tempfile.tempdir or '($TMPDIR)'}: {error}"
        ) from error


def check_resources(directory: Path, log: str, status: int = 0) -> None:
    """Raise `ResourceError` if the environment, and not the deck, ended the run in `directory`."""
    if status < 0 and -status not in _CRASH_SIGNALS:
        raise ResourceError(f"ngspice was killed by signal {-status} ({signal.strsignal(-status)})")
    if status in _EXEC_FAILURE_STATUSES:
        raise ResourceError(f"cannot start ngspice: {extract_error_message(log)}")
    if message := _RESOURCE_MESSAGE.search(log):
        raise ResourceError(
            f"ngspice ran out of memory, or of space in {directory.parent}: {message[0].strip()[:160]}"
        )
    if not (directory / "deck.cir").exists():
        raise ResourceError(f"the temporary directory {directory} was removed while ngspice ran")
    if extract_error_message(log) == _EMPTY_INPUT_MESSAGE:
        raise ResourceError("ngspice could not copy its input to /tmp; free some space there")


def check_convergence(log: str) -> None:
    """Raise `ConvergenceError` if ngspice's `log` reports a transient that stalled."""
    if stall := re.search(r"Timestep too small; (?:time = ([\d.e+-]+))?", log):
        raise ConvergenceError(f"ngspice failed: {extract_error_message(log)}", float(stall[1] or 0))


@translate_os_errors()
def get_ngspice_version() -> str:
    """Return the version that `ngspice -v` prints, or "unknown"."""
    banner = subprocess.run([find_ngspice(), "-v"], capture_output=True, text=True, timeout=DEFAULT_TIMEOUT)
    match = re.search(r"ngspice-(\S+)", banner.stdout)
    return match[1] if match else "unknown"


def get_library_directory() -> Path:
    """Return the cache directory of compiled Verilog-A, the only one from which a deck may load code."""
    return get_cache_directory().absolute() / "verilog-a"


def render_library_blocks(libraries: Iterable[Path]) -> str:
    """Return the deck lines that load the OSDI `libraries`."""
    return "".join(f".control\npre_osdi {path}\n.endc\n" for path in dict.fromkeys(libraries))


def require_osdi_support() -> None:
    """Raise `ResourceError` if ngspice is too old for Verilog-A."""
    version = re.match(r"\d+", get_ngspice_version())
    if version and int(version[0]) < MIN_OSDI_VERSION:
        raise ResourceError(
            f"Verilog-A needs ngspice {MIN_OSDI_VERSION} or later, but {find_ngspice()} is {version[0]}: run "
            "`sh scripts/ensure-ngspice`, or get it from ngspice.sourceforge.io and set MEMSYN_NGSPICE"
        )


def limit_cpu_time(command: list[str], timeout: float) -> list[str]:
    """Wrap `command` in a CPU time limit, which ends an endless run even if this process is killed first."""
    return ["/bin/sh", "-c", f'ulimit -t {math.ceil(timeout) + 5}; exec "$@"', "sh", *command]


def build_mode_options(mode: str | None) -> list[str]:
    """Return ngspice's options for the compatibility mode `mode`. `-n` disables `.spiceinit` files."""
    return ["-n", *(["-D", f"ngbehavior={mode}"] if mode else [])]


def build_child_environment() -> dict[str, str]:
    """Return the environment variables for ngspice: one thread and binary raw files."""
    return os.environ | {"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1", "SPICE_ASCIIRAWFILE": "0"}


def write_deck(directory: Path, deck: str) -> None:
    """Write `deck` to deck.cir in `directory`. A command or an include raises `SpiceError`."""
    libraries = [Path(name) for name in _LIBRARY_BLOCK.findall(deck)]
    is_cached = all(path.parent == get_library_directory() for path in libraries)
    if match := _COMMAND.search(_LIBRARY_BLOCK.sub("", deck) if is_cached else deck):
        raise SpiceError(f"a deck may hold no command or include, but has {match[0].strip()!r}")
    # ngspice cannot read a path that contains a space.
    for index, path in enumerate(libraries):
        shutil.copyfile(path, directory / f"model{index}.osdi")
        deck = deck.replace(f"pre_osdi {path}", f"pre_osdi ./model{index}.osdi")
    (directory / "deck.cir").write_text(f"* {deck}", encoding="utf-8")  # its title, as a comment


def extract_error_message(log: str) -> str:
    """Return the first error lines of ngspice's `log`, joined into one line."""
    lines = [" ".join(line.split()) for line in log.splitlines() if line.strip()]
    error_lines: list[str] = []
    for index, line in enumerate(lines):
        if _ERROR_MESSAGE.search(line):
            error_lines += lines[index : index + (3 if line.endswith(":") else 1)]
    unique_lines = list(dict.fromkeys(error_lines or lines[-2:]))
    return " | ".join(line[:160] for line in unique_lines[:4]) or "no message"


def make_timeout_error(timeout: float) -> SpiceTimeoutError:
    """Return the error for a run that exceeded `timeout` seconds."""
    return SpiceTimeoutError(
        f"ngspice did not finish within the time limit of {timeout:.4g} s and was stopped"
    )


@contextmanager
def apply_deadline(deadline: float) -> Iterator[None]:
    """Stop every run in this context at `deadline`, a value of `time.monotonic`."""
    with _deadline.set(deadline):
        yield


def clip_timeout(timeout: float) -> float:
    """Return `timeout`, or the seconds to the deadline if fewer. Past it, raise `SpiceTimeoutError`."""
    remaining_seconds = _deadline.get() - time.monotonic()
    if remaining_seconds <= 0:
        raise SpiceTimeoutError("ngspice was not started, because the deadline has passed")
    return min(timeout, remaining_seconds)


def read_results(path: Path, log: str, end: float | None) -> Vectors:
    """Parse a binary raw file. It must be complete and finite, and a transient must reach `end` seconds."""
    header, separator, body = (path.read_bytes() if path.exists() else b"").partition(b"Binary:\n")
    text = header.decode(errors="replace")
    names = re.findall(r"^\t\d+\t(\S+)", text, re.MULTILINE)
    points = re.search(r"No\. Points:\s*(\d+)", text)
    count = int(points[1]) * len(names) if points else 0
    # ngspice does not report every failed write.
    if path.exists() and (not separator or len(body) < 8 * count):
        raise ResourceError(f"ngspice's output is truncated; is {path.parent.parent} ($TMPDIR) full?")
    if not count:
        raise SpiceError(f"ngspice gave no results: {extract_error_message(log)}")
    table = np.frombuffer(body, np.float64, count).reshape(-1, len(names))
    vectors = dict(zip(map(str.lower, names), table.T, strict=True))
    if end is not None and vectors["time"][-1] < end * (1 - 1e-9):
        raise SpiceError(
            f"ngspice stopped at {vectors['time'][-1]:g} s of {end:g} s: {extract_error_message(log)}"
        )
    if not np.isfinite(table).all():
        raise SpiceError(f"ngspice's results are not finite: {extract_error_message(log)}")
    return vectors


@translate_os_errors()
def simulate(
    deck: str, *, end: float | None = None, mode: str | None = None, timeout: float = DEFAULT_TIMEOUT
) -> Vectors:
    """Run a self-contained deck with one `.op`, or one `.tran` that must reach `end` seconds.

    Names are in lower case: `time`, `v(node)`, `i(vsource)`. An `.op` gives vectors of one point.
    """
    timeout = clip_timeout(timeout)
    command = [find_ngspice(), *build_mode_options(mode), "-b", "-r", "out.raw", "main.cir"]
    with tempfile.TemporaryDirectory(prefix="memsyn-") as temporary_path:
        directory = Path(temporary_path)
        write_deck(directory, deck)
        # ngspice copies its argument to /tmp and ignores a short write. One this small is never cut short.
        (directory / "main.cir").write_text("memsyn\n.include deck.cir\n.end\n")
        try:
            child = subprocess.run(
                limit_cpu_time(command, timeout),
                cwd=directory,
                env=build_child_environment(),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            raise make_timeout_error(timeout) from None
        log = child.stdout.decode(errors="replace")
        check_resources(directory, log, child.returncode)
        check_convergence(log)
        if child.returncode or "simulation(s) aborted" in log:
            outcome = f"crashed with signal {-child.returncode}" if child.returncode < 0 else "failed"
            raise SpiceError(f"ngspice {outcome}: {extract_error_message(log)}")
        return read_results(directory / "out.raw", log, end)
