"""`memsyn report`."""

from pathlib import Path
from typing import Annotated

import typer

from memsyn.cli.groups import app
from memsyn.cli.options import Overwrite, make_option


@app.command("report")
def redraw_studies(
    directories: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Finished studies.")],
    out: Annotated[
        Path | None, make_option("DIR", "Default: the study's directory, or results/comparison.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Redraw the figures and report.html of a sweep or tolerance search, or overlay several sweeps."""
    from memsyn.experiments.studies import redraw_report

    print(redraw_report(directories, out, overwrite))
