"""NumPy's ways to name an element type."""

from typing import Any

import numpy as np
import numpy.typing

from turnout import _core
from turnout._core import DType

DTypeLike = DType | numpy.typing.DTypeLike


def to_dtype(given: Any) -> DType:
    """Python's `float` and `complex` stand for the widest types, as in NumPy."""
    if isinstance(given, DType):
        return given
    if isinstance(given, str) and given in DType.__members__:
        return DType[given]
    if isinstance(given, str | type | np.dtype):
        name = np.dtype(given).name
        if name in DType.__members__:
            return DType[name]
    raise TypeError(f"{given!r} is not an element type")


def or_default(given: DTypeLike | None) -> DType:
    return _core.get_default_dtype() if given is None else to_dtype(given)


def _equals(dtype: DType, other: Any) -> Any:
    if isinstance(other, DType):
        return dtype is other
    try:
        return dtype is to_dtype(other)
    except (TypeError, ValueError, SyntaxError):  # NumPy parses a string
        return NotImplemented


def _for_numpy(dtype: DType) -> np.dtype[Any]:
    if not hasattr(np, dtype.name):
        raise AttributeError(f"NumPy has no {dtype.name}")
    return np.dtype(dtype.name)


for _name, _member in {"__eq__": _equals, "dtype": property(_for_numpy)}.items():
    setattr(DType, _name, _member)
