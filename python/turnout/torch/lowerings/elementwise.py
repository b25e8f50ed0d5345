"""Arithmetic, comparisons and activations, under PyTorch's rules of promotion."""

import math
from collections.abc import Callable
from typing import Any

import torch

import turnout as tn
from turnout import Tensor
from turnout.torch._tensors import TORCH_TYPES, TURNOUT_TYPES
from turnout.torch.lowerings.table import (
    Lowering,
    Number,
    Result,
    aten,
    cast,
    expect_no_integers,
    is_complex,
    is_float,
    is_half,
    lower_all,
    lowers,
    prims,
    widened,
)


def promoted(dtype: tn.DType, *operands: Any) -> list[Any]:
    """Numbers stay numbers, which Turnout applies to half types in f32, as PyTorch does."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if is_half(dtype) and any(x.dtype != dtype for x in tensors):
        dtype = tn.float32
    if tn.isdtype(dtype, "integral"):  # a float would make Turnout compute in f32
        operands = tuple(int(x) if isinstance(x, float) else x for x in operands)
    keeps_numbers = bool(tensors) and dtype != tn.bool
    return [
        x if x is None or (keeps_numbers and not isinstance(x, Tensor)) else cast(x, dtype)
        for x in operands
    ]


def common_type(x: Any, y: Any) -> tn.DType:
    def example(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return torch.empty((1,) * operand.ndim, dtype=TORCH_TYPES[operand.dtype], device="meta")
        return 1 if isinstance(operand, tn.Size) else operand

    return TURNOUT_TYPES[torch.result_type(example(x), example(y))]


def arithmetic(function: Callable[..., Tensor]) -> Lowering:
    return lambda out, *operands: function(*promoted(out.dtype, *operands))


def comparison(function: Callable[..., Tensor]) -> Lowering:
    def lowering(out: Result, x: Any, y: Any) -> Tensor:
        dtype = common_type(x, y)
        if not isinstance(y, Tensor) and dtype != tn.bool:
            return function(cast(x, dtype), cast(y, dtype) if is_half(dtype) else y)
        return function(cast(x, dtype), cast(y, dtype))

    return lowering


def plain(function: Callable[..., Tensor]) -> Lowering:
    return lambda out, *operands: function(*operands)


def sign(x: Tensor) -> Tensor:
    """PyTorch gives 0 for NaN."""
    return x if x.dtype == tn.bool else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def floored_quotient(x: Any, y: Any) -> Tensor:
    """PyTorch gives NaN for an infinite dividend, unless the divisor is 0."""
    quotient = tn.floor_divide(x, y)
    return tn.where(tn.isinf(x) & (y != 0), math.nan, quotient) if is_float(quotient) else quotient


def truncated_quotient(x: Any, y: Any) -> Tensor:
    if tn.isdtype(tn.result_type(x, y), "integral"):
        return tn.floor_divide(x - truncated_remainder(x, y), y)
    return tn.trunc(tn.divide(x, y))


def truncated_remainder(x: Any, y: Any) -> Tensor:
    x, y = (cast(operand, tn.result_type(x, y)) for operand in (x, y))
    if is_float(x):
        return tn.copysign(tn.remainder(tn.abs(x), tn.abs(y)), x)
    floored = tn.remainder(x, y)
    return tn.where((floored != 0) & ((x < 0) != (y < 0)), floored - y, floored)


def power(x: Any, y: Any) -> Tensor:
    """PyTorch takes the root, which differs from the power at negative infinity."""
    if isinstance(y, float) and abs(y) == 0.5:
        return tn.sqrt(x) if y > 0 else tn.rsqrt(x)
    return tn.pow(x, y)


def clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    x = x if low is None else tn.maximum(x, low)
    return x if high is None else tn.minimum(x, high)


_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor ceil copysign cos cosh digamma erf erfc erfinv exp exp2 expm1
    floor hypot lgamma log log10 log1p log2 logical_and logical_not logical_or
    logical_xor maximum minimum nextafter reciprocal remainder rsqrt sin sinh sqrt tan tanh trunc
"""
_ARITHMETIC: dict[Any, Callable[..., Tensor]] = {
    **{getattr(aten, name): getattr(tn, name) for name in _SAME_NAME.split()},
    aten.__lshift__: tn.bitwise_left_shift,
    aten.__rshift__: tn.bitwise_right_shift,
    aten.bitwise_not: tn.bitwise_invert,
    aten.clamp: clamp,
    aten.floor_divide: floored_quotient,
    aten.fmax: lambda x, y: tn.where(tn.isnan(y) | (x > y), x, y),
    aten.fmin: lambda x, y: tn.where(tn.isnan(y) | (x < y), x, y),
    aten.fmod: truncated_remainder,
    aten.hardtanh: clamp,
    aten.leaky_relu: lambda x, slope: tn.where(x > 0, x, x * slope),
    aten.mul: tn.multiply,
    aten.neg: tn.negative,
    aten.pow: power,
    aten.relu: lambda x: tn.maximum(x, 0),
    aten.round.default: tn.round,
    aten.sigmoid: tn.nn.sigmoid,
    aten.sign: sign,
    aten.silu: tn.nn.silu,
    aten.special_log_ndtr: tn.log_ndtr,
    aten.threshold: lambda x, limit, value: tn.where(x <= limit, value, x),
}
_COMPARISONS: dict[Any, Callable[..., Tensor]] = {
    aten.eq: tn.equal,
    aten.ge: tn.greater_equal,
    aten.gt: tn.greater,
    aten.le: tn.less_equal,
    aten.lt: tn.less,
    aten.ne: tn.not_equal,
}
_PLAIN: dict[Any, Callable[..., Tensor]] = {
    aten.abs: tn.abs,
    aten.complex: tn.complex,
    aten.isinf: tn.isinf,
    aten.isnan: tn.isnan,
    aten.signbit: tn.signbit,
    aten._conj: tn.conj,
    aten._conj_physical: tn.conj,
    aten._neg_view: tn.negative,
    aten.view_as_complex: lambda x: tn.complex(x[..., 0], x[..., 1]),
    aten.view_as_real: lambda x: tn.stack([tn.real(x), tn.imag(x)], axis=-1),
    prims.imag: tn.imag,
    prims.real: tn.real,
}
for _kind, _table in ((arithmetic, _ARITHMETIC), (comparison, _COMPARISONS), (plain, _PLAIN)):
    lower_all({operator: _kind(function) for operator, function in _table.items()})


def _scaled(y: Any, alpha: Number) -> Any:
    return y if (alpha == 1) is True else y * alpha


@lowers(aten.add)
def add(out: Result, x: Any, y: Any, alpha: Number = 1) -> Tensor:
    x, y = promoted(out.dtype, x, y)
    if out.dtype == tn.bool:
        return tn.logical_or(x, y & bool(alpha))
    return tn.add(x, _scaled(y, alpha))


@lowers(aten.sub)
def subtract(out: Result, x: Any, y: Any, alpha: Number = 1) -> Tensor:
    x, y = promoted(out.dtype, x, y)
    return tn.subtract(x, _scaled(y, alpha))


@lowers(aten.div, aten.true_divide.Tensor, aten.true_divide.Scalar)
def divide(out: Result, x: Any, y: Any, *, rounding_mode: str | None = None) -> Tensor:
    quotients: dict[str | None, Callable[[Any, Any], Tensor]] = {
        None: tn.divide,
        "floor": floored_quotient,
        "trunc": truncated_quotient,
    }
    return quotients[rounding_mode](*promoted(out.dtype, x, y))


@lowers(aten.where.self)
def where(out: Result, condition: Tensor, x: Any, y: Any) -> Tensor:
    return tn.where(cast(condition, tn.bool), cast(x, out.dtype), cast(y, out.dtype))


@lowers(aten.round.decimals)
def round_decimals(out: Result, x: Tensor, *, decimals: int) -> Tensor:
    expect_no_integers(x)
    scale = 10.0 ** abs(decimals)
    x = widened(x)
    return tn.round(x * scale) / scale if decimals >= 0 else tn.round(x / scale) * scale


@lowers(aten.angle)
def angle(out: Result, x: Tensor) -> Tensor:
    if is_complex(x):
        return tn.angle(x)
    x = cast(x, out.dtype)
    return tn.where(tn.isnan(x), x, cast(x < 0, out.dtype) * tn.pi)


@lowers(aten.gelu)
def gelu(out: Result, x: Tensor, *, approximate: str = "none") -> Tensor:
    return tn.nn.gelu(x, approximate)
