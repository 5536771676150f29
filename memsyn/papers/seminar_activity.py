"""How evenly hidden neurons share the activity, under EMSTDP and under backpropagation."""

import numpy as np
import pandas as pd
from scipy.stats import skew

from memsyn.core.seeds import seed_torch_generator
from memsyn.datasets.dataset import Dataset
from memsyn.networks.continual.importance import select_top_neurons
from memsyn.networks.emstdp.network import Network, iterate_batches

_PROBE_SAMPLES = 2000


def measure_hidden_activity(data: Dataset) -> dict[str, np.ndarray]:
    """Return each first-layer neuron's mean activity after one epoch, relative to the layer's mean."""
    network = Network(data.inputs, data.classes)
    network.learn(data.train_images, data.train_labels)
    means = {
        "ANN (ReLU)": _measure_relu_activity(data, network.rule.hidden),
        "EMSTDP": network.measure_activity(data.train_images[:_PROBE_SAMPLES]).counts[1].mean(axis=0),
    }
    return {name: values / values.mean() for name, values in means.items()}


def summarise_activity(activity: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return each network's skewness and the fraction of neurons that produce half of its activity."""
    return pd.DataFrame(
        {
            "network": name,
            "skewness": skew(values),
            "neurons_with_half_the_activity": select_top_neurons(values, 0.5).mean(),
        }
        for name, values in activity.items()
    )


def _measure_relu_activity(data: Dataset, hidden: tuple[int, ...]) -> np.ndarray:
    import torch
    from torchvision.ops import MLP

    images, labels = torch.tensor(data.train_images).flatten(1), torch.tensor(data.train_labels)
    with seed_torch_generator(0):
        model = MLP(data.inputs, [*hidden, data.classes])
    optimiser = torch.optim.Adam(model.parameters())
    for batch in iterate_batches(len(labels), 64):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images[batch] / 255), labels[batch]).backward()
        optimiser.step()
    return model[0](images[:_PROBE_SAMPLES] / 255).relu().mean(dim=0).detach().numpy()
