"""The class-incremental protocol and its metrics."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from memsyn.datasets.dataset import Dataset
from memsyn.errors import InputError
from memsyn.networks.continual.learner import Learner


class TaskResult(NamedTuple):
    """A learner's test results after one task."""

    accuracies: list[float]  # per task so far: one row of the task-by-task matrix
    forgetting: float  # mean drop of the earlier tasks' accuracies from their maxima
    predicted: np.ndarray  # class indices for the test samples of the tasks so far

    @property
    def accuracy(self) -> float:
        """The unweighted mean over the tasks so far (the paper's Eq. 1)."""
        return float(np.mean(self.accuracies))


def split_tasks(data: Dataset, classes_per_task: int = 2) -> list[np.ndarray]:
    """Return the class indices of each task, in order. The last task has the remainder."""
    if not 1 <= classes_per_task <= data.classes:
        raise InputError(
            f"classes_per_task must be 1 to {data.classes} for {data.name}, not {classes_per_task}"
        )
    tasks = np.split(np.arange(data.classes), range(classes_per_task, data.classes, classes_per_task))
    for classes in tasks:
        for split, labels in (("training", data.train_labels), ("test", data.test_labels)):
            if not np.isin(classes, labels).any():
                raise InputError(
                    f"{data.name} has no {split} samples for the task of classes {classes.tolist()}"
                )
    return tasks


def compute_task_accuracies(
    labels: np.ndarray, predicted: np.ndarray, tasks: list[np.ndarray]
) -> list[float]:
    """Return the accuracy on each task's samples; `labels` and `predicted` have shape (samples,)."""
    return [float((predicted == labels)[np.isin(labels, classes)].mean()) for classes in tasks]


def learn_tasks(learner: Learner, data: Dataset, tasks: list[np.ndarray]) -> Iterator[int]:
    """Train on each task and yield the task count. The oracle trains on all tasks in the first step."""
    is_joint = learner.strategy.method == "oracle"
    for index, classes in enumerate(tasks):
        if not (is_joint and index):
            is_selected = np.isin(data.train_labels, np.concatenate(tasks) if is_joint else classes)
            learner.learn_task(data.train_images[is_selected], data.train_labels[is_selected])
        yield index + 1


def run_tasks(
    learner: Learner, data: Dataset, classes_per_task: int = 2, time: float = 0.0
) -> Iterator[TaskResult]:
    """Train on each task, then test on all tasks so far, `time` seconds later."""
    tasks = split_tasks(data, classes_per_task)
    max_accuracies = np.zeros(len(tasks))
    for task_count in learn_tasks(learner, data, tasks):
        is_tested = np.isin(data.test_labels, np.concatenate(tasks[:task_count]))
        predicted = learner.predict(data.test_images[is_tested], time)
        accuracies = compute_task_accuracies(data.test_labels[is_tested], predicted, tasks[:task_count])
        drops = (max_accuracies[:task_count] - accuracies)[:-1]
        max_accuracies[:task_count] = np.maximum(max_accuracies[:task_count], accuracies)
        yield TaskResult(accuracies, float(drops.mean()) if len(drops) else 0.0, predicted)
