"""Summarise or fit a device card, and write the output files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from memsyn.devices.device import Device
from memsyn.experiments.outputs import prepare_directory

if TYPE_CHECKING:
    from memsyn.fitting.notes import Notes


def summarise_device(device: Device, time: float, out: Path | None, overwrite: bool) -> dict[str, Any]:
    """Return level statistics after `time` seconds, and plot them to the file or directory `out`."""
    from memsyn.devices.sampling import describe_levels

    if out:
        out = out.expanduser() if out.suffix in (".png", ".pdf") else out.expanduser() / "levels.png"
        prepare_directory(out.parent, [out.with_suffix(".png").name], overwrite)
    summary = {"name": device.name, "time": time, "g_min": device.g_min, "g_max": device.g_max}
    summary |= describe_levels(device, time)
    if out:
        from memsyn.report.levels import plot_levels

        summary["figure"] = str(plot_levels(device, out, time))
    return summary


def write_fitted_card(
    files: list[Path], out: Path, options: dict[str, Any], with_figure: bool, overwrite: bool
) -> tuple[dict[str, str], Notes]:
    """Fit `files` and write the card `out`. Return the paths of the `card` and `figure`, and the notes."""
    from memsyn.fitting.fit import fit_device

    figure_path = out.with_name(f"{out.stem}-fit.png")
    prepare_directory(out.parent, [out.name, figure_path.name] if with_figure else [out.name], overwrite)
    fit = fit_device(*files, name=out.stem, **options)
    paths = {"card": str(fit.save(out, overwrite))}
    if with_figure:
        from memsyn.report.fit import plot_fit

        paths["figure"] = str(plot_fit(fit, figure_path))
    return paths, fit.notes
