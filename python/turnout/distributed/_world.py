"""The collectives, on tensors and on trees of them."""

import atexit
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar, cast

from turnout import _core, _documentation, _errors, _trees
from turnout._conversion import asarray
from turnout._core import Tensor
from turnout._weights import Path
from turnout.distributed import _checkpoint

Tree = TypeVar("Tree")
Method = TypeVar("Method", bound=Callable[..., Any])


class Link(NamedTuple):
    """The cost of a message between two ranks, as `init` measured it."""

    latency_seconds: float
    bytes_per_second: float


def _as_in_cpp(method: Method) -> Method:
    comment = _documentation.comment_on(f"distributed.World.{method.__name__}")
    method.__doc__ = f"{comment}\n\n{inspect.cleandoc(method.__doc__ or '')}".strip()
    return cast(Method, _errors.public(method))


def _each(function: Callable[[Tensor], Tensor], tree: Tree) -> Tree:
    leaves, structure = _trees.tensors(tree)
    return cast(Tree, _trees.unflatten(structure, [function(x) for x in leaves]))


class World:
    """All the ranks of the job. They must call its collectives in the same order, with the same
    shapes and types. Where a method takes `x`, that may be a tree of tensors."""

    def __init__(self, core: _core._World) -> None:
        self._core = core
        self.rank: int = core.rank
        self.size: int = core.size
        self.link = Link(core.latency_seconds, core.bytes_per_second)

    def __repr__(self) -> str:
        return f"World(rank={self.rank}, size={self.size})"

    @_as_in_cpp
    def all_reduce(self, x: Tree, op: Literal["sum", "mean", "min", "max"] = "sum") -> Tree:
        if op not in _core._Reduction.__members__:
            raise ValueError(f"all_reduce: op is 'sum', 'mean', 'min' or 'max', not {op!r}")
        leaves, structure = _trees.tensors(x)
        results = self._core.all_reduce(leaves, _core._Reduction[op])
        return cast(Tree, _trees.unflatten(structure, results))

    @_as_in_cpp
    def all_gather(self, x: Tree, axis: int = 0) -> Tree:
        return _each(lambda own: self._core.all_gather(own, axis), x)

    @_as_in_cpp
    def reduce_scatter(self, x: Tree, axis: int = 0) -> Tree:
        return _each(lambda own: self._core.reduce_scatter(own, axis), x)

    @_as_in_cpp
    def all_to_all(self, x: Tree, split_axis: int = 0, concat_axis: int = 0) -> Tree:
        return _each(lambda own: self._core.all_to_all(own, split_axis, concat_axis), x)

    @_as_in_cpp
    def broadcast(self, x: Tree, root: int = 0) -> Tree:
        return _each(lambda own: self._core.broadcast(own, root), x)

    @_as_in_cpp
    def barrier(self) -> None:
        self._core.barrier()

    @_as_in_cpp
    def shard(self, x: Tree, axis: int = 0, *, multiple: int = 1) -> Tree:
        return _each(lambda own: self._core.shard(own, axis, multiple), x)

    @_as_in_cpp
    def gather(self, x: Tree) -> Tree:
        return _each(self._core.gather, x)

    @_as_in_cpp
    def local(self, x: Tree, axis: int | None = None) -> Tree:
        return _each(lambda own: self._core.local(own, axis), x)

    @_as_in_cpp
    def assemble(self, part: Tree, axis: int = 0, length: int | None = None) -> Tree:
        return _each(lambda own: self._core.assemble(own, axis, length), part)

    @_as_in_cpp
    def sharded_axis(self, tensor: Tensor) -> int | None:
        return self._core.sharded_axis(asarray(tensor))

    def save(self, folder: Path, tree: Any) -> None:
        """Writes a checkpoint, of which each rank writes its own parts. All must call it.

        `folder` must be one that all ranks share. If anything fails, the checkpoint that it held
        before stays whole.
        """
        _checkpoint.save(self._core, folder, tree)

    def load(self, folder: Path, *, like: Any = None) -> Any:
        """Reads a checkpoint that a world of any size has saved.

        It gives a flat dict whose tensors are sharded along the axes that they were, or else a
        tree `like` the one that was saved, whose leaves lend their sharding and their devices.
        """
        return _checkpoint.load(self._core, folder, like)


@functools.cache
def _leave_before_mpi4py() -> None:
    """A program that has started MPI itself also ends it, too early for Turnout's exit handler."""
    atexit.register(lambda: _core._leave_if_guest(int(hasattr(sys, "last_value"))))


def init(*, timeout: float | None = None) -> World:
    world = World(_errors.public(lambda: _core._init_world(timeout), "init")())
    _leave_before_mpi4py()
    return world
