"""Exception types. One root class lets callers distinguish invalid input from a bug in memsyn."""

from collections.abc import Iterable
from difflib import get_close_matches


class MemsynError(Exception):
    """Base class of every error that memsyn raises deliberately.

    The message states the cause and, where there is one, the fix. The command line prints it without a
    traceback and exits with status 2.
    """


class InputError(MemsynError, ValueError):
    """An argument, option or card is invalid."""


class DataError(MemsynError):
    """A data file is missing, corrupt or ambiguous."""


class OutputError(MemsynError):
    """An output file cannot be written, or would overwrite an existing file."""


class SpiceError(MemsynError):
    """A netlist is invalid, or ngspice failed or timed out."""


class ResourceError(MemsynError):
    """An environment failure, such as a full disk or a killed process; never a trial result."""


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return an error for an unknown `name` that suggests the closest match in `known`."""
    choices = sorted(known)
    matches = get_close_matches(name.lower(), choices, n=1)
    hint = f"did you mean {matches[0]!r}?" if matches else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")
