"""A torchvision model on PCM: accuracy against drift, before and after fine-tuning on the device."""

import torch
from torch import nn
from torchvision.models import resnet18

import memsyn

TIMES = [0, 3600, 86_400, 2.6e6, 3.2e7, 3.2e8]


def train_model(model: nn.Module, data: memsyn.Dataset, steps: int, learning_rate: float) -> nn.Module:
    """Train `model` in place for `steps` batches of 64 images, and return it in evaluation mode."""
    images, labels = torch.from_numpy(data.train_images)[:, None], torch.from_numpy(data.train_labels)
    optimiser = torch.optim.Adam(model.train().parameters(), learning_rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, learning_rate, total_steps=steps)
    for batch in torch.randint(len(labels), (steps, 64)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(images[batch] / 255), labels[batch]).backward()
        optimiser.step()
        schedule.step()
    return model.eval()


def main(
    data: str = "mnist-sample",
    levels: int = 3,
    steps: int = 150,
    trials: int = 5,
    out: str = "results/{study}",
) -> None:
    """Sweep retention time for a ResNet, before and after fine-tuning on PCM with `levels` levels."""
    torch.manual_seed(0)
    digits, device = memsyn.load_data(data), memsyn.load_device("pcm", levels=levels)
    model = resnet18(num_classes=digits.classes)
    # The images are small and greyscale, so use one input channel and the first two stages.
    model.conv1 = nn.Conv2d(1, 64, 7, stride=2, padding=3, bias=False)
    model.layer3, model.layer4, model.fc = nn.Identity(), nn.Identity(), nn.Linear(128, digits.classes)
    train_model(model, digits, steps, 3e-3)
    tuned = train_model(memsyn.convert(model, device, trainable=True), digits, steps // 2, 1e-3)
    for title, network in {"Trained in software": model, "Fine-tuned on the device": tuned}.items():
        print(title)
        experiment = memsyn.ModelExperiment(model=network)
        memsyn.print_summary(
            memsyn.sweep(experiment, digits, {"time": TIMES}, device=device, trials=trials, out=out)
        )


if __name__ == "__main__":
    memsyn.run_script(main)
