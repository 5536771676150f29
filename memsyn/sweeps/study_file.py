"""The TOML file that defines a sweep."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from memsyn.core.cards import Parameters, read_toml
from memsyn.errors import InputError
from memsyn.sweeps.parameters import CARDS


class StudyFile(Parameters):
    """The contents of a `--study` file."""

    format: Literal[1] = Field(default=1, description="version of the file format")
    data: str | None = Field(default=None, description="data set name or path")
    trials: int | None = Field(default=None, description="trials per grid point")
    seed: int = Field(default=0, description="seed of the study")
    axes: dict[str, Any] = Field(default={}, description="the values of each swept parameter")
    settings: dict[str, Any] = Field(default={}, description="the value of each fixed parameter")

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and validate the file at `path`, resolving relative paths against its directory."""
        try:
            study = cls(**read_toml(path))
        except InputError as error:
            raise InputError(f"study file: {error}") from None
        tables = {name: _flatten_table(getattr(study, name), path.parent) for name in ("axes", "settings")}
        return study.model_copy(update=tables | {"data": _resolve_path(study.data, path.parent)})


def _flatten_table(table: dict[str, Any], directory: Path, prefix: str = "") -> dict[str, Any]:
    """Convert nested tables to dotted keys, such as `pulse.cell_spread`, and resolve card paths."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flatten_table(value, directory, f"{prefix}{key}.")
        else:
            flat[prefix + key] = _resolve_path(value, directory) if prefix + key in CARDS else value
    return flat


def _resolve_path(value: Any, directory: Path) -> Any:
    """Resolve paths relative to `directory`. Bare names denote bundled cards and data sets."""
    if isinstance(value, list):
        return [_resolve_path(item, directory) for item in value]
    is_path = isinstance(value, str) and (Path(value).suffix or "/" in value)
    return str(directory / Path(value).expanduser()) if is_path else value
