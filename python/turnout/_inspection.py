"""The array API standard's constants, and its questions about types and about the namespace."""

import itertools
from collections.abc import Iterator
from math import e, inf, nan, pi
from typing import Any

from turnout import _core
from turnout._core import DType, FloatInfo, IntegerInfo, Tensor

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

Kind = DType | str | tuple[DType | str, ...]


def _dtype_of(x: DType | Tensor) -> DType:
    return x if isinstance(x, DType) else x.dtype


def finfo(type: DType | Tensor, /) -> FloatInfo:
    return _core._finfo(_dtype_of(type))


def iinfo(type: DType | Tensor, /) -> IntegerInfo:
    return _core._iinfo(_dtype_of(type))


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    return _core._can_cast(_dtype_of(from_), to)


def isdtype(dtype: DType, kind: Kind) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    return dtype == kind if isinstance(kind, DType) else _core._isdtype(dtype, kind)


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
            "real floating": _core.float32,
            "complex floating": _core.complex64,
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
