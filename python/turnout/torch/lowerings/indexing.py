"""Reading and writing at indices that are data."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import (
    Number,
    Result,
    Shape,
    aten,
    cast,
    expect,
    is_float,
    lowers,
    transposed,
    with_axis,
)

Indices = Sequence[Tensor | None]


def from_start(index: Tensor, size: Number) -> Tensor:
    """Makes a negative index an error. Turnout would count it from the end."""
    index = cast(index, tn.int64)
    return tn.where(index < 0, index - size, index)


@lowers(aten.embedding)
def embedding(out: Any, weight: Tensor, index: Tensor, *for_the_gradient: Any) -> Tensor:
    return tn.take(weight, from_start(index, weight.shape[0]), axis=0)


@lowers(aten.index_select)
def index_select(out: Result, x: Tensor, dim: int, index: Tensor) -> Tensor:
    x = with_axis(x)
    return tn.take(x, from_start(with_axis(index), x.shape[dim]), axis=dim)


@lowers(aten.gather)
def gather(out: Result, x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    x = with_axis(x)
    return tn.gather(x, dim, from_start(with_axis(index), x.shape[dim]))


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (tn.bool, tn.uint8)


def _key(indices: Indices) -> tuple[Any, ...]:
    expect(not any(map(_is_mask, indices)), "the count of a mask depends on data")
    return tuple(slice(None) if index is None else index for index in indices)


@lowers(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(out: Result, x: Tensor, indices: Indices) -> Tensor:
    return x[_key(indices)]


@lowers(aten.index_put.default, aten._unsafe_index_put)
def index_put(out: Result, x: Tensor, indices: Indices, values: Tensor, adds: bool) -> Tensor:
    values = cast(values, out.dtype)
    *skipped, last = indices
    if last is not None and _is_mask(last) and values.ndim == 0 and set(skipped) <= {None}:
        mask = cast(last, tn.bool)[(..., *[None] * (x.ndim - len(skipped) - last.ndim))]
        return tn.where(mask, x + values if adds else values, x)
    key = _key(indices)
    if not adds:
        return tn.assign(x, key, values)
    values = tn.broadcast_to(values, x[key].shape)
    if is_float(x):
        return x + transposed(lambda x: x[key], out, values)
    places = tn.reshape(tn.arange(x.size), x.shape)[key]
    return tn.reshape(tn.index_add(tn.flatten(x), places, values), x.shape)


@lowers(aten.take)
def take(out: Result, x: Tensor, index: Tensor) -> Tensor:
    return tn.take(tn.reshape(x, (x.size,)), index)


@lowers(aten.put)
def put(out: Result, x: Tensor, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    flat, index, source = (tn.reshape(each, (each.size,)) for each in (x, index, source))
    written = tn.index_add(flat, index, source) if adds else tn.assign(flat, index, source)
    return tn.reshape(written, x.shape)


_SCATTERS: dict[str | None, Callable[[Tensor, int, Tensor, Tensor], Tensor]] = {
    None: tn.scatter,
    "add": tn.scatter_add,
    "sum": tn.scatter_add,
    "mean": tn.scatter_add,
    "amax": tn.scatter_max,
    "amin": tn.scatter_min,
}


@lowers(aten.scatter)
def scatter(
    out: Result, x: Tensor, dim: int, index: Tensor, source: Any, *, reduce: str | None = None
) -> Tensor:
    expect(reduce in _SCATTERS, f"no scatter reduces by {reduce}")
    if any((size == 0) is True for size in index.shape):
        return x
    x, index, source = with_axis(x), with_axis(index), cast(source, out.dtype)
    if source.ndim:
        source = source[tuple(map(slice, index.shape))]
    source = tn.broadcast_to(source, index.shape)
    return _SCATTERS[reduce](x, dim, from_start(index, x.shape[dim]), source)


@lowers(aten.scatter_add)
def scatter_add(out: Result, x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return scatter(out, x, dim, index, source, reduce="add")


@lowers(aten.scatter_reduce.two)
def scatter_reduce(
    out: Result,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    if not include_self:
        # Any one of the values that meet at a place is neutral for their extreme.
        x = scatter(out, x, dim, index, source if reduce in ("amax", "amin") else 0)
    total = scatter(out, x, dim, index, source, reduce=reduce)
    if reduce != "mean":
        return total
    first = tn.full(total.shape, int(include_self), dtype=out.dtype)
    counts = tn.maximum(scatter(out, first, dim, index, 1, reduce="add"), 1)
    return total / counts if is_float(total) else total // counts


@lowers(aten.index_reduce)
def index_reduce(
    out: Result,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    source = with_axis(source)
    places = with_axis(index)[(..., *[None] * (source.ndim - 1 - dim % source.ndim))]
    places = tn.broadcast_to(places, source.shape)
    return scatter_reduce(out, x, dim, places, source, reduce, include_self=include_self)


def _ranks(mask: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """The mask as a vector, and for each element how many before it are true."""
    flat = tn.reshape(tn.broadcast_to(cast(mask, tn.bool), shape), (math.prod(shape),))
    ones = cast(flat, tn.int64)
    return flat, tn.cumsum(ones, 0) - ones


@lowers(aten.masked_scatter)
def masked_scatter(out: Result, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    chosen, ranks = _ranks(mask, out.shape)
    # One more element, so that the places which keep their value have something to read.
    source = tn.pad(tn.reshape(source, (source.size,)), (1, 0))
    values = tn.take(source, tn.where(chosen, ranks + 1, 0))
    return tn.where(tn.reshape(chosen, out.shape), tn.reshape(values, out.shape), x)


@lowers(aten.masked_scatter_backward)
def masked_scatter_backward(out: Result, change: Tensor, mask: Tensor, sizes: Shape) -> Tensor:
    chosen, ranks = _ranks(mask, change.shape)
    room = tn.zeros((math.prod(sizes) + 1,), dtype=out.dtype)
    filled = tn.assign(room, tn.where(chosen, ranks + 1, 0), tn.reshape(change, chosen.shape))
    return tn.reshape(filled[1:], sizes)


@lowers(aten.nonzero_static)
def nonzero_static(out: Result, x: Tensor, *, size: Number, fill_value: int = -1) -> Tensor:
    return tn.stack(tn.nonzero(x, size=size, fill_value=fill_value), axis=-1)
