"""EMSTDP's equations, one time step after another, with dense float64 matrices."""

import numpy as np

from memsyn.networks.emstdp.layout import get_feedback_weights


def encode_spikes(sample, steps):
    values = sample.ravel().astype(np.int64)
    if sample.dtype == np.uint32:
        spikes = np.zeros((steps, len(values)), bool)
        for time_bin in range(32):
            spikes[time_bin * steps // 32] |= (values >> time_bin) & 1 == 1
        return spikes
    phases = [step * (5**0.5 - 1) / 2 % 1 for step in range(steps)]
    ranks = np.array([sum(other < phase for other in phases) for phase in phases])
    return np.rint(values * steps / 255) > ranks[:, None]


def run_phase(weights, config, inputs, compute_errors):
    """Return every layer's spike trains, input first, and the final potentials."""
    potentials = [np.zeros(matrix.shape[1]) for matrix in weights]
    trains = [inputs] + [np.zeros((config.steps, matrix.shape[1]), bool) for matrix in weights]
    for step in range(config.steps):
        errors = compute_errors(step)
        for layer, (matrix, potential) in enumerate(zip(weights, potentials, strict=True)):
            potential += trains[layer][step] @ matrix + errors[layer]
            fired = trains[layer + 1][step] = potential > 1
            potential[fired] = 0 if config.reset == "zero" else potential[fired] - 1
    return trains, potentials


def run_free_phase(network, sample):
    weights = [matrix.astype(float) for matrix in network.weights]
    inputs = encode_spikes(sample, network.rule.steps)
    return run_phase(weights, network.rule, inputs, lambda step: [0] * len(weights))


def compute_weight_changes(network, sample, label):
    config, weights = network.rule, [matrix.astype(float) for matrix in network.weights]
    feedback = get_feedback_weights(config, network.classes, network.seed)
    trains, _ = run_free_phase(network, sample)
    free_counts = [train.sum(axis=0) for train in trains]
    error_steps = round(config.steps * 7 / 8)
    count_errors = -free_counts[-1]
    count_errors[label] = max(round(config.steps * 3 / 4) - free_counts[-1][label], 0)
    magnitudes = np.minimum(abs(count_errors), error_steps)
    charges = [np.zeros(neurons) for neurons in config.hidden]

    def compute_errors(step):
        errors = [
            np.sign(count_errors)
            * ((step + 1) * magnitudes // error_steps - step * magnitudes // error_steps)
            * (step < error_steps)
        ]
        for layer in reversed(range(len(config.hidden))):
            charges[layer] += errors[0 if config.feedback == "layered" else -1] @ feedback[layer]
            spikes = np.sign(charges[layer]) * (abs(charges[layer]) >= 1) * (free_counts[layer + 1] > 0)
            charges[layer] -= spikes
            errors.insert(0, spikes)
        return errors

    corrected, _ = run_phase(weights, config, trains[0], compute_errors)
    changes = []
    for layer in range(len(weights)):
        post = corrected[layer + 1].sum(axis=0) - free_counts[layer + 1].astype(float)
        if layer < len(config.hidden):
            post -= config.activity_decay * free_counts[layer + 1] * (post != 0)
        rate = config.learning_rate * network.layer_rates[layer]
        changes.append(rate * np.outer(free_counts[layer], post) / config.steps**2)
    return changes
