import inspect

import numpy as np
import pandas as pd
import pytest

from memsyn import fit_device, load_circuit, load_device
from memsyn.core.cards import Parameters
from memsyn.crossbar.circuit import Circuit
from memsyn.devices.device import Device
from memsyn.errors import InputError
from memsyn.spice.cell_card import CellCard


class Inner(Parameters):
    count: int


class Outer(Parameters):
    inner: Inner


@pytest.mark.parametrize(
    ("inner", "message"), [({}, "^inner.count is missing$"), ({"count": "x"}, "^inner.count = 'x': must be")]
)
def test_errors_in_nested_tables_name_the_dotted_key(inner, message):
    """Fails if pydantic stops honouring its private `__pydantic_base_init__` flag."""
    with pytest.raises(InputError, match=message):
        Outer(inner=inner)


def test_constructor_signature_lists_the_fields():
    Device.model_rebuild()  # `defer_build` postpones the signature until first use
    assert {"name", "g_max", "levels"} <= inspect.signature(Device).parameters.keys()


@pytest.mark.parametrize("card_type", [Device, Circuit, CellCard])
def test_every_bundled_card_has_a_one_line_repr(card_type):
    cards = [card_type.load(name) for name in card_type.list_bundled()]
    assert cards
    for card in cards:
        text = repr(card)
        assert text == str(card) and text.startswith(f"<{card.kind} card {card.name!r}")
        assert len(text) < 160 and "\n" not in text


def test_repr_shows_non_default_numbers_and_omits_the_pulse_table():
    assert repr(load_device("pcm", sigma=0.02)) == "<device card 'pcm', g_max=2.5e-05, levels=10, sigma=0.02>"
    assert repr(load_circuit("tile-128")).endswith(", ...>")
    assert "set.volts=" in repr(CellCard.load("pcm-1t1r"))


def test_repr_of_a_fit_omits_the_measurements():
    fit = fit_device(pd.DataFrame({"level": range(50), "G (uS)": np.arange(1, 51)}))
    assert repr(fit).startswith("Fit(device=<device card 'fitted', g_min=1e-06, g_max=5e-05>, not_measured=")
    assert len(repr(fit)) < 200
