"""Operations that memory bounds, on 1 GiB of f32, beside eager PyTorch and a plain copy."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as functional

import turnout as tn

from ..harness import Contest, Entry, Figures, median_ms
from ..peers.pytorch import finished
from ..settings import Settings
from .cases import Shape, evaluated, label

ELEMENTS = {"cuda": 1 << 28, "cpu": 1 << 18}
SAMPLES = 1 << 16
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Operation:
    """The functions take the input, and then `vectors` operands as long as its rows."""

    name: str
    shapes: list[Shape]  # -1 takes the rest of the elements
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    vectors: int = 0


def summing(axis: int, shapes: list[Shape]) -> Operation:
    ours, theirs = functools.partial(tn.sum, axis=axis), functools.partial(torch.sum, dim=axis)
    return Operation(f"sum axis {axis}", shapes, ours, theirs)


ROWS: list[Shape] = [(-1, 128), (-1, 4096), (-1, 65536)]
MATRICES: list[Shape] = [(-1, 64), (-1, 16384), (64, -1)]
OPERATIONS = [
    Operation("softmax", ROWS, tn.nn.softmax, lambda x: torch.softmax(x, -1)),
    Operation(
        "layer norm",
        ROWS,
        tn.nn.layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        vectors=2,
    ),
    Operation("transpose", MATRICES, tn.matrix_transpose, lambda x: x.T.contiguous()),
    summing(0, MATRICES),
    summing(1, MATRICES),
    summing(1, [(64, -1, 1024), (-1, 16, 256), (16, -1, 16)]),
]


@functools.cache
def peer_input(hardware: str) -> Any:
    # About a mean of zero, a sum that drops one term differs by more than its rounding.
    generator = torch.Generator(hardware).manual_seed(0)
    return torch.randn(ELEMENTS[hardware], device=hardware, generator=generator)


@functools.cache
def copy_rate(hardware: str) -> float:
    """Bytes read and written in a second, timed as the contests are."""
    source = peer_input(hardware)
    target = torch.empty_like(source)
    milliseconds = median_ms(finished(lambda: target.copy_(source), hardware), 0.2)
    return float(2e3 * source.nbytes / milliseconds)


def sampled_error(found: tn.Tensor, expected: Any) -> float:
    """Each side picks on its device, since fetching a result takes longer than the contest."""
    if found.shape != tuple(expected.shape):
        raise ArithmeticError(f"the result is {found.shape}, not {tuple(expected.shape)}")
    if found.size <= SAMPLES:
        positions = np.arange(found.size)
    else:
        positions = np.random.default_rng(0).integers(0, found.size, SAMPLES)
        positions[:2] = 0, found.size - 1
    ours = tn.take(tn.reshape(found, -1), tn.asarray(positions, device=found.device)).numpy()
    theirs = expected.reshape(-1)[torch.from_numpy(positions).to(expected.device)].cpu().numpy()
    # Not BLAS's norm, whose threads would go on spinning while a side is timed.
    return math.sqrt(np.square(ours - theirs).sum() / np.square(theirs).sum())


def contest(operation: Operation, x: Any, flat: tn.Tensor, hardware: str) -> Contest:
    tn.release_memory()  # so that each shape is compiled as a program's only one would be
    random = np.random.default_rng(0)
    vectors = [random.standard_normal(x.shape[-1], np.float32) for _ in range(operation.vectors)]
    operands = [tn.reshape(flat, tuple(x.shape))]
    operands += [tn.asarray(each, device=flat.device) for each in vectors]
    tn.eval(operands)
    arguments = [x, *(torch.from_numpy(each).to(hardware) for each in vectors)]
    ours = evaluated(operation.ours, *operands)
    theirs = finished(functools.partial(operation.theirs, *arguments), hardware)
    moved = sum(each.nbytes for each in (*arguments, theirs()))
    copy = copy_rate(hardware)

    def figures(milliseconds: float) -> Figures:
        rate = 1e3 * moved / milliseconds
        return {"GB/s": rate / 1e9, "of a copy's rate": rate / copy}

    return Contest(
        ours,
        {"pytorch": theirs},
        TOLERANCE,
        error=lambda: sampled_error(ours(), theirs()),
        figures=figures,
        peers_on_cpu=hardware == "cpu",
    )


def bandwidth(device: str, settings: Settings) -> Iterator[Entry]:
    """The bytes moved are the least possible: each operand read once, and the result written."""
    hardware = settings.hardware(device)
    values = peer_input(hardware)
    flat = tn.asarray(tn.from_dlpack(values.cpu()), device=device)
    for operation in OPERATIONS:
        for shape in operation.shapes:
            x = values.view(shape)
            name = f"{operation.name} {label(tuple(x.shape))}"
            yield Entry(name, functools.partial(contest, operation, x, flat, hardware))
