"""A minimal experiment, shared by the tests and their child processes."""

import time
from typing import ClassVar

import numpy as np

from memsyn.core.seeds import create_generator
from memsyn.datasets.dataset import Dataset
from memsyn.sweeps.experiment import Experiment, TrialResult

IMAGES = np.zeros((4, 2, 2), np.uint8)
DATA = Dataset("toy", IMAGES, np.arange(4), IMAGES, np.arange(4))


class Toy(Experiment):
    """Accuracy is 1 − sigma × a per-chip factor that is uniform from 1 to 2, so results are analytic."""

    network: ClassVar[str] = "toy"
    pause: float = 0.0

    def train(self, data, seed):
        return seed % 1000

    def run_trial(self, data, trained, chip):
        time.sleep(self.pause)
        sensitivity = 1 + create_generator(chip.seed).random()
        row = {
            "accuracy": 1 - (chip.device.sigma or 0) * sensitivity,
            "sensitivity": sensitivity,
            "trained": trained,
        }
        return TrialResult([row], {"confusion": np.eye(4, 5, dtype=int)})
