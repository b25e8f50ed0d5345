"""Reductions and scans."""

from collections.abc import Callable, Sequence
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import (
    Lowering,
    Number,
    Result,
    Results,
    aten,
    cast,
    lower_all,
    lowers,
    prims,
    widened,
    with_axis,
)

Dims = int | Sequence[int] | None


def _axes(dims: Dims) -> Dims:
    """To PyTorch an empty list means all axes."""
    return dims if isinstance(dims, int) else dims or None


def reduction(function: Callable[..., Tensor]) -> Lowering:
    def lowering(out: Result, x: Tensor, dims: Dims = None, keepdim: bool = False) -> Tensor:
        return function(with_axis(cast(x, out.dtype)), _axes(dims))

    return lowering


def truth(function: Callable[..., Tensor]) -> Lowering:
    """These two leave `x` as it is for an empty list."""
    return lambda out, x, dims=None, keepdim=False: function(with_axis(cast(x, tn.bool)), dims)


def position(function: Callable[..., Tensor]) -> Lowering:
    return lambda out, x, dim, keepdim: function(with_axis(x), dim)


def extreme(value: Callable[..., Tensor], place: Callable[..., Tensor]) -> Lowering:
    return lambda outs, x, dim, keepdim: (value(with_axis(x), dim), place(with_axis(x), dim))


def scan(function: Callable[..., Tensor]) -> Lowering:
    return lambda out, x, dim: function(with_axis(cast(x, out.dtype)), dim)


lower_all(
    {
        aten.amax: reduction(tn.max),
        aten.amin: reduction(tn.min),
        aten.max.default: reduction(tn.max),
        aten.mean: reduction(tn.mean),
        aten.min.default: reduction(tn.min),
        aten.prod: reduction(tn.prod),
        aten.sum: reduction(tn.sum),
        aten.all: truth(tn.all),
        aten.any: truth(tn.any),
        aten.argmax: position(tn.argmax),
        aten.argmin: position(tn.argmin),
        aten.max.dim: extreme(tn.max, tn.argmax),
        aten.min.dim: extreme(tn.min, tn.argmin),
        aten.cumprod: scan(tn.cumprod),
        aten.cumsum: scan(tn.cumsum),
        aten.cummax: lambda outs, x, dim: tn.cummax(with_axis(x), dim),
        aten.cummin: lambda outs, x, dim: tn.cummin(with_axis(x), dim),
    }
)


@lowers(aten.var.correction)
def variance(
    out: Any, x: Tensor, dims: Dims, *, correction: Number = 1, keepdim: bool = False
) -> Tensor:
    return tn.var(with_axis(widened(x)), _axes(dims), correction=correction)


@lowers(aten.var_mean.correction)
def variance_and_mean(
    outs: Results, x: Tensor, dims: Dims, *, correction: Number = 1, keepdim: bool = False
) -> tuple[Tensor, Tensor]:
    mean = tn.mean(with_axis(widened(x)), _axes(dims))
    return variance(None, x, dims, correction=correction), mean


@lowers(prims.var)
def primitive_variance(out: Result, x: Tensor, dims: Sequence[int], correction: Number) -> Tensor:
    return tn.var(x, dims, correction=1 if correction is None else correction)


@lowers(aten.logcumsumexp)
def logcumsumexp(out: Result, x: Tensor, dim: int) -> Tensor:
    """Each round doubles the span of the sums, and none can overflow. PyTorch sums in f64 too."""
    rows = tn.moveaxis(with_axis(cast(x, tn.result_type(x, tn.float64))), dim, 0)
    span = 1
    while span < int(rows.shape[0]):
        rows = tn.concat([rows[:span], tn.logaddexp(rows[span:], rows[:-span])])
        span *= 2
    return tn.moveaxis(rows, 0, dim)
