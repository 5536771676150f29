"""The `memsyn` command.

Exit status: 0 done, 1 a check failed, 2 bad input or a fault of the environment, 130 interrupted.
"""

import io
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from importlib import import_module

import typer

from memsyn.cli import commands
from memsyn.cli.groups import app
from memsyn.errors import MemsynError

# CPython and torch report exhausted threads and memory as RuntimeError.
_EXHAUSTED_RESOURCE = re.compile(r"can't start new thread|can't allocate memory|out of memory")


def run_script(command: Callable[..., None]) -> None:
    """Run a function as a command-line program, with memsyn's error reporting.

    Args:
        command: The function. Typer turns its annotated parameters into options.

    Raises:
        SystemExit: Always. The status is 0 on success, and 2, after a short message on standard error, for a
            `MemsynError` or a failure of the environment.
    """
    script = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    script.command()(command)
    _run_application(script, None)


def main(arguments: list[str] | None = None) -> None:
    """Register every command and run `arguments`, which default to `sys.argv`."""
    for module in pkgutil.iter_modules(commands.__path__):
        import_module(f"{commands.__name__}.{module.name}")
    _run_application(app, arguments)


def _run_application(application: typer.Typer, arguments: list[str] | None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # µ and ± must not crash an ASCII terminal
        sys.stdout.reconfigure(errors="replace")
    try:
        application(arguments)
    except MemsynError as error:
        print(f"memsyn: {error}", file=sys.stderr)
        sys.exit(2)
    except (OSError, MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _EXHAUSTED_RESOURCE.search(str(error)):
            raise
        cause = "out of memory" if isinstance(error, MemoryError) else "system error"
        print(": ".join(["memsyn", cause, *str(error).splitlines()[:1]]), file=sys.stderr)
        sys.exit(2)
    except SystemExit as exit_request:
        if exit_request.code != 130:
            raise
        # Finished trials are on disk already; do not wait for the threads that are still computing.
        print("memsyn: interrupted; a sweep resumes if you run it again", file=sys.stderr, flush=True)
        os._exit(130)
