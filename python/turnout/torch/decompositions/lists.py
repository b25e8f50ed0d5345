"""The operators on lists of tensors that optimizers use, as one operator for each tensor."""

import functools
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

_NAMES = """
    abs add clamp_max clamp_min div exp lerp log mul neg pow reciprocal rsqrt sign sqrt sub
"""
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _NAMES.split()},
    "addcdiv": lambda x, y, z, value=1: torch.addcdiv(x, y, z, value=value),
    "addcmul": lambda x, y, z, value=1: torch.addcmul(x, y, z, value=value),
    "copy": aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *arguments: Any, **named: Any) -> list[Any]:
    """An argument that is no list serves all tensors."""
    count = next(len(each) for each in arguments if isinstance(each, list | tuple))
    columns = [each if isinstance(each, list | tuple) else [each] * count for each in arguments]
    return [function(*row, **named) for row in zip(*columns, strict=True)]


def table() -> dict[Any, Any]:
    found = {}
    for name, function in _FUNCTIONS.items():
        packet = getattr(aten, f"_foreach_{name}")
        for overload in (getattr(packet, each) for each in packet.overloads()):
            # These take a vector that holds a number for each tensor.
            takes_vector = name.startswith("addc") and overload._overloadname == "Tensor"
            if not overload._schema.is_mutable and not takes_vector:
                found[overload] = functools.partial(_for_each, function)
    return found
