"""The kernel cache and numba's private API. numba reads its settings on import, hence the subprocesses."""

import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.extending import is_jitted

import memsyn
from memsyn.core.files import PACKAGE_DIRECTORY
from memsyn.kernels import jit
from memsyn.kernels.lanes import LANES, load
from memsyn.kernels.simd import store

KERNEL = """
from memsyn.kernels.jit import HAS_AVX512, compiled

@compiled
def increment(number):
    return number + 1

print(HAS_AVX512, increment.stats.cache_path)
"""


def run_python(directory, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    # A home below a file is unwritable even for root.
    environment |= {"HOME": f"{os.devnull}/home", "XDG_CACHE_HOME": f"{os.devnull}/cache"} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def test_each_cpu_type_has_its_own_directory_under_memsyn_cache(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    cache = tmp_path / "cache"
    generic, avx512 = (
        run_python(tmp_path, "kernel.py", MEMSYN_CACHE=str(cache), **cpu).stdout.strip().split(maxsplit=1)
        for cpu in ({"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": "+avx512f"})
    )
    assert (generic[0], avx512[0]) == ("False", "True")
    assert generic[1] != avx512[1]
    assert generic[1].startswith(str(cache)) and avx512[1].startswith(str(cache))


def test_an_unwritable_cache_exits_2_in_one_line(tmp_path):
    result = run_python(
        tmp_path, "-m", "memsyn", "array", "--random", "2x2", MEMSYN_CACHE=f"{os.devnull}/cache"
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1) and "MEMSYN_CACHE" in result.stderr


def test_editing_any_file_with_kernels_changes_the_cache_key(monkeypatch):
    names = [module.name for module in pkgutil.walk_packages(memsyn.__path__, "memsyn.")]
    modules = [import_module(name) for name in names if name != "memsyn.__main__"]
    kernels = [value for module in modules for value in vars(module).values() if is_jitted(value)]
    paths = {Path(kernel.py_func.__code__.co_filename) for kernel in kernels}
    assert {path.parent.name for path in paths} >= {"kernels", "crossbar", "ir_drop", "hybrid"}
    read_bytes, directory = Path.read_bytes, Path(jit.__file__).parent

    def is_invalidated(path, edited):
        monkeypatch.setattr(Path, "read_bytes", read_bytes)
        original_key = jit.compute_kernel_fingerprint(path)
        monkeypatch.setattr(Path, "read_bytes", lambda path: read_bytes(path) + b"#" * (path == edited))
        return jit.compute_kernel_fingerprint(path) != original_key

    for module in modules:
        callees = {
            Path(value.py_func.__code__.co_filename) for value in vars(module).values() if is_jitted(value)
        }
        if (path := Path(module.__file__)) in callees:
            assert [callee for callee in callees if not is_invalidated(path, callee)] == []
    assert is_invalidated(directory / "emstdp.py", directory / "emstdp_phases.py")
    assert is_invalidated(directory / "power_law.py", directory / "simd.py")
    assert not is_invalidated(directory / "power_law.py", directory / "emstdp.py")
    assert not is_invalidated(directory / "power_law.py", PACKAGE_DIRECTORY / "errors.py")


def test_only_the_jit_module_uses_private_numba_api():
    private_api = re.compile(r"numba\.(core|config|np|cpython)\b|\b_nrt\b|\bcgutils\b|\bcontext\.make_array")
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if private_api.search(path.read_text())]
    assert paths == [PACKAGE_DIRECTORY / "kernels" / "jit.py"]


def test_numba_honours_the_temporary_cache_directory():
    configured = numba.config.CACHE_DIR
    kernel = jit.compiled(lambda: 1)
    assert Path(kernel.stats.cache_path).parent.name.startswith(
        jit.compute_kernel_fingerprint(Path(__file__))
    )
    assert configured == numba.config.CACHE_DIR


@pytest.mark.parametrize("decorator", [jit.inlined, jit.subroutine_no_alloc, jit.compiled_no_alloc])
def test_numba_honours_the_nrt_option(decorator):
    def allocate_list(value):
        return [value]

    kernel = decorator(allocate_list)
    with pytest.raises(Exception, match="NRT required but not enabled"):
        numba.njit(lambda value: len(kernel(value)))(1)


def test_intrinsics_get_the_data_pointer_of_an_array_view():
    source, destination = np.arange(3 * LANES, dtype=np.float32), np.zeros(LANES, np.float32)
    numba.njit(lambda source, out: store(out, 0, load(source, 2)))(source[5:], destination)
    np.testing.assert_array_equal(destination, source[7 : 7 + LANES])
