"""How many 95% intervals cover the common mean, over 30 seeds of a small EMSTDP sweep.

    python benchmarks/interval_coverage.py

The plain t interval, which treats all trials as independent, is printed beside the nested one.
"""

import pandas as pd

import memsyn
from memsyn.sweeps.intervals import compute_mean_intervals

SEED_COUNT, TRIAL_COUNT = 30, 12


def main():
    """Print the coverage and median half-width of both intervals."""
    experiment = memsyn.EmstdpExperiment(hidden=(32,), steps=16, epochs=1)
    data = memsyn.load_data("mnist-sample")
    table = pd.concat(
        memsyn.sweep(experiment, data, trials=TRIAL_COUNT, seed=seed, progress=False).table.assign(seed=seed)
        for seed in range(SEED_COUNT)
    )
    common_mean = table.accuracy.mean()
    print(f"{TRIAL_COUNT} trials of {experiment.trainings} trainings per seed; common mean {common_mean:.1%}")
    for name, rows in {"plain t": table.drop(columns="training"), "nested": table}.items():
        summary = compute_mean_intervals(rows, ["seed"], ["accuracy"])
        covered_count = ((summary.accuracy_low <= common_mean) & (common_mean <= summary.accuracy_high)).sum()
        half_width = 100 * summary.accuracy_ci.median()
        print(f"{name}: {covered_count} of {SEED_COUNT} cover it; median half-width {half_width:.1f} points")


if __name__ == "__main__":
    main()
