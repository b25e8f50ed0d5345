"""Nested lists, tuples and dicts of tensors, as the flat lists that C++ takes."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from turnout._conversion import asarray
from turnout._core import Tensor


class Node(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    children: tuple["Structure", ...]


class Constant(NamedTuple):
    kind: type  # tells 1 from True
    value: Any


# None stands for a tensor.
Structure = Node | Constant | None


def _canonical(node: Node) -> Iterable[tuple[Any, Structure]]:
    """The order of insertion into a dict must not decide which optimizer state an entry gets."""
    entries = zip(node.keys, node.children, strict=True)
    if issubclass(node.kind, dict):
        return sorted(entries, key=lambda entry: repr(entry[0]))
    return entries


def _keys(tree: Any) -> tuple[Any, ...] | None:
    if isinstance(tree, dict):
        return tuple(tree)
    return tuple(range(len(tree))) if isinstance(tree, list | tuple) else None


def _is_plain_list(tree: Any) -> bool:
    """A model's parameters are often one long list, which need not be walked entry by entry."""
    return type(tree) is list and set(map(type, tree)) == {Tensor}


def _plain_list(length: int) -> Node:
    return Node(list, tuple(range(length)), (None,) * length)


def _describe(tree: Any, is_leaf: Callable[[Any], bool]) -> Structure:
    if _is_plain_list(tree):
        return _plain_list(len(tree))
    keys = _keys(tree)
    if keys is not None:
        return Node(type(tree), keys, tuple([_describe(tree[key], is_leaf) for key in keys]))
    return None if is_leaf(tree) else Constant(type(tree), tree)


def _collect(structure: Structure, tree: Any, path: str, found: list[Any]) -> None:
    if isinstance(structure, Constant):
        return
    if _is_plain_list(tree) and structure == _plain_list(len(tree)):
        found += tree
        return
    keys = _keys(tree)
    if structure is None:
        if keys is not None or tree is None:
            raise ValueError(f"{path} should be a tensor, not a {type(tree).__name__}")
        found.append(tree)
    elif keys is None or set(keys) != set(structure.keys):
        raise ValueError(
            f"{path} should be a {structure.kind.__name__} with the entries {list(structure.keys)}"
        )
    else:
        for key, child in _canonical(structure):
            _collect(child, tree[key], f"{path}[{key!r}]", found)


def flatten(tree: Any, is_leaf: Callable[[Any], bool]) -> tuple[list[Any], Structure]:
    """What is neither a container nor a leaf stays in the structure."""
    structure = _describe(tree, is_leaf)
    found: list[Any] = []
    _collect(structure, tree, "", found)
    return found, structure


def _as_tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf if type(leaf) is Tensor else asarray(leaf) for leaf in leaves]


def tensors(tree: Any) -> tuple[list[Tensor], Structure]:
    """Every leaf but None becomes a tensor."""
    found, structure = flatten(tree, lambda value: value is not None)
    return _as_tensors(found), structure


def tensors_like(structure: Structure, tree: Any, name: str) -> list[Tensor]:
    """Refuses, by `name`, a tree of another structure."""
    found: list[Any] = []
    _collect(structure, tree, name, found)
    return _as_tensors(found)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if isinstance(structure, Constant):
        return structure.value
    if structure.kind is list and not any(structure.children):
        return list(itertools.islice(leaves, len(structure.children)))
    built = {key: _build(child, leaves) for key, child in _canonical(structure)}
    if issubclass(structure.kind, dict):
        return {key: built[key] for key in structure.keys}
    make: Any = getattr(structure.kind, "_make", structure.kind)  # a named tuple has _make
    return make(built.values())


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _build(structure, iter(leaves))


def builder(structure: Structure) -> Callable[[list[Tensor]], Any]:
    """`unflatten` for one structure, at no cost for the commonest."""
    is_flat = all(child is None for child in children(structure))
    if is_flat and isinstance(structure, Node) and structure.kind in (list, tuple):
        return structure.kind
    return functools.partial(unflatten, structure)


def _places(structure: Structure, numbers: Iterator[int]) -> list[int]:
    if not isinstance(structure, Node):
        return [next(numbers)] if structure is None else []
    inserted = zip(structure.keys, structure.children, strict=True)
    by_key = {key: _places(child, numbers) for key, child in inserted}
    return [place for key, _ in _canonical(structure) for place in by_key[key]]


def sorting_order(structure: Structure) -> list[int] | None:
    """For each leaf, its place in the order of insertion. None where the two orders agree."""
    places = _places(structure, itertools.count())
    return None if places == sorted(places) else places


def _has_dict(structure: Structure) -> bool:
    return isinstance(structure, Node) and (
        issubclass(structure.kind, dict) or any(map(_has_dict, filter(None, structure.children)))
    )


def _paths(structure: Structure, path: str) -> Iterator[str]:
    if structure is None:
        yield path
    elif isinstance(structure, Node):
        for key, child in _canonical(structure):
            yield from _paths(child, f"{path}[{key!r}]")


def names(structure: Structure) -> list[str]:
    """Of the leaves, as in `['layers'][0]['bias']`. Without a dict they have only positions."""
    return list(_paths(structure, "")) if _has_dict(structure) else []


def children(structure: Structure) -> tuple[Structure, ...]:
    return structure.children if isinstance(structure, Node) else ()


def count(structure: Structure) -> int:
    """How many leaves it has."""
    return 1 if structure is None else sum(map(count, children(structure)))
