"""A persistent ngspice process, so that a design kit is parsed once for many transient analyses."""

import os
import re
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from memsyn.errors import SpiceError
from memsyn.spice.ngspice import (
    Vectors,
    build_child_environment,
    build_mode_options,
    check_convergence,
    check_resources,
    clip_timeout,
    extract_error_message,
    find_ngspice,
    make_timeout_error,
    read_results,
    translate_os_errors,
    write_deck,
)

_END_MARKER = "memsyn-is-done"


class Session:
    """An ngspice process with `deck` loaded. `time_limit` is the timeout per call, in seconds.

    Commands are not filtered, so the caller must validate any text in them that comes from a netlist.
    """

    @translate_os_errors()
    def __init__(self, deck: str, mode: str | None, time_limit: float) -> None:
        self._timeout = time_limit
        self._first_point = 0
        with ExitStack() as resources:
            self._directory = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="memsyn-")))
            write_deck(self._directory, deck)
            # From version 44, `ngspice -p` segfaults unless it is in the foreground of a terminal. A session
            # leader acquires the first terminal that it opens, and gets SIGHUP if this process dies.
            master, slave = os.openpty()
            resources.callback(os.close, master)
            resources.callback(os.close, slave)
            with_terminal = ["/bin/sh", "-c", 'exec "$@" 3<>"$0"', os.ttyname(slave)]
            self._child = subprocess.Popen(
                [*with_terminal, find_ngspice(), *build_mode_options(mode), "-p"],
                cwd=self._directory,
                env=build_child_environment(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,
            )
            resources.callback(_terminate_process, self._child)
            self.close = weakref.finalize(self, resources.pop_all().close)
        self.run_commands(["set nomoremode", "set filetype=binary", "set history=1", "source deck.cir"])

    @translate_os_errors()
    def run_commands(self, commands: Iterable[str]) -> str:
        """Run `commands` and return ngspice's output."""
        child = self._child
        assert child.stdin and child.stdout
        # Read from a file, since ngspice echoes a pipe's text and could fill the other pipe with it.
        (self._directory / "commands").write_text(
            "\n".join(["*ng_script", ".control", *commands, ".endc", ""])
        )
        expired, timeout = threading.Event(), clip_timeout(self._timeout)
        timer = threading.Timer(timeout, _kill_on_timeout, (child, expired))
        timer.start()
        log: list[str] = []
        try:
            with suppress(BrokenPipeError):
                print(f"source commands\necho\necho {_END_MARKER}", file=child.stdin, flush=True)
            for line in child.stdout:
                if line.rstrip().endswith(_END_MARKER) and "echo" not in line:
                    check_resources(self._directory, "".join(log))
                    return "".join(log)
                log.append(line)
        finally:
            timer.cancel()
        with ExitStack() as cleanup:
            cleanup.callback(self.close)
            if expired.is_set():
                raise make_timeout_error(timeout)
            check_resources(self._directory, "".join(log), child.wait())
        message = extract_error_message("".join(log))
        raise SpiceError(f"ngspice ended with status {child.returncode}: {message}")

    @translate_os_errors()
    def run_transient(self, setup: Iterable[str], analysis: str, end: float) -> Vectors:
        """Run the `setup` commands and then `analysis`, which must reach `end` seconds."""
        return self._collect_vectors([*setup, analysis, "write out.raw", "destroy all"], end)

    @translate_os_errors()
    def advance_transient(
        self, setup: Iterable[str], restart: bool, pause_time: float, names: Sequence[str]
    ) -> Vectors:
        """Resume or `restart` the deck's transient, and pause it after `pause_time` seconds.

        The result holds `time` and the vectors `names`, from the previous pause on.
        """
        commands = [*setup, "delete all", f"save {' '.join(names)}", f"stop when time > {pause_time!r}"]
        if restart:
            self._first_point = 0
            commands = ["destroy all", *commands]
        commands += ["run" if restart else "resume", 'set paused_plot = "$curplot"', "setplot new"]
        # Only the new points are written; writing all of them at every pause would take quadratic time.
        commands.append("let last = length({$paused_plot}.time) - 1")
        for index, name in enumerate(["time", *names]):
            vector = re.sub(r"v\((.*)\)", r"\1", re.sub(r"i\((.*)\)", r"\1#branch", name))
            commands.append(f"let part{index} = {{$paused_plot}}.{vector}[{self._first_point}, last]")
        commands += ["unlet last", "write out.raw", "destroy $curplot", "setplot $paused_plot"]
        parts = {re.sub(r"\D", "", key): part for key, part in self._collect_vectors(commands, None).items()}
        vectors = {name: parts[str(index)] for index, name in enumerate(["time", *names])}
        if vectors["time"][-1] < pause_time:
            raise SpiceError(f"ngspice stopped at {vectors['time'][-1]:g} s of {pause_time:g} s")
        self._first_point += len(vectors["time"]) - 1
        return vectors

    def _collect_vectors(self, commands: list[str], end: float | None) -> Vectors:
        raw_path = self._directory / "out.raw"
        raw_path.unlink(missing_ok=True)
        log = self.run_commands(commands)
        try:
            if "error" in log.lower():
                raise SpiceError(f"ngspice failed: {extract_error_message(log)}")
            return read_results(raw_path, log, end)
        except SpiceError:
            # Not checked first: a long run can stall within rounding of its end, with complete results.
            check_convergence(log)
            raise


def _kill_on_timeout(child: subprocess.Popen[str], expired: threading.Event) -> None:
    expired.set()
    child.kill()


def _terminate_process(child: subprocess.Popen[str]) -> None:
    child.kill()
    with suppress(BrokenPipeError), child:
        pass  # leaving the block closes the pipes and reaps the child
