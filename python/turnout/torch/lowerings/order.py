"""Sorting, selecting by rank, and searching."""

from collections.abc import Callable
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.elementwise import common_type
from turnout.torch.lowerings.table import (
    Lowering,
    Number,
    Result,
    Results,
    aten,
    cast,
    expect,
    lowers,
    narrow,
    positions,
    with_axis,
)

Sorted = tuple[Tensor, Tensor]


@lowers(aten.sort.default, aten.sort.stable)
def sort(
    outs: Results, x: Tensor, dim: int = -1, descending: bool = False, stable: bool = True
) -> Sorted:
    x = with_axis(x)
    return tn.sort(x, dim, descending=descending), tn.argsort(x, dim, descending=descending)


@lowers(aten.topk)
def topk(outs: Results, x: Tensor, k: Number, dim: int, largest: bool, sorts: bool) -> Any:
    return tn.topk(with_axis(x), k, dim, largest)


@lowers(aten.kthvalue)
def kthvalue(outs: Results, x: Tensor, k: Number, dim: int, keepdim: bool) -> list[Tensor]:
    return [narrow(each, dim, k - 1, 1) for each in sort(outs, x, dim)]


def _median(rank: Callable[[Tensor, Tensor], Tensor]) -> Lowering:
    """`rank` takes the counts of numbers and of NaNs, which sort last."""

    def lowering(outs: Any, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            return lowering(outs, tn.reshape(x, (x.size,)), 0)[0]
        x = with_axis(x)
        missing = tn.sum(cast(tn.isnan(x), tn.int64), dim, keepdims=True)
        chosen = rank(x.shape[dim] - missing, missing)
        return [tn.take_along_axis(each, chosen, dim) for each in sort(outs, x, dim)]

    return lowering


lowers(aten.median)(_median(lambda count, missing: tn.where(missing > 0, count, (count - 1) // 2)))
lowers(aten.nanmedian)(_median(lambda count, missing: tn.maximum(count - 1, 0) // 2))


@lowers(aten.mode.default)
def mode(outs: Results, x: Tensor, dim: int, keepdim: bool) -> list[Tensor]:
    """The least of the most frequent values, and the last place where it stands."""
    values, places = sort(outs, x, dim)
    steps = positions(values, dim)
    starts = tn.where(values != tn.roll(values, 1, dim), steps, 0)
    longest = tn.argmax(steps - tn.cummax(starts, dim)[0], dim, keepdims=True)
    return [tn.take_along_axis(each, longest, dim) for each in (values, places)]


@lowers(aten.searchsorted)
def searchsorted(
    out: Result,
    edges: Tensor,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str = "left",
    sorter: Tensor | None = None,
) -> Tensor:
    dtype = common_type(edges, x)
    edges, x = cast(edges, dtype), cast(x, dtype)
    if sorter is not None:
        edges = tn.take_along_axis(edges, sorter, -1)

    def search(edges: Tensor, x: Tensor) -> Tensor:
        return tn.searchsorted(edges, x, "right" if right else side)

    batched: Callable[[Tensor, Tensor], Tensor] = search
    for _ in edges.shape[1:]:
        batched = tn.vmap(batched)
    return batched(edges, x)


@lowers(aten.bucketize)
def bucketize(out: Result, x: Any, edges: Tensor, **options: bool) -> Tensor:
    return searchsorted(out, edges, x, right=options.get("right", False))


@lowers(aten.repeat_interleave.Tensor)
def repeat_interleave(out: Result, repeats: Tensor, *, output_size: Number = None) -> Tensor:
    expect(output_size is not None, "the size of the result depends on data")
    return tn.searchsorted(tn.cumsum(cast(repeats, tn.int64), 0), tn.arange(output_size), "right")
