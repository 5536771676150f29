"""The default clipping, with and without calibration inputs, against no clipping, on trained networks.

The clipping rule's constants were chosen on the first 264 shuffled images and the first 40 rows of tokens,
so this evaluates on later ones. The language model needs `pip install transformers`.
"""

import torch
from pretrained import load_distilgpt2, load_resnet20
from scipy import stats

import memsyn


def compare_mappings(title, model, calibration, evaluate, chip_count, settings):
    """Print the score of `chip_count` chips without clipping, with it, and with calibration."""
    print(f"{title}: {evaluate(model):.2f} in software; mean ± 95% interval of {chip_count} chips")
    for name, clip, inputs in (
        ("clip = false", False, None),
        ("default", True, None),
        ("calibrated", True, calibration),
    ):
        analog = memsyn.convert(model, memsyn.load_device("pcm", clip=clip, **settings), calibration=inputs)
        scores = [evaluate(memsyn.reprogram(analog, seed)) for seed in range(chip_count)]
        half_width = stats.t.ppf(0.975, chip_count - 1) * stats.sem(scores)
        print(f"  {name:<13} {stats.tmean(scores):.2f} ± {half_width:.2f}", flush=True)


@torch.no_grad()
def main(network: str = "resnet20", chips: int = 10, levels: int = 10) -> None:
    """`network` is resnet20, distilgpt2 (its blocks), or distilgpt2-head (its output layer)."""
    if network == "resnet20":
        model, images, labels = load_resnet20()

        def compute_accuracy(model):
            predicted = torch.cat([model(batch).argmax(1) for batch in images[1000:].split(50)])
            return 100 * (predicted == labels[1000:]).double().mean().item()

        compare_mappings(
            "ResNet-20, accuracy (%)", model, images[:64], compute_accuracy, chips, {"levels": levels}
        )
        return

    model, tokens = load_distilgpt2()
    calibration, inputs = tokens[:4], tokens[100::30]

    def compute_perplexity(logits):
        loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), inputs[:, 1:].flatten())
        return loss.exp().item()

    if network == "distilgpt2-head":
        calibration, states = (model.transformer(rows).last_hidden_state for rows in (calibration, inputs))
        module, compute_logits = model.lm_head, lambda head: head(states)
    else:
        module, compute_logits = (
            model.transformer,
            lambda blocks: model.lm_head(blocks(inputs).last_hidden_state),
        )
    compare_mappings(
        f"{network}, perplexity",
        module,
        calibration,
        lambda module: compute_perplexity(compute_logits(module)),
        chips,
        {"levels": levels},
    )


if __name__ == "__main__":
    memsyn.run_script(main)
