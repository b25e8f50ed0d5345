"""Fine-tunes published models from their ONNX files, and compares each loss with PyTorch's."""

import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from huggingface_hub import hf_hub_download

import turnout as tn

from ..harness import Contest, Entry
from ..models.catalog import Arrays
from ..processes import BenchError
from ..settings import Settings

STEPS = 10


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


# Each with its tolerance, as a share of the first loss.
TASKS: dict[str, tuple[Callable[[Path], Task], float]] = {
    "minilm": (minilm, 1e-3),
    "resnet18-f64": (partial(resnet18, np.float64), 1e-3),
    # In f32, rounding turns on or off a ReLU whose input is nearly 0. That changes a gradient by up
    # to 1%, in PyTorch as here.
    "resnet18-f32": (partial(resnet18, np.float32), 1e-2),
}


def train(task: Task, device: str) -> Iterator[float]:
    model = tn.load(task.path, device)
    inputs = {name: tn.asarray(x, device=device) for name, x in task.inputs.items()}
    weights = {name: x for name, x in model.weights.items() if not name.endswith(task.frozen)}

    def loss(weights: dict[str, tn.Tensor]) -> tn.Tensor:
        output = model(inputs, weights)[model.outputs[0].name]
        return tn.nn.cross_entropy(task.logits(tn, output, inputs), tn.asarray(task.labels))

    optimizer = getattr(tn.optim, task.optimizer)(**task.settings)
    step = tn.jit(tn.value_and_grad(loss))
    while True:
        value, gradients = step(weights)
        weights = optimizer.step(weights, gradients)
        yield float(value.item())


def train_peer(task: Task) -> Iterator[float]:
    inputs = {name: torch.from_numpy(x) for name, x in task.inputs.items()}
    optimizer = getattr(torch.optim, task.optimizer)(task.module.parameters(), **task.settings)
    while True:
        output = task.module(**inputs)
        logits = task.logits(torch, getattr(output, "last_hidden_state", output), inputs)
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(task.labels))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def contest(name: str, device: str) -> Contest:
    make, tolerance = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        task = make(Path(folder))
        ours, theirs = train(task, device), train_peer(task)
        found, expected = (np.array(list(islice(losses, STEPS))) for losses in (ours, theirs))
    # Losses that stood still would agree without any gradient.
    if not expected[-1] < 0.9 * expected[0]:
        raise BenchError("the peer's loss does not fall")
    losses = {"first loss": found[0], "last": found[-1], "last in PyTorch": expected[-1]}
    return Contest(
        partial(next, ours),
        {"pytorch": partial(next, theirs)},
        tolerance,
        error=lambda: float(np.abs(found - expected).max() / expected[0]),
        figures=lambda _: {unit: f"{loss:.6f}" for unit, loss in losses.items()},
    )


def finetuning(device: str, _: Settings) -> Iterator[Entry]:
    """PyTorch stays on the CPU."""
    for name in TASKS:
        yield Entry(f"fine-tuning {name}", partial(contest, name, device))
