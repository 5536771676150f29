"""Supervised training of the filters. No test image or untrained class is an input.

Tensors are created on torch's default device, so `with torch.device("cuda")` trains on a GPU.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from torch.nn import functional

from memsyn.core.cards import Parameters
from memsyn.core.seeds import create_generator
from memsyn.networks.hybrid.augment import (
    compute_similarities,
    draw_batch,
    index_symmetries,
    synthesize_classes,
)
from memsyn.networks.hybrid.responses import compute_max_responses
from memsyn.networks.hybrid.strokes import IMAGES_PER_CLASS, draw_stroke_classes

FILTER_SIZE = 20
_MAX_STROKE_SIMILARITY = 0.85  # to a real class; lower than `likeness_limit`, as strokes vary less
_DENSE_FRACTION = 0.35  # of non-zero pixels: 0.19 in MNIST, 0.50 in Fashion-MNIST


class Filters(NamedTuple):
    """Trained filters, and the firing fractions from which a chip calibrates its thresholds."""

    weights: np.ndarray  # (filters, 1, 20, 20); class filters come first
    firing_fractions: np.ndarray  # (comparators, filters): fraction of training images above the threshold
    # The patterns of the paper's equalizer, (class filters + 512, 16). Dual-rail designs have none.
    codebook: np.ndarray = np.empty(0, bool)


class FilterTraining(Parameters):
    """The settings shared by the recipes that train a binary code on real and synthetic classes."""

    steps: int = Field(default=4500, ge=10, description="optimiser steps")
    rate: float = Field(default=0.02, gt=0, description="peak learning rate")
    real_batch: int = Field(default=64, ge=2, description="images of real classes per batch")
    invented_batch: int = Field(default=64, ge=0, description="images of synthetic classes per batch")
    splices: int = Field(default=100, ge=0, description="synthetic classes spliced from two real ones")
    overlays: int = Field(default=0, ge=0, description="synthetic classes overlaid from two real ones")
    strokes: int = Field(default=0, ge=0, le=5000, description="synthetic classes of random pen strokes")
    keeps_moments: bool = Field(default=False, description="flips and rotations keep the mean size and slant")
    likeness_limit: float = Field(default=0.93, description="largest similarity of synthetic to real classes")
    softmax_scale: float = Field(default=14, gt=0, description="factor from cosine similarity to logit")
    real_weight: float = Field(default=4, ge=0, description="weight of the loss among real classes only")
    warp: float = Field(default=0.6, ge=0, description="strength of the random image warps")
    weight_noise: float = Field(default=0.05, ge=0, description="training noise, relative to the clip limit")
    weight_limit: float = Field(default=2.5, gt=0, description="clip limit, in units of the filter's RMS")
    final_slope: float = Field(default=2, ge=1, description="slope of the soft comparators at the last step")

    def sample_mixed_responses(self, weights: torch.Tensor, sampler: BatchSampler) -> torch.Tensor:
        """Return the responses to about 4,096 images from the distribution of a training batch."""
        batch_count = math.ceil(4096 / (self.real_batch + self.invented_batch))
        images, _ = sampler.draw(batch_count * self.real_batch, batch_count * self.invented_batch, self.warp)
        return compute_max_responses(weights.detach(), images)

    def compute_slope(self, progress: float) -> float:
        """Return the slope of the soft comparators after the fraction `progress` of the steps."""
        return 1 + (self.final_slope - 1) * progress


class CodeTraining(FilterTraining):
    """Filters whose bits form a code in which images of one class lie close together."""

    filters: int = Field(ge=1, le=4096, description="number of filters")
    comparators: int = Field(default=1, ge=1, le=15, description="per filter, at ascending thresholds")

    def train(self, images: np.ndarray, labels: np.ndarray, seed: int) -> Filters:
        """Train filters on uint8 `images`, (count, height, width), and their `labels`."""
        return train_code_filters(images, labels, self, seed)

    def adapt_to_data(self, images: np.ndarray, *, expects_new_classes: bool) -> Self:
        """Return these settings adjusted for dense `images`, and for a run with no untrained class."""
        config = self
        if not expects_new_classes:  # synthetic classes would only use up code capacity
            batch = self.real_batch + self.invented_batch
            config = self.replace(real_batch=batch, invented_batch=0, softmax_scale=10, steps=2 * self.steps)
        if has_filled_shapes(images):
            config = config.replace(warp=0.15, splices=0, softmax_scale=7, real_weight=2)
        return config


def has_filled_shapes(images: np.ndarray) -> bool:
    """Return whether `images` are dense, like garments, whose details warps and splices would destroy."""
    return bool(np.count_nonzero(images[:1000]) > _DENSE_FRACTION * images[:1000].size)


class BatchSampler:
    """Random batches of the trained classes, whose labels are renumbered from 0, and of synthetic classes.

    There are synthetic classes only if `config` puts some in a batch.
    """

    def __init__(
        self,
        images: np.ndarray,
        labels: np.ndarray,
        rng: np.random.Generator,
        config: FilterTraining,
    ) -> None:
        self.rng = rng
        self.images = images[np.argsort(labels, kind="stable")]
        self.starts = np.concatenate([[0], np.cumsum(np.unique(labels, return_counts=True)[1])])
        self.real_count = len(self.starts) - 1
        self.class_means = np.stack([part.mean(axis=0) for part in np.split(self.images, self.starts[1:-1])])
        if not config.invented_batch:
            config = config.replace(splices=0, overlays=0, strokes=0, likeness_limit=-1)
        mean_image = self.class_means.mean(axis=0)
        self.views = index_symmetries(mean_image if config.keeps_moments else np.ones_like(mean_image))
        self.table = synthesize_classes(
            self.class_means, self.views, config.splices, config.overlays, config.likeness_limit, rng
        )
        if config.strokes:
            self._append_stroke_classes(draw_stroke_classes(mean_image, config.strokes, rng))
        self.class_count = len(self.table.cuts)

    def draw(self, real: int, synthetic: int = 0, warp: float = 0.0) -> tuple[np.ndarray, torch.Tensor]:
        """Return a batch of warped images, (batch, 1, size, size), and their classes."""
        classes = self.rng.integers(self.real_count, size=real)
        if self.class_count > self.real_count:
            synthetic_classes = self.rng.integers(self.real_count, self.class_count, synthetic)
            classes = np.concatenate([classes, synthetic_classes])
        images = draw_batch(self.images, self.starts, self.table, classes, float(warp), self.views, self.rng)
        return images, torch.as_tensor(classes)

    def select_evenly(self, max_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return real images, scaled as by `draw`, and their classes, in the proportions of the data."""
        image_count = self.starts[self.real_count]
        indices = np.linspace(0, image_count - 1, min(max_count, image_count), dtype=int)
        classes = np.searchsorted(self.starts, indices, "right") - 1
        return self.images[indices, None] / np.float32(255), classes

    def _append_stroke_classes(self, strokes: np.ndarray) -> None:
        similarities = compute_similarities(strokes.mean(axis=1), self.class_means)
        strokes = strokes[similarities <= _MAX_STROKE_SIMILARITY]
        indices = np.arange(len(strokes))
        self.table = self.table.append_sources(self.real_count + indices)
        self.starts = np.concatenate([self.starts, self.starts[-1] + IMAGES_PER_CLASS * (indices + 1)])
        self.images = np.concatenate([self.images, *strokes])


def sample_normal(rng: np.random.Generator, deviation: float, *shape: int) -> torch.Tensor:
    """Return float32 normal samples of zero mean."""
    return torch.as_tensor(rng.standard_normal(shape, np.float32) * np.float32(deviation))


def create_noise_sampler(
    rng: np.random.Generator, deviation: float, weights: torch.Tensor
) -> Callable[[], torch.Tensor]:
    """Return a function that gives normal noise in the shape of `weights`."""
    # Drawing new normal samples at every step would cost more than the convolution.
    pool = sample_normal(rng, deviation, 8 * weights.numel())
    return lambda: pool[rng.integers(7 * weights.numel()) :][: weights.numel()].view_as(weights)


def compute_cosines(bits: torch.Tensor, code_words: torch.Tensor) -> torch.Tensor:
    """Return the cosine similarities, (images, classes), of soft `bits` to each class's code word."""
    return functional.normalize(bits) @ functional.normalize(code_words).T


def minimise_loss(
    compute_loss: Callable[[float], torch.Tensor], parameters: list[torch.Tensor], steps: int, rate: float
) -> None:
    """Run Adam on a one-cycle schedule. `compute_loss` takes the completed fraction of `steps`."""
    optimiser = torch.optim.Adam([p.requires_grad_() for p in parameters], rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    with torch.enable_grad():
        for step in range(steps):
            optimiser.zero_grad()
            compute_loss(step / steps).backward()
            optimiser.step()
            schedule.step()


def train_code_filters(images: np.ndarray, labels: np.ndarray, config: CodeTraining, seed: int) -> Filters:
    """Train by a cosine softmax over soft bits, with one learned code word per real or synthetic class."""
    rng = create_generator(seed, "code filters")
    sampler = BatchSampler(images, labels, rng, config)
    weights = sample_normal(rng, 1 / FILTER_SIZE, config.filters, 1, FILTER_SIZE, FILTER_SIZE)
    code_words = sample_normal(rng, 1, sampler.class_count, config.comparators * config.filters)
    # Quantiles that split a standard normal response into equally likely intervals.
    levels = torch.arange(1, config.comparators + 1) / (config.comparators + 1)
    thresholds = torch.special.ndtri(levels)[:, None]
    sample_noise = create_noise_sampler(rng, config.weight_noise, weights)

    def compute_loss(progress: float) -> torch.Tensor:
        batch, classes = sampler.draw(config.real_batch, config.invented_batch, config.warp)
        limit = _clip_weights(weights, config.weight_limit)
        responses = compute_max_responses(torch.addcmul(weights, limit, sample_noise()), batch)
        normalised = functional.batch_norm(responses, None, None, training=True)
        bits = torch.tanh((normalised[:, None] - thresholds) * config.compute_slope(progress)).flatten(1)
        logits = config.softmax_scale * compute_cosines(bits, code_words)
        # Among hundreds of synthetic classes, the few real ones would hardly be pushed apart.
        real = slice(config.real_batch)
        real_loss = functional.cross_entropy(logits[real, : sampler.real_count], classes[real])
        return functional.cross_entropy(logits, classes) + config.real_weight * real_loss

    minimise_loss(compute_loss, [weights, code_words], config.steps, config.rate)
    _clip_weights(weights, config.weight_limit)
    # Training centred the responses on the mean over real and synthetic classes alike.
    deviations, means = torch.std_mean(config.sample_mixed_responses(weights, sampler), dim=0)
    responses = compute_max_responses(weights.detach(), sampler.draw(4096)[0])
    is_above = responses[:, None] > means + thresholds * deviations
    return Filters(weights.numpy(force=True), is_above.float().mean(dim=0).numpy(force=True))


def compute_clip_limits(weights: torch.Tensor, rms_multiple: float) -> torch.Tensor:
    """Return `rms_multiple` times each filter's root mean square, (filters, 1, 1, 1), with no gradient."""
    norms = torch.linalg.vector_norm(weights.detach(), dim=(1, 2, 3), keepdim=True)
    return norms * (rms_multiple / FILTER_SIZE)


@torch.no_grad()
def _clip_weights(weights: torch.Tensor, rms_multiple: float) -> torch.Tensor:
    limit = compute_clip_limits(weights, rms_multiple)
    weights.clamp_(-limit, limit)
    return limit
