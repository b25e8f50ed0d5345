"""The table of lowerings, and what its entries have in common.

A lowering takes a description of its result, and then the operator's positional arguments, with
their defaults filled in. It gets a keyword only where that differs from its default, so a lowering
which does not name a keyword refuses it. Its result is converted to the described type, and axes
of size 1 are added or dropped to suit the described shape, so no lowering needs `keepdim`.

Of several results, those that nobody reads are described as None. A lowering may give None for one
that it cannot compute, and is then used only where that one is not read.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch

import turnout as tn
from turnout import Tensor

aten, prims = torch.ops.aten, torch.ops.prims

Lowering = Callable[..., Any]
Function = TypeVar("Function", bound=Lowering)
# Either may also be an open size.
Number = Any
Shape = Sequence[Any]


class Unsupported(Exception):
    """Turnout cannot compute an operator with these arguments as PyTorch does."""


class Result(NamedTuple):
    shape: tuple[Any, ...]
    dtype: tn.DType


Results = Sequence[Result | None]

LOWERINGS: dict[Any, Lowering] = {}


def lowers(*operators: Any) -> Callable[[Function], Function]:
    """An operator without an overload stands for all its overloads that work on tensors."""

    def enter(lowering: Function) -> Function:
        for operator in operators:
            if isinstance(operator, torch._ops.OpOverloadPacket):
                overloads = [getattr(operator, name) for name in operator.overloads()]
                lowers(*filter(_is_functional, overloads))(lowering)
            else:
                LOWERINGS[operator] = lowering
        return lowering

    return enter


def _is_functional(overload: Any) -> bool:
    """The others write to an argument, belong to TorchScript, or are spelled by other overloads."""
    return (
        not overload._schema.is_mutable
        and torch._C._dispatch_has_kernel(overload.name())
        and not overload._can_decompose()
    )


def lower_all(table: dict[Any, Lowering]) -> None:
    for operator, lowering in table.items():
        lowers(operator)(lowering)


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Unsupported(otherwise)


def is_half(dtype: tn.DType) -> bool:
    return dtype in (tn.float16, tn.bfloat16)


def is_float(x: Tensor) -> bool:
    return tn.isdtype(x.dtype, "real floating")


def is_complex(x: Tensor) -> bool:
    return tn.isdtype(x.dtype, "complex floating")


def expect_no_integers(x: Tensor) -> None:
    """For a lowering that computes in floats."""
    expect(is_float(x) or is_complex(x), "its integers would pass through floats")


def cast(x: Any, dtype: tn.DType) -> Tensor:
    if not isinstance(x, Tensor):
        return tn.full((), x, dtype=dtype)
    if is_float(x) and tn.isdtype(dtype, "integral") and tn.iinfo(dtype).bits < 32:
        x = tn.astype(x, tn.int64)  # PyTorch wraps around where Turnout would saturate
    return tn.astype(x, dtype, copy=False)


def widened(x: Tensor) -> Tensor:
    return tn.astype(x, tn.float32) if is_half(x.dtype) else x


def with_axis(x: Tensor) -> Tensor:
    """PyTorch lets a scalar stand for a vector of one element."""
    return x if x.ndim else tn.reshape(x, (1,))


def along(x: Tensor, axis: int, part: Any) -> tuple[Any, ...]:
    """The index that takes `part` of one axis."""
    return (*[slice(None)] * (axis % x.ndim), part)


def narrow(x: Tensor, axis: int, start: Number, length: Number) -> Tensor:
    return x[along(x, axis, slice(start, start + length))]


def positions(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2, ... along `axis`, in a shape that broadcasts against `x`."""
    axis %= x.ndim
    return tn.reshape(tn.arange(x.shape[axis]), (x.shape[axis], *[1] * (x.ndim - 1 - axis)))


def transposed(linear: Callable[[Tensor], Tensor], operand: Result, change: Tensor) -> Tensor:
    """The gradient of a linear function, which does not depend on the value of its operand."""
    gradient: Tensor = tn.vjp(linear, tn.zeros(operand.shape, dtype=change.dtype), change)[1]
    return gradient
