"""One trial (program, drift for an hour, read 10,000 MNIST images) beside the peers.

Needs `pip install --no-deps aihwkit-lightning`, a checkout of CrossSim and, for DistilBERT, transformers.
Each peer is converted and given its ranges beforehand, has one tile per layer (128 rows for ResNet-20) and
gets its best batch size. memsyn is timed in the same way (`reprogram`), and with all of `convert` and
calibration inside the trial.
"""

import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import torch
from models import (
    RETENTION_SECONDS,
    convert_to_aihwkit,
    create_filters,
    create_resnet,
    load_mnist,
    train_perceptron,
)
from pretrained import load_distilbert, load_resnet20
from threadpoolctl import threadpool_limits

import memsyn
from memsyn.networks.hybrid.designs import DESIGNS

BATCH_SIZES = (8, 32, 128, 500, 2000, 10_000)
VARIANTS = ("", ", converters", ", fresh read noise", ", dense images", ", one image")


def prepare_convert(model, converters, per_read_noise, calibration, rows=None):
    """Return a function that converts and calibrates `model`. Every simulator has this signature."""
    settings = {"dac_bits": 7, "adc_bits": 9} if converters else {}
    device = memsyn.load_device("pcm")
    circuit = memsyn.load_circuit(
        rows=rows, read_noise_per="vector" if per_read_noise else "trial", **settings
    )
    calibration = calibration if converters else None
    return lambda: memsyn.convert(model, device, circuit, time=RETENTION_SECONDS, calibration=calibration)


def prepare_reprogram(*arguments):
    """Return a function that reprograms a model that is already converted."""
    analog = prepare_convert(*arguments)()
    return lambda: memsyn.reprogram(analog, seed=1, time=RETENTION_SECONDS)


def prepare_aihwkit(model, converters, per_read_noise, calibration, rows=None):
    """Return a function that programs and drifts `model` in aihwkit."""
    analog = convert_to_aihwkit(model, converters, rows)

    def program():
        analog.program_analog_weights()
        analog.drift_analog_weights(RETENTION_SECONDS)
        return analog

    return program


def prepare_lightning(model, converters, per_read_noise, calibration, rows=None):
    """Return a function that programs aihwkit-lightning, which has no device model, with aihwkit's."""
    from aihwkit.inference import PCMLikeNoiseModel
    from aihwkit_lightning.nn.conversion import convert_to_analog
    from aihwkit_lightning.simulator.configs import TorchInferenceRPUConfig

    config = TorchInferenceRPUConfig()
    config.mapping.max_input_size = rows or -1
    if converters:
        config.forward.inp_res, config.forward.out_res, config.forward.out_bound = 254, 510, 60
        config.pre_post.input_range.enable, config.pre_post.input_range.init_from_data = True, 0
        config.pre_post.input_range.init_value = 10.0
    analog = convert_to_analog(model, config).eval()
    layers = [(layer, layer.weight.clone()) for layer in analog.analog_layers()]

    def program():
        for layer, weight in layers:
            layer.weight.copy_(
                PCMLikeNoiseModel().apply_noise(weight.flatten(1), RETENTION_SECONDS).view_as(weight)
            )
        return analog

    return program


def prepare_crosssim(model, converters, per_read_noise, calibration, rows=None):
    """Return a function that programs `model` in CrossSim. It omits drift, which favours CrossSim."""
    from simulator import CrossSimParameters
    from simulator.algorithms.dnn.torch.convert import from_torch, reinitialize

    params = CrossSimParameters()
    params.simulation.useGPU = next(model.parameters()).is_cuda
    params.core.rows_max = rows or 0
    device = params.xbar.device
    for effect in [device.programming_error, *([device.read_noise] if per_read_noise else [])]:
        effect.enable, effect.model, effect.magnitude = True, "NormalProportionalDevice", 0.04
    params.core.mapping.inputs.mvm.percentile = None
    params.core.mapping.inputs.mvm.min, params.core.mapping.inputs.mvm.max = 0.0, 10.0
    if converters:
        # Naming a model replaces its parameters, so it comes first.
        params.xbar.dac.mvm.model, params.xbar.adc.mvm.model = "QuantizerDAC", "SignMagnitudeADC"
        dac, adc = params.xbar.dac.mvm, params.xbar.adc.mvm
        dac.bits, dac.signed, adc.bits, adc.signed = 7, False, 9, True
        adc.adc_range_option, adc.calibrated_range = "CALIBRATED", [-40.0, 40.0]
    analog = from_torch(model, params).eval()

    def program():
        reinitialize(analog)
        return analog

    return program


def measure_min_seconds(job, repeats):
    """Return the minimum wall time of `repeats` calls of `job`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def prepare_fastest_batch(program, images):
    """Return a function that runs a trial at the fastest batch size."""
    analog = program()
    analog(images[:8])
    sizes = {min(size, len(images)) for size in BATCH_SIZES if images.is_cpu or size >= 500}
    if images.is_cuda:  # cuDNN and the allocator prepare each new shape
        for size in sizes:
            analog(images[:size])
    batch_size = min(
        sizes, key=lambda batch_size: time_read(analog, batch_size, images[: max(batch_size, 1000)])
    )
    return partial(run_trial, program, images, batch_size)


def run_trial(program, images, batch_size):
    """Program a chip and read all `images`."""
    chip = program()
    return [chip(chunk) for chunk in images.split(batch_size)]


def time_read(analog, batch_size, images):
    """Return the read time per image, in seconds."""
    return measure_min_seconds(lambda: [analog(chunk) for chunk in images.split(batch_size)], 1) / len(images)


def time_trial(program, images, repeats, sample_count=None):
    """Return the seconds per trial; with `sample_count`, extrapolated from that many images."""
    if sample_count:
        reads = (time_read(program(), batch_size, images[:sample_count]) for batch_size in (1, sample_count))
        return measure_min_seconds(program, 1) + len(images) * min(reads)
    return measure_min_seconds(prepare_fastest_batch(program, images), repeats)


def create_case(name, torch_device="cpu"):
    """Return the simulators' arguments and the images for the case `name`."""
    warnings.simplefilter("ignore")
    torch.set_grad_enabled(False)
    if "ResNet-20" in name:
        model, images, _ = load_resnet20()
        return (model.to(torch_device), True, False, images[300:556].to(torch_device), 128), images[:300].to(
            torch_device
        )
    if "DistilBERT" in name:
        model, tokens, _ = load_distilbert()
        return (model.to(torch_device), False, False, None), tokens[:32].to(torch_device)
    train_images, train_labels, images, _ = load_mnist()
    if "ResNet" in name:
        model, images = create_resnet(), images.expand(-1, 3, -1, -1).contiguous()
        train_images = images
    else:
        model = train_perceptron(train_images, train_labels) if "MLP" in name else create_filters()
    if "dense" in name:
        images = torch.rand(images.shape, generator=torch.Generator().manual_seed(0))
    arguments = (
        model.to(torch_device),
        "converters" in name,
        "fresh" in name,
        train_images[:256].to(torch_device),
    )
    return arguments, (images[:1] if "one image" in name else images).to(torch_device)


def prepare_memsyn_trial(name):
    """Return a function that runs one memsyn trial of the case `name`."""
    arguments, images = create_case(name)
    return partial(run_trial, prepare_reprogram(*arguments), images, 2000)


def time_fastest_peer(name):
    """Return the seconds per trial of the fastest peer."""
    arguments, images = create_case(name)
    return min(
        time_trial(peer(*arguments), images, 3 if len(images) > 1 else 30)
        for peer in (prepare_crosssim, prepare_aihwkit, prepare_lightning)
    )


def time_peer_filters(data, chips):
    """Return the fastest peer's seconds to program and read only the hybrid network's filters."""
    images = create_case("filters")[1][:2000]
    model, presentations = (
        create_filters(DESIGNS["wide"].training.filters),
        memsyn.HybridExperiment().presentations,
    )
    min_seconds = min(
        time_trial(peer(model, False, False, None), images, 3)
        for peer in (prepare_crosssim, prepare_aihwkit, prepare_lightning)
    )
    return chips * min_seconds * (presentations + len(memsyn.load_data(data).test_labels)) / len(images)


def main(
    crosssim_directory: Path, repeats: int = 7, threads: int = 1, cuda: bool = False, only: str = ""
) -> None:
    """Print the seconds per trial of each simulator, for the cases that match the pattern `only`."""
    sys.path.insert(0, str(crosssim_directory))
    torch.set_num_threads(threads)
    titles = "".join(f"{title:>10}" for title in ("convert", "reprogram", "CrossSim", "aihwkit", "lightning"))
    print(f"{'seconds':30}{titles}  fastest peer / convert, / reprogram")
    names = [network + variant for variant in VARIANTS for network in ("16 filters", "MLP")]
    names += (
        ["ResNet-18", "ResNet-18, converters"] if cuda else ["ResNet-20, tiles, converters", "DistilBERT"]
    )
    with threadpool_limits(threads):
        for name in (name for name in names if re.search(only, name)):
            arguments, inputs = create_case(name, "cuda" if cuda else "cpu")
            per_read_noise, times = "fresh" in name, []
            for simulator in (
                prepare_convert,
                prepare_reprogram,
                prepare_crosssim,
                *([] if per_read_noise else [prepare_aihwkit, prepare_lightning]),
            ):
                program = simulator(*arguments)
                sample_count = 40 if per_read_noise and simulator is prepare_crosssim else None
                times.append(time_trial(program, inputs, repeats, sample_count))
            columns, peer = "".join(f"{value:10.4f}" for value in times), min(times[2:])
            print(f"{name:30}{columns:50}  {peer / times[0]:.2f}×, {peer / times[1]:.2f}×", flush=True)


if __name__ == "__main__":
    memsyn.run_script(main)
