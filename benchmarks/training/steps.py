"""A step of AdamW on GPT-2 small, with f32 parameters and bf16 matrix work, beside PyTorch."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as functional

import turnout as tn

from ..harness import Call, Contest, Entry, Figures
from ..peers.pytorch import as_cuda_graph, finished
from ..processes import log
from ..settings import Settings
from . import gpt

SIZES = {
    "cuda": gpt.Sizes(layers=12, width=768, heads=12, batch=8, context=1024, vocabulary=50304),
    "cpu": gpt.Sizes(layers=2, width=64, heads=2, batch=4, context=32, vocabulary=256),
}
CHECKED_STEPS = 6
TIMED_STEPS = 10  # in a row, with one wait at the end
# Of the fall in the loss. Beside the loss itself, even steps that changed nothing would look close.
TOLERANCE = 0.03

TURNOUT = gpt.Library(tn.nn, tn.reshape, tn.swapaxes, tn.split, tn.nn.layer_norm)
PYTORCH = gpt.Library(
    functional,
    torch.reshape,
    torch.transpose,
    torch.chunk,
    lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
)


@functools.cache
def initial_parameters(sizes: gpt.Sizes) -> list[Any]:
    return list(gpt.initial_parameters(sizes))


def our_step(sizes: gpt.Sizes, device: str) -> Call:
    parameters = [tn.asarray(each, device=device) for each in initial_parameters(sizes)]
    batch = [tn.asarray(each, device=device) for each in gpt.batch(sizes)]
    loss = functools.partial(gpt.loss, TURNOUT, sizes)
    differentiated = tn.jit(tn.value_and_grad(loss), compute="bf16")
    optimizer = tn.optim.AdamW(**gpt.ADAMW)

    def step() -> tn.Tensor:
        nonlocal parameters
        value, gradients = differentiated(parameters, *batch)
        parameters = optimizer.step(parameters, gradients, donate=True)
        return tn.asarray(value)

    return step


@functools.cache
def peer_step(sizes: gpt.Sizes, hardware: str) -> tuple[Call, list[float]]:
    """The step, and the losses of its first calls. Several devices share one compilation."""
    initial = [torch.from_numpy(each) for each in initial_parameters(sizes)]
    parameters = [each.to(hardware, copy=True).requires_grad_() for each in initial]
    tokens, targets = (torch.from_numpy(each).to(hardware) for each in gpt.batch(sizes))
    optimizer = torch.optim.AdamW(
        parameters, **gpt.ADAMW, fused=True, capturable=hardware == "cuda"
    )

    def forward(parameters: list[Any], tokens: Any, targets: Any) -> Any:
        # A CUDA graph cannot capture autocast's cache of weights.
        with torch.autocast(hardware, torch.bfloat16, cache_enabled=False):
            return gpt.loss(PYTORCH, sizes, parameters, tokens, targets)

    loss: Callable[..., Any] = forward
    if hardware == "cuda":
        loss = torch.compile(forward, dynamic=False, fullgraph=True)

    def launch() -> Any:
        optimizer.zero_grad(set_to_none=True)
        value = loss(parameters, tokens, targets)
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


def contest(device: str, hardware: str) -> Contest:
    sizes = SIZES[hardware]
    ours = our_step(sizes, device)
    # Ours first: if it cannot run, the peer's long compilation is spared.
    found = [float(ours()) for _ in range(CHECKED_STEPS)]
    log(f"losses on {device}: {' '.join(f'{value:.4f}' for value in found)}")
    theirs, expected = peer_step(sizes, hardware)
    log(f"losses of PyTorch: {' '.join(f'{value:.4f}' for value in expected)}")

    def our_steps() -> None:
        in_a_row(ours)()
        tn.synchronize()

    def figures(ms: float) -> Figures:
        found = {"tokens/s": 1e3 * TIMED_STEPS * sizes.batch * sizes.context / ms}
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
    name = f"{TIMED_STEPS} training steps"
    yield Entry(name, functools.partial(contest, device, settings.hardware(device)))
    tn.release_memory()  # the plan's working memory, before the next device takes its own
