"""Evenly spaced integers. PyTorch's own decompositions step in f32, and so miss eager's by one."""

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import get_decompositions

aten = torch.ops.aten


def _points(start: Any, end: Any, steps: Any, device: Any) -> Any:
    """In f64, and each from the nearer end, as eager PyTorch has them."""
    index = torch.arange(steps, dtype=torch.float64, device=device)
    step = (end - start) / torch.sym_max(steps - 1, 1)
    is_early = index < torch.sym_max(steps // 2, 1)
    return torch.where(is_early, start + step * index, end - step * (steps - 1 - index))


def _linspace(start: Any, end: Any, steps: Any, *, dtype: Any, device: Any) -> Any:
    ends = (x.to(dtype).double() if torch.is_tensor(x) else torch.sym_int(x) for x in (start, end))
    return _points(next(ends), next(ends), steps, device)


def _logspace(
    start: Any, end: Any, steps: Any, base: float = 10, *, dtype: Any, device: Any
) -> Any:
    ends = (x.double() if torch.is_tensor(x) else x for x in (start, end))
    return torch.pow(base, _points(next(ends), next(ends), steps, device))


def _for_integers(exact: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    def decomposition(*arguments: Any, **settings: Any) -> Any:
        dtype = settings.get("dtype")
        if dtype is None or dtype.is_floating_point or dtype.is_complex:
            return theirs(*arguments, **settings)
        return exact(*arguments, dtype=dtype, device=settings.get("device")).to(dtype)

    return decomposition


def table() -> dict[Any, Callable[..., Any]]:
    return {
        operator: _for_integers(exact, theirs)
        for packet, exact in ((aten.linspace, _linspace), (aten.logspace, _logspace))
        for operator, theirs in get_decompositions([packet]).items()
        if not operator._schema.is_mutable
    }
