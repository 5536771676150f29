"""The experiment that evaluates a user's torch model on simulated chips."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import ConfigDict, Field, ValidationInfo, field_serializer, field_validator
from torch import nn

from memsyn.core.cache import compute_fingerprint
from memsyn.core.seeds import create_generator, derive_seed, sample_global_generators, seed_global_generators
from memsyn.core.torch_devices import TorchDeviceName, open_torch_device
from memsyn.crossbar.mapping import check_mapping
from memsyn.crossbar.usage import Condition, Usage, get_crossbar_usage
from memsyn.datasets.dataset import Dataset
from memsyn.devices.device import load_device
from memsyn.errors import InputError, make_unknown_name_error
from memsyn.experiments import model_chips, model_classification as classification, model_state
from memsyn.experiments.model_chips import DigitalBaseline
from memsyn.experiments.model_evaluation import (
    CalibrationBatches,
    compute_metrics,
    count_samples,
    detect_time_major_calls,
    observe_calls,
)
from memsyn.experiments.model_layers import StudyLayerPlan, get_model_hardware, resolve_layer_settings
from memsyn.nn.convert import (
    convert,
    copy_model,
    create_analog_copy,
    crossbars,
    record_ranges,
    sketch_inputs,
    total_cost,
)
from memsyn.nn.coverage import measure_coverage
from memsyn.nn.layers import get_analog_layers
from memsyn.nn.settings import drop_card_settings
from memsyn.sweeps.assumptions import list_hardware_idealisations
from memsyn.sweeps.experiment import Experiment, TrialConfig, TrialResult
from memsyn.sweeps.metrics import Direction

# A study's identity is traced with some noise, because many metrics are trivial on an exact chip.
_IDENTITY_SIGMA = 0.02


class ModelExperiment(Experiment):
    """Evaluates a trained torch model with `memsyn.sweep` or `memsyn.tolerance`.

    A trial programs a chip, calibrates any converters, ages the chip, and calls `after_drift` and `evaluate`.
    Without `evaluate`, it classifies the data set's test split. Float inputs then reach the model unchanged;
    uint8 images are divided by 255 and shaped (batch, 1, height, width).

    Attributes:
        model: The model, which is not modified. Without `evaluate`, it returns scores, (batch, classes).
            If it is already converted, its cards, time and per-layer settings are the study's defaults.
        evaluate: Takes the converted model and returns named numbers. It runs without gradients, and in
            several threads at once. The study's data set may then be None.
        calibration: Training inputs in any form that `calibrate` takes; by default from the data set.
        layers: Per-layer settings, as for `convert`. They override the study's cards and axes.
        after_drift: Takes each aged chip's model and modifies it in place, as `update_bn` does.
        directions: By metric, whether "higher" or "lower" is better. Standard names need no entry.
        isolated_layer: The name of the only layer to put on a crossbar, as `rank_layers` does.
        batch_size: Samples of the data set per forward pass, which limits memory use.
        calibration_samples: Number of training samples that set the clipping limits and converter ranges.
        torch_device: Where trials run, such as "cuda"; by default where the model is.

    Raises:
        InputError: A parameter is unknown or out of range.
    """

    network: ClassVar[str] = "model"
    max_batch_size: ClassVar[int] = 64
    model_config = ConfigDict(arbitrary_types_allowed=True)

    model: nn.Module = Field(description="a trained model")
    evaluate: Callable[[Any], Any] | None = Field(default=None, description="returns the metrics by name")
    calibration: Any = Field(default=None, description="inputs for calibration")
    layers: dict[str, Any] | None = Field(
        default=None, validate_default=True, description="per-layer settings"
    )
    after_drift: Callable[[Any], Any] | None = Field(default=None, description="modifies each aged chip")
    directions: dict[str, Direction] | None = Field(
        default=None, description="the better direction by metric"
    )
    isolated_layer: str | None = Field(default=None, description="the only layer on a crossbar")
    trainings: int = Field(default=1, description="always 1, since the model is already trained")
    batch_size: int = Field(default=500, ge=1, description="samples per forward pass")
    calibration_samples: int = Field(default=500, ge=1, description="training samples used for calibration")
    torch_device: TorchDeviceName | None = Field(default=None, description="by default that of the model")

    @field_serializer("model", "evaluate", "calibration", "after_drift", when_used="json-unless-none")
    def _serialize_name(self, value: Any) -> str:
        return getattr(value, "__name__", type(value).__name__)

    @field_validator("calibration")
    @classmethod
    def _read_calibration(cls, inputs: Any, info: ValidationInfo) -> Any:
        if isinstance(inputs, CalibrationBatches | None) or "model" not in info.data:
            return inputs
        return CalibrationBatches(info.data["model"], inputs)

    @field_validator("layers")
    @classmethod
    def _resolve_layers(cls, layers: dict[str, Any] | None, info: ValidationInfo) -> dict[str, Any] | None:
        return resolve_layer_settings(info.data["model"], layers) if "model" in info.data else layers

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` to its fields. Cards in `layers` stay cards."""
        fields = dict(self)
        if "model" in changes and self.layers:  # the previous model's own configuration goes with it
            inherited = resolve_layer_settings(self.model, None) or {}
            fields["layers"] = {key: item for key, item in self.layers.items() if item != inherited.get(key)}
        return type(self)(**self._apply_overrides(fields, changes))

    def requires_data(self) -> bool:
        """Return whether there is no `evaluate`, so that a data set must be classified."""
        return self.evaluate is None

    def get_default_settings(self) -> dict[str, Any]:
        """Return the cards and time of a model that is already converted."""
        return get_model_hardware(self.model)

    def get_metric_directions(self) -> dict[str, Direction]:
        """Return `directions`."""
        return self.directions or {}

    def get_object_ids(self) -> tuple[int, ...]:
        """Return the `id` of the model, the functions and the calibration inputs."""
        return *super().get_object_ids(), id(self.calibration)

    def compute_fingerprint(self, data: Dataset | None) -> str:
        """Return a hash of the model's structure and state, and of its evaluation on `data`.

        The tensors that `evaluate` and `after_drift` refer to are identified by their effect.
        """
        parts: list[Any] = [model_state.fingerprint_batch(list(self.calibration or ()))]
        parts += map(model_state.fingerprint_callable_object, (self.evaluate, self.after_drift))
        with model_state.run_reproducibly(self._get_torch_device()):
            model = self._copy_model()
            if self.evaluate is None:
                assert data
                for inputs in self._select_calibration_inputs(data), data.test_images:
                    scores = classification.compute_scores(model, inputs, self.batch_size)
                    parts.append(model_state.fingerprint_tensor(scores))
            if self.evaluate or self.after_drift:
                parts += self._trace_user_functions()
        return compute_fingerprint(
            super().compute_fingerprint(data),  # type: ignore[arg-type]
            model_state.fingerprint_structure(self.model),
            model_state.fingerprint_state(model),  # after forward, which overwrites stored activations
            *parts,
        )

    def count_trainings(self) -> int:
        """Return 1, since all trials share the given weights."""
        return 1

    def get_usage(self, chip: TrialConfig) -> list[Usage]:
        """Return the parameters that have an effect on `chip`: those that some layer's crossbar reads."""
        reads_training_split = self.calibration is None
        fields = {
            "experiment.trainings": [Condition(False, "the model is already trained")],
            "experiment.batch_size": [
                Condition(self.evaluate is None or reads_training_split, "no data set is read"),
                Condition(False, "it only limits memory use", "axis"),
            ],
            "experiment.calibration_samples": [Condition(reads_training_split, "calibration is given")],
        }
        return [*(usage for _, usage in self._list_layer_configs(chip)), fields]

    def list_idealisations(self, chip: TrialConfig) -> list[str]:
        """List what is taken as ideal on `chip`, marking the parts that are ideal in only some layers."""
        groups = [
            list_hardware_idealisations(item, [usage]) for item, usage in self._list_layer_configs(chip)
        ]
        parts = dict.fromkeys(part for group in groups for part in group)
        return [
            part if all(part in group for group in groups) else f"{part} of some layers" for part in parts
        ]

    def check(self, data: Dataset | None, chip: TrialConfig) -> None:
        """Raise `InputError` if `chip` is invalid, `data` is unused, or a model's set-up would be lost."""
        for config, _ in self._list_layer_configs(chip):
            assert config.device
            check_mapping(config.device, config.circuit)
        if data and self.evaluate and self.calibration:
            raise InputError(
                f"the data set {data.name} would have no effect beside evaluate and calibration; pass None"
            )
        converted = crossbars(self.model).values()
        is_calibrated = any(item.input_sketch is not None or item.ranges.inputs for item in converted)
        if is_calibrated and data is None and self.calibration is None:
            raise InputError("the model is calibrated, but each trial programs a new chip; pass calibration=")
        for kind in ("device", "circuit"):
            cards, name = {getattr(item, kind) for item in converted}, getattr(chip, kind).name
            if len(cards) > 1 and name != self.get_default_settings()[kind].name:
                raise InputError(
                    f"the model's layers are converted with different {kind} cards, which {kind}={name!r} "
                    "would replace only in part; pass the digital model and layers="
                )

    def train(self, data: Dataset | None, seed: int) -> DigitalBaseline:
        """Evaluate and calibrate the model on an ideal device. No weight is changed.

        Args:
            data: The training inputs for calibration and the test set, unless the fields replace them.
            seed: Seeds any random sampling in the model's forward pass and in `evaluate`.

        Returns:
            The baseline that all trials share.

        Raises:
            InputError: The model cannot be converted or rejects the inputs, or the metrics are invalid.
        """
        inputs, device = self._get_calibration(data), self._get_torch_device()
        with seed_global_generators(seed, device):
            initial_samples = sample_global_generators(device)
        ideal = model_chips.isolate_layer(self._convert_to_ideal(), self.isolated_layer)
        sketches, ranges = {}, {}
        first_calls: dict[int, Any] = {}
        with seed_global_generators(seed, device):
            state = self._fingerprint_model(ideal)
            if inputs is not None:
                with classification.wrap_forward_errors():
                    sketches = sketch_inputs(ideal, inputs)
                    record_ranges(ideal, inputs)
                ranges = {name: crossbar.ranges.inputs for name, crossbar in crossbars(ideal).items()}
            with (
                observe_calls(ideal, lambda batch: first_calls.setdefault(0, batch)),
                detect_time_major_calls(ideal) as is_time_major,
            ):
                metrics = self._evaluate_model(ideal, data)[0]
            is_stateful = bool(self.after_drift) or state != self._fingerprint_model(ideal)
            is_stochastic = sample_global_generators(device) != initial_samples
            coverage = measure_coverage(ideal)
            with suppress(InputError):  # `evaluate` may never call the model itself, only its methods
                coverage = measure_coverage(ideal, iter(first_calls.values()))
        columns = {f"software_{name}": value for name, value in metrics.items()} | coverage._asdict()
        others = [] if self.isolated_layer is None else [f"all except {self.isolated_layer}"]
        columns["digital_layers"] = "; ".join(others or vars(ideal)["digital_layers"])
        for name in (self.directions or {}).keys() - metrics.keys():
            raise make_unknown_name_error("metric in directions", name, metrics)
        reserved = {*columns, *total_cost(ideal).get_result_columns(1), "trials", "training", "task"}
        reserved |= {f"{name}_{suffix}" for name in metrics for suffix in ("ci", "low", "high")}
        if conflicts := sorted(reserved & metrics.keys()):
            raise InputError(f"evaluate returned {conflicts[0]!r}, which is already a column; rename it")
        sample_axis = int(any(is_time_major))
        return DigitalBaseline(
            metrics, columns, inputs, ranges, sketches, sample_axis, is_stateful, is_stochastic
        )

    def run_trial(self, data: Dataset | None, trained: DigitalBaseline, chip: TrialConfig) -> TrialResult:
        """Program one chip and evaluate it.

        Args:
            data: The data set, if there is one.
            trained: The result of `train`.
            chip: The trial's cards, seed and retention time.

        Returns:
            One row with the metrics and cost, and a classifier's confusion matrix for up to 100 classes.

        Raises:
            InputError: The model outputs NaN on this chip, or `evaluate` returns other names than before.
        """
        analog = model_chips.program_model(self._create_analog_copy, trained, chip)
        with self._seed_forward(trained, chip):
            model_chips.set_ranges(analog, trained)
            if self.after_drift:
                model_chips.run_after_drift(self.after_drift, analog, derive_seed(chip.seed, "after_drift"))
            metrics, sample_count, details = self._evaluate_model(analog, data, trained.sample_axis)
        if metrics.keys() != trained.metrics.keys():
            raise InputError(
                f"evaluate returned {list(trained.metrics)} in software, but now {list(metrics)}"
            )
        costs = total_cost(analog).get_result_columns(sample_count) if sample_count else {}
        return TrialResult([{**metrics, **trained.columns, **costs}], details)

    def run_trials(
        self, data: Dataset | None, trained: DigitalBaseline, chips: list[TrialConfig]
    ) -> list[TrialResult]:
        """Return `run_trial` of each chip. A small model's cells are drawn for all of them in one pass."""
        first = self.run_trial(data, trained, chips[0])
        if chips[1:] and not trained.is_stateful:
            model_chips.prepare_next_chips(chips[1:])
        return [first, *super().run_trials(data, trained, chips[1:])]

    def _evaluate_model(
        self, analog: nn.Module, data: Dataset | None, sample_axis: int = 0
    ) -> tuple[dict[str, float], int, dict[str, Any]]:
        """Return the metrics, the number of samples that the model received, and the data for figures."""
        if self.evaluate:
            sample_counts: list[int] = []
            with observe_calls(analog, lambda batch: sample_counts.append(count_samples(batch, sample_axis))):
                return compute_metrics(self.evaluate, analog), sum(sample_counts), {}
        assert data
        accuracy, details = classification.classify_test_split(analog, data, self.batch_size)
        return {"accuracy": accuracy}, len(data.test_labels), details

    def _trace_user_functions(self) -> list[Any]:
        """Return hashes of the inputs that `after_drift` and `evaluate` pass, and of their results."""
        analog = self._convert_to_ideal(sigma=_IDENTITY_SIGMA)
        parts: list[Any] = []

        def add_batch(batch: Any) -> None:
            parts.append(model_state.fingerprint_batch(batch))

        first_layer = next(iter(get_analog_layers(analog).values()))
        with observe_calls(analog, add_batch), observe_calls(first_layer, add_batch):
            if self.after_drift:
                model_chips.run_after_drift(self.after_drift, analog, 0)
                parts.append(model_state.fingerprint_state(analog))
            if self.evaluate:
                parts.append(compute_metrics(self.evaluate, analog))
        return parts

    def _convert_to_ideal(self, **changes: Any) -> nn.Module:
        """The copy keeps its gradients, as in a trial, since `after_drift` may train it."""
        device, layers = load_device("ideal", **changes), drop_card_settings(self.layers)
        return convert(self._copy_model(), device, trainable=True, layers=layers)

    def _create_analog_copy(self) -> nn.Module:
        analog = model_chips.isolate_layer(create_analog_copy(self.model, self.layers), self.isolated_layer)
        return analog.eval().to(self._get_torch_device())

    @cached_property
    def _layer_plan(self) -> StudyLayerPlan:
        return StudyLayerPlan(create_analog_copy(self.model), self.layers)

    def _list_layer_configs(self, chip: TrialConfig) -> list[tuple[TrialConfig, Usage]]:
        if not self.layers:
            return [(chip, get_crossbar_usage(chip))]
        return list(self._layer_plan.list_layer_configs(chip, self.isolated_layer))

    def _get_calibration(self, data: Dataset | None) -> CalibrationBatches | None:
        if self.calibration is None and data:
            inputs = self._select_calibration_inputs(data)
            return CalibrationBatches(self.model, classification.iterate_batches(inputs, self.batch_size))
        if self.calibration and self.evaluate is None:  # scaled like the test split
            return CalibrationBatches(self.model, map(classification.scale_images, self.calibration))
        return self.calibration

    def _select_calibration_inputs(self, data: Dataset) -> np.ndarray:
        order = create_generator(0, "calibration").permutation(len(data.train_images))
        return data.train_images[np.sort(order[: self.calibration_samples])]

    def _get_torch_device(self) -> torch.device:
        if self.torch_device:
            return open_torch_device(self.torch_device)
        return next(self.model.parameters(), torch.empty(0)).device

    def _copy_model(self) -> nn.Module:
        return copy_model(self.model).eval().to(self._get_torch_device())

    def _seed_forward(self, trained: DigitalBaseline, chip: TrialConfig) -> AbstractContextManager[None]:
        """Seeding takes a process-wide lock, so only a stochastic model's trials run one at a time."""
        if not trained.is_stochastic:
            return nullcontext()
        return seed_global_generators(derive_seed(chip.seed, "forward"), self._get_torch_device())

    def _fingerprint_model(self, model: nn.Module) -> tuple[Any, ...]:
        modes = [module.training for module in model.modules()]
        return model_state.fingerprint_structure(model), model_state.fingerprint_state(model), modes
