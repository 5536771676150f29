"""A study, validated before any training starts, and its metadata for run.json."""

import json
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from memsyn.core.cache import (
    NUMERICAL_LIBRARIES,
    compute_code_fingerprint,
    compute_fingerprint,
    get_library_version,
)
from memsyn.core.coercion import to_builtin
from memsyn.core.seeds import derive_seed
from memsyn.datasets.catalog import load_data
from memsyn.datasets.dataset import Dataset
from memsyn.errors import InputError
from memsyn.sweeps.assumptions import list_failed_checks, list_missing_characteristics
from memsyn.sweeps.experiment import Experiment
from memsyn.sweeps.grid import GridPoint, build_grid_points
from memsyn.sweeps.journal import Journal, OutputLayout, open_journal
from memsyn.sweeps.runner import derive_training_seed
from memsyn.sweeps.validation import validate_parameters_used

MAX_TASKS = 10_000_000
_NO_DATA = {"name": "none", "note": "", "fingerprint": None}
_LIBRARIES = ("memsyn", *NUMERICAL_LIBRARIES)
# `study` hashes all the other keys and every grid point; the others only name the cause of a mismatch.
_SETTING_KEYS = ("network", "seed", "data", "class_names", "axes", "search", "parameters", "experiment")
_IDENTITY_KEYS = ("kind", "code", *_SETTING_KEYS, "study")


class Plan:
    """The grid points, data, trial count and seed of a study. Invalid input raises `InputError`."""

    def __init__(
        self,
        experiment: Experiment,
        data: str | Path | Dataset | None,
        axes: Mapping[str, Any],
        fixed: Mapping[str, Any],
        trials: int,
        seed: int,
    ) -> None:
        derive_seed(seed)
        axes, trials = to_builtin((dict(axes), trials))
        fixed = to_builtin(dict(fixed), keep_arrays=True)
        if duplicates := sorted(set(axes) & set(fixed)):
            raise InputError(f"{duplicates[0]} is given twice, as an axis and as a fixed setting")
        self.points = build_grid_points(experiment, axes, fixed)
        if not isinstance(trials, int) or not 1 <= trials * len(self.points) <= MAX_TASKS:
            raise InputError(
                f"trials must be at least 1, and at most {MAX_TASKS:,} over all points, not {trials!r}"
            )
        validate_parameters_used(experiment, axes, fixed, self.points)
        self.experiment, self.axes, self.trial_count, self.seed = experiment, list(axes), trials, int(seed)
        if data is None and experiment.requires_data():
            raise InputError(f"data is None, but this {type(experiment).__name__} needs a data set")
        # `replace` validates again, since arrays can be edited in place.
        self.data = cast(Dataset, None if data is None else replace(load_data(data)))
        for point in self.points:
            point.experiment.check(self.data, point.get_trial_config(seed, 0))

    @contextmanager
    def open_journal(
        self, out: str | Path | None, output_patterns: tuple[str, ...], kind: str, **extra_identity: Any
    ) -> Iterator[Journal]:
        """Start or resume this study in `out`, and raise `trial_count` to that of the stored study.

        `{study}` in `out` becomes the network's name and a hash of the study.
        """
        run = self._build_metadata(kind, extra_identity)
        out = None if out is None else str(out).replace("{study}", f"{run['network']}-{run['study'][:8]}")
        with open_journal(out, OutputLayout("run.json", output_patterns, _IDENTITY_KEYS), run) as journal:
            if not journal.is_stored and kind == "sweep":  # a search first validates its metric
                journal.update_run()
            self.trial_count = max(self.trial_count, journal.run.get("trials", 0))
            yield journal

    def _build_metadata(self, kind: str, extra_identity: dict[str, Any]) -> dict[str, Any]:
        """`study` hashes every input of a trial. It excludes the trial count, so a study can be extended."""
        data, points = self.data, self.points
        descriptions = [point.describe() for point in points]
        identity = {
            "kind": kind,
            "network": self.experiment.network,
            "seed": self.seed,
            "data": {key: getattr(data, key) for key in _NO_DATA} if data else _NO_DATA,
            "axes": {name: list(dict.fromkeys(point.labels[name] for point in points)) for name in self.axes},
            "parameters": descriptions[0],
            "experiment": self._fingerprint_experiments(),
            "class_names": list(data.class_names[: data.classes] or map(str, range(data.classes)))
            if data
            else [],
            "code": compute_code_fingerprint(),
            **extra_identity,
        }
        first = descriptions[0]
        run = {"study": compute_fingerprint(identity, descriptions)} | identity
        run["points"] = [
            {
                "labels": point.labels,
                "differs": {key: value for key, value in description.items() if value != first[key]},
                "published": point.experiment.get_published_accuracy(data, point.get_trial_config(0, 0)),
                "training_count": point.experiment.count_trainings(),
                "assumptions": _describe_assumptions(point),
            }
            for point, description in zip(points, descriptions, strict=True)
        ]
        run["metric_directions"] = points[0].experiment.get_metric_directions()
        run["training_seeds"] = [derive_training_seed(self.seed, i) for i in range(self.experiment.trainings)]
        versions = {name: get_library_version(name) for name in _LIBRARIES}
        run["versions"] = {"python": platform.python_version()} | versions
        return json.loads(json.dumps(run))

    def _fingerprint_experiments(self) -> str:
        """Grid points that share a model are fingerprinted once."""
        experiments = {point.experiment.get_object_ids(): point.experiment for point in self.points}
        return compute_fingerprint([item.compute_fingerprint(self.data) for item in experiments.values()])


def _describe_assumptions(point: GridPoint) -> dict[str, list[str]]:
    chip = point.get_trial_config(0, 0)
    return {
        "ideal": point.experiment.list_idealisations(chip),
        "failed_checks": list_failed_checks(chip),
        "not_characterised": list_missing_characteristics(chip),
    }
