"""The command groups in which the modules in `commands/` register their commands."""

import typer

app = typer.Typer(
    help="What accuracy does this network keep on this memory device, in this circuit?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
device = typer.Typer(help="List, show and fit device cards.", no_args_is_help=True)
sweep = typer.Typer(help="Accuracy against levels, variation, time or any card key.", no_args_is_help=True)
app.add_typer(device, name="device")
app.add_typer(sweep, name="sweep")
