"""A fault of the environment exits with 2 and is never a cell's result."""

import errno
import os
import shutil
import subprocess
import tempfile
import threading

import pytest

from memsyn import MemsynError
from memsyn.experiments import cell_yield
from memsyn.spice.ngspice import find_ngspice
from memsyn.spice.session import Session

SWEEP = "cell check rram-1t1r --set set.count=2 --set reset.count=1 --sweep temperature_c=27,30"
DECK = "divider\nV1 a 0 1\nR1 a 0 1\n.end\n"
# Shell commands that stand in for ngspice, and a part of the expected message.
FAULTS = {
    "write fails": ('trap "" XFSZ; ulimit -f 2; exec "$NGSPICE" "$@"', "space"),
    "input copy fails": ('trap "" XFSZ; ulimit -f 0; exec "$NGSPICE" "$@"', "/tmp"),
    "file size limit": ('ulimit -f 2; exec "$NGSPICE" "$@"', "killed by signal"),
    "truncated output": ('"$NGSPICE" "$@"; head -c 2000 out.raw >part; mv part out.raw', "truncated"),
    "directory removed": ('"$NGSPICE" "$@"; rm -r "$PWD"', "was removed"),
    "killed": ("kill -KILL $$", "killed by signal 9"),
    "program missing": ('exec "$NGSPICE-absent"', "cannot start ngspice"),
    "out of memory": ('echo "malloc: Internal Error: can\'t allocate 8 bytes."; exit 1', "memory"),
}


@pytest.fixture
def run_sweep_with_fault(cli, monkeypatch, tmp_path):
    """Starts the fault after the nominal cell's cycle, when an error could be taken for a failed cell."""

    def run_sweep(start_fault):
        measure_cycle = cell_yield.measure_cycle

        def measure_then_start_fault(cell):
            measure_cycle(cell)
            start_fault()

        monkeypatch.setattr(cell_yield, "measure_cycle", measure_then_start_fault)
        result = cli(*SWEEP.split(), "--out", tmp_path / "out")
        assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
        assert not any((tmp_path / "out").iterdir())
        return result.err

    return run_sweep


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_ngspice_process_is_not_a_failed_cell(
    run_sweep_with_fault, monkeypatch, tmp_path, fault
):
    commands, expected = FAULTS[fault]
    wrapper = tmp_path / "ngspice"
    wrapper.write_text(f'#!/bin/sh\nNGSPICE="{find_ngspice()}"\n[ "$1" = -v ] && exit\n{commands}\n')
    wrapper.chmod(0o755)
    assert expected in run_sweep_with_fault(lambda: monkeypatch.setenv("MEMSYN_NGSPICE", str(wrapper)))


def test_a_missing_program_is_not_a_failed_cell(run_sweep_with_fault, monkeypatch, tmp_path):
    error = run_sweep_with_fault(lambda: monkeypatch.setenv("MEMSYN_NGSPICE", str(tmp_path / "absent")))
    assert "not a program" in error


def test_a_missing_temporary_directory_is_not_a_failed_cell(run_sweep_with_fault, monkeypatch, tmp_path):
    error = run_sweep_with_fault(lambda: monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent")))
    assert "temporary directory" in error


@pytest.mark.parametrize(
    ("owner", "name", "error", "expected"),
    [
        (subprocess, "Popen", OSError(errno.EAGAIN, os.strerror(errno.EAGAIN)), "unavailable"),
        (subprocess, "Popen", MemoryError(), "out of memory"),
        (threading.Thread, "start", RuntimeError("can't start new thread"), "new thread"),
    ],
)
def test_an_exhausted_resource_is_not_a_failed_cell(
    run_sweep_with_fault, monkeypatch, owner, name, error, expected
):
    def raise_error(*arguments, **options):
        raise error

    assert expected in run_sweep_with_fault(lambda: monkeypatch.setattr(owner, name, raise_error))


@pytest.mark.parametrize("expected", ["killed by signal 9", "temporary directory"])
def test_a_session_reports_a_fault_and_releases_its_resources(children, monkeypatch, tmp_path, expected):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    descriptor_count = len(os.listdir("/dev/fd"))  # noqa: PTH208
    session = Session(DECK, None, time_limit=30)
    if "killed" in expected:
        children[0].kill()
    else:
        shutil.rmtree(next(tmp_path.iterdir()))
    with pytest.raises(MemsynError, match=expected):
        session.run_transient([], "tran 1n 1u", 1e-6)
    session.close()
    assert children[0].returncode is not None and not any(tmp_path.iterdir())
    assert len(os.listdir("/dev/fd")) <= descriptor_count  # noqa: PTH208
