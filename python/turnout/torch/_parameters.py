"""Notices when a tensor whose value a plan holds is written to.

A version counter misses a write through `.data`. So the tensor's storage is made copy-on-write,
with no other owner. Whoever asks for a pointer to write through then ends that state, at no cost
and with the memory staying where it is. That holds only on the CPU: on CUDA, fused optimizers and
replayed graphs write without asking, and without raising the version.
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


def _versions(tensors: Sequence[Any]) -> list[int]:
    return [0 if x.is_inference() else x._version for x in tensors]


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
    return bool(x.is_cpu and x.numel() > 0 and x.untyped_storage().resizable()) and _protect(x)


class Watch:
    """It keeps none of the tensors alive, and calls `on_freed` when one of them goes."""

    def __init__(self, tensors: Sequence[Any], on_freed: Callable[[], object]) -> None:
        self.is_over = False  # another tensor may now lie where one of these did
        # The versions of the storages that are not known to be written.
        self._storages: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._versions = _versions(tensors)
        self._is_written = False
        self._on_freed = on_freed
        self._notices = [weakref.ref(x.untyped_storage(), self._end) for x in tensors]
        for x, version in zip(tensors, self._versions, strict=True):
            _protect(x)
            _watches.setdefault(x.untyped_storage(), weakref.WeakSet()).add(self)
            self._storages[x.untyped_storage()] = version

    def is_intact(self, tensors: Sequence[Any]) -> bool:
        """The tensors must have the identity of those that it was made for."""
        if self.is_over or self._is_written:
            return False
        return all(map(_is_unwritten, tensors)) and _versions(tensors) == self._versions

    def still_holds(self, x: Any) -> bool:
        return [self._storages.get(x.untyped_storage())] == _versions([x]) and _is_unwritten(x)

    def note_write(self, storage: Any) -> None:
        self._is_written = True
        self._storages.pop(storage, None)

    def _end(self, storage: object) -> None:
        self.is_over = True
        self._on_freed()
