"""The element types and layouts of PyTorch's tensors."""

from collections.abc import Sequence
from typing import Any

import torch

import turnout as tn
from turnout.torch._sizes import hint

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
TURNOUT_TYPES: dict[Any, tn.DType] = {
    getattr(torch, name): getattr(tn, name) for name in _NAMES.split()
}
TORCH_TYPES = {ours: theirs for theirs, ours in TURNOUT_TYPES.items()}
DEVICE_TYPES = ("cpu", "cuda")

# The axes of a tensor from the outermost in memory to the innermost. Turnout's arrays are always
# row-major, so a tensor passes to a plan and back with its axes in this order.
Order = tuple[int, ...]


def order_of(x: Any) -> Order:
    sizes, strides = [*map(hint, x.shape)], [*map(hint, x.stride())]
    if 0 in sizes or any(size > 1 and not step for size, step in zip(sizes, strides, strict=True)):
        return tuple(range(x.ndim))
    return tuple(sorted(range(x.ndim), key=lambda axis: (-strides[axis], sizes[axis] == 1)))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def inverse(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


def is_dense(x: Any) -> bool:
    """Whether the elements fill their memory with no gap and no overlap."""
    span = 1
    for axis in reversed(order_of(x)):
        if hint(x.shape[axis]) > 1 and hint(x.stride(axis)) != span:
            return any(hint(size) == 0 for size in x.shape)
        span *= hint(x.shape[axis])
    return True


def is_rearranged(whole: Any, view: Any) -> bool:
    """Whether `view` has each element of `whole` once, and as it is stored."""
    is_flagged = view.is_conj() or view.is_neg()
    is_all = view.dtype == whole.dtype and hint(view.numel()) == hint(whole.numel())
    return is_all and is_dense(whole) and is_dense(view) and not is_flagged


def with_strides(x: Any, strides: Sequence[int]) -> Any:
    if x.stride() == tuple(strides):
        return x
    distinct = x[tuple(slice(None if stride else 1) for stride in strides)]
    return x.new_empty_strided(distinct.shape, strides).copy_(distinct).expand(x.shape).detach()


def in_order(x: Any, order: Sequence[int]) -> Any:
    """`x`, or a copy of it, with the same shape and this order in memory."""
    return x.permute(order).contiguous().permute(inverse(order))


def as_constant(x: Any) -> tn.Tensor:
    """A copy on the host, so that a plan keeps nothing of PyTorch's alive."""
    order = order_of(x)
    stored = x.detach().permute(order).resolve_conj().resolve_neg().cpu()
    return tn.permute_dims(tn.asarray(stored.contiguous()), inverse(order))
