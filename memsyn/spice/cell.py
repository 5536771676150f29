"""A cell that is ready to simulate: its card and the definitions from its netlist."""

import copy
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from PySpice.Spice.Netlist import Netlist, SubCircuit

from memsyn.core.cache import compute_code_fingerprint, compute_fingerprint
from memsyn.errors import InputError, SpiceError
from memsyn.spice import dialects
from memsyn.spice.cell_card import CellCard
from memsyn.spice.definitions import Definitions
from memsyn.spice.netlist_files import (
    MODULE_SUFFIXES,
    NetlistFile,
    locate_netlist,
    snapshot_file,
    snapshot_text,
)
from memsyn.spice.ngspice import render_library_blocks
from memsyn.spice.random_draws import Draw, get_copy_name
from memsyn.spice.statements import NetlistReader
from memsyn.spice.verilog_a import ModuleLoader

type Source = str | Path | Netlist
type CellLike = Cell | CellCard | str | Path
DEFAULT_CELL = "pcm-1t1r"
# `Cell.text` holds this node at the card's `supply_volts`.
SUPPLY_NODE = "cell_supply"
# Card keys whose change needs no new parse of the netlist.
_STIMULUS_KEYS = {"set", "reset", "form", "gate", "read", "specs", "time_limit"}


class Cell:
    """A cell card with its parsed netlist. Create one with `load_cell`.

    The netlist files are read once. Copies made by `replace` share that snapshot, so later edits to the files
    change no result.

    Attributes:
        card: The validated cell card.
        definitions: The cell's subcircuit and the definitions that it depends on.
        mode: ngspice's compatibility mode, such as `"psa"`, or None for its native syntax.
        text: The definitions as SPICE text, with the card's parameters applied.
        notes: Warnings about the netlist, such as statements that were ignored.
        modules: The Verilog-A modules that the cell uses.
        uses_uic: Whether a transient starts from initial conditions, and not from an operating point.
        sample: The draw of the netlist's statistics, or None for nominal values.
        position: A description of the array lines in series with the cell, or None if it has none.
    """

    position: str | None = None

    def __init__(
        self, card: CellCard, sources: Sequence[NetlistFile], loader: ModuleLoader, sample: Draw | None = None
    ) -> None:
        if not sources:
            raise InputError(f"cell {card.name} names no netlist")
        self.card = card
        self._sources = sources
        self._loader = loader
        self.sample = sample
        reader = NetlistReader(card.corner, loader)
        statements = [statement for source in sources for statement in reader.read_file(source)]
        sections = ", ".join(sorted(reader.sections)) or "none"
        if card.corner and not reader.corner_used:
            raise SpiceError(f"the netlist has no .lib section {card.corner!r}; its sections: {sections}")
        try:
            self.definitions = Definitions(statements, card.subckt, reader.has_module)
        except SpiceError as error:
            if reader.sections and not card.corner:
                raise SpiceError(f"{error} (`corner` selects a .lib section: {sections})") from None
            raise
        pins = self.definitions.pins
        if len(pins) != len(card.pins):
            raise SpiceError(
                f"subcircuit {self.definitions.name} has {len(pins)} pins ({' '.join(pins)}), "
                f"but the card's `pins` lists {len(card.pins)} ({' '.join(card.pins)})"
            )
        self.definitions.set_parameters(card.parameters)
        detected_mode = dialects.detect_compatibility_mode(self.definitions.statements)
        self.mode = {"auto": detected_mode, "ngspice": None}.get(card.mode, card.mode)
        lines = {dialects.get_module_name(line): line for line in self.definitions.statements}
        self.modules = [reader.load_module(name, line) for name, line in lines.items() if name is not None]
        # An integrating capacitor has no operating point, but `uic` skips Verilog-A's initialisation.
        self.uses_uic = not self.modules if card.start == "auto" else card.start == "uic"
        self.text = self._render_text()
        self.notes = list(dict.fromkeys(reader.notes + self.definitions.notes))
        self.notes += [warning for module in self.modules for warning in module.list_warnings()]

    def __repr__(self) -> str:
        return f"Cell({self.card.name!r}, subckt={self.definitions.name!r})"

    @property
    def fingerprint(self) -> str:
        """A hash of the netlist, the card and memsyn's code, which identifies stored results."""
        # The timeout changes no result, so a run that exceeded it can resume with a larger one.
        settings = self.card.model_dump(mode="json", exclude={"time_limit"})
        options = self.definitions.convergence_options
        return compute_fingerprint(self.text, options, settings, compute_code_fingerprint())

    @property
    def source_names(self) -> list[str]:
        """The paths of the netlist files, as they were given."""
        return [source.name for source in self._sources]

    def draw(self, seed: int, trial: int = 0, instance_count: int = 1) -> Cell:
        """Return a copy in which `agauss` and related calls have been sampled, instead of being nominal.

        Args:
            seed: The seed of the samples.
            trial: The index of the die. Each has its own process variation and mismatch.
            instance_count: The number of cells on the die. They differ by their mismatch alone, and the
                copies of the cell in a deck use them in turn.

        Returns:
            The drawn cell, which is the same in every simulation and in the copies that `replace` makes.
        """
        drawn = copy.copy(self)
        drawn.sample = Draw(seed, trial, instance_count)
        drawn.text = drawn._render_text()
        return drawn

    def get_subcircuit_name(self, index: int = 0) -> str:
        """Return the subcircuit to instantiate in a deck.

        Args:
            index: The index of the copy of the cell in the deck.

        Returns:
            The name, which depends on `index` only if several instances were drawn.
        """
        return get_copy_name(self.definitions.name, index % self.sample.instance_count if self.sample else 0)

    def replace(self, **changes: Any) -> Cell:
        """Return a copy with other settings.

        Args:
            **changes: New values in SI units for card keys, such as `set.volts`, or netlist parameters, such
                as `w`.

        Returns:
            The new cell. This one is unchanged.

        Raises:
            InputError: A key is unknown or unused, or a value is out of range.
            SpiceError: The netlist cannot be used with the new settings.
        """
        card = _apply_changes(self.card, changes)
        if any(key.partition(".")[0] not in _STIMULUS_KEYS for key in changes):
            return Cell(card, self._sources, self._loader, self.sample)
        cell = copy.copy(self)
        cell.card = card
        return cell

    def get_value(self, key: str) -> Any:
        """Return the current value of a setting.

        Args:
            key: A card key, such as `set.volts`, or a netlist parameter, such as `w`.

        Returns:
            The value. A netlist parameter is a float in SI units.

        Raises:
            InputError: `key` is unknown, or the parameter is an expression instead of a number.
        """
        table, _, name = _qualify_key(key).partition(".")
        if table == "parameters":
            return dialects.parse_spice_number(self.definitions.get_parameter(name))
        try:
            return reduce(getattr, key.split("."), self.card)
        except AttributeError:
            raise InputError(f"a cell card has no key {key!r}") from None

    def _render_text(self) -> str:
        text = self.definitions.render_text(self.mode, self.sample, holds_charges=not self.uses_uic)
        if self.card.supply_volts is not None:
            text += f"\nv_cell_supply {SUPPLY_NODE} 0 {self.card.supply_volts!r}"
        return render_library_blocks(module.library for module in self.modules) + text


def load_cell(
    card: str | Path | CellCard = DEFAULT_CELL,
    netlist: Source | Sequence[Source] | None = None,
    subckt: str | None = None,
    *,
    allow_verilog_a: bool = False,
    **changes: Any,
) -> Cell:
    """Load a cell card and parse its netlist. This runs no simulation.

    Args:
        card: A cell card, or its name or path.
        netlist: One or more SPICE, Verilog-A or OSDI files or PySpice subcircuits that replace the card's
            netlist. A built-in card then contributes its pulses, specs and variation, but not its nodes or
            parameters.
        subckt: The name of the cell's subcircuit. The default is the card's, or else the only subcircuit that
            no other instantiates.
        allow_verilog_a: Whether to compile and load Verilog-A models, which run as native code.
        **changes: Values in SI units for card keys, such as `set.volts`, or netlist parameters, such as `w`.

    Returns:
        The cell, for `check_cell`, `characterise_cell`, `sweep_cell` or `Cosim`.

    Raises:
        InputError: The card or a key is unknown, or a value is out of range.
        SpiceError: The netlist is unreadable or unsupported, or its pins do not match the card's.
    """
    cell_card = CellCard.load(card)
    directory = Path.cwd() if isinstance(card, CellCard) else CellCard.locate_file(card).parent
    if netlist is None:
        sources: list[Path | Netlist] = [locate_netlist(name, directory) for name in cell_card.netlist]
    else:
        entries = [netlist] if isinstance(netlist, str | Path | Netlist) else list(netlist)
        sources = [source if isinstance(source, Netlist) else Path(source).expanduser() for source in entries]
        if sources and isinstance(card, str) and card.lower() in CellCard.list_bundled():
            spice_sources = (
                s
                for s in reversed(sources)
                if not (isinstance(s, Path) and s.suffix.lower() in MODULE_SUFFIXES)
            )
            last = next(spice_sources, sources[-1])
            name = (
                last.stem if isinstance(last, Path) else last.name if isinstance(last, SubCircuit) else "cell"
            )
            cell_card = cell_card.replace(subckt=None, state_nodes=(), selector_node=None, parameters={})
            cell_card = cell_card.replace(name=subckt or name, description="")
    snapshots = [
        snapshot_file(item) if isinstance(item, Path) else snapshot_text(str(item), "the PySpice circuit")
        for item in sources
    ]
    loader = ModuleLoader(
        allow_verilog_a is True, (item.parent for item in sources if isinstance(item, Path))
    )
    return Cell(
        _apply_changes(cell_card, changes | ({"subckt": subckt} if subckt else {})), snapshots, loader
    )


def resolve_cell(cell: CellLike) -> Cell:
    """Return `cell` if it is a `Cell`, and otherwise load it as a cell card."""
    return cell if isinstance(cell, Cell) else load_cell(cell)


def _qualify_key(key: str) -> str:
    return key if "." in key or key in CellCard.model_fields else f"parameters.{key}"


def _apply_changes(card: CellCard, changes: dict[str, Any]) -> CellCard:
    if "netlist" in changes:
        raise InputError("the netlist is not a setting; give it as --netlist")
    return card.replace(**{_qualify_key(key): value for key, value in changes.items()})
