"""Tensors from Python's values and from the arrays of other libraries."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from turnout import _core
from turnout._core import DType, Tensor
from turnout._dtypes import DTypeLike, to_dtype

Operand = Tensor | complex | np.ndarray[Any, Any] | np.generic

_DEFAULT_TYPES = {"float64": np.float32, "complex128": np.complex64}
_NUMBERS = {bool, int, float, complex}
_SEQUENCES = (list, tuple, range, collections.deque)


def _number_types(value: Any) -> set[type]:
    """The types at the ends of Python's own sequences."""
    if not isinstance(value, _SEQUENCES):
        return {type(value)}
    own = set(map(type, value))
    return own if own <= _NUMBERS else set().union(*map(_number_types, value))


def _is_python_number(kind: type) -> bool:
    return issubclass(kind, int | float | complex) and not issubclass(kind, np.generic)


def _entries(value: Any) -> Iterator[Any]:
    if isinstance(value, _SEQUENCES):
        for each in value:
            yield from _entries(each)
    else:
        yield value


def _stacked(value: Any, dtype: DType) -> Tensor:
    if isinstance(value, _SEQUENCES):
        return _core.stack([_stacked(each, dtype) for each in value])
    return _core._astype(value, dtype)


def _from_python(value: Any, dtype: DType | None) -> Tensor:
    kinds = _number_types(value)
    if Tensor in kinds:
        entries = list(_entries(value))
        dtype = _core._result_type(entries) if dtype is None else dtype
        # Reading the others takes no kernel, however many they are.
        if not hasattr(np, dtype.name) or any(map(_core._is_traced, entries)):
            return _stacked(value, dtype)
    # NumPy converts, since it refuses an integer that does not fit.
    values = np.asarray(value, dtype=getattr(np, dtype.name, None) if dtype is not None else None)
    if dtype is None and values.dtype.name in _DEFAULT_TYPES:
        if kinds and all(issubclass(kind, int | np.integer) for kind in kinds):
            raise OverflowError("asarray: no integer type holds all of these; name a dtype")
        # Whatever has a type of its own, as a buffer or a table does, keeps it.
        if _core.get_default_dtype() is _core.float32 and all(map(_is_python_number, kinds)):
            values = values.astype(_DEFAULT_TYPES[values.dtype.name])
    return _from_numpy(values, copy=True)


def _borrowed_type(dtype: np.dtype[Any]) -> DType | None:
    """The types that NumPy itself lacks: those of ml_dtypes, and records of two integers."""
    if dtype.name in ("bfloat16", "float8_e4m3fn", "float8_e5m2") and dtype.isnative:
        return DType[dtype.name]
    if dtype.names == ("real", "imag") and dtype[0].kind in "iu":
        part = dtype[0].name
        if dtype == np.dtype([("real", part), ("imag", part)]):
            return DType[f"complex_{part}"]
    return None


def _from_numpy(values: np.ndarray[Any, Any], copy: bool) -> Tensor:
    if (dtype := _borrowed_type(values.dtype)) is not None:
        if not copy and not values.flags.c_contiguous:
            raise ValueError("copy=False, but the array is not C-contiguous")
        raw = _core._import_array(values.ravel().view(np.uint8), copy)
        return _core._reinterpret(raw, dtype, values.shape)
    if values.dtype.kind not in "biufc":
        raise TypeError(f"asarray: {values.dtype} is not an element type")
    # DLPack can describe neither a foreign byte order nor the field of a record.
    if not values.dtype.isnative or any(stride % values.itemsize for stride in values.strides):
        if not copy:
            raise ValueError("copy=False, but the layout of the array needs a copy")
        values = values.astype(values.dtype.newbyteorder("="), order="C")
    return _core._import_array(values, copy)


def place(x: Tensor, device: str | None) -> Tensor:
    return x if device is None else x.to_device(device)


def asarray(
    obj: Any,
    /,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    copy: bool | None = None,
) -> Tensor:
    """Copies unless `copy` is False, since a tensor may read its input much later."""
    dtype = None if dtype is None else to_dtype(dtype)
    if isinstance(obj, Tensor):
        x = obj
    elif isinstance(obj, _core.Size | _core.Condition):
        x = _core._astype(obj, _core.int64 if isinstance(obj, _core.Size) else _core.bool)
    elif isinstance(obj, np.ndarray):
        x = _from_numpy(obj, copy is not False)
    elif hasattr(obj, "__dlpack__"):
        x = _core._import_array(obj, copy is not False)
    elif copy is False:
        raise ValueError(f"copy=False, but a {type(obj).__name__} needs a copy")
    else:
        x = _from_python(obj, dtype)
    if dtype is not None and dtype != x.dtype:
        if copy is False:
            raise ValueError(f"copy=False, but {x.dtype.name} to {dtype.name} needs a copy")
        x = _core._astype(x, dtype)
    placed = place(x, device)
    if copy is False and device is not None and placed.device != x.device:
        raise ValueError(f"copy=False, but {x.device} to {device} needs a copy")
    return placed


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Shares CUDA memory and contiguous host memory, which must not change afterwards."""
    if not hasattr(x, "__dlpack__"):
        raise TypeError(f"from_dlpack: a {type(x).__name__} has no __dlpack__")
    tensor = x if isinstance(x, Tensor) else _core._import_array(x, copy)
    return asarray(tensor, device=device, copy=copy)
