"""Seconds to fit a million reads from a file, and the known parameters beside the fitted ones."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from memsyn.fitting.fit import fit_device


def generate_reads(cell_count):
    """Return five synthetic reads per cell, with known programming error, drift and read noise."""
    rng = np.random.default_rng(0)
    cell, times = np.repeat(np.arange(cell_count), 5), np.tile([1, 10, 100, 1e3, 1e4], cell_count)
    initial_conductance = (2 + np.arange(cell_count) % 16) * rng.normal(1, 0.04, cell_count)
    reads = (
        initial_conductance[cell]
        * times ** -rng.normal(0.05, 0.01, cell_count)[cell]
        * rng.normal(1, 0.02, len(cell))
    )
    return pd.DataFrame({"cell": cell, "level": cell % 16, "t (s)": times, "G (uS)": reads.round(5)})


def main(data):
    """Time the fit of `data` in two CSV dialects."""
    print(f"{len(data)} rows\n{'':12}seconds   error exponent  spread   noise")
    print(f"{'true':19}  0.0400   0.0500  0.0100  0.0200")
    with tempfile.TemporaryDirectory() as directory:
        for name, csv_options in (("commas", {}), ("semicolons", {"sep": ";", "decimal": ","})):
            path = Path(directory) / f"{name}.csv"
            data.to_csv(path, index=False, **csv_options)
            start_time = time.perf_counter()
            statistics = fit_device(path).device.statistics
            elapsed_seconds = time.perf_counter() - start_time
            error, noise = (
                np.divide(sigmas, statistics.means).mean()
                for sigmas in (statistics.sigmas, statistics.read_sigmas)
            )
            exponent, spread = np.mean(statistics.exponent_means), np.mean(statistics.exponent_sigmas)
            print(f"{name:12}{elapsed_seconds:7.2f}{error:8.4f}{exponent:9.4f}{spread:8.4f}{noise:8.4f}")


if __name__ == "__main__":
    main(generate_reads(2_000 if "--quick" in sys.argv else 200_000))
