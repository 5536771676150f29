"""Checkpoints for every resumable run: an identity check, a directory lock, and one record per trial."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from memsyn.core.files import (
    RESULTS_FORMAT,
    ensure_writable_directory,
    read_json,
    translate_write_errors,
    write_json,
)
from memsyn.errors import DataError, OutputError

JOURNAL_NAME = "trials.jsonl"
_MISMATCH_DESCRIPTIONS = {
    "code": "made by another version of memsyn, its built-in cards or its numerical libraries",
    "experiment": "with another model or other experiment code",
    "study": "with other cards",
    "fingerprint": "with other inputs, or made by another version of memsyn or ngspice",
    "quick": "since a quick run and a full run cannot extend each other",
}


class OutputLayout(NamedTuple):
    """The files that one kind of run writes to its output directory."""

    metadata_name: str  # the JSON file that identifies the run
    patterns: tuple[str, ...]  # glob patterns of the other files
    identity_keys: tuple[str, ...] = ("fingerprint",)  # metadata that must match for a run to resume


class TrialRecord(NamedTuple):
    """One line of trials.jsonl. `point` and `trial` are its key."""

    point: int
    trial: int
    rows: list[dict[str, Any]]
    details: dict[str, Any]


@dataclass(eq=False)
class Journal:
    """A run's metadata (`run`) and records. They stay in memory if `directory` is None.

    A new run changes no file before its first `add` or `update_run`, which deletes `stale_paths`.
    """

    directory: Path | None
    run: dict[str, Any]
    metadata_name: str
    is_stored: bool = False
    stale_paths: list[Path] = field(default_factory=list)
    _lines: list[bytes] = field(default_factory=list)

    def add(self, key: tuple[int, int], result: tuple[list[dict[str, Any]], dict[str, Any]]) -> None:
        """Append the record of `key`, (point, trial), with `result`, (rows, details)."""
        line = json.dumps([*key, *result], default=lambda number: number.tolist()).encode() + b"\n"
        if self.directory is None:
            self._lines.append(line)
            return
        if not self.is_stored:
            self.update_run()
        with translate_write_errors(self.directory), (self.directory / JOURNAL_NAME).open("a+b") as file:
            if file.tell():
                file.seek(-1, os.SEEK_END)
                if file.read(1) != b"\n":  # a truncated line must not corrupt this one
                    line = b"\n" + line
            file.write(line)

    def read_records(self) -> Iterator[TrialRecord]:
        """Yield the first complete record of each key, in the order written."""
        if self.directory and self.is_stored:
            return read_journal(self.directory)
        return _parse_records(self._lines)

    def update_run(self, **changes: Any) -> None:
        """Merge `changes` into the metadata, and write it."""
        self.run |= changes
        if self.directory:
            with translate_write_errors(self.directory):
                while self.stale_paths:
                    self.stale_paths.pop(0).unlink(missing_ok=True)
            write_json(self.directory / self.metadata_name, self.run)
            self.is_stored = True


@contextmanager
def open_journal(
    out: str | Path | None, layout: OutputLayout, run: dict[str, Any], overwrite: bool | None = None
) -> Iterator[Journal]:
    """Lock `out`, and start the run that the metadata `run` describes or resume the same run there.

    Another run or a user's file raises `OutputError`, unless `overwrite` is true: then the run starts
    from no records and replaces the files. `overwrite` is None if the caller has no such option.
    """
    run = {"format": RESULTS_FORMAT} | run
    if out is None:
        yield Journal(None, run, layout.metadata_name)
        return
    directory = ensure_writable_directory(out)
    remedy = "pass another --out (out=)" + ("" if overwrite is None else ", or --overwrite (overwrite=True)")
    with _lock_directory(directory):
        paths = [path for name in (layout.metadata_name, *layout.patterns) for path in directory.glob(name)]
        if overwrite or not paths:
            yield Journal(directory, run, layout.metadata_name, stale_paths=paths)
            return
        try:
            stored_run = read_json(directory / layout.metadata_name)
        except DataError as error:
            raise OutputError(f"{paths[0]} exists and is not this study's ({error}); {remedy}") from None
        if key := next((key for key in layout.identity_keys if stored_run.get(key) != run.get(key)), None):
            mismatch = _describe_mismatch(key, stored_run.get(key), run.get(key))
            raise OutputError(f"{paths[0]} exists and belongs to a different study, {mismatch}; {remedy}")
        yield Journal(directory, stored_run, layout.metadata_name, is_stored=True)


def read_journal(directory: Path) -> Iterator[TrialRecord]:
    """Yield the first complete record of each key in `directory`, without taking its lock."""
    if (directory / JOURNAL_NAME).exists():
        with (directory / JOURNAL_NAME).open("rb") as file:
            yield from _parse_records(file)


def _parse_records(lines: Iterable[bytes]) -> Iterator[TrialRecord]:
    seen_keys = set()
    for line in lines:
        try:
            record = TrialRecord(*json.loads(line))
        except ValueError, TypeError:
            continue  # truncated by a kill or a full disk; that trial runs again
        if record[:2] not in seen_keys:
            seen_keys.add(record[:2])
            yield record


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    try:
        lock = FileLock(directory / ".lock").acquire(timeout=0)
    except Timeout:
        raise OutputError(f"another memsyn is writing to {directory}; wait, or pass another --out") from None
    except OSError as error:
        raise OutputError(f"cannot lock {directory}: {error}") from None
    with lock:
        try:
            yield
        finally:
            # A refused run leaves no file. This is free of races: filelock rejects an unlinked inode.
            (directory / ".lock").unlink(missing_ok=True)


def _describe_mismatch(key: str, stored_value: Any, value: Any) -> str:
    if key == "parameters" and isinstance(stored_value, dict):
        key += f" ({', '.join(part for part in value if stored_value.get(part) != value[part])})"
    return _MISMATCH_DESCRIPTIONS.get(key, f"with other {key}")
