"""The set functions whose results depend on their arguments, or have names.

Each reads one count at the call. With a `size` it reads nothing, and so works in a transform.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from turnout import _core
from turnout._conversion import Operand, asarray
from turnout._core import Tensor

__all__ = [
    "intersect1d",
    "setdiff1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

Listed = Operand | Sequence[Any]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique(
    ar: Listed,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
    last: bool = False,
    size: int | None = None,
    fill_value: Operand = 0,
) -> Any:
    """Unless `sorted`, the values come in the order of their first, or `last`, occurrences."""
    values, *others = _core._unique(asarray(ar), axis, sorted, last, equal_nan, size, fill_value)
    asked = (return_index, return_inverse, return_counts)
    chosen = [each for each, wanted in zip(others, asked, strict=True) if wanted]
    return (values, *chosen) if chosen else values


def unique_all(x: Operand, /, *, size: int | None = None, fill_value: Operand = 0) -> UniqueAll:
    return UniqueAll(*_core._unique(x, size=size, fill_value=fill_value))


def unique_counts(
    x: Operand, /, *, size: int | None = None, fill_value: Operand = 0
) -> UniqueCounts:
    """The values and the counts that `unique_all` gives."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueCounts(found.values, found.counts)


def unique_inverse(
    x: Operand, /, *, size: int | None = None, fill_value: Operand = 0
) -> UniqueInverse:
    """The values and the inverse indices that `unique_all` gives."""
    found = unique_all(x, size=size, fill_value=fill_value)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_values(x: Operand, /, *, size: int | None = None, fill_value: Operand = 0) -> Tensor:
    return unique_all(x, size=size, fill_value=fill_value).values


def intersect1d(
    ar1: Listed,
    ar2: Listed,
    *,
    axis: int | None = None,
    sorted: bool = True,
    return_indices: bool = False,
    size: int | None = None,
    fill_value: Operand = 0,
) -> Any:
    """`return_indices` adds where each value first occurs in the two operands."""
    found = _core._intersect1d(ar1, ar2, size, fill_value, axis, sorted)
    return tuple(found) if return_indices else found[0]


def union1d(
    ar1: Listed,
    ar2: Listed,
    *,
    axis: int | None = None,
    sorted: bool = True,
    return_indices: bool = False,
    size: int | None = None,
    fill_value: Operand = 0,
) -> Any:
    """`return_indices` adds where each value first occurs in the two operands, or -1."""
    found = _core._union1d(ar1, ar2, size, fill_value, axis, sorted)
    return tuple(found) if return_indices else found[0]


def setdiff1d(
    ar1: Listed,
    ar2: Listed,
    *,
    axis: int | None = None,
    sorted: bool = True,
    return_indices: bool = False,
    size: int | None = None,
    fill_value: Operand = 0,
) -> Any:
    """`return_indices` adds where each value first occurs in the first operand."""
    found = _core._setdiff1d(ar1, ar2, size, fill_value, axis, sorted)
    return tuple(found[:2]) if return_indices else found[0]
