"""A step of AdamW, with f32 parameters and bf16 matrix work, beside PyTorch."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

import turnout as tn

from ..harness import Call, Contest, Entry, Figures
from ..peers.pytorch import as_cuda_graph, finished
from ..processes import log
from ..settings import Settings
from . import library
from .networks import ADAMW, Gpt, Network, ResNet, VisionTransformer

# By where the peer runs. A GPU gets GPT-2 small, ViT-B/16 and ResNet-50.
NETWORKS: dict[str, dict[str, Network]] = {
    "cuda": {
        "gpt": Gpt(layers=12, width=768, heads=12, batch=8, context=1024, vocabulary=50304),
        "vit": VisionTransformer(layers=12, width=768, heads=12, batch=64, side=224),
        "resnet": ResNet(depths=(3, 4, 6, 3), width=64, batch=64, side=224),
    },
    "cpu": {
        "gpt": Gpt(layers=2, width=64, heads=2, batch=4, context=32, vocabulary=256),
        "vit": VisionTransformer(layers=2, width=64, heads=2, batch=4, side=64),
        "resnet": ResNet(depths=(2, 1), width=8, batch=8, side=32),
    },
}
CHECKED_STEPS = 6
TIMED_STEPS = 10  # in a row, with one wait at the end
# Of the fall in the loss. Beside the loss itself, even steps that changed nothing would look close.
TOLERANCE = 0.03


@functools.cache
def initial_parameters(network: Network) -> list[Any]:
    return list(network.parameters())


def our_step(network: Network, device: str) -> Call:
    parameters = [tn.asarray(each, device=device) for each in initial_parameters(network)]
    batch = [tn.asarray(each, device=device) for each in network.examples()]
    loss = functools.partial(network.loss, library.turnout())
    differentiated = tn.jit(tn.value_and_grad(loss), compute="bf16")
    optimizer = tn.optim.AdamW(**ADAMW)

    def step() -> tn.Tensor:
        nonlocal parameters
        value, gradients = differentiated(parameters, *batch)
        parameters = optimizer.step(parameters, gradients, donate=True)
        return tn.asarray(value)

    return step


@functools.cache
def peer_step(network: Network, hardware: str) -> tuple[Call, list[float]]:
    """The step, and the losses of its first calls. Several devices share one compilation."""

    def placed(array: Any) -> Any:
        layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
        return torch.from_numpy(array).to(hardware, memory_format=layout, copy=True)

    pytorch, initial = library.pytorch(), list(map(torch.from_numpy, initial_parameters(network)))
    parameters = [placed(each).requires_grad_() for each in initial_parameters(network)]
    inputs, targets = map(placed, network.examples())
    optimizer = torch.optim.AdamW(parameters, **ADAMW, fused=True, capturable=hardware == "cuda")

    def forward(parameters: list[Any], inputs: Any, targets: Any) -> Any:
        # A CUDA graph cannot capture autocast's cache of weights.
        with torch.autocast(hardware, torch.bfloat16, cache_enabled=False):
            return network.loss(pytorch, parameters, inputs, targets)

    loss: Callable[..., Any] = forward
    if hardware == "cuda":
        loss = torch.compile(forward, dynamic=False, fullgraph=True)

    def launch() -> Any:
        optimizer.zero_grad(set_to_none=True)
        value = loss(parameters, inputs, targets)
        value.backward()
        optimizer.step()
        return value.detach()

    step = as_cuda_graph(launch) if hardware == "cuda" else launch
    # The runs before the capture have trained the model. The graph holds addresses, so they are
    # undone in place.
    with torch.no_grad():
        for parameter, first in zip(parameters, initial, strict=True):
            parameter.copy_(first)
        for state in optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()
    return step, [float(step()) for _ in range(CHECKED_STEPS)]


def loss_error(found: Sequence[float], expected: Sequence[float]) -> float:
    fall = expected[0] - expected[-1]
    if not fall > 0:
        raise ArithmeticError("the peer's loss does not fall")
    return float(np.abs(np.subtract(found, expected)).max() / fall)


def in_a_row(step: Call) -> Call:
    return lambda: [step() for _ in range(TIMED_STEPS)]


def busy_share(steps: Call) -> float:
    """Of the time from the first kernel to the last, as CUDA's profiler sees it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        steps()
    spans = sorted(
        (event.time_range.start, event.time_range.end)
        for event in profiler.events()
        if event.device_type == torch.autograd.DeviceType.CUDA
    )
    busy, reached = 0.0, spans[0][0]
    for start, end in spans:
        busy += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return float(busy / (reached - spans[0][0]))


def contest(network: Network, device: str, hardware: str) -> Contest:
    tn.release_memory()  # the working memory of the contest before
    ours = our_step(network, device)
    # Ours first: if it cannot run, the peer's long compilation is spared.
    found = [float(ours()) for _ in range(CHECKED_STEPS)]
    log(f"losses on {device}: {' '.join(f'{value:.4f}' for value in found)}")
    theirs, expected = peer_step(network, hardware)
    log(f"losses of PyTorch: {' '.join(f'{value:.4f}' for value in expected)}")

    def our_steps() -> None:
        in_a_row(ours)()
        tn.synchronize()

    def figures(ms: float) -> Figures:
        found = {"ms a step": ms / TIMED_STEPS}
        if hardware == "cuda" and device.startswith("cuda"):
            found["of the time has the GPU busy"] = busy_share(our_steps)
        return found

    return Contest(
        our_steps,
        {"compile-graph" if hardware == "cuda" else "eager": finished(in_a_row(theirs), hardware)},
        TOLERANCE,
        error=lambda: loss_error(found, expected),
        figures=figures,
        peers_on_cpu=hardware == "cpu",
    )


def training(device: str, settings: Settings) -> Iterator[Entry]:
    """Every step takes the same batch."""
    hardware = settings.hardware(device)
    for name, network in NETWORKS[hardware].items():
        make = functools.partial(contest, network, device, hardware)
        yield Entry(f"{name}, {TIMED_STEPS} training steps", make)
