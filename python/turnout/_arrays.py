"""The array functions whose Python signatures differ from those in C++."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from turnout import _conversion, _core, _trees
from turnout._conversion import Operand, place
from turnout._core import DType, Tensor

__all__ = [
    "arange",
    "asarray",
    "astype",
    "broadcast_arrays",
    "clip",
    "einsum",
    "empty",
    "empty_like",
    "eval",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "nonzero",
    "ones",
    "ones_like",
    "pad",
    "result_type",
    "zeros",
    "zeros_like",
]

Shape = int | Sequence[int]


def _or_float32(dtype: DType | None) -> DType:
    return _core.float32 if dtype is None else dtype


def _is_integer(number: Any) -> bool:
    if isinstance(number, Tensor):
        return _core._isdtype(number.dtype, "integral")
    return isinstance(number, numbers.Integral)


def eval(*trees: Any, wait: bool = True) -> None:
    """Computes the tensors, also those in lists, tuples and dicts, in one program.

    Without `wait` it returns once the work is queued. An error is then raised by the read.
    """
    if not _core._eval_plain(trees, bool(wait)):
        leaves = _trees.flatten(trees, is_leaf=lambda value: isinstance(value, Tensor))[0]
        _core._eval(leaves, bool(wait))


def asarray(
    obj: Any, /, *, dtype: DType | None = None, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """Copies unless `copy` is False, since a tensor may read its input much later."""
    x = _conversion.asarray(obj, dtype=dtype, device=device, copy=copy)
    # An object of its own, so that assigning to it or donating it leaves `obj` alone.
    return +x if copy else x


def astype(x: Operand, dtype: DType, *, copy: bool = True, device: str | None = None) -> Tensor:
    if not copy and isinstance(x, Tensor) and x.dtype == dtype and device in (None, x.device):
        return x
    return place(_core._astype(x, dtype), device)


def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return _core._clip(x, min, max)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Shares contiguous host memory, which must not change afterwards."""
    return +_conversion.from_dlpack(x, device=device, copy=copy)


def full(
    shape: Shape,
    fill_value: Tensor | float,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    return place(_core._full(shape, fill_value, dtype), device)


def zeros(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full(shape, 0, dtype=_or_float32(dtype), device=device)


def ones(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full(shape, 1, dtype=_or_float32(dtype), device=device)


def full_like(
    x: Tensor,
    /,
    fill_value: Tensor | float,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    return place(
        _core._full_like(x if dtype is None else _core._astype(x, dtype), fill_value), device
    )


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 1, dtype=dtype, device=device)


# Tensors have no memory to leave unwritten.
empty = zeros
empty_like = zeros_like


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    columns = n_rows if n_cols is None else n_cols
    if type(k) is int:
        k = max(-(2**62), min(k, 2**62))  # a diagonal beyond 64 bits is as empty as these
    return place(_core._eye(n_rows, columns, k, _or_float32(dtype)), device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    bounds: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    if all(map(_is_integer, bounds)):
        x = _core._arange(bounds[0], bounds[1], bounds[2], _core.int64 if dtype is None else dtype)
    else:
        x = _core._float_arange(bounds[0], bounds[1], bounds[2], _or_float32(dtype))
    return place(x, device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    return place(_core._linspace(start, stop, num, _or_float32(dtype), endpoint), device)


def meshgrid(*arrays: Operand, indexing: str = "xy") -> list[Tensor]:
    return _core._meshgrid(arrays, indexing)


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    return _core._broadcast_arrays(arrays)


def nonzero(
    x: Operand,
    /,
    *,
    size: int | None = None,
    limit: int | None = None,
    last: bool = False,
    fill_value: int = -1,
) -> tuple[Tensor, ...]:
    """The first, or `last`, indices: exactly `size` of them, or at most `limit`.

    Without a `size`, their number is read at the call.
    """
    return tuple(_core._nonzero(x, size, limit, last, fill_value))


def einsum(subscripts: str, /, *operands: Operand) -> Tensor:
    return _core._einsum(subscripts, operands)


def pad(
    x: Tensor,
    pad_width: Shape | Sequence[Sequence[int]],
    mode: str = "constant",
    *,
    constant_values: Operand = 0,
) -> Tensor:
    """As in NumPy, `pad_width` is one width, one (before, after), or one such pair an axis."""
    # Not through NumPy, which would turn an open size into a number.
    pairs: Any = pad_width.tolist() if isinstance(pad_width, np.ndarray) else pad_width
    pairs = pairs if isinstance(pairs, Sequence) else [pairs]
    pairs = pairs if all(isinstance(pair, Sequence) for pair in pairs) else [pairs]
    if len(pairs) not in (1, x.ndim) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"pad: the widths {pad_width} do not suit {x.ndim} axes")
    before, after = (
        [pair[side] for pair in pairs] * (x.ndim // len(pairs) if pairs else 0) for side in (0, -1)
    )
    return _core._pad(x, before, after, mode, constant_values)


def result_type(*arrays_and_dtypes: Tensor | DType | float) -> DType:
    return _core._result_type(
        [zeros((), dtype=each) if isinstance(each, DType) else each for each in arrays_and_dtypes]
    )
