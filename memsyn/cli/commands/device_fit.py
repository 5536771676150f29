"""`memsyn device fit`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from memsyn.cli.groups import device as group
from memsyn.cli.options import AsJson, Overwrite, make_option
from memsyn.cli.values import parse_assignments
from memsyn.errors import InputError

_LIST_OPTIONS = ("window", "names", "times")


@group.command("fit")
def fit_card(
    context: Context,
    files: Annotated[list[Path], Argument(help="Measurements: CSV, TSV, either gzipped, or a workbook.")],
    out: Annotated[Path, make_option("CARD.toml", "Output card; the figure is CARD-fit.png and .pdf.")],
    column: Annotated[
        list[str] | None,
        make_option(
            "ROLE=NAME",
            "The header (or #2, or none) of the conductance, resistance, current, level, time, "
            "pulse, cell, chip, cycle, cycles (endurance), read, direction, mean, std, temperature, "
            "program_time, read_voltage, program_voltage or sweep_voltage.",
        ),
    ] = None,
    ignore: Annotated[list[str] | None, make_option("NAME", "A column that does not matter.")] = None,
    where: Annotated[list[str] | None, make_option("TEST", "Rows to keep: Mode=read, 'V<0.5'.")] = None,
    per_file: Annotated[str | None, make_option("level|cell|chip", "What each file holds.")] = None,
    programmed_at: Annotated[str | None, make_option("TIME", "Clock time of programming.")] = None,
    allow: Annotated[
        list[str] | None,
        make_option("CHECK", "Skip a check: drift, window, zero-spread, excluded-rows or value-columns."),
    ] = None,
    unit: Annotated[str | None, make_option("UNIT", "Unit of the values, such as uS, kOhm or A.")] = None,
    time_unit: Annotated[str | None, make_option("UNIT", "Unit of time, such as s, min or h.")] = None,
    read_voltage: Annotated[float | None, make_option("VOLTS", "Voltage of the reads.")] = None,
    window: Annotated[str | None, make_option("LOW,HIGH", "Range in siemens of normalised values.")] = None,
    wide: Annotated[str | None, make_option("levels|cells|ramps", "What a wide table's columns are.")] = None,
    header: Annotated[bool | None, Option(help="Whether a first row of numbers names the columns.")] = None,
    names: Annotated[str | None, make_option("A,B", "Headers to use, such as 'level,R (kOhm)'.")] = None,
    level_of_row: Annotated[str | None, make_option("FORMULA", "Level of row i, from 0: 'i % 8'.")] = None,
    times: Annotated[str | None, make_option("T,T", "Read time of each file, such as 0,30min.")] = None,
    temperature: Annotated[str | None, make_option("80C|353K", "Temperature during retention.")] = None,
    activation_energy: Annotated[float | None, make_option("EV", "Enables temperature sweeps.")] = None,
    min_cells: Annotated[int | None, make_option("N", "Exclude levels with fewer than N cells.")] = None,
    decimal: Annotated[str | None, make_option(".|,", "Decimal separator, if it is ambiguous.")] = None,
    encoding: Annotated[str | None, make_option("NAME", "Encoding of a text file that is not UTF-8.")] = None,
    sheet: Annotated[str | None, make_option("NAME", "Sheet to read from a workbook.")] = None,
    figure: Annotated[bool, Option(help="Draw the fit over the data.")] = True,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Fit a device card to measured levels, retention, pulses, I-V sweeps and endurance."""
    from memsyn.experiments.device_cards import write_fitted_card
    from memsyn.fitting.options import FitOptions
    from memsyn.report.device_text import format_fit_summary

    out = out.expanduser()
    if out.suffix.lower() != ".toml":
        raise InputError(f"--out names the card, so it must end in .toml, not {out}")
    # Every option but --column has the name of its field in FitOptions.
    given = {key: value for key, value in context.params.items() if value is not None}
    options = {key: given[key] for key in FitOptions.model_fields if key in given}
    options |= {key: given[key] and given[key].split(",") for key in options.keys() & _LIST_OPTIONS}
    options["columns"] = parse_assignments(column)
    paths, notes = write_fitted_card(files, out, options, figure, overwrite)
    print(json.dumps(paths | asdict(notes)) if as_json else format_fit_summary(paths, notes))
