"""Products, norms, softmax and attention, which Turnout has kernels for."""

import functools
from collections.abc import Callable
from typing import Any

import torch

import turnout as tn
from turnout import Tensor, _core
from turnout.torch import _attention  # noqa: F401  (defines two operators)
from turnout.torch.lowerings.table import (
    Number,
    Result,
    Results,
    Shape,
    aten,
    cast,
    expect,
    lowers,
    widened,
    with_axis,
)


@lowers(aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def product(out: Result, x: Tensor, y: Tensor) -> Tensor:
    return tn.matmul(x, y)


@lowers(aten.addmm.default, aten.baddbmm.default, aten.addmv)
def add_product(
    out: Result, bias: Tensor, x: Tensor, y: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    if tn.isdtype(out.dtype, "integral"):
        alpha, beta = int(alpha), int(beta)
    total = tn.matmul(x, y) if alpha == 1 else tn.matmul(x, y) * alpha
    if beta == 0:
        return total  # even where the bias has a NaN
    return total + (bias if beta == 1 else bias * beta)


@lowers(aten.addbmm)
def add_products(out: Result, bias: Tensor, x: Tensor, y: Tensor, **factors: Number) -> Tensor:
    return add_product(
        out, bias, tn.flatten(tn.swapaxes(x, 0, 1), 1), tn.flatten(y, 0, 1), **factors
    )


@lowers(aten._softmax)
def softmax(out: Result, x: Tensor, dim: int, widens: bool) -> Tensor:
    return tn.nn.softmax(with_axis(cast(x, out.dtype)), dim)


@lowers(aten._log_softmax)
def log_softmax(out: Result, x: Tensor, dim: int, widens: bool) -> Tensor:
    return tn.nn.log_softmax(with_axis(cast(x, out.dtype)), dim)


def _statistics(outs: Results, rows: Tensor, first: int, eps: float) -> list[Tensor | None]:
    """The mean and the inverse deviation of the axes from `first` on, for the backward pass."""
    rows, axes = widened(rows), list(range(first, rows.ndim))
    found = tn.mean(rows, axes), tn.rsqrt(tn.var(rows, axes) + eps)
    return [out and tn.reshape(x, out.shape) for out, x in zip(outs[1:], found, strict=True)]


@lowers(aten.native_layer_norm)
def layer_norm(
    outs: Results, x: Tensor, shape: Shape, weight: Tensor | None, bias: Tensor | None, eps: float
) -> list[Tensor | None]:
    rows = tn.flatten(x, x.ndim - len(shape))
    weight, bias = (None if each is None else tn.flatten(each) for each in (weight, bias))
    result = tn.reshape(tn.nn.layer_norm(rows, weight, bias, eps), x.shape)
    return [result, *_statistics(outs, rows, rows.ndim - 1, eps)]


@lowers(aten.native_group_norm)
def group_norm(
    outs: Results,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Number,
    channels: Number,
    area: Number,
    groups: int,
    eps: float,
) -> list[Tensor | None]:
    # The channels may lie last in memory, where they could not be joined with the pixels.
    rows = tn.reshape(x, (batch, groups, channels // groups, area))
    return [tn.nn.group_norm(x, groups, weight, bias, eps), *_statistics(outs, rows, 2, eps)]


@lowers(aten._weight_norm_interface_backward)
def weight_norm_backward(
    outs: Results, change: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    others = [axis for axis in range(direction.ndim) if axis != dim % direction.ndim]
    unit = widened(direction) / norms
    along = tn.sum(widened(change) * unit, others, keepdims=True)
    return (change - unit * along) * (length / norms), along


def _attend(is_causal: bool, scale: float | None, mask: Tensor | None) -> Callable[..., Tensor]:
    def attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = mask) -> Tensor:
        return tn.nn.scaled_dot_product_attention(
            query, key, value, mask, is_causal=is_causal, scale=scale
        )

    return attend


@lowers(torch.ops.turnout.attention.default)
def attention(
    outs: Results,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor]:
    logsumexp = _core._attention_logsumexp(query, key, value, mask, is_causal, scale)
    return _attend(is_causal, scale, mask)(query, key, value), logsumexp


@lowers(aten.scaled_dot_product_attention.default)
def exported_attention(
    out: Result,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    expect(dropout == 0, "it has dropout; export the module after calling its eval()")
    return _attend(is_causal, scale, mask)(query, key, value)


@lowers(torch.ops.turnout.attention_backward.default)
def attention_backward(
    outs: Results,
    change: Tensor,
    output: Tensor,
    logsumexp: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    learns_mask: bool,
) -> Any:
    operands = query, key, value
    gradients = _core._attention_gradients(
        *operands, mask, is_causal, scale, output, logsumexp, change
    )
    if learns_mask:
        attend = functools.partial(_attend(is_causal, scale, None), *operands)
        gradients += tn.vjp(attend, (mask,), change)[1]
    return gradients
