"""Both papers' tables and figures, regenerated into one report."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from memsyn.core.cache import compute_code_fingerprint, compute_fingerprint
from memsyn.core.files import get_bundled_directory
from memsyn.errors import OutputError, make_unknown_name_error
from memsyn.papers import hybrid as hybrid_paper, seminar as seminar_paper
from memsyn.report.page import Section, write_page
from memsyn.sweeps.journal import JOURNAL_NAME, OutputLayout, open_journal
from memsyn.sweeps.results import write_csv

ITEMS = hybrid_paper.ITEMS | seminar_paper.ITEMS
_LAYOUT = OutputLayout("reproduce.json", (JOURNAL_NAME, "report.html"), ("code", "quick"))


def reproduce(out: str | Path, items: Sequence[str] = (), quick: bool = False) -> Path:
    """Run the `items` that `out` lacks, and return the path of the report of every item stored there.

    An item is a key of `ITEMS`, or `hybrid` or `seminar` for a whole paper; the default is all.
    """
    papers = {name.split("-")[0] for name in ITEMS}
    if unknown := next((name for name in items if name not in {*ITEMS, *papers}), None):
        raise make_unknown_name_error("item", unknown, {*ITEMS, *papers})
    directory, names = Path(out).expanduser(), list(ITEMS)
    run = {"code": _compute_version_fingerprint(), "quick": quick, "started": []}
    with open_journal(directory, _LAYOUT, run) as journal:
        # A record's point is the item's index, and its trial counts the attempts at that item.
        records = {names[record.point]: record for record in journal.read_records()}
        stored = {name: record.details for name, record in records.items()}
        selected = (name for name in names if not items or {name, name.split("-")[0]} & set(items))
        pending = [name for name in selected if name not in stored or stored[name]["is_partial"]]
        _check_overwrite(directory, set(pending) - set(journal.run["started"]), has_report=bool(stored))
        for name in pending:
            print(name, flush=True)
            # From here the item's file names are memsyn's, so that an interrupted item can run again.
            journal.update_run(started=sorted({*journal.run["started"], name}))
            stored[name] = _run_item(name, directory, quick)
            attempt = records[name].trial + 1 if name in records else 0
            journal.add((names.index(name), attempt), ([], stored[name]))
            _write_report(directory, stored, quick)
    return directory / "report.html"


def _run_item(name: str, directory: Path, quick: bool) -> dict[str, Any]:
    item = ITEMS[name](directory, quick)
    write_csv(item.table, directory / f"{name}.csv")
    figures = [str(path.relative_to(directory)) for path in item.figures]
    # An item that lacked a data set runs again next time.
    is_partial = "note" in item.table and item.table.note.str.startswith("skipped").any()
    return {"title": item.title, "figures": figures, "is_partial": is_partial}


def _compute_version_fingerprint() -> str:
    """The code and the built-in cards and netlists, which are every item's inputs."""
    patterns = {"devices": "*.toml", "circuits": "*.toml", "netlists": "*.sub"}
    files = (sorted(get_bundled_directory(name).rglob(pattern)) for name, pattern in patterns.items())
    return compute_fingerprint(compute_code_fingerprint(), *(path.read_bytes() for path in chain(*files)))


def _check_overwrite(directory: Path, new_items: set[str], has_report: bool) -> None:
    """Before any item runs, refuse a file that one would replace and that no earlier run wrote."""
    # An item writes a table and figures named after it, with a letter for each panel.
    patterns = [rf"{name.replace('-', '[-_]')}[a-z]?\.(csv|png|pdf)" for name in new_items]
    if not has_report:
        patterns.append(r"report\.html")
    for path in sorted(directory.iterdir()):
        if any(re.fullmatch(pattern, path.name, re.IGNORECASE) for pattern in patterns):
            raise OutputError(f"{path} exists and is not from this run; move it, or pass another --out")


def _write_report(directory: Path, stored: dict[str, Any], quick: bool) -> None:
    sections = []
    for name in filter(stored.__contains__, ITEMS):
        table = pd.read_csv(directory / f"{name}.csv")
        text = table.map(
            lambda value: "" if pd.isna(value) else f"{value:.3g}" if isinstance(value, float) else value
        )
        figures = [directory / figure for figure in stored[name]["figures"]]
        sections.append(Section(stored[name]["title"], "", text, figures))
    introduction = (
        "Accuracies are fractions, with seed 0. ours_low to ours_high is a 95% interval, and ours_ci is its"
        " half-width before clipping to 0 and 1. It covers the variance between chips and, where a network"
        " was trained more than once, between trainings."
    )
    if quick:
        introduction += (
            " This is a quick run, on little data and short trainings: it shows the method, not the result."
        )
    sections.insert(0, Section("About", introduction))
    write_page("Both papers, reproduced", sections, directory / "report.html")
