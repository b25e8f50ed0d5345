"""The array functions whose Python signatures differ from those in C++."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from turnout import _core, _trees
from turnout._conversion import asarray, from_dlpack, place
from turnout._core import DType, Tensor

__all__ = [
    "arange",
    "asarray",
    "eval",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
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


def eval(*trees: Any) -> None:
    """Computes the tensors, also those in lists, tuples and dicts, in one program."""
    _core._eval(_trees.flatten(trees, is_leaf=lambda value: isinstance(value, Tensor))[0])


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
        _core._full_like(x if dtype is None else _core.astype(x, dtype), fill_value), device
    )


def zeros_like(x: Tensor, /, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Tensor, /, *, dtype: DType | None = None, device: str | None = None) -> Tensor:
    return full_like(x, 1, dtype=dtype, device=device)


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
    return place(_core._eye(n_rows, columns, k, _or_float32(dtype)), device)


def arange(
    start: int,
    /,
    stop: int | None = None,
    step: int = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Tensor:
    """The bounds and the step are integers; `linspace` takes floats."""
    if stop is None:
        start, stop = 0, start
    start, stop, step = map(operator.index, (start, stop, step))
    return place(_core._arange(start, stop, step, _core.int64 if dtype is None else dtype), device)


def linspace(
    start: float, stop: float, /, num: int, *, dtype: DType | None = None, device: str | None = None
) -> Tensor:
    return place(_core._linspace(start, stop, num, _or_float32(dtype)), device)


def pad(
    x: Tensor, pad_width: Shape | Sequence[Sequence[int]], *, constant_values: float = 0
) -> Tensor:
    """As in NumPy, `pad_width` is one width, one (before, after), or one such pair an axis."""
    before, after = np.broadcast_to(pad_width, (x.ndim, 2)).T.tolist()
    return _core._pad(x, before, after, constant_values)


def result_type(*arrays_and_dtypes: Tensor | DType | float) -> DType:
    return _core._result_type(
        [zeros((), dtype=each) if isinstance(each, DType) else each for each in arrays_and_dtypes]
    )
