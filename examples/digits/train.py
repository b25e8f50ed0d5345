"""Trains the digit classifier; writes model.onnx, samples.npz and labels.json beside this file."""

import json
from pathlib import Path

import numpy
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).resolve().parent
HELD_OUT = 360
EPOCHS = 20
BATCH = 32


def make_network() -> nn.Module:
    def block(inputs: int, outputs: int, size: int, groups: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *block(1, 16, 3),
        *block(16, 16, 3, groups=16),
        *block(16, 32, 1),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(network: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.AdamW(network.parameters(), lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()


def save(classifier: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    torch.onnx.export(
        classifier,
        (images,),
        str(FOLDER / "model.onnx"),
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        # Leaves the batch norms for Turnout to fold.
        do_constant_folding=False,
        opset_version=17,
        dynamo=False,
    )
    numpy.savez(FOLDER / "samples.npz", image=images.numpy())
    (FOLDER / "labels.json").write_text(json.dumps(labels.tolist()) + "\n")


def main() -> None:
    torch.manual_seed(0)
    # The order of a sum depends on the number of threads.
    torch.set_num_threads(1)
    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    order = torch.randperm(len(images))
    held_out, seen = order[:HELD_OUT], order[HELD_OUT:]

    network = make_network()
    train(network, images[seen], labels[seen])
    classifier = nn.Sequential(network, nn.Softmax(dim=1)).eval()
    right = classifier(images[held_out]).argmax(dim=1) == labels[held_out]
    print(f"{int(right.sum())} of {HELD_OUT} held-out images are classified right")

    samples = torch.stack([held_out[labels[held_out] == digit][0] for digit in range(10)])
    save(classifier, images[samples], labels[samples])


if __name__ == "__main__":
    main()
