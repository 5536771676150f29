"""Parsing of users' netlists. Most cells here are resistors, whose conductance is known exactly."""

import json

import pytest
from hypothesis import given, strategies as st
from PySpice.Spice.Netlist import SubCircuit

from memsyn.errors import MemsynError, SpiceError
from memsyn.spice.bench import PulseProgram, run_program
from memsyn.spice.cell import load_cell
from memsyn.spice.definitions import Definitions
from memsyn.spice.dialects import parse_spice_number
from memsyn.spice.netlist_files import snapshot_text
from memsyn.spice.ngspice import find_ngspice, simulate
from memsyn.spice.statements import NetlistReader


def make_cell_netlist(body):
    return f".subckt cell te g be\n{body}\n.ends\n"


def measure_resistance(source, **changes):
    cell = load_cell(netlist=source, **changes)
    program = PulseProgram(cell.card)
    program.select_copies()
    program.add_read()
    return 1 / run_program(cell, program).conductances[0, 0]


CORNERS = (
    ".lib tt\n.param r=2k\n.endl\n.LIB FF\n.param r=1k\n.ENDL FF\n.lib both\n.lib corners.lib tt\n.endl\n"
)
SYNTAX_VARIANTS = {
    "whole deck": "Resistor deck\n"
    + make_cell_netlist("R1 te be 2k")
    + "V1 a 0 1\nX1 a 0 0 cell\n.tran 1n 1u\n.end\njunk",
    "case and CRLF": ".SUBCKT Cell TE G BE\r\nR1 te Be 2K\r\n.ENDS CELL\r\n",
    "BOM and bare CR": "\ufeff" + make_cell_netlist("R1 te be 2k").replace("\n", "\r"),
    "Latin-1 comment": ("* 5 µm\n" + make_cell_netlist("R1 te be 2k ; ±1%")).encode("latin-1"),
    "continuations": make_cell_netlist("R1 te\n* between\n\n  + be \\\\\n 2k $ ohms"),
    "params": ".subckt cell te g be PARAMS: a = 1k, b={2*a}\nR1 te be {b}\n.ends",
    "include": ".include 'sub directory/r.inc' ; the value\n" + make_cell_netlist("R1 te be {r}"),
    "include twice": '.inc "sub directory\\cell.inc"\n.lib "sub directory/cell.inc"\n',
    "library": ".lib 'corners.lib' both\n" + make_cell_netlist("R1 te be {r}"),
    "pspice if and stp": make_cell_netlist("G1 te be value={if(v(te)>-1, v(te,be)/2k, 0)*stp(v(te)+1)}"),
    "a name that PSpice reserves": ".param vt=2k\n"
    + make_cell_netlist("G1 te be value={if(1>0, v(te,be)/vt, 0)}"),
    "hspice": ".macro cell te g be\nR0 n gnd! 1\nB0 0 n I=1\nG1 te be cur='v(te,be)*v(n)/2k'\n.eom",
    "gnd in PSpice mode": make_cell_netlist(
        "R0 n gnd 1\nB0 gnd n I=1\nG1 te be value={if(1>0, v(te,be)*v(n,gnd)/2k, 0)}"
    ),
    "global supply to gnd": ".global vdd\nVdd vdd GND 2\n"
    + make_cell_netlist("B1 te be I=v(te,be)*v(vdd)/4k"),
    "boltz": make_cell_netlist("B1 te be I=v(te,be)*boltz/1.380649e-23/2k"),
    "function": ".func twice(x) {2*x}\n" + make_cell_netlist("R1 te be {twice(1k)}"),
    "poly": make_cell_netlist("G1 te be poly(1) te be 0 0.5m"),
    "nested": make_cell_netlist(".subckt half a b\nR1 a b 1k\n.ends\nX1 te m half\nX2 m be half"),
    "conditional": ".param big=1\n"
    + make_cell_netlist(".if (big == 1)\nR1 te be 2k\n.else\nR1 te be 1\n.endif"),
    "global supply": ".global vdd\nVdd vdd 0 2\n" + make_cell_netlist("B1 te be I=v(te,be)*v(vdd)/4k"),
    "unused faults": ".model m d_cosim\n.param bad={nothing}\n" + make_cell_netlist("R1 te be 2k"),
}


@pytest.mark.parametrize("variant", SYNTAX_VARIANTS)
def test_each_syntax_variant_gives_the_same_resistance(netlist, variant):
    netlist(".include ../value.inc", "sub directory/r.inc")
    netlist(".param r=2k", "value.inc")
    netlist(make_cell_netlist("R1 te be 2k"), "sub directory/cell.inc")
    netlist(CORNERS, "corners.lib")
    assert measure_resistance(netlist(SYNTAX_VARIANTS[variant])) == pytest.approx(2000, rel=1e-4)


def test_the_compatibility_mode_is_reported(netlist):
    assert load_cell(netlist=netlist(SYNTAX_VARIANTS["pspice if and stp"])).mode == "psa"
    assert load_cell(netlist=netlist(SYNTAX_VARIANTS["hspice"])).mode is None


def test_corners_parameters_and_temperature_reach_ngspice(netlist):
    library = netlist(CORNERS, "corners.lib")
    path = netlist(".lib corners.lib tt\n.subckt cell te g be n=1 spare=0\nR1 te be {n*r} tc1=0.01\n.ends")
    assert measure_resistance(path, corner="ff") == pytest.approx(1000)
    assert measure_resistance(path, N=3, r=500) == pytest.approx(1500)
    assert measure_resistance(path, temperature_c=77) == pytest.approx(3000)
    assert measure_resistance(
        [library, netlist(make_cell_netlist("R1 te be {r}"), "bare.sp")], corner="ff"
    ) == pytest.approx(1000)
    for changes, cause in [
        ({"corner": "ss"}, "no .lib section"),
        ({"spare": 1}, "never"),
        ({"m": 1}, "unknown"),
    ]:
        with pytest.raises(MemsynError, match=cause):
            load_cell(netlist=path, **changes)


def test_a_parameter_that_an_instance_overrides_is_rejected():
    assert load_cell(k0=2e6).get_value("k0") == 2e6
    with pytest.raises(MemsynError, match="fixes vt"):
        subcircuit = SubCircuit("cell", "te", "g", "be")
        subcircuit.raw_spice = ".include selector.sub"
        subcircuit.X(1, "selector", "te", "g", "be", vt=0.4)
        load_cell(netlist=[subcircuit], vt=0.3)


def test_a_pyspice_subcircuit_with_a_state_pin():
    subcircuit = SubCircuit("element", "plus", "minus", "state")
    subcircuit.R(1, "plus", "minus", 2000)
    subcircuit.V(1, "state", subcircuit.gnd, 1)
    assert measure_resistance(
        subcircuit, pins=["top", "bottom", "open"], state_nodes=["state"]
    ) == pytest.approx(2000)


@pytest.mark.parametrize(
    "element",
    [
        "B1 te be I=v(te,be)/(5k-{p+q})",
        "B1 te be I={p+q}*v(te,be)/6meg",
        "B1 te be I=v(te,be)/(5k - 'p+q')",
        "B1 te be I={v(te,be)*1.5/{p+q}}",
        "G1 te be value={v(te,be)/(5k-{p+q})}",
        ".param gam=0\n.param pick(x)='gam==0 ? 2k : x'\nG1 te be cur='v(te,be)/pick(v(te))'",
    ],
)
def test_expressions_that_ngspice_misreads_are_grouped(netlist, element):
    path = netlist(".param p=1k q=2k\n" + make_cell_netlist(element))
    assert measure_resistance(path) == pytest.approx(2000, rel=1e-4)


FAULTS = {
    "missing subcircuit": (
        make_cell_netlist("X1 te be absent"),
        "line 2: subcircuit 'absent' is not defined",
    ),
    "pin count": (".subckt cell a b\nR1 a b 1\n.ends", "has 2 pins"),
    "inner pin count": (".include pcm.sub\n" + make_cell_netlist("X1 te g be pcm"), "line 3: pcm has 2 pins"),
    "undefined parameter": (
        make_cell_netlist("R1 te be {nowhere}"),
        "line 2: undefined parameter or function 'nowhere'",
    ),
    "undefined in a source": (make_cell_netlist("B1 te be I=nowhere*v(te)"), "nowhere"),
    "missing model": (make_cell_netlist("M1 te g be 0 absent"), "absent"),
    "self-including": ("* a\n.include cell.sp", "line 2: cell.sp includes itself"),
    "self-containing": (make_cell_netlist("X1 te g be cell"), "contains itself"),
    "missing include": (".include gone.sp", "line 1: cannot read"),
    "no end": (".subckt cell a b c\nR1 a b 1", "line 1: .subckt has no .ends"),
    "empty": ("", "no subcircuit"),
    "UTF-16": (make_cell_netlist("R1 te be 1").encode("utf-16"), "UTF-16"),
    "SDT": (make_cell_netlist("E1 x 0 value={SDT(v(te))}"), "line 2: ngspice has no SDT"),
    "Verilog-A": ('* a\n.hdl "rram.va"', "line 2: .hdl loads Verilog-A"),
    "parenthesis": (make_cell_netlist("R1 te be 1k\nB1 te be I=(1+v(te)"), "line 3: a ')' is missing"),
    "syntax": (
        "*\n*\n.include pcm.sub\n" + make_cell_netlist("X1 te be pcm\nB1 te be I=v(te)*/2"),
        "line 6: ngspice",
    ),
    "code model": (make_cell_netlist("A1 te be m"), "line 2: the element 'a1'"),
    "not converging": (
        make_cell_netlist("R1 te be 1k\nB1 x 0 V=v(te)>0.5 ? (v(x)>0.5 ? 0 : 1) : 0"),
        "too small",
    ),
    "endless": (make_cell_netlist("R1 te be 1k\nV1 x 0 pulse(0 1 0 1p 1p 1p 4p)"), "time limit of 0.5 s"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gives_status_2_and_its_cause(cli, netlist, children, fault):
    text, cause = FAULTS[fault]
    limit = ["--set", "time_limit=0.5"] if fault == "endless" else []
    result = cli("cell", "check", "--netlist", netlist(text), "--subckt", "cell", *limit)
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
    assert all(child.returncode is not None for child in children)


def test_no_shell_line_is_run(cli, netlist, tmp_path, monkeypatch):
    marker = tmp_path / "marker"
    shell = f"shell touch {marker}"
    netlist(f".control\n{shell}\n.endc\n*# {shell}\n", "inner.sp")
    directory = netlist(shell + "\n", ".spiceinit").parent
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(directory))
    monkeypatch.setenv("SPICE_USERINIT_DIR", str(directory))
    body = f"R1 te be 2k\n  .CONTROL\npre_{shell}\n.ENDC\n*#{shell}"
    path = netlist(
        f"*ng_script\n{shell}\n.include inner.sp\n.option x=`touch {marker}`\n{make_cell_netlist(body)}"
    )
    result = cli("cell", "check", "--netlist", path, "--json")
    assert result.status == 1 and "plain resistor" in json.loads(result.out)["cause"]
    assert "ignored a .control block" in result.err and "ignored a *# command" in result.err

    injection = f"1\n.control\n{shell}\n.endc"
    for option in ("w={}", "{}=1", "corner={}", "state_nodes={}", "selector_node={}", "mode={}"):
        assert cli("cell", "check", "--set", option.format(injection)).status == 2
    assert cli("cell", "check", "--subckt", injection).status == 2
    for body in (f"C`touch {marker}` te be 1p", f"R1 te be {{`touch {marker}`}}"):
        assert cli("cell", "check", "--netlist", netlist(make_cell_netlist(body))).status == 2
    with pytest.raises(SpiceError, match="no command"):
        simulate(f"deck\nR1 a 0 1\n.op\n *# {shell}\n.end\n")
    assert not marker.exists()


FRAGMENTS = [
    ".control",
    ".endc",
    "*#",
    "+",
    "shell x",
    "\\\\",
    ";",
    "\n",
    "\n",
    "\r",
    "\f",
    " ",
    "R2 te be 1",
    ".ends",
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_no_rendered_line_starts_with_a_command(text):
    source = snapshot_text(make_cell_netlist(f"R1 te be 1\n{text}"), "text")
    try:
        rendered = Definitions(NetlistReader(None).read_file(source), "cell").render_text(None)
    except SpiceError:
        return
    assert not any(line.startswith((".control", "*", "+")) for line in rendered.splitlines())


@pytest.mark.parametrize("text", ["1.5u", "10MEG", "3m", "2e-3k", ".5f", "1.5um", "10ns", "2V", "3kohm"])
def test_number_suffixes_match_ngspice(text):
    voltage = simulate(f"number\nV1 a 0 {text}\nR1 a 0 1\n.op\n.end\n")["v(a)"][0]
    assert parse_spice_number(text) == pytest.approx(voltage, rel=1e-12, abs=0)


def test_a_partial_run_a_crash_and_a_missing_program_are_errors(tmp_path, monkeypatch, cli):
    with pytest.raises(SpiceError, match="stopped at 1e-06 s of 2e-06 s"):
        simulate("short\nV1 a 0 1\nR1 a 0 1\n.tran 1n 1u\n.end\n", end=2e-6)
    crashing_program = tmp_path / "crashing"
    crashing_program.write_text("#!/bin/sh\necho Error: internal failure\nkill -SEGV $$\n")
    crashing_program.chmod(0o755)
    monkeypatch.setenv("MEMSYN_NGSPICE", str(crashing_program))
    assert "crashed with signal 11: Error: internal failure" in cli("cell", "check").err
    monkeypatch.delenv("MEMSYN_NGSPICE")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.prefix", str(tmp_path))
    result = cli("cell", "check")
    assert result.status == 2 and "apt install ngspice" in result.err


def test_the_python_environments_ngspice_precedes_the_path(tmp_path, monkeypatch):
    for name in ("venv", "system"):
        (tmp_path / name / "bin").mkdir(parents=True)
        (tmp_path / name / "bin/ngspice").touch(0o755)
    monkeypatch.delenv("MEMSYN_NGSPICE", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "system/bin"))
    monkeypatch.setattr("sys.prefix", str(tmp_path / "venv"))
    assert find_ngspice() == str(tmp_path / "venv/bin/ngspice")
