"""The top-level names are importable, documented and visible to a type checker."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import memsyn

ROOT = Path(__file__).parents[1]
# Analysing the large libraries would take most of a minute, and the script does not depend on their types.
MYPY_CONFIG = """\
[mypy]
follow_imports = silent
incremental = false
[mypy-torch.*,torchvision.*,numba.*,matplotlib.*,distributed.*,rich.*]
follow_imports = skip
follow_imports_for_stubs = true
"""
USER_SCRIPT = """\
import memsyn

version: str = memsyn.__version__
results: memsyn.Results = memsyn.sweep(memsyn.HybridExperiment(neurons=20), "mnist", {"sigma": [0]}, trials=3)
memsyn.ContinualExperiment(consolidate=True, hidden="300x300", update="verified")
memsyn.swep(1)  # attr-defined
memsyn.load_device(3)  # arg-type
memsyn.sweep(memsyn.HybridExperiment(), "mnist", trials="3")  # arg-type
memsyn.HybridExperiment(neuron=3)  # call-arg
memsyn.HybridExperiment(neurons="x")  # arg-type
results.sumary()  # attr-defined
"""


def list_public_members(value):
    members = vars(value).items() if inspect.isclass(value) else ()
    return [
        member
        for name, member in members
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property))
    ]


@pytest.mark.parametrize("name", memsyn.__all__)
def test_every_public_name_is_documented_and_listed_for_completion(name):
    value = getattr(memsyn, name)
    assert name in dir(memsyn)
    assert f"::: memsyn.{name}\n" in (ROOT / "docs/api.md").read_text()
    assert value.__doc__
    assert [member for member in list_public_members(value) if not inspect.getdoc(member)] == []
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters
        assert [name for name in parameters if not re.search(rf"\b{name}\b", value.__doc__)] == []


def test_mypy_rejects_exactly_the_mistakes_in_a_users_script(tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    (tmp_path / "mypy.ini").write_text(MYPY_CONFIG)
    command = [sys.executable, "-m", "mypy", f"--config-file={tmp_path / 'mypy.ini'}", tmp_path / "script.py"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    actual = re.findall(r"script\.py:(\d+): error: .*\[([a-z-]+)\]$", checked.stdout, re.MULTILINE)
    lines = enumerate(USER_SCRIPT.splitlines(), start=1)
    assert actual == [(str(number), line.split("# ")[1]) for number, line in lines if "# " in line], checked
