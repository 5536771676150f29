"""`memsyn reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from memsyn.cli.groups import app
from memsyn.cli.options import make_option


@app.command("reproduce")
def reproduce_papers(
    items: Annotated[
        list[str] | None,
        typer.Argument(help="Such as hybrid-figure-12, seminar-table-1, hybrid or seminar. Default: all."),
    ] = None,
    out: Annotated[
        Path | None, make_option("DIR", "Default: results/papers, or results/papers-quick.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Use small data sets and short trainings.")] = False,
) -> None:
    """Regenerate both papers' tables and figures, their numbers beside ours. Run it again to resume."""
    from memsyn.papers.reproduce import reproduce

    print(reproduce(out or f"results/papers{'-quick' * quick}", items or (), quick))
