"""A cell at the position of an array where the lines reduce its pulses the most."""

import re
from typing import Any

import numpy as np

from memsyn.crossbar.circuit import Circuit
from memsyn.errors import InputError
from memsyn.spice.cell import Cell


class WiredCell(Cell):
    """`cell` with the worst effective resistance of each line of `circuit` inside its subcircuit.

    Raises:
        InputError: `circuit` has resistive lines but no `rows`, so they have no length.
    """

    def __init__(self, cell: Cell, circuit: Circuit) -> None:
        vars(self).update(vars(cell))
        self._circuit = circuit
        self._line_ohms = {
            "top": compute_worst_resistance(circuit, circuit.row_ohms, circuit.driver_ohms),
            "bottom": compute_worst_resistance(circuit, circuit.column_ohms, circuit.sense_ohms),
        }
        self.text = self._render_text()
        resistances = " and ".join(
            f"{ohms:.4g} Ω in the {role} line" for role, ohms in self._line_ohms.items()
        )
        self.position = f"at the worst position of circuit {circuit.name}: {resistances}"

    def replace(self, **changes: Any) -> Cell:
        """Return a copy with other settings, at the same position."""
        return WiredCell(super().replace(**changes), self._circuit)

    def _render_text(self) -> str:
        pins: dict[str, str] = dict(zip(self.card.pins, self.definitions.pins, strict=True))
        resistances = {pins[role]: ohms for role, ohms in self._line_ohms.items() if ohms}

        def insert_resistors(header: re.Match[str]) -> str:
            outer_pins = [
                f"memsyn_line_{pin}" if pin in resistances else pin for pin in self.definitions.pins
            ]
            lines = [
                f"r_memsyn_line_{pin} memsyn_line_{pin} {pin} {ohms!r}" for pin, ohms in resistances.items()
            ]
            return "\n".join([f"{header[1]} {' '.join(outer_pins)}{header[2]}", *lines])

        instance_count = self.sample.instance_count if self.sample else 1
        names = "|".join(re.escape(self.get_subcircuit_name(index)) for index in range(instance_count))
        pin_pattern = "".join(rf"[ \t(),]+{re.escape(pin)}" for pin in self.definitions.pins)
        pattern = rf"(?im)^(\.subckt[ \t]+(?:{names})){pin_pattern}\)?(.*)$"
        text, count = re.subn(pattern, insert_resistors, super()._render_text())
        assert count, "the cell's subcircuit has a header"
        return text


def compute_worst_resistance(circuit: Circuit, segment_ohms: float, terminal_ohms: float) -> float:
    """Return a line's largest drop per cell current, in Ω, when `write_rows` cells draw equal currents."""
    if not (segment_ohms or terminal_ohms):
        return 0.0
    if circuit.rows is None:
        raise InputError(f"circuit {circuit.name} needs `rows`, which sets the length of its lines")
    resistances = terminal_ohms + segment_ohms * np.arange(1, circuit.rows + 1)
    loop_resistance = resistances[0] + resistances[-1] if circuit.write_drivers == 2 else np.inf
    selected = resistances[np.argsort(resistances * (1 - resistances / loop_resistance))]
    selected = np.sort(selected[-(circuit.write_rows or circuit.rows) :])
    nearer_totals = np.cumsum(selected) - selected
    drops = nearer_totals + selected * (np.arange(len(selected), 0, -1) - selected.sum() / loop_resistance)
    return float(drops.max())
