"""The hybrid network as an experiment."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from memsyn.core.cache import compute_fingerprint, load_or_build_arrays
from memsyn.core.npz import Arrays
from memsyn.core.seeds import create_generator
from memsyn.core.torch_devices import TorchDeviceName, open_torch_device
from memsyn.crossbar import usage
from memsyn.crossbar.circuit import load_circuit
from memsyn.crossbar.cost import Cost
from memsyn.crossbar.mapping import check_mapping
from memsyn.datasets.dataset import Dataset
from memsyn.devices.device import Device, load_device
from memsyn.errors import InputError
from memsyn.networks.hybrid.classifier import StdpClassifier
from memsyn.networks.hybrid.designs import DESIGNS, DesignName
from memsyn.networks.hybrid.filter_bank import FilterBank
from memsyn.networks.hybrid.filters import FILTER_SIZE, Filters
from memsyn.neurons.card import DEFAULT_NEURON
from memsyn.sweeps.experiment import Experiment, TrialConfig, TrialResult, count_confusions

_DEFAULT_SYNAPSE = "pcm-1t1r"
_MIN_NEURONS_PER_CLASS = 2
_SYNTHETIC_CLASS_KEYS = "splices", "overlays", "strokes", "keeps_moments", "likeness_limit", "outlier_weight"


class FilterOutputs(NamedTuple):
    """One chip's calibrated filters, and their bits for the presented images and for the test set."""

    bank: FilterBank
    train_bits: np.ndarray
    train_labels: np.ndarray
    test_bits: np.ndarray
    test_cost: Cost


class HybridExperiment(Experiment):
    """The hybrid network of Muñoz-Martín et al. 2019: supervised filters, then unsupervised STDP.

    The filters are trained in software, without the `untrained` classes. Each trial programs them on
    a chip, whose winner-take-all layer then learns all classes. Fields are keyword arguments, and
    each can be a sweep axis; `training.steps` names an entry of `training`.

    Raises:
        InputError: A field is unknown or out of range.
    """

    network: ClassVar[str] = "hybrid"
    default_synapse: ClassVar[str | None] = _DEFAULT_SYNAPSE
    default_neuron: ClassVar[str | None] = DEFAULT_NEURON

    design: DesignName = Field(default="wide", description="filter bank and pattern store architecture")
    untrained: tuple[int, ...] = Field(default=(8, 9, 0), description="classes excluded from filter training")
    neurons: int = Field(default=30, ge=1, le=10_000, description="neurons in the winner-take-all layer")
    order: Literal["mixed", "old-then-new"] = Field(default="mixed", description="class order during STDP")
    presentations: int = Field(default=15_000, ge=100, le=1_000_000, description="STDP images per chip")
    training: dict[str, float] = Field(default={}, description="overrides of filter training settings")
    torch_device: TorchDeviceName = Field(default="cpu", description="where the filters are trained and read")

    def get_usage(self, chip: TrialConfig) -> list[usage.Usage]:
        """Return the parameters that affect a result on `chip`."""
        assert chip.synapse
        chip.synapse.require_pulses("the winner-take-all layer")
        has_synthetic_classes = usage.Condition(
            self.training.get("invented_batch", self.untrained),
            "the filter training has no synthetic classes",
        )
        field_usage = {
            "experiment.order": [usage.Condition(self.untrained, "there are no untrained classes", "point")],
            **{f"experiment.training.{key}": [has_synthetic_classes] for key in _SYNTHETIC_CLASS_KEYS},
        }
        return [
            usage.get_crossbar_usage(chip),
            usage.get_comparator_usage(),
            usage.get_neuron_cost_usage(),
            usage.get_pattern_store_usage(chip),
            usage.get_pulsed_usage("synapse", chip.synapse, chip.time),
            usage.get_cell_response_usage(chip),
            usage.get_neuron_usage(self.get_neuron(chip), has_inhibition=True),
            field_usage,
        ]

    def list_idealisations(self, chip: TrialConfig) -> list[str]:
        """Return what is taken as ideal on `chip`."""
        return [*super().list_idealisations(chip), "thresholds (set per chip from its own responses)"]

    def check(self, data: Dataset, chip: TrialConfig) -> None:
        """Raise `InputError` if the network cannot run on `data` and `chip`."""
        assert chip.device and chip.synapse
        shape = data.train_images.shape[1:]
        is_square = len(shape) == 2 and shape[0] == shape[1]
        if data.train_images.dtype != np.uint8 or not is_square or not FILTER_SIZE <= shape[0] <= 64:
            raise InputError(f"the hybrid network needs square uint8 images of {FILTER_SIZE} to 64 pixels")
        if unknown := sorted(set(self.untrained) - set(range(data.classes))):
            raise InputError(
                f"untrained class {unknown[0]} is not among {data.name}'s, 0 to {data.classes - 1}"
            )
        if len(set(self.untrained)) < len(self.untrained) or data.classes - len(self.untrained) < 2:
            raise InputError(
                "untrained must name each class once, and leave at least two to train the filters"
            )
        if chip.circuit.topology == "gated" and not chip.circuit.dac_bits:
            raise InputError("gated filters take each pixel bit by bit, so the circuit needs dac_bits")
        DESIGNS[self.design].training.replace(**self.training)
        chip.synapse.require_pulses("the winner-take-all layer")
        check_mapping(chip.device, chip.circuit)

    def get_published_accuracy(self, data: Dataset, chip: TrialConfig) -> float | None:
        """Return the accuracy of the paper's Fig. 11 (exact weights) or Fig. 12b (ten-level PCM), or None."""
        assert chip.device
        is_paper_network = self.design.startswith("paper") and (self.neurons, self.order) == (30, "mixed")
        has_default_cards = (chip.synapse, chip.circuit) == (_load_default_synapse(), load_circuit())
        if not (is_paper_network and has_default_cards and data.name == "mnist") or chip.time:
            return None
        published = {("ideal", ()): 0.98, ("ideal", (0, 8, 9)): 0.93, ("pcm", (0, 8, 9)): 0.852}
        accuracy = published.get((chip.device.name, tuple(sorted(self.untrained))))
        return accuracy if accuracy and chip.device == load_device(chip.device.name) else None

    def train(self, data: Dataset, seed: int) -> Filters:
        """Return the filters for `seed`, from the disk cache if present."""
        is_trained = ~np.isin(data.train_labels, self.untrained)
        images, labels = data.train_images[is_trained], data.train_labels[is_trained]
        training = DESIGNS[self.design].training.adapt_to_data(
            images, expects_new_classes=bool(self.untrained)
        )
        training = training.replace(**self.training)

        def build() -> Arrays:
            # The context intercepts every torch call, which the CPU does not need.
            with nullcontext() if self.torch_device == "cpu" else open_torch_device(self.torch_device):
                filters = training.train(images, labels, seed)
            return {name: np.asarray(value) for name, value in filters._asdict().items()}

        key = compute_fingerprint(images, labels, training.model_dump(), seed, self.torch_device)
        return Filters(**load_or_build_arrays("filters", key, build))

    def read_filters(self, data: Dataset, trained: Filters, chip: TrialConfig) -> FilterOutputs:
        """Program the filters, calibrate them on the trained classes, and read all images of a trial.

        Consecutive trials that differ only in the synapse or the neuron share the result.
        """
        assert chip.device
        permutation = create_generator(chip.seed, "order").permutation(len(data.train_labels))
        indices = np.resize(permutation, self.presentations)
        images, labels = data.train_images[indices], data.train_labels[indices]
        is_untrained = np.isin(labels, self.untrained)
        cards = [card.model_dump_json() for card in (chip.device, chip.circuit)]
        settings = [*cards, chip.seed, chip.time, self.torch_device]
        shared = _get_shared_outputs(
            compute_fingerprint(*trained, images, labels, is_untrained, data.test_images, settings)
        )
        if not shared:
            bank = FilterBank(
                trained, chip.device, chip.circuit, chip.seed, open_torch_device(self.torch_device)
            )
            bits = np.empty((len(labels), trained.firing_fractions.size), bool)
            bits[~is_untrained] = bank.calibrate(images[~is_untrained])
            bits[is_untrained] = bank.read_bits(images[is_untrained])[0]
            shared.append(FilterOutputs(bank, bits, labels, *bank.read_bits(data.test_images, chip.time)))
        return shared[0]

    def train_classifier(
        self, outputs: FilterOutputs, trained: Filters, chip: TrialConfig, class_count: int
    ) -> StdpClassifier:
        """Return the classifier of `chip`, trained and labelled at time 0 on the training bits."""
        assert chip.synapse
        design = DESIGNS[self.design]
        design = design._replace(reserve=self._fit_reserve(design.reserve, class_count))
        cards = chip.synapse, self.get_neuron(chip), chip.circuit
        classifier = StdpClassifier(trained, design, self.neurons, *cards, chip.seed)
        is_untrained = np.isin(outputs.train_labels, self.untrained)
        for phase in [~is_untrained, is_untrained] if self.order == "old-then-new" else [slice(None)]:
            classifier.learn(outputs.train_bits[phase], outputs.train_labels[phase])
        return classifier

    def _fit_reserve(self, reserve: float, class_count: int) -> float:
        """Adjust a design's `reserve` for a small layer, so that no class is left without a neuron."""
        if self.order == "mixed" or not self.untrained:  # no class comes later, so only a surplus is reserved
            return min(reserve, max(1 - _MIN_NEURONS_PER_CLASS * class_count / self.neurons, 0.0))
        if reserve and self.neurons >= class_count:  # the layer rounds the reserved count down
            return max(reserve, (len(self.untrained) + 0.5) / self.neurons)
        return reserve

    def run_trial(self, data: Dataset, trained: Filters, chip: TrialConfig) -> TrialResult:
        """Train one chip and test it at `chip.time`. Return one row, and the confusion matrix."""
        outputs = self.read_filters(data, trained, chip)
        classifier = self.train_classifier(outputs, trained, chip, data.classes)
        predicted, classifier_cost = classifier.classify(outputs.test_bits, chip.time)
        cost = outputs.test_cost + classifier_cost
        accuracies = compute_accuracies(data.test_labels, predicted, self.untrained)
        row = {"design": self.design, **accuracies, "neurons_recruited": classifier.neurons.recruited.sum()}
        row["write_seconds"] = classifier.synapses.write_seconds
        confusion = count_confusions(data.test_labels, predicted, data.classes)
        return TrialResult([row | cost.get_result_columns(len(predicted))], {"confusion": confusion})


@lru_cache(maxsize=2)
def _get_shared_outputs(fingerprint: str) -> list[FilterOutputs]:
    """Return the list, at first empty, that holds the outputs for inputs with `fingerprint`."""
    return []


@cache
def _load_default_synapse() -> Device:
    return load_device(_DEFAULT_SYNAPSE)


def compute_accuracies(labels: np.ndarray, predicted: np.ndarray, untrained: Sequence[int]) -> dict[str, Any]:
    """Return the accuracy columns: over all classes, the trained ones and the `untrained` ones."""
    is_correct, is_untrained = predicted == labels, np.isin(labels, untrained)
    return {
        "accuracy": is_correct.mean(),
        "accuracy_trained": is_correct[~is_untrained].mean(),
        "accuracy_untrained": is_correct[is_untrained].mean() if is_untrained.any() else None,
    }
