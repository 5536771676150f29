import json

import pytest

import memsyn

# The input pin is the membrane: 2 pF to 0.6 V, with a constant leak.
NETLIST = """.subckt own vdd spike node gnd_pin c=2p leak=30n mismatch_switch=0
Cnode node gnd_pin {c*(1 + mismatch_switch*agauss(0, 0.02, 1))}
Bleak node gnd_pin i={leak}*tanh(v(node)/0.005)
Sfire vdd decision node gnd_pin trigger
Rdecision decision gnd_pin 1k
Rspike decision spike 100
Cspike spike gnd_pin 10p
Mreset node spike gnd_pin gnd_pin reset w=20u l=0.5u
.model trigger sw vt=0.35 vh=0.25 ron=1 roff=1e12
.model reset nmos level=1 vto=0.5 kp=200u
.ends
"""
OPTIONS = "--pins supply,output,input,ground --set supply_volts=1.8 --set copies=12 --set amperes=1u"


@pytest.fixture
def netlist(tmp_path):
    (tmp_path / "own.sub").write_text(NETLIST)
    return tmp_path / "own.sub"


def test_the_default_card_is_the_bundled_netlists_and_recovers_its_parameters():
    default, measured = memsyn.load_neuron(), memsyn.characterise_neuron(copies=30)
    expected = {
        "gain_mismatch": 0.012,
        "threshold_mismatch": 0.012,
        "threshold_noise": 3e-3 * 2**0.5,  # the threshold's, and the reset level's
        "noise_amperes": 15e-9 / 2**0.5,  # two samples per period
        "leak_amperes": 0.5e-9 / 0.1,
        "inhibition_seconds": 1.5e-9,  # the output reaches the reset transistor's turn-on voltage
        "integration_seconds": 1e-12 / (0.1 * 10e-6),
    }
    for card in (default, measured):
        assert card.model_dump(include=set(expected)) == pytest.approx(expected, rel=0.35, abs=0)
        assert all(card.sources[key].startswith("ngspice") for key in expected)


def test_a_designers_subcircuit_keeps_the_default_for_what_it_does_not_model(cli, netlist, tmp_path):
    arguments = "neuron", "characterise", "--netlist", netlist, *OPTIONS.split(), "--out", tmp_path / "a.toml"
    result = cli(*arguments, "--set", "c=4p", "--json")
    assert result.status == 0, result.err
    card, default = memsyn.load_neuron(json.loads(result.out)["out"]), memsyn.load_neuron()
    assert card.integration_seconds == pytest.approx(4e-12 * 0.6 / (1e-6 - 30e-9), rel=0.05)
    assert card.leak_amperes == pytest.approx(30e-9, rel=0.15)
    assert (card.gain_mismatch, card.noise_amperes) == (default.gain_mismatch, default.noise_amperes)
    assumed = {key for key, source in card.sources.items() if source.startswith("assumed")}
    assert set(card.sources) - assumed == {"integration_seconds", "leak_amperes"}
    assert cli(*arguments).status == 2 and memsyn.load_neuron(tmp_path / "a.toml") == card


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "has 4 pins"),
        ("--pins supply,output,input,ground", "supply_volts"),
        (f"{OPTIONS} --set leak=2u", "does not fire"),
        (f"{OPTIONS} --set membrane=absent", "no such node"),
        (f"{OPTIONS} --set width=1u", "width"),
    ],
)
def test_bad_input_is_refused_and_writes_no_card(options, message, cli, netlist, tmp_path):
    result = cli(
        "neuron", "characterise", "--netlist", netlist, *options.split(), "--out", tmp_path / "a.toml"
    )
    assert result.status == 2 and message in result.err and not (tmp_path / "a.toml").exists()


def test_an_ngspice_error_names_the_line_of_the_netlist(netlist):
    netlist.write_text(NETLIST.replace("{c*", "{c*area*"))
    with pytest.raises(memsyn.SpiceError, match=r"own.sub, line 2: undefined parameter .*'area'"):
        memsyn.characterise_neuron(netlist, pins=["supply", "output", "input", "ground"], supply_volts=1.8)
