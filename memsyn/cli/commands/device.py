"""`memsyn device list` and `memsyn device show`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from memsyn.cli.groups import device as group
from memsyn.cli.options import AsJson, CardSettings, Overwrite
from memsyn.cli.values import parse_settings
from memsyn.errors import InputError


@group.command("list")
def list_devices(as_json: AsJson = False) -> None:
    """List the bundled device cards."""
    from memsyn.devices.device import Device
    from memsyn.report.device_text import format_device_list

    cards = [Device.load(name) for name in Device.list_bundled()]
    if as_json:
        keys = {"name", "description", "g_min", "g_max", "levels"}
        print(json.dumps({"devices": [card.model_dump(include=keys) for card in cards]}))
    else:
        print(format_device_list(cards))


@group.command("show")
def show_device(
    card: Annotated[str, Argument(help="A card's name or path.")],
    levels: Annotated[str | None, Option(help="A count of equally spaced levels, or 'continuous'.")] = None,
    sigma: Annotated[float | None, Option(help="Standard deviation as a fraction of g_max.")] = None,
    spread: Annotated[float | None, Option(help="Multiplies the card's own variation.")] = None,
    time: Annotated[float, Option(help="Seconds since the first read.")] = 0.0,
    settings: CardSettings = None,
    out: Annotated[Path | None, Option(help="Plot the levels to a .png, .pdf or directory.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Show the statistics of a card's levels, from reads of simulated cells."""
    from memsyn.devices.device import load_device
    from memsyn.experiments.device_cards import summarise_device
    from memsyn.report.device_text import format_device_summary

    overrides = {key: value for key, value in {"sigma": sigma, "spread": spread}.items() if value is not None}
    if levels is not None:
        overrides |= parse_settings([f"levels={levels}"])
    device = load_device(card, **parse_settings(settings) | overrides)
    device.check_time(time)
    if spread is not None and (device.statistics is None or device.sigma is not None):
        cause = "sigma replaces the card's own variation" if device.statistics else "its levels have none"
        raise InputError(f"--spread would have no effect on {device.name}: {cause}")
    summary = summarise_device(device, time, out, overwrite)
    if as_json:
        print(json.dumps(summary | {"card": device.model_dump(mode="json")}))
    else:
        print(format_device_summary(device, summary))
