"""The array API standard's constants, and its questions about types and about the namespace."""

import itertools
from collections.abc import Iterator
from math import e, inf, nan, pi
from typing import Any

import numpy as np

from turnout import _core
from turnout._core import DType, FloatInfo, IntegerInfo, Tensor
from turnout._dtypes import DTypeLike, to_dtype

__all__ = [
    "__array_api_version__",
    "__array_namespace_info__",
    "can_cast",
    "e",
    "finfo",
    "iinfo",
    "inf",
    "isdtype",
    "nan",
    "newaxis",
    "pi",
]

__array_api_version__ = "2024.12"
newaxis = None

Kind = DTypeLike | str | tuple[DTypeLike | str, ...]


def _dtype_of(x: DTypeLike | Tensor) -> DType:
    return to_dtype(x.dtype if isinstance(x, Tensor | np.ndarray | np.generic) else x)


def finfo(type: DTypeLike | Tensor, /) -> FloatInfo:
    return _core._finfo(_dtype_of(type))


def iinfo(type: DTypeLike | Tensor, /) -> IntegerInfo:
    return _core._iinfo(_dtype_of(type))


def can_cast(from_: DTypeLike | Tensor, to: DTypeLike, /) -> bool:
    return _core._can_cast(_dtype_of(from_), to)


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str):
        return _core._isdtype(dtype, kind)
    return to_dtype(dtype) is to_dtype(kind)


def _devices_of(backend: str) -> Iterator[str]:
    for number in itertools.count():
        try:
            _core.memory_use(f"{backend}:{number}")
        except _core.Error as error:
            if error.code != "device_unavailable":
                raise
            return
        yield f"{backend}:{number}"


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        """Opens each device."""
        return ["cpu", *_devices_of("vulkan"), *_devices_of("cuda")]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        return {
            "real floating": _core.get_default_dtype(),
            "complex floating": _core._result_type([1j]),
            "integral": _core.int64,
            "indexing": _core.int64,
        }

    def dtypes(self, *, device: str | None = None, kind: Kind | None = None) -> dict[str, DType]:
        """The standard's types, which do not include the half types."""
        wanted = ("bool", "numeric") if kind is None else kind
        halves = (_core.float16, _core.bfloat16)
        return {each.name: each for each in DType if isdtype(each, wanted) and each not in halves}


def __array_namespace_info__() -> NamespaceInfo:
    return NamespaceInfo()
