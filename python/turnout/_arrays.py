"""The array functions whose Python signatures differ from those in C++."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from turnout import _conversion, _core, _trees
from turnout._conversion import Operand, place
from turnout._core import DType, Tensor
from turnout._dtypes import DTypeLike, or_default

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


def _is_integer(number: Any) -> bool:
    if isinstance(number, Tensor):
        return _core._isdtype(number.dtype, "integral")
    return isinstance(number, numbers.Integral)


def eval(*trees: Any, wait: bool = True) -> None:
    """Each argument may be a tree."""
    if not _core._eval_plain(trees, bool(wait)):
        leaves = _trees.flatten(trees, is_leaf=lambda value: isinstance(value, Tensor))[0]
        _core._eval(leaves, bool(wait))


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """A tensor from an array of any library, a number, or nested lists of numbers and tensors.

    It copies unless `copy` is False, since a tensor may read its input much later.
    """
    x = _conversion.asarray(obj, dtype=dtype, device=device, copy=copy)
    # An object of its own, so that assigning to it or donating it leaves `obj` alone.
    return +x if copy else x


def astype(x: Operand, dtype: DTypeLike, *, copy: bool = True, device: str | None = None) -> Tensor:
    if not copy and isinstance(x, Tensor) and x.dtype == dtype and device in (None, x.device):
        return x
    return place(_core._astype(x, dtype), device)


def clip(x: Operand, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    return _core._clip(x, min, max)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, which must not change then."""
    return +_conversion.from_dlpack(x, device=device, copy=copy)


def full(
    shape: Shape,
    fill_value: Tensor | float,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    return place(_core._full(shape, fill_value, dtype), device)


def zeros(shape: Shape, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full(shape, 0, dtype=or_default(dtype), device=device)


def ones(shape: Shape, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full(shape, 1, dtype=or_default(dtype), device=device)


def full_like(
    x: Tensor,
    /,
    fill_value: Tensor | float,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    return place(
        _core._full_like(x if dtype is None else _core._astype(x, dtype), fill_value), device
    )


def zeros_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 1, dtype=dtype, device=device)


def empty(shape: Shape, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return zeros(shape, dtype=dtype, device=device)


def empty_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    return zeros_like(x, dtype=dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    columns = n_rows if n_cols is None else n_cols
    if type(k) is int:
        k = max(-(2**62), min(k, 2**62))  # a diagonal beyond 64 bits is as empty as these
    return place(_core._eye(n_rows, columns, k, or_default(dtype)), device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    bounds: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    if all(map(_is_integer, bounds)):
        x = _core._arange(bounds[0], bounds[1], bounds[2], _core.int64 if dtype is None else dtype)
    else:
        x = _core._float_arange(bounds[0], bounds[1], bounds[2], or_default(dtype))
    return place(x, device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    return place(_core._linspace(start, stop, num, or_default(dtype), endpoint), device)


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


def result_type(*arrays_and_dtypes: Tensor | DTypeLike | complex) -> DType:
    given: Sequence[Any] = arrays_and_dtypes
    kinds = DType | np.dtype | type | str
    return _core._result_type([zeros((), dtype=x) if isinstance(x, kinds) else x for x in given])
