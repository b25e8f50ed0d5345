"""New tensors, copies and conversions. Strides matter only where a value leaves a plan."""

from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import Number, Result, aten, cast, lowers, prims


@lowers(aten.empty, aten.empty_like, aten.empty_permuted, aten.empty_strided)
@lowers(aten.new_empty, aten.new_empty_strided, aten._efficientzerotensor)
def zeros(out: Result, *described: Any) -> Tensor:
    return tn.zeros(out.shape, dtype=out.dtype)


@lowers(aten.full, aten.full_like, aten.fill, aten.scalar_tensor)
def full(out: Result, *described: Any) -> Tensor:
    return tn.broadcast_to(cast(described[-1], out.dtype), out.shape)


@lowers(aten.clone, aten.lift_fresh_copy, aten._to_copy, prims.convert_element_type)
@lowers(aten.alias, aten.detach, aten.lift_fresh)
def convert(out: Result, x: Tensor, *dtype: Any) -> Tensor:
    return x


@lowers(aten.copy.default)
def copy(out: Result, destination: Tensor, source: Any, non_blocking: bool) -> Tensor:
    return tn.broadcast_to(cast(source, out.dtype), out.shape)


@lowers(aten.arange.default)
def count(out: Result, end: Number) -> Tensor:
    return tn.arange(out.shape[0])


@lowers(aten.arange.start, aten.arange.start_step)
def arange(out: Result, start: Number, end: Number, step: Number = 1) -> Tensor:
    steps = tn.arange(out.shape[0])
    if not any(isinstance(number, float | Tensor) for number in (start, step)):
        return tn.add(steps * step, start)
    if tn.isdtype(out.dtype, "integral"):
        return steps * int(step) + int(start)
    return tn.add(tn.astype(steps, tn.float64) * step, start)


@lowers(prims.iota)
def iota(out: Result, length: Number, *, start: Number, step: Number) -> Tensor:
    return tn.add(tn.arange(length) * step, start)
