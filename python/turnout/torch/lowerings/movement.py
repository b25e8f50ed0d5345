"""Views, and the operators that join, pad and repeat."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import (
    Number,
    Result,
    Results,
    Shape,
    along,
    aten,
    cast,
    lower_all,
    lowers,
    narrow,
    prims,
    transposed,
    with_axis,
)

lower_all(
    {
        aten.expand: lambda out, x, sizes, implicit=False: tn.broadcast_to(x, out.shape),
        aten.flip: lambda out, x, dims: tn.flip(with_axis(x), dims),
        aten.permute: lambda out, x, dims: tn.permute_dims(x, dims),
        aten.repeat: lambda out, x, repeats: tn.tile(x, repeats),
        aten.select.int: lambda out, x, dim, index: x[along(x, dim, index)],
        aten.diagonal.default: lambda out, x, offset, one, two: tn.diagonal(x, offset, one, two),
        aten.tril: lambda out, x, diagonal: tn.tril(x, diagonal),
        aten.triu: lambda out, x, diagonal: tn.triu(x, diagonal),
    }
)


@lowers(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze)
def reshape(out: Result, x: Tensor, *described: Any) -> Tensor:
    return tn.reshape(x, out.shape)


@lowers(prims.broadcast_in_dim)
def broadcast_in_dim(out: Result, x: Tensor, shape: Shape, kept: Sequence[int]) -> Tensor:
    sizes = dict(zip(kept, x.shape, strict=True))
    return tn.broadcast_to(tn.reshape(x, [sizes.get(i, 1) for i in range(len(shape))]), shape)


@lowers(aten.slice.Tensor)
def slice_(out: Result, x: Tensor, dim: int, start: Number, end: Number, step: Number) -> Tensor:
    return x[along(x, dim, slice(start, None if _is_past_any_end(end) else end, step))]


def _is_past_any_end(end: Number) -> bool:
    return isinstance(end, int) and end >= 2**62


@lowers(aten.slice_scatter)
def slice_scatter(
    out: Result, x: Tensor, source: Tensor, dim: int, start: Number, end: Number, step: Number
) -> Tensor:
    source = cast(source, out.dtype)
    if (step == 1) is not True:
        end = None if _is_past_any_end(end) else end
        return tn.assign(x, along(x, dim, slice(start, end, step)), source)
    # Unlike an assignment, a concatenation fuses with its neighbours.
    before = x[along(x, dim, slice(0 if start is None else start))]
    after = x[along(x, dim, slice(before.shape[dim] + source.shape[dim], None))]
    return tn.concat([before, source, after], axis=dim)


@lowers(aten.split_with_sizes)
def split(outs: Results, x: Tensor, sizes: Shape, dim: int) -> list[Tensor]:
    starts = itertools.accumulate(sizes, initial=0)
    return [narrow(x, dim, start, size) for start, size in zip(starts, sizes, strict=False)]


@lowers(aten.cat.default)
def cat(out: Result, parts: Sequence[Tensor], dim: int) -> Tensor:
    # An empty vector may stand beside tensors of any rank.
    return tn.concat([cast(x, out.dtype) for x in parts if x.ndim == len(out.shape)], axis=dim)


def _offsets(shape: Shape, strides: Shape, first: Number) -> Tensor:
    offsets = tn.full((), first, dtype=tn.int64)
    for size, stride in zip(shape, strides, strict=True):
        offsets = offsets[..., None] + tn.arange(size) * stride
    return offsets


# These two get the whole storage of their operand, as a vector.
@lowers(aten.as_strided, prims.as_strided)
def as_strided(out: Result, storage: Tensor, shape: Shape, strides: Shape, first: Number) -> Tensor:
    first = 0 if first is None else first
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    stored = [shape[axis] for axis in order]
    if any(
        shape[axis] != 1 and strides[axis] != math.prod(stored[i + 1 :])
        for i, axis in enumerate(order)
    ):
        return tn.take(storage, _offsets(shape, strides, first))
    dense = tn.reshape(narrow(storage, 0, first, math.prod(shape)), stored)
    return tn.permute_dims(dense, [order.index(axis) for axis in range(len(shape))])


@lowers(aten.as_strided_scatter)
def as_strided_scatter(
    out: Result, storage: Tensor, source: Tensor, shape: Shape, strides: Shape, first: Number
) -> Tensor:
    offsets = _offsets(shape, strides, 0 if first is None else first)
    return tn.assign(storage, offsets, cast(source, out.dtype))


@lowers(aten.diagonal_scatter)
def diagonal_scatter(
    out: Result, x: Tensor, source: Tensor, offset: int, one: int, two: int
) -> Tensor:
    steps = tn.arange(source.shape[-1])
    key = (..., steps + max(-offset, 0), steps + max(offset, 0))
    matrices = tn.assign(tn.moveaxis(x, (one, two), (-2, -1)), key, cast(source, out.dtype))
    return tn.moveaxis(matrices, (-2, -1), (one, two))


@lowers(aten.unfold)
def unfold(out: Result, x: Tensor, dim: int, size: Number, step: Number) -> Tensor:
    if x.ndim == 0:
        return x
    dim %= x.ndim
    windows = tn.take(x, _offsets((out.shape[dim], size), (step, 1), 0), axis=dim)
    return tn.moveaxis(windows, dim + 1, -1)


def _padded(x: Tensor, widths: Shape, mode: str, value: Number = 0) -> Tensor:
    """`widths` has a pair for each axis from the last one on. A negative width crops."""
    pairs = [*zip(widths[::2], widths[1::2], strict=True)][::-1]
    pairs = [(0, 0)] * (x.ndim - len(pairs)) + pairs
    grown = [[(width + abs(width)) // 2 for width in pair] for pair in pairs]
    padded = tn.pad(x, grown, mode, constant_values=cast(value, x.dtype))
    for axis, (before, after) in enumerate(pairs):
        padded = narrow(padded, axis, grown[axis][0] - before, x.shape[axis] + before + after)
    return padded


@lowers(aten.constant_pad_nd)
def constant_pad(out: Result, x: Tensor, widths: Shape, value: Number) -> Tensor:
    return _padded(x, widths, "constant", value)


def _lower_pad(name: str, mode: str) -> None:
    @lowers(getattr(aten, name))
    def pad(out: Result, x: Tensor, widths: Shape) -> Tensor:
        return _padded(x, widths, mode)

    @lowers(getattr(aten, f"{name}_backward"))
    def pad_backward(out: Result, change: Tensor, x: Tensor, widths: Shape) -> Tensor:
        return transposed(lambda x: _padded(x, widths, mode), out, change)


for _rank in (1, 2, 3):
    _lower_pad(f"reflection_pad{_rank}d", "reflect")
    _lower_pad(f"replication_pad{_rank}d", "edge")
