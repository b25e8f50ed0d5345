"""An object among the arguments of `jit`, as the arrays that it holds and a snapshot of the rest.

The snapshot is part of the key of a trace, so a change to the object is never missed.
"""

import contextlib
import enum
import io
import pickle
import types
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from turnout import _core

# These stand for themselves. A generator gives a traced function new numbers on each call.
_SINGULAR = (
    type,
    enum.Enum,
    np.ufunc,
    types.ModuleType,
    types.FunctionType,
    _core._Generator,
    type(_core.add),
)
_IMMUTABLE = {type(None), bool, int, complex, str, bytes, object}


def _is_singular(value: Any) -> bool:
    """A method is if its object is, and so are the functions of a module."""
    if isinstance(value, types.BuiltinFunctionType | types.MethodType):
        return isinstance(value.__self__, _SINGULAR)
    return isinstance(value, _SINGULAR)


def is_constant(value: Any) -> bool:
    return type(value) in _IMMUTABLE or _is_singular(value)


def is_array(value: Any) -> bool:
    return hasattr(type(value), "__array__") or hasattr(type(value), "__dlpack__")


@dataclass(frozen=True)
class _Snapshot:
    state: bytes
    singular: tuple[Any, ...]
    identity: Hashable  # as far as the object's own equality goes
    original: Any = field(compare=False)


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.arrays: list[Any] = []
        self.singular: list[Any] = []

    def persistent_id(self, obj: Any) -> int | None:
        """A number from 0 up is an array's, and one from -1 down a singular value's."""
        if type(obj) is object or _is_singular(obj):
            self.singular.append(obj)
            return -len(self.singular)
        if is_array(obj) and not isinstance(obj, np.generic):
            self.arrays.append(obj)
            return len(self.arrays) - 1
        return None


class _Reader(pickle.Unpickler):
    def __init__(self, snapshot: _Snapshot, arrays: list[Any]) -> None:
        super().__init__(io.BytesIO(snapshot.state))
        self.held = [*arrays, *reversed(snapshot.singular)]

    def persistent_load(self, pid: int) -> Any:
        return self.held[pid]


class Parts(tuple[Any, ...]):
    """A snapshot and then the arrays. As a node of a tree, it is built back into the object."""

    @classmethod
    def of(cls, value: Any) -> "Parts":
        file = io.BytesIO()
        writer = _Writer(file)
        try:
            writer.dump(value)
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            raise TypeError(
                f"jit cannot tell when a {type(value).__name__} changes ({error}); "
                "pass the tensors and numbers that the function needs"
            ) from None
        # An object with arrays is copied, so which one it is does not matter.
        original = None if writer.arrays else value
        identity = original if isinstance(original, Hashable) else None
        snapshot = _Snapshot(file.getvalue(), tuple(writer.singular), identity, original)
        return cls([snapshot, *writer.arrays])

    @staticmethod
    def _make(parts: Iterable[Any]) -> Any:
        snapshot, *arrays = parts
        return _Reader(snapshot, arrays).load() if arrays else snapshot.original


@contextlib.contextmanager
def unchanged(objects: list[Any]) -> Iterator[None]:
    """The traced function gets a copy of an object with arrays, so a change to it would be lost."""
    before = [(each, Parts.of(each)) for each in objects]
    held = [[+x for x in parts[1:]] for _, parts in before]
    yield
    for (each, parts), tensors in zip(before, held, strict=True):
        if not tensors:
            continue
        now = Parts.of(each)
        if now[0] != parts[0] or any(map(_core._rebind, now[1:], tensors)):
            raise TypeError(
                f"jit: the function changes the {type(each).__name__} that it was given; "
                "return the new values instead"
            )
