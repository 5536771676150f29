"""A cell's characterisation, with its output file."""

from pathlib import Path

from memsyn.core.files import write_text
from memsyn.devices.device import Device
from memsyn.experiments.outputs import prepare_directory
from memsyn.spice.cell import Cell
from memsyn.spice.characterise import characterise_cell
from memsyn.spice.levels import LevelControl


def write_characterised_card(
    cell: Cell, levels: int, program_by: LevelControl, seed: int, out: Path, overwrite: bool
) -> tuple[Path, Device]:
    """Characterise `cell` into the device card `out`, and return its path and the card."""
    path = prepare_directory(out.parent, [out.name], overwrite) / out.name
    device = characterise_cell(cell, levels, program_by=program_by, seed=seed)
    # Results identify a card by its name, and variants of one cell would all have the cell's.
    device = device.replace(name=path.stem)
    write_text(path, device.to_toml())
    return path, device
