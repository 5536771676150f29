"""Two recipes for the paper's class and feature filters. No test image or untrained class is an input."""

import math
from typing import Self

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from memsyn.core.cards import Parameters
from memsyn.core.seeds import create_generator
from memsyn.networks.hybrid import equalizer
from memsyn.networks.hybrid.equalizer import FEATURE_CODES, FEATURE_FILTERS, MAX_CLASS_FILTERS
from memsyn.networks.hybrid.filters import (
    FILTER_SIZE,
    BatchSampler,
    Filters,
    FilterTraining,
    compute_clip_limits,
    compute_cosines,
    create_noise_sampler,
    has_filled_shapes,
    minimise_loss,
    sample_normal,
)
from memsyn.networks.hybrid.responses import compute_max_responses

_CODE_BITS = FEATURE_FILTERS - 1  # the last feature filter detects the class filters' misses
_LOGIT_GAIN, _BIAS_GAIN = 3.0, 5.0  # they let Adam's one learning rate suit weights and biases alike
_INITIAL_DEVIATION = 0.03
_ROUTED_WEIGHT = 0.3  # in the code loss, of an image that a class filter takes; any other has 1
_SYNTHETIC_COMPETITORS = 6.0  # classes' worth of probability in the code loss; a chip meets only a few
_CALIBRATION_IMAGES = 16_384


class PaperTraining(FilterTraining):
    """Class and feature filters trained together, for the routing of the paper's Fig. 5."""

    compactness: float = Field(default=5, ge=0, description="weight of the pull towards the code words")
    whitening: float = Field(default=0.2, ge=0, le=0.5, description="preconditioner exponent; 0.5 whitens")
    outlier_weight: float = Field(default=0.4, ge=0, description="of synthetic images in the routing loss")
    class_margin: float = Field(default=2.5, description="logit above which a class filter fires")
    miss_margin: float = Field(default=4, description="logit above which the last feature filter fires")
    merge_fraction: float = Field(default=0.7, ge=0, le=1, description="purity at which a code joins a class")

    def train(self, images: np.ndarray, labels: np.ndarray, seed: int) -> Filters:
        """Train filters on uint8 `images`, (count, height, width), and their `labels`."""
        return _train_jointly(images, labels, self, seed)

    def adapt_to_data(self, images: np.ndarray, *, expects_new_classes: bool) -> Self:
        """Return these settings adjusted for dense `images`, and for a run with no untrained class."""
        config = self
        if not expects_new_classes:  # synthetic classes would only use up filter capacity
            config = self.replace(
                real_batch=self.real_batch + self.invented_batch,
                invented_batch=0,
                warp=0.15,
                compactness=1,
                class_margin=1,
                miss_margin=0,
                merge_fraction=0,
            )
        if has_filled_shapes(images):
            config = config.replace(warp=0.15, splices=0, overlays=0, strokes=0)
        return config


class LiteralTraining(Parameters):
    """The paper's Fig. 4: one-against-all class filters, and the first layer of a separate CNN."""

    steps: int = Field(default=3000, ge=10, description="class filter steps; feature filters take half")

    def train(self, images: np.ndarray, labels: np.ndarray, seed: int) -> Filters:
        """Train filters on uint8 `images`, (count, height, width), and their `labels`."""
        return _train_separately(images, labels, self.steps, seed)

    def adapt_to_data(self, images: np.ndarray, *, expects_new_classes: bool) -> Self:
        """Return these settings, which are the same for all data."""
        return self


def _train_jointly(images: np.ndarray, labels: np.ndarray, config: PaperTraining, seed: int) -> Filters:
    rng = create_generator(seed, "paper filters")
    sampler = BatchSampler(images, labels, rng, config)
    class_count = min(sampler.real_count, MAX_CLASS_FILTERS)
    sizes = [class_count, _CODE_BITS, 1]
    preconditioner = _compute_preconditioner(sampler, config.whitening)
    # From a random start, a class filter often settles on an off-centre part of its class.
    templates = _compute_templates(sampler.class_means[:class_count])
    initial = torch.cat([templates, sample_normal(rng, 1, FEATURE_FILTERS, FILTER_SIZE**2)])
    coefficients = functional.normalize(initial @ preconditioner.inverse()) * _INITIAL_DEVIATION * FILTER_SIZE
    biases = torch.cat([-torch.ones(class_count), torch.zeros(FEATURE_FILTERS)])
    # Code words that start near zero follow the filters; large random ones would impose arbitrary splits.
    code_words = sample_normal(rng, 0.05, sampler.class_count, _CODE_BITS)
    log_priors = _compute_log_priors(sampler)
    sample_noise = create_noise_sampler(rng, config.weight_noise, coefficients)

    def compute_weights(noise: torch.Tensor) -> torch.Tensor:
        weights = (coefficients @ preconditioner).view(-1, 1, FILTER_SIZE, FILTER_SIZE)
        limits = compute_clip_limits(weights, config.weight_limit)
        return torch.addcmul(weights.clamp(-limits, limits), limits, noise.view_as(weights))

    def compute_loss(progress: float) -> torch.Tensor:
        batch, classes = sampler.draw(config.real_batch, config.invented_batch, config.warp)
        responses = compute_max_responses(compute_weights(sample_noise()), batch)
        class_logits, _, miss_logits = (_LOGIT_GAIN * responses + _BIAS_GAIN * biases).split(sizes, dim=1)
        is_real, has_filter = classes < sampler.real_count, classes < class_count

        routes = _compute_route_log_probabilities(class_logits)
        routing_losses = functional.nll_loss(routes, classes.clamp(max=class_count), reduction="none")
        routing_loss = (routing_losses * torch.where(is_real, 1.0, config.outlier_weight)).mean()

        unrouted = routes[:, -1].detach().exp()
        miss_loss = functional.binary_cross_entropy_with_logits(
            miss_logits[:, 0], has_filter.float(), unrouted
        )

        code = slice(class_count, -1)
        standardised = functional.batch_norm(responses[:, code], None, None, training=True) + biases[code]
        bits = torch.tanh(standardised * config.compute_slope(progress))
        cosines = compute_cosines(bits, code_words)
        logits = config.softmax_scale * cosines
        # Nearby codes share a neuron, so a class should be compact as well as separable.
        compactness_loss = config.compactness * functional.nll_loss(cosines, classes)
        image_weights, real = _ROUTED_WEIGHT + (1 - _ROUTED_WEIGHT) * unrouted, slice(config.real_batch)
        code_loss = _compute_weighted_loss(logits + log_priors[classes], classes, image_weights)
        real_loss = _compute_weighted_loss(
            logits[real, : sampler.real_count], classes[real], image_weights[real]
        )
        return routing_loss + miss_loss + code_loss + compactness_loss + config.real_weight * real_loss

    minimise_loss(compute_loss, [coefficients, biases, code_words], config.steps, config.rate)
    with torch.no_grad():
        weights = compute_weights(torch.zeros_like(coefficients))
        margins = torch.tensor([config.class_margin, 0, config.miss_margin]).repeat_interleave(
            torch.tensor(sizes)
        )
        thresholds = (margins - _BIAS_GAIN * biases) / _LOGIT_GAIN
        # Training standardised the code filters' responses over real and synthetic classes alike.
        deviations, means = torch.std_mean(config.sample_mixed_responses(weights, sampler), dim=0)
        thresholds[class_count:-1] = (means - biases * deviations)[class_count:-1]
    return _calibrate_filters(weights, thresholds, sampler, config.merge_fraction)


def _compute_preconditioner(sampler: BatchSampler, exponent: float) -> torch.Tensor:
    """Return the windows' second moment to the power -`exponent`. Correlated pixels slow Adam down."""
    images = torch.as_tensor(sampler.draw(500, 500)[0])
    stride = max((images.shape[-1] - FILTER_SIZE) // 2, 1)
    windows = images.unfold(2, FILTER_SIZE, stride).unfold(3, FILTER_SIZE, stride).reshape(-1, FILTER_SIZE**2)
    variances, axes = torch.linalg.eigh(windows.T @ windows / len(windows))
    gains = (variances + 0.1) ** -exponent
    return axes * (gains / gains.max()) @ axes.T


def _compute_templates(class_means: np.ndarray) -> torch.Tensor:
    """Return the central window of each mean image, with zero mean, (classes, 400)."""
    start = (class_means.shape[-1] - FILTER_SIZE) // 2
    centre = slice(start, start + FILTER_SIZE)
    windows = torch.as_tensor(class_means[:, centre, centre]).flatten(1).float()
    return windows - windows.mean(dim=1, keepdim=True)


def _compute_log_priors(sampler: BatchSampler) -> torch.Tensor:
    """Return logit offsets, (true class, competing class), that discount the many synthetic competitors."""
    log_priors = torch.zeros(sampler.class_count, sampler.class_count)
    synthetic_count = max(sampler.class_count - sampler.real_count, _SYNTHETIC_COMPETITORS)
    log_priors[:, sampler.real_count :] = math.log(_SYNTHETIC_COMPETITORS / synthetic_count)
    return log_priors.fill_diagonal_(0)


def _compute_route_log_probabilities(class_logits: torch.Tensor) -> torch.Tensor:
    """Return, per image, log P(only this class filter fires) for each, then log P(none or several fire)."""
    alone = class_logits + functional.logsigmoid(-class_logits).sum(dim=1, keepdim=True)
    return torch.cat([alone, (1 - alone.exp().sum(dim=1, keepdim=True)).clamp(min=1e-5).log()], dim=1)


def _compute_weighted_loss(
    logits: torch.Tensor, classes: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    return functional.cross_entropy(logits, classes, reduction="none") @ weights / weights.sum()


def _calibrate_filters(
    weights: torch.Tensor, thresholds: torch.Tensor, sampler: BatchSampler, merge_fraction: float
) -> Filters:
    """Measure the firing fractions at `thresholds`, and fit the codebook to the codes that occur."""
    class_count = len(weights) - FEATURE_FILTERS
    # A chip calibrates on classes in their natural proportions, which a class filter's fraction must match.
    images, classes = sampler.select_evenly(_CALIBRATION_IMAGES)
    bits = (compute_max_responses(weights, images) > thresholds).numpy(force=True)
    firing_fractions = bits.mean(axis=0, keepdims=True, dtype=np.float32)
    if sampler.class_count > sampler.real_count:
        synthetic = sampler.draw(0, len(images) // 2)[0]
        bits = np.vstack([bits, (compute_max_responses(weights, synthetic) > thresholds).numpy(force=True)])
        classes = np.concatenate([classes, np.full(len(synthetic), sampler.real_count)])
    counts = np.zeros((class_count + FEATURE_CODES, sampler.real_count + 1))
    np.add.at(counts, (equalizer.compute_addresses(bits), classes), 1)
    codebook = equalizer.fit_codebook(counts[class_count:], merge_fraction)
    return Filters(weights.numpy(force=True), firing_fractions, codebook)


def _train_separately(images: np.ndarray, labels: np.ndarray, steps: int, seed: int) -> Filters:
    rng = create_generator(seed, "paper filters")
    sampler = BatchSampler(images, labels, rng, FilterTraining(invented_batch=0))
    class_count = min(sampler.real_count, MAX_CLASS_FILTERS)
    class_weights = sample_normal(rng, 0.01, class_count, 1, FILTER_SIZE, FILTER_SIZE)
    class_bias = torch.zeros(class_count)

    def compute_class_loss(progress: float) -> torch.Tensor:
        batch, classes = sampler.draw(64)
        logits = compute_max_responses(class_weights, batch) + class_bias
        targets = (classes[:, None] == torch.arange(class_count)).float()
        return functional.binary_cross_entropy_with_logits(logits, targets)

    minimise_loss(compute_class_loss, [class_weights, class_bias], steps, 0.01)
    responses = compute_max_responses(class_weights.detach(), sampler.draw(4096)[0])
    class_fractions = (responses + class_bias > 0.5).float().mean(dim=0)

    feature_weights = sample_normal(rng, 0.03, FEATURE_FILTERS, 1, FILTER_SIZE, FILTER_SIZE)
    feature_bias = torch.zeros(FEATURE_FILTERS)
    # The second convolution covers the whole 9×9×9 map, so it is a matrix.
    map_size = FEATURE_FILTERS * math.prod(size - FILTER_SIZE + 1 for size in images.shape[1:])
    readout = sample_normal(rng, 0.02, sampler.real_count, map_size)
    readout_bias = torch.zeros(sampler.real_count)

    def compute_feature_loss(progress: float) -> torch.Tensor:
        batch, classes = sampler.draw(64)
        maps = functional.conv2d(torch.as_tensor(batch), feature_weights, feature_bias).relu()
        return functional.cross_entropy(functional.linear(maps.flatten(1), readout, readout_bias), classes)

    parameters = [feature_weights, feature_bias, readout, readout_bias]
    minimise_loss(compute_feature_loss, parameters, max(steps // 2, 10), 0.01)
    return Filters(
        torch.cat([class_weights, feature_weights]).numpy(force=True),
        np.concatenate([class_fractions.numpy(force=True), np.full(FEATURE_FILTERS, 0.5, np.float32)])[None],
        equalizer.build_arbitrary_codebook(class_count),
    )
