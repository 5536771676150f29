"""Data sets by name or path."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from memsyn.datasets.arrays import load_npz
from memsyn.datasets.dataset import Dataset
from memsyn.datasets.directories import load_image_folder, load_mstar, load_n_mnist
from memsyn.datasets.mnist import load_idx_set, load_sample
from memsyn.errors import InputError, make_unknown_name_error

_LOADERS: dict[str, Callable[[], Dataset]] = {
    "mnist": partial(load_idx_set, "mnist"),
    "mnist-sample": load_sample,
    "fashion-mnist": partial(load_idx_set, "fashion-mnist"),
    "n-mnist": load_n_mnist,
    "mstar": load_mstar,
}


def load_data(data: str | Path | Dataset) -> Dataset:
    """Load a data set by name or path.

    Args:
        data: "mnist", "fashion-mnist", "n-mnist" or "mstar", which are read from $MEMSYN_DATA (the first
            two are downloaded if absent); "mnist-sample", which needs no download; the path of an
            .npz file or an image directory; or a `Dataset`, which is returned unchanged.

    Returns:
        The data set.

    Raises:
        InputError: `data` is an unknown name or has another type.
        DataUnavailableError: A named data set is absent and cannot be downloaded.
        DataError: A file is missing or damaged.
    """
    if isinstance(data, Dataset):
        return data
    if not isinstance(data, str | Path):
        raise InputError(f"data is a name, a path or a Dataset, not {type(data).__name__}")
    if isinstance(data, str) and data.lower() in _LOADERS:
        return _LOADERS[data.lower()]()
    path = Path(data).expanduser()
    if path.is_file() or (path.suffix and not path.is_dir()):
        return load_npz(path)
    if path.is_dir() or len(path.parts) > 1:
        return load_image_folder(path)
    raise make_unknown_name_error("data set", str(data), _LOADERS)
