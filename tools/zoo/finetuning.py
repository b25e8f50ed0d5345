"""Fine-tunes published models from their ONNX files, and compares each loss with PyTorch's."""

import argparse
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

import turnout as tn

from .catalog import Arrays

STEPS = 10
TOLERANCE = 1e-3  # of the first loss


@dataclass(frozen=True)
class Task:
    path: Path
    module: Any
    inputs: Arrays
    labels: np.ndarray
    # From the module of the array library, the model's first output and its inputs, to logits.
    logits: Callable[[Any, Any, dict[str, Any]], Any]
    optimizer: str
    settings: dict[str, float]
    frozen: tuple[str, ...] = ()  # the endings of the names of weights that are not trained


def similarities(library: Any, states: Any, inputs: dict[str, Any]) -> Any:
    """Between the first and the second half of the sentences, after mean pooling."""
    sums = library.sum(states * inputs["attention_mask"][:, :, None], axis=1)
    embeddings = sums / library.sqrt(library.sum(sums * sums, axis=1, keepdims=True))
    return 20 * embeddings[:8] @ embeddings[8:].T


def minilm(_: Path) -> Task:
    generator = np.random.default_rng(0)
    mask = (np.arange(32) < generator.integers(8, 33, (16, 1))).astype(np.int64)
    tokens = generator.integers(1000, 30000, mask.shape) * mask
    return Task(
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
        transformers.BertModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval(),
        {"input_ids": tokens, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)},
        np.arange(8),
        similarities,
        "Adam",
        {"lr": 2e-6},
    )


def resnet18(precision: type[np.floating], folder: Path) -> Task:
    weights = tn.load_weights(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    module = torchvision.models.resnet18().eval()
    module.load_state_dict({name: torch.tensor(x.numpy()) for name, x in weights.items()})
    images = (
        np.random.default_rng(0).standard_normal((4, 3, 224, 224), np.float32).astype(precision)
    )
    module.to(torch.from_numpy(images).dtype)
    path = folder / "resnet18.onnx"
    with warnings.catch_warnings(action="ignore"):
        # Folding would merge each norm into its convolution, and so change what is trained.
        options = {"input_names": ["x"], "dynamo": False, "do_constant_folding": False}
        torch.onnx.export(module, (torch.from_numpy(images),), str(path), **options)
    return Task(
        path,
        module,
        {"x": images},
        np.arange(4),
        lambda _library, scores, _inputs: scores,
        "SGD",
        {"lr": 2e-4, "momentum": 0.9},
        ("running_mean", "running_var"),
    )


TASKS: dict[str, Callable[[Path], Task]] = {
    "minilm": minilm,
    "resnet18-f64": partial(resnet18, np.float64),
    "resnet18-f32": partial(resnet18, np.float32),
}
# In f32, rounding turns on or off a ReLU whose input is nearly 0. That changes a gradient by up to
# 1%, in PyTorch as here, so such a run cannot tell a fault from rounding.
ONLY_SHOWN = {"resnet18-f32"}


def train(task: Task, device: str) -> Iterator[float]:
    model = tn.load(task.path, device)
    inputs = {name: tn.asarray(x, device=device) for name, x in task.inputs.items()}
    weights = {name: x for name, x in model.weights.items() if not name.endswith(task.frozen)}

    def loss(weights: dict[str, tn.Tensor]) -> tn.Tensor:
        output = model(inputs, weights)[model.outputs[0].name]
        return tn.nn.cross_entropy(task.logits(tn, output, inputs), tn.asarray(task.labels))

    optimizer = getattr(tn.optim, task.optimizer)(**task.settings)
    step = tn.jit(tn.value_and_grad(loss))
    for _ in range(STEPS):
        value, gradients = step(weights)
        weights = optimizer.step(weights, gradients)
        yield float(value.item())


def train_peer(task: Task) -> Iterator[float]:
    inputs = {name: torch.from_numpy(x) for name, x in task.inputs.items()}
    optimizer = getattr(torch.optim, task.optimizer)(task.module.parameters(), **task.settings)
    for _ in range(STEPS):
        output = task.module(**inputs)
        logits = task.logits(torch, getattr(output, "last_hidden_state", output), inputs)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(task.labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def timed(losses: Iterator[float]) -> tuple[np.ndarray, np.ndarray]:
    start = time.perf_counter()
    values, ends = zip(*((loss, time.perf_counter()) for loss in losses), strict=True)
    return np.array(values), np.diff([start, *ends])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev finetuning", description=__doc__)
    parser.add_argument("--only", choices=TASKS)
    parser.add_argument("--device", default="cpu", help="Turnout's; PyTorch stays on the CPU")
    arguments = parser.parse_args()
    failures = []
    for name in [arguments.only] if arguments.only else TASKS:
        with tempfile.TemporaryDirectory() as folder:
            task = TASKS[name](Path(folder))
            ours, our_seconds = timed(train(task, arguments.device))
            theirs, their_seconds = timed(train_peer(task))
        print(f"{name}\n| Step | Turnout | PyTorch |\n|---|---|---|")
        for step, (one, other) in enumerate(zip(ours, theirs, strict=True), 1):
            print(f"| {step} | {one:.6f} | {other:.6f} |")
        error = np.abs(ours - theirs).max() / theirs[0]
        print(f"Largest difference: {error:.1e} of the first loss.")
        for who, seconds in ("Turnout", our_seconds), ("PyTorch", their_seconds):
            print(f"{who}: {seconds[0]:.1f} s to the first step, then {np.median(seconds):.2f} s.")
        # Losses that stood still would agree without any gradient.
        if name in ONLY_SHOWN:
            print("This run is shown, but not judged.")
        elif not (error <= TOLERANCE and theirs[-1] < 0.9 * theirs[0]):
            failures.append(name)
    if failures:
        sys.exit(f"error: {', '.join(failures)} did not follow PyTorch")


if __name__ == "__main__":
    main()
