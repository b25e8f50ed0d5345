"""Notices when a tensor whose value a plan holds is written to.

A version counter misses a write through `.data`. So the tensor's storage is made copy-on-write,
with no other owner. Whoever asks for a pointer to write through then ends that state, at no cost
and with the memory staying where it is.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

_is_unwritten = torch._C._is_cow_tensor
# The watches on a storage since it last became copy-on-write.
_watches: "weakref.WeakKeyDictionary[Any, weakref.WeakSet[Watch]]" = weakref.WeakKeyDictionary()

Identity = tuple[int, ...]


def identity(tensors: Sequence[Any]) -> Identity:
    """Where they lie. `data_ptr` would count as a write."""
    return (*map(torch._C._data_address, tensors), *map(torch.Tensor.storage_offset, tensors))


def _protect(x: Any) -> bool:
    """False for memory that PyTorch does not own, such as a mapped file."""
    if not _is_unwritten(x):
        for watch in _watches.pop(x.untyped_storage(), ()):
            watch.note_write(x.untyped_storage())  # the evidence is about to go
        try:
            torch._lazy_clone(x.detach())
        except RuntimeError:
            return False
    return True


def can_watch(x: Any) -> bool:
    """A storage that cannot be resized may be shared with NumPy, which writes without asking."""
    return bool(x.numel() > 0 and x.untyped_storage().resizable()) and _protect(x)


class Watch:
    """It keeps none of the tensors alive, and calls `on_freed` when one of them goes."""

    def __init__(self, tensors: Sequence[Any], on_freed: Callable[[], object]) -> None:
        self.is_over = False  # another tensor may now lie where one of these did
        self._storages: weakref.WeakSet[Any] = weakref.WeakSet()  # those not known to be written
        self._is_written = False
        self._on_freed = on_freed
        self._notices = [weakref.ref(x.untyped_storage(), self._end) for x in tensors]
        for x in tensors:
            _protect(x)
            _watches.setdefault(x.untyped_storage(), weakref.WeakSet()).add(self)
            self._storages.add(x.untyped_storage())

    def is_intact(self, tensors: Sequence[Any]) -> bool:
        """The tensors must have the identity of those that it was made for."""
        return not (self.is_over or self._is_written) and all(map(_is_unwritten, tensors))

    def still_holds(self, x: Any) -> bool:
        return x.untyped_storage() in self._storages and _is_unwritten(x)

    def note_write(self, storage: Any) -> None:
        self._is_written = True
        self._storages.discard(storage)

    def _end(self, storage: object) -> None:
        self.is_over = True
        self._on_freed()
