"""How much of ResNet-20's loss on the pcm card and tile-128 is recovered by fine-tuning.

The first 1,000 shuffled CIFAR-10.1 images train and calibrate, and the others test. The training targets are
the digital model's scores, so fine-tuning has no label from which to learn more than that model knows.
"""

import warnings
from typing import Literal

import numpy as np
import torch
from pretrained import load_resnet20
from scipy import stats
from torch.nn import functional

import memsyn

TRAINING_COUNT, CALIBRATION_COUNT, BATCH_SIZE = 1000, 64, 24
LEARNING_RATES = {"chip": 3e-3, "weights": 3e-4}


def sample_batch(images, generator):
    """Return random images, flipped and shifted by up to four pixels."""
    batch = images[torch.randperm(len(images), generator=generator)[:BATCH_SIZE]]
    batch = torch.where(torch.rand(BATCH_SIZE, 1, 1, 1, generator=generator) < 0.5, batch, batch.flip(3))
    top, left = torch.randint(9, (2,), generator=generator)
    return functional.pad(batch, (4,) * 4, "reflect")[..., top : top + 32, left : left + 32]


def fine_tune(analog, teacher, images, step_count, learning_rate):
    """Train the parameters of `analog` that require gradients towards the scores of `teacher`, in place."""
    generator = torch.Generator().manual_seed(0)
    optimizer = torch.optim.Adam([item for item in analog.parameters() if item.requires_grad])
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, learning_rate, step_count, pct_start=0.15)
    for _ in range(step_count):
        batch = sample_batch(images, generator)
        with torch.no_grad():
            targets = teacher(batch)
        optimizer.zero_grad()
        functional.cross_entropy(analog(batch) / 2, (targets / 2).softmax(1)).backward()
        optimizer.step()
        schedule.step()


def format_mean(values):
    """Return the mean of `values` and its 95% interval."""
    return f"{np.mean(values):.2f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.2f}"


def main(
    tune: Literal["chip", "weights"] = "chip", steps: int = 150, chips: int = 8, time: float = 3600
) -> None:
    """Print the test accuracy of `chips` chips at `time` (s), before and after `steps` training steps.

    `chip` trains each chip's digital parameters, BatchNorm's and the biases, and leaves its cells as they
    are. `weights` trains all parameters once, with a new chip at every step, and then tests other chips.
    """
    warnings.simplefilter("ignore", memsyn.DigitalLayerWarning)
    model, images, labels = load_resnet20()
    training_images, calibration = images[:TRAINING_COUNT], images[:CALIBRATION_COUNT]

    @torch.no_grad()
    def measure_accuracy(network):
        predicted = torch.cat([network(batch) for batch in images[TRAINING_COUNT:].split(50)]).argmax(1)
        return 100 * (predicted == labels[TRAINING_COUNT:]).double().mean().item()

    def convert_model(source, seed):
        return memsyn.convert(
            source, "pcm", "tile-128", seed=seed, time=time, calibration=calibration, trainable=True
        )

    if tune == "weights":
        tuned_model = convert_model(model, 0)
        fine_tune(tuned_model, model, training_images, steps, LEARNING_RATES[tune])
    before, after = np.empty((2, chips))
    for index in range(chips):
        analog = convert_model(model, index + 1)
        before[index] = measure_accuracy(analog)
        if tune == "weights":
            analog = convert_model(tuned_model, index + 1)
        else:
            for parameter in analog.parameters():
                parameter.requires_grad_(parameter.ndim == 1)
            fine_tune(analog, model, training_images, steps, LEARNING_RATES[tune])
        after[index] = measure_accuracy(analog)
        print(f"chip {index + 1}: {before[index]:.1f}, then {after[index]:.1f}", flush=True)
    digital = measure_accuracy(model)
    print(f"digital {digital:.1f}; chips {format_mean(before)}; fine-tuned {format_mean(after)}")
    recovered = 100 * (after - before) / (digital - before.mean())
    print(f"percent of the mean loss recovered: {format_mean(recovered)}")


if __name__ == "__main__":
    memsyn.run_script(main)
