"""Convolution and pooling, with their gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import (
    Lowering,
    Number,
    Result,
    Results,
    Shape,
    aten,
    cast,
    expect_no_integers,
    lowers,
    transposed,
    widened,
)

Numbers = Sequence[int]


@lowers(aten.convolution)
def convolution(
    out: Any,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Numbers,
    padding: Numbers,
    dilation: Numbers,
    is_transposed: bool,
    extra: Numbers,
    groups: int,
) -> Tensor:
    expect_no_integers(x)
    name = f"conv{'_transpose' * is_transposed}{x.ndim - 2}d"
    convolve: Callable[..., Tensor] = getattr(tn.nn, name)
    rest = (extra, groups, dilation) if is_transposed else (dilation, groups)
    return convolve(x, weight, bias, stride, padding, *rest)


@lowers(aten.convolution_backward)
def convolution_backward(
    outs: Results, change: Tensor, x: Tensor, weight: Tensor, bias_shape: Shape, *settings: Any
) -> list[Tensor]:
    def convolve(x: Tensor, weight: Tensor) -> Tensor:
        return convolution(None, x, weight, None, *settings[:-1])

    of_bias = tn.sum(change, [0, *range(2, change.ndim)])
    return [*tn.vjp(convolve, (x, weight), change)[1], of_bias]


class Sliding(NamedTuple):
    """The windows along one axis."""

    size: Number
    count: Number
    width: int
    stride: int
    padding: int
    dilation: int

    def starts(self) -> Tensor:
        return tn.arange(self.count) * self.stride - self.padding

    def overhang(self) -> Number:
        """How far `ceil_mode` takes the last window past the padding."""
        end = (self.count - 1) * self.stride + (self.width - 1) * self.dilation + 1
        excess = end - self.size - 2 * self.padding
        return (excess + abs(excess)) // 2

    def places(self) -> Tensor:
        """[count, width]. A place in the padding moves to the nearest one of its window."""
        starts = self.starts()[:, None]
        first = -(tn.minimum(starts, 0) // self.dilation)
        last = (self.size - 1 - starts) // self.dilation
        return starts + tn.clip(tn.arange(self.width), first, last) * self.dilation


def _slidings(rank: int, x: Shape, pooled: Shape, *lists: Numbers) -> list[Sliding]:
    """The lists are the widths, strides, paddings and dilations. One entry serves all axes."""
    filled = [list(each or lists[0]) for each in lists]
    per_axis = [each * (rank // len(each)) for each in filled]
    return [Sliding(*each) for each in zip(x[-rank:], pooled[-rank:], *per_axis, strict=True)]


def _pool(name: str, x: Tensor, axes: Sequence[Sliding], beyond: float | None) -> Tensor:
    """With `beyond`, the windows that overhang the padding read that value there."""
    images = x if x.ndim == len(axes) + 2 else x[None]
    padding = [axis.padding for axis in axes]
    if beyond is not None and any((axis.overhang() == 0) is not True for axis in axes):
        widths = [(axis.padding, axis.padding + axis.overhang()) for axis in axes]
        images = tn.pad(images, [(0, 0), (0, 0), *widths], constant_values=beyond)
        padding = [0]
    pool = getattr(tn.nn, f"{name}_pool{len(axes)}d")
    pooled: Tensor = pool(images, [a.width for a in axes], [a.stride for a in axes], padding)
    return pooled if images.ndim == x.ndim else pooled[0]


def largest(x: Tensor, tables: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The maxima of windows, and where each lies in its image.

    Each of the last axes has a table [windows, width] of the places that its windows read.
    """
    rank = len(tables)
    places = tn.zeros((), dtype=tn.int64)
    for i, (size, table) in enumerate(zip(x.shape[-rank:], tables, strict=True)):
        shape = [1] * (2 * rank)
        shape[i], shape[rank + i] = table.shape
        places = places * size + tn.reshape(table, shape)
    places = tn.flatten(places, rank)
    # With the channels last, as a convolution leaves them, each read takes a whole row.
    pixels = tn.moveaxis(tn.flatten(x, x.ndim - rank), -2, -1)
    windows = tn.take(pixels, places, axis=-2)
    maxima = tn.max(windows, -2, keepdims=True)
    is_largest = (windows == maxima) | tn.isnan(windows)
    first = tn.min(tn.where(is_largest, cast(places, tn.int32)[..., None], 2**31 - 1), -2)
    return tn.moveaxis(maxima[..., 0, :], -1, -rank - 1), tn.moveaxis(first, -1, -rank - 1)


def max_pool(rank: int, outs: Results, x: Tensor, *settings: Any) -> tuple[Tensor, Tensor | None]:
    *lists, ceil_mode = settings
    axes = _slidings(rank, x.shape, next(filter(None, outs)).shape, *lists)
    if outs[1] is None and all(axis.dilation == 1 for axis in axes):
        return _pool("max", x, axes, -math.inf if ceil_mode else None), None
    return largest(x, [axis.places() for axis in axes])


def adaptive_max_pool(outs: Results, x: Tensor, counts: Numbers) -> tuple[Tensor, Tensor]:
    def places(size: Number, count: int) -> Tensor:
        steps = tn.arange(count)[:, None]
        last = ((steps + 1) * size - 1) // count
        return tn.minimum(steps * size // count + tn.arange((size + count - 2) // count + 1), last)

    return largest(x, list(map(places, x.shape[-len(counts) :], counts)))


def max_pool_backward(rank: int, out: Result, change: Tensor, x: Tensor, *settings: Any) -> Tensor:
    def as_pixels(images: Tensor) -> Tensor:
        return tn.flatten(tn.moveaxis(images, -rank - 1, -1), x.ndim - rank - 1, -2)

    zeros = tn.zeros(out.shape, dtype=out.dtype)
    sums = tn.scatter_add(as_pixels(zeros), -2, as_pixels(settings[-1]), as_pixels(change))
    return tn.moveaxis(tn.unflatten(sums, -2, out.shape[-rank:]), -1, -rank - 1)


def avg_pool(rank: int, out: Result, x: Tensor, *settings: Any) -> Tensor:
    expect_no_integers(x)
    *lists, ceil_mode, counts_padding, divisor = settings
    axes = _slidings(rank, x.shape, out.shape, *lists, [1])
    beyond = 0.0 if ceil_mode else None
    if not (ceil_mode or divisor) and (counts_padding or not any(lists[2])):
        return _pool("avg", x, axes, beyond)
    means = _pool("avg", widened(x), axes, beyond)
    counts = tn.ones((), dtype=tn.int64)
    for axis in axes:
        margin = axis.padding if counts_padding else 0
        ends = tn.minimum(axis.starts() + axis.width, axis.size + margin)
        counts = counts[..., None] * (ends - tn.maximum(axis.starts(), -margin))
    area = math.prod(axis.width for axis in axes)
    return cast(means * (area / (divisor or cast(counts, means.dtype))), x.dtype)


def avg_pool_backward(rank: int, out: Result, change: Tensor, x: Tensor, *settings: Any) -> Tensor:
    pooled = Result(change.shape, change.dtype)
    return transposed(lambda x: avg_pool(rank, pooled, x, *settings), out, change)


def adaptive_avg_pool(out: Any, x: Tensor, counts: Shape) -> Tensor:
    expect_no_integers(x)
    pool = getattr(tn.nn, f"adaptive_avg_pool{len(counts)}d")
    pooled: Tensor = pool(x, counts) if x.ndim == len(counts) + 2 else pool(x[None], counts)[0]
    return pooled


def adaptive_avg_pool_backward(rank: int, out: Result, change: Tensor, x: Tensor) -> Tensor:
    return transposed(lambda x: adaptive_avg_pool(None, x, change.shape[-rank:]), out, change)


_BY_RANK: dict[str, Lowering] = {
    "max_pool{}d_with_indices": max_pool,
    "max_pool{}d_with_indices_backward": max_pool_backward,
    "adaptive_max_pool{}d_backward": max_pool_backward,
    "avg_pool{}d": avg_pool,
    "avg_pool{}d_backward": avg_pool_backward,
    "_adaptive_avg_pool{}d_backward": adaptive_avg_pool_backward,
}
for _rank in (2, 3):
    lowers(getattr(aten, f"adaptive_max_pool{_rank}d"))(adaptive_max_pool)
    lowers(getattr(aten, f"_adaptive_avg_pool{_rank}d"))(adaptive_avg_pool)
    for _name, _lowering in _BY_RANK.items():
        lowers(getattr(aten, _name.format(_rank)))(functools.partial(_lowering, _rank))
