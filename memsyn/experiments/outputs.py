"""Output directories of runs that have no checkpoint."""

from collections.abc import Sequence
from pathlib import Path

from memsyn.core.files import check_overwrite, ensure_writable_directory


def prepare_directory(out: str | Path, names: Sequence[str], overwrite: bool) -> Path:
    """Create `out`. Without `overwrite`, refuse it if it holds any of `names` or the PDF of a PNG in them."""
    paths = [Path(out).expanduser() / name for name in names]
    pdf_paths = [path.with_suffix(".pdf") for path in paths if path.suffix == ".png"]
    check_overwrite(*paths, *pdf_paths, overwrite=overwrite)
    return ensure_writable_directory(out)
