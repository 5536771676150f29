"""A cell and its copies use the netlists as they were when it was loaded."""

import pytest
from PySpice.Spice.Netlist import SubCircuit

from memsyn.core.files import get_bundled_directory
from memsyn.errors import SpiceError
from memsyn.experiments import cell_yield
from memsyn.spice.cell import load_cell


def test_saving_a_netlist_during_a_sweep_does_not_change_the_yield(netlist, monkeypatch):
    path = netlist((get_bundled_directory("netlists") / "cell_rram.sub").read_text())
    cell = load_cell("rram-1t1r", path, **{"set.count": 6, "reset.count": 3})
    check_cell = cell_yield.check_cell

    def save_netlist_and_check(copy):
        path.write_text(".subckt cell te g be\nR1 te be 2k\n.ends\n")
        return check_cell(copy)

    monkeypatch.setattr(cell_yield, "check_cell", save_netlist_and_check)
    assert cell_yield.sweep_cell(cell, {"temperature_c": [30]}).pass_fraction == 1


def test_another_corner_uses_the_includes_that_existed_at_load(netlist, monkeypatch, tmp_path):
    corners = ("tt", "ff", "ss")
    library = netlist("".join(f".lib {name}\n.include $KIT/{name}.inc\n.endl\n" for name in corners), "k.lib")
    netlist(".param r=2k", "tt.inc")
    netlist(".include value.inc", "ff.inc")
    value = netlist(".param r=1k", "value.inc")
    monkeypatch.setenv("KIT", str(library.parent))
    monkeypatch.chdir(library.parent)
    cell = load_cell(netlist=netlist(".lib k.lib tt\n.subckt cell te g be\nR1 te be {r}\n.ends").name)

    value.write_text(".param r=5")
    library.unlink()
    netlist(".param r=3k", "ss.inc")
    monkeypatch.delenv("KIT")
    monkeypatch.chdir(tmp_path)
    assert cell.replace(corner="ff").get_value("r") == 1000
    assert cell.replace(corner="ff").replace(corner="tt").get_value("r") == 2000
    with pytest.raises(SpiceError, match=r"ss\.inc: no such file"):
        cell.replace(corner="ss")


def test_a_pyspice_object_is_read_once():
    subcircuit = SubCircuit("cell", "te", "g", "be")
    resistor = subcircuit.R(1, "te", "be", 2000)
    cell = load_cell(netlist=subcircuit)
    resistor.resistance = 1
    assert cell.replace(temperature_c=30).text == cell.text
