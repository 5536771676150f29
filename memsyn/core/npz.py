"""Reading .npz files with pickle disabled."""

import zipfile
import zlib
from collections.abc import Container
from pathlib import Path

import numpy as np

from memsyn.errors import DataError

Arrays = dict[str, np.ndarray]


def read_npz(path: Path, only: Container[str] | None = None) -> Arrays:
    """Return the arrays named in `only` (default: all), raising `DataError` for an unreadable file."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: archive[name] for name in archive if only is None or name in only}
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} is damaged or not an .npz file of plain arrays: {error}") from None
