"""Everyday array operations, one at a time, each at a round size and at an awkward one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import turnout as tn

from ..harness import Entry
from ..settings import Settings
from .cases import Case, Function, Shape, entries, normal

Random = np.random.Generator

VECTORS = [(1 << 22,), (1_000_003,)]
MATRICES = [(2048, 2048), (3001, 999)]
NARROW = [(65536, 64), (300_007, 3)]
IMAGES = [(8, 64, 64, 64), (3, 37, 75, 101)]


def pair(random: Random, *shape: int) -> list[Any]:
    return normal(random, *shape) + normal(random, *shape)


def with_row(random: Random, *shape: int) -> list[Any]:
    return normal(random, *shape) + normal(random, shape[-1])


def positive(random: Random, *shape: int) -> list[Any]:
    return [random.random(shape, np.float32) + np.float32(0.5)]


def integers(random: Random, count: int) -> list[Any]:
    return [random.integers(0, count // 8, count)]


def picks(random: Random, *shape: int) -> list[Any]:
    return [*normal(random, *shape), random.integers(0, shape[0], shape[0])]


def binned(random: Random, count: int) -> list[Any]:
    return [*positive(random, count), random.integers(0, 1000, count)]


def members(random: Random, count: int) -> list[Any]:
    return [random.integers(0, 100_000, size) for size in (count, 5000)]


def boundaries(random: Random, count: int) -> list[Any]:
    return [np.sort(normal(random, 10_000)[0]), *normal(random, count)]


def systems(random: Random, count: int, side: int) -> list[Any]:
    matrices = normal(random, count, side, side)[0] + 2 * side * np.eye(side, dtype=np.float32)
    return [matrices, *normal(random, count, side, 1)]


def with_weights(*shape: int) -> Function:
    """A size of 0 stands for the channels of the image."""

    def operands(random: Random, *size: int) -> list[Any]:
        return normal(random, *size) + normal(random, *(each or size[1] for each in shape))

    return operands


def first(result: Any, *_: Any) -> Any:
    return result[0] if isinstance(result, list) else result


def layer(
    name: str, sizes: Sequence[Shape], function: Function, operands: Function = normal
) -> Case:
    """`function` takes the module of neural network functions. NumPy has none."""
    return Case(
        name,
        sizes,
        None,
        operands,
        ours=lambda _, *arrays: function(tn.nn, *arrays),
        torch=lambda torch, *arrays: function(torch.nn.functional, *arrays),
    )


def gradient(name: str, sizes: Sequence[Shape], function: Function, operands: Function) -> Case:
    """Of the sum of a layer's squares by its first operand. Both sides also run the layer."""

    def ours(_: Any, x: Any, *rest: Any) -> Any:
        return tn.grad(lambda x: tn.sum(tn.square(function(tn.nn, x, *rest))))(x)

    def theirs(torch: Any, x: Any, *rest: Any) -> Any:
        y = function(torch.nn.functional, x := x.detach().requires_grad_(), *rest)
        return torch.autograd.grad(y, x, 2 * y.detach())[0]

    return Case(f"gradient of {name}", sizes, None, operands, ours, theirs)


ELEMENTWISE = [
    Case("add", VECTORS, lambda xp, x, y: x + y, pair),
    Case("add a row", NARROW, lambda xp, x, row: x + row, with_row),
    Case("exp", VECTORS, lambda xp, x: xp.exp(x)),
    Case("log", VECTORS, lambda xp, x: xp.log(x), positive),
    Case("sin", VECTORS, lambda xp, x: xp.sin(x)),
    Case("tanh", VECTORS, lambda xp, x: xp.tanh(x)),
    Case("power", VECTORS, lambda xp, x: x**1.7, positive),
    Case("where", VECTORS, lambda xp, x, y: xp.where(x > 0, x, y), pair),
    Case("clip", VECTORS, lambda xp, x: xp.clip(x, -1, 1)),
    Case("integer remainder", VECTORS, lambda xp, x: x % 1000, integers),
    Case("diff", VECTORS, lambda xp, x: xp.diff(x)),
    Case("outer", MATRICES, lambda xp, x, row: xp.outer(x[:, 0], row), with_row),
]
REDUCTIONS = [
    Case("sum", VECTORS, lambda xp, x: xp.sum(x), positive),
    Case("sum of rows", MATRICES + NARROW, lambda xp, x: xp.sum(x, axis=1)),
    Case("sum of columns", MATRICES + NARROW, lambda xp, x: xp.sum(x, axis=0)),
    Case("max", VECTORS, lambda xp, x: xp.max(x)),
    Case(
        "variance of rows",
        MATRICES,
        lambda xp, x: xp.var(x, axis=1),
        torch=lambda torch, x: torch.var(x, 1, correction=0),
    ),
    Case("argmax", VECTORS, lambda xp, x: xp.argmax(x)),
    Case("argmax of rows", MATRICES, lambda xp, x: xp.argmax(x, axis=1)),
    Case("argmin of columns", MATRICES, lambda xp, x: xp.argmin(x, axis=0)),
    Case("count", VECTORS, lambda xp, x: xp.count_nonzero(x > 0)),
    Case("dot", VECTORS, lambda xp, x: xp.dot(x, x)),
    Case("cumsum", VECTORS, lambda xp, x: xp.cumsum(x, axis=0), positive),
    Case("cumsum of rows", MATRICES, lambda xp, x: xp.cumsum(x, axis=1)),
    Case("cumsum of columns", MATRICES, lambda xp, x: xp.cumsum(x, axis=0)),
    Case(
        "cummax of rows",
        MATRICES,
        None,
        ours=lambda _, x: tn.cummax(x, axis=1),
        torch=lambda torch, x: torch.cummax(x, 1),
        canonical=lambda result, _: np.stack(result),
    ),
]
MOVEMENT = [
    Case(
        "transpose",
        MATRICES,
        lambda xp, x: xp.ascontiguousarray(x.T),
        ours=lambda _, x: x.T,
        torch=lambda _, x: x.T.contiguous(),
    ),
    Case(
        "channels last",
        IMAGES,
        lambda xp, x: xp.ascontiguousarray(xp.moveaxis(x, 1, 3)),
        ours=lambda _, x: tn.moveaxis(x, 1, 3),
        torch=lambda _, x: x.movedim(1, 3).contiguous(),
    ),
    Case(
        "concatenate",
        NARROW,
        lambda xp, x, y: xp.concatenate([x, y], axis=1),
        pair,
        ours=lambda _, x, y: tn.concat([x, y], axis=1),
    ),
    Case("roll", MATRICES, lambda xp, x: xp.roll(x, 5, 1)),
    Case("tile", NARROW, lambda xp, x: xp.tile(x, (1, 3))),
    Case("lower triangle", MATRICES, lambda xp, x: xp.tril(x)),
    Case(
        "reflecting pad",
        IMAGES,
        lambda xp, x: xp.pad(x, ((0, 0), (0, 0), (3, 3), (3, 3)), mode="reflect"),
        torch=lambda torch, x: torch.nn.functional.pad(x, (3, 3, 3, 3), "reflect"),
    ),
    Case("take", VECTORS, lambda xp, x, at: x[at], picks),
    Case("take rows", NARROW, lambda xp, x, at: x[at], picks),
    Case("select by a mask", VECTORS, lambda xp, x: x[x > 0]),
    Case(
        "add into bins",
        VECTORS,
        lambda xp, x, at: xp.bincount(at, x, 1000),
        binned,
        ours=lambda _, x, at: tn.index_add(tn.zeros(1000, device=x.device), at, x, 0),
    ),
]
ORDER = [
    Case("sort", VECTORS, lambda xp, x: xp.sort(x), canonical=first),
    Case("sort rows", MATRICES + NARROW, lambda xp, x: xp.sort(x), canonical=first),
    Case("argsort", VECTORS, lambda xp, x: xp.argsort(x), canonical=lambda at, x: x[at]),
    Case(
        "top 10 of rows",
        MATRICES,
        None,
        ours=lambda _, x: tn.topk(x, 10),
        torch=lambda torch, x: torch.topk(x, 10),
        canonical=first,
    ),
    Case("median", VECTORS, lambda xp, x: xp.median(x), positive),
    Case(
        "unique",
        VECTORS,
        lambda xp, x: xp.unique(x),
        integers,
        ours=lambda _, x: tn.unique_values(x),
    ),
    Case("isin", VECTORS, lambda xp, x, among: xp.isin(x, among), members),
    Case("searchsorted", VECTORS, lambda xp, edges, x: xp.searchsorted(edges, x), boundaries),
]
NUMERICAL = [
    Case("real FFT", [(1 << 20,), (1_000_000,)], lambda xp, x: xp.fft.rfft(x)),
    Case(
        "real FFT in 2-D",
        [(1024, 1024), (750, 1001)],
        lambda xp, x: xp.fft.rfft2(x),
        ours=lambda _, x: tn.fft.rfftn(x),
    ),
    Case("small products", [(4096, 16, 16), (20_011, 3, 3)], lambda xp, x, y: x @ y, pair),
    Case(
        "small solves", [(16384, 8), (20_011, 3)], lambda xp, a, b: xp.linalg.solve(a, b), systems
    ),
]
LAYERS = [
    layer("softmax", MATRICES, lambda nn, x: nn.softmax(x, -1)),
    layer("gelu", VECTORS, lambda nn, x: nn.gelu(x)),
    layer("max pooling", IMAGES, lambda nn, x: nn.max_pool2d(x, 3, 2, 1)),
    layer(
        "convolution",
        IMAGES,
        lambda nn, x, w: nn.conv2d(x, w, padding=1),
        with_weights(48, 0, 3, 3),
    ),
    layer(
        "depthwise convolution",
        IMAGES,
        lambda nn, x, w: nn.conv2d(x, w, padding=3, groups=x.shape[1]),
        with_weights(0, 1, 7, 7),
    ),
    layer(
        "transposed convolution",
        [(4, 64, 32, 32), (3, 37, 25, 33)],
        lambda nn, x, w: nn.conv_transpose2d(x, w, stride=2, padding=1),
        with_weights(0, 32, 4, 4),
    ),
    layer(
        "transposed convolution by 8",
        [(1, 256, 512), (3, 100, 333)],
        lambda nn, x, w: nn.conv_transpose1d(x, w, stride=8, padding=4),
        with_weights(0, 128, 16),
    ),
    gradient("average pooling", IMAGES, lambda nn, x: nn.avg_pool2d(x, 3, 2, 1), normal),
    gradient(
        "a patch convolution",
        [(4, 3, 224, 224), (3, 5, 150, 201)],
        lambda nn, x, w: nn.conv2d(x, w, stride=16),
        with_weights(384, 0, 16, 16),
    ),
]
CASES = [*ELEMENTWISE, *REDUCTIONS, *MOVEMENT, *ORDER, *NUMERICAL, *LAYERS]


def sweep(device: str, settings: Settings) -> Iterator[Entry]:
    return entries(CASES, device, settings)
