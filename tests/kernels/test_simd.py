"""Both register widths, on any CPU. The width is fixed on import, hence the subprocesses."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS_DIRECTORY = Path(__file__).parents[1]
# LLVM splits a 16-lane vector over narrower registers, so only memsyn's choice of width is overridden.
SCRIPT = """
from memsyn.kernels import jit
jit.HAS_AVX512 = {lane_count} == 16
from kernels import numpy_checks
numpy_checks.run_checks({lane_count})
"""


@pytest.mark.parametrize("lane_count", [8, 16])
def test_the_vector_kernels_equal_numpy(lane_count):
    search_path = os.pathsep.join([str(TESTS_DIRECTORY), *sys.path])
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(lane_count=lane_count)],
        env=os.environ | {"PYTHONPATH": search_path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
