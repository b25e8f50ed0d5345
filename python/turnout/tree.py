"""Nested containers of tensors: lists, tuples, dicts, dataclasses and registered types.

`None` is an empty tree, and all else is a leaf. The leaves of a dict go by its sorted keys.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from turnout import _trees
from turnout._trees import Structure

__all__ = ["flatten", "leaves", "map", "map_with_path", "register", "structure", "unflatten"]

Kind = TypeVar("Kind")
IsLeaf = Callable[[Any], bool] | None


def register(
    kind: type[Kind],
    flatten: Callable[[Kind], tuple[Iterable[Any], Hashable]],
    unflatten: Callable[[Any, tuple[Any, ...]], Kind],
) -> None:
    """Makes a type a container, for this module, the transforms and the optimizers.

    `flatten(value)` gives its children, and anything hashable that else belongs to it.
    `unflatten(extra, children)` builds it again.
    """
    if not isinstance(kind, type) or kind in (list, tuple, dict):
        raise TypeError(f"register: expected a class of your own, found {kind!r}")
    _trees.registered[kind] = flatten, unflatten


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves, and the structure for `unflatten`. `is_leaf` may keep a container whole."""
    return _trees.flatten(tree, _trees.is_something, is_whole=is_leaf)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Undoes `flatten`. Each container has the type that it had."""
    given = list(leaves)
    if len(given) != _trees.count(structure):
        raise ValueError(
            f"unflatten: expected {_trees.count(structure)} leaves, found {len(given)}"
        )
    return _trees.unflatten(structure, given)


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, as `flatten` gives them."""
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> Structure:
    """The structure, as `flatten` gives it."""
    return flatten(tree, is_leaf)[1]


def map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree` with `function` applied to each leaf, and to what the `others` have in its place."""
    return map_with_path(lambda _, *found: function(*found), tree, *others, is_leaf=is_leaf)


def map_with_path(
    function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None
) -> Any:
    """As `map`, but `function` first gets the tuple of keys and indices that leads there."""
    found, own = flatten(tree, is_leaf)
    further = [_trees.parts_like(own, other, f"tree {i}") for i, other in enumerate(others, 2)]
    rows = zip(_trees.paths(own), found, *further, strict=True)
    return _trees.unflatten(own, [function(*row) for row in rows])
