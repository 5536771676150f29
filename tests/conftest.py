import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from platformdirs import user_cache_path

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Compiled kernels are keyed by their source, so they can outlive the tests' temporary MEMSYN_CACHE.
os.environ.setdefault("NUMBA_CACHE_DIR", str(user_cache_path("memsyn") / "compiled"))

# The tests run in one process per core, where torch's own threads would only contend.
os.environ.setdefault("OMP_NUM_THREADS", "1")

REAL_DATA = os.environ.get("MEMSYN_DATA") and Path(os.environ["MEMSYN_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Use temporary cache and data directories, and disable downloads."""

    def raise_offline_error(*arguments, **options):
        raise OSError("tests are offline")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEMSYN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MEMSYN_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setattr("urllib.request.urlopen", raise_offline_error)
        yield


@pytest.fixture
def real_data(monkeypatch):
    """real_data("MNIST") returns that directory under $MEMSYN_DATA, or skips the test if it is absent."""

    def get_data_path(name):
        if not REAL_DATA or not (REAL_DATA / name).exists():
            pytest.skip(f"{name} is not under $MEMSYN_DATA")
        monkeypatch.setenv("MEMSYN_DATA", str(REAL_DATA))
        return REAL_DATA / name

    return get_data_path


@pytest.fixture
def use_torch_path(monkeypatch):
    """Calling it makes crossbars run the code that a GPU runs, on the CPU."""
    return lambda: monkeypatch.setattr("memsyn.crossbar.backend.KERNEL_DEVICE_TYPES", set())


@pytest.fixture
def short_hybrid_training(monkeypatch):
    """Every hybrid design trains for ten steps, with few filters and strokes."""
    from memsyn.networks.hybrid.designs import DESIGNS

    for name, design in DESIGNS.items():
        overrides = {"wide": {"filters": 16}, "paper": {"strokes": 10}}.get(name, {})
        training = design.training.replace(steps=10, **overrides)
        monkeypatch.setitem(DESIGNS, name, design._replace(training=training))


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run a memsyn command in this process, and return its status, out and err."""
    from memsyn.cli.main import main

    def run_command(*arguments):
        argv = [str(argument) for argument in arguments]
        monkeypatch.setattr(sys, "argv", ["memsyn", *argv])
        with pytest.raises(SystemExit) as exit_info:
            main(argv)
        captured = capsys.readouterr()
        return SimpleNamespace(status=exit_info.value.code, out=captured.out, err=captured.err)

    return run_command
