"""Nested containers of tensors, as the flat lists that C++ takes."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from turnout._conversion import asarray
from turnout._core import Tensor


class Node(NamedTuple):
    kind: type
    keys: tuple[Any, ...]
    children: tuple["Structure", ...]
    extra: Any = None


class Constant(NamedTuple):
    kind: type  # tells 1 from True
    value: Any


# None stands for a tensor.
Structure = Node | Constant | None

registered: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {}


def _canonical(node: Node) -> Iterable[tuple[Any, Structure]]:
    """The order of insertion into a dict must not decide which optimizer state an entry gets."""
    entries = zip(node.keys, node.children, strict=True)
    if issubclass(node.kind, dict):
        return sorted(entries, key=lambda entry: repr(entry[0]))
    return entries


def _fields(tree: Any) -> tuple[dict[str, Any], Hashable]:
    """The attributes of a dataclass, and apart from them those of its static fields."""
    own = dataclasses.fields(tree)
    found = {each.name: getattr(tree, each.name) for each in own} | getattr(tree, "__dict__", {})
    static = tuple((each.name, found.pop(each.name)) for each in own if each.metadata.get("static"))
    return found, static


def _open(tree: Any, opens_dataclasses: bool = True) -> tuple[tuple[Any, ...], Any, Any] | None:
    """The keys of a container, what they index, and what else belongs to it."""
    if (kind := type(tree)) is Tensor:
        return None
    if kind in registered:
        given, extra = registered[kind][0](tree)
        entries = tuple(given)
        return tuple(range(len(entries))), entries, extra
    if isinstance(tree, dict):
        factory = tree.default_factory if isinstance(tree, collections.defaultdict) else None
        return tuple(tree), tree, factory
    if isinstance(tree, list | tuple):
        return tuple(range(len(tree))), tree, None
    if opens_dataclasses and dataclasses.is_dataclass(kind):
        found, static = _fields(tree)
        return tuple(found), found, static
    return None


def _close(node: Node, built: dict[Any, Any]) -> Any:
    """Undoes `_open`."""
    kind: Any = node.kind
    if kind in registered:
        return registered[kind][1](node.extra, tuple(built.values()))
    if kind is dict:
        return {key: built[key] for key in node.keys}
    if issubclass(kind, list | tuple):
        return getattr(kind, "_make", kind)(built.values())  # a named tuple has _make
    if issubclass(kind, dict):
        try:
            made = kind()
        except TypeError:
            made = kind.__new__(kind)
        if node.extra is not None:
            made.default_factory = node.extra
        for key in [key for key in made if key not in built]:
            del made[key]
        for key in node.keys:
            made[key] = built[key]
        return made
    # Not through its constructor, which may check the values, or derive them from others.
    made = object.__new__(kind)
    for name, value in [*built.items(), *node.extra]:
        object.__setattr__(made, name, value)
    return made


def _is_plain_list(tree: Any) -> bool:
    """A model's parameters are often one long list, which need not be walked entry by entry."""
    return type(tree) is list and set(map(type, tree)) == {Tensor}


def _plain_list(length: int) -> Node:
    return Node(list, tuple(range(length)), (None,) * length)


def is_something(value: Any) -> bool:
    return value is not None


def _collect(structure: Structure, tree: Any, path: str, found: list[Any], rule: str) -> None:
    """At a leaf, the `rule` "tensors" takes no container. "spread" takes None for any container."""
    if isinstance(structure, Constant):
        return
    if _is_plain_list(tree) and structure == _plain_list(len(tree)):
        found += tree
        return
    if structure is None:
        if rule == "tensors" and (tree is None or _open(tree)):
            raise ValueError(f"{path} should be a tensor, not a {type(tree).__name__}")
        found.append(tree)
    elif tree is None and rule == "spread":
        found += [None] * count(structure)
    elif not (opened := _open(tree)) or set(opened[0]) != set(structure.keys):
        raise ValueError(
            f"{path} should be a {structure.kind.__name__} with the entries {list(structure.keys)}"
        )
    else:
        for key, child in _canonical(structure):
            _collect(child, opened[1][key], f"{path}[{key!r}]", found, rule)


def parts_like(structure: Structure, tree: Any, name: str, spreads_none: bool = False) -> list[Any]:
    """What `tree` has in the places of the leaves. Refuses, by `name`, a tree that lacks one."""
    found: list[Any] = []
    _collect(structure, tree, name, found, "spread" if spreads_none else "any")
    return found


def flatten(
    tree: Any,
    is_leaf: Callable[[Any], bool],
    *,
    is_whole: Callable[[Any], bool] | None = None,
    opens_dataclasses: bool = True,
) -> tuple[list[Any], Structure]:
    """What is neither a container nor a leaf stays in the structure."""

    def describe(value: Any) -> Structure:
        if is_whole and is_whole(value):
            return None
        if _is_plain_list(value) and is_leaf(value[0]):
            return _plain_list(len(value))
        if opened := _open(value, opens_dataclasses):
            keys, entries, extra = opened
            return Node(type(value), keys, tuple([describe(entries[key]) for key in keys]), extra)
        return None if is_leaf(value) else Constant(type(value), value)

    structure = describe(tree)
    return parts_like(structure, tree, ""), structure


def _as_tensors(leaves: list[Any]) -> list[Tensor]:
    return [leaf if type(leaf) is Tensor else asarray(leaf) for leaf in leaves]


def tensors(tree: Any) -> tuple[list[Tensor], Structure]:
    """Every leaf but None becomes a tensor."""
    found, structure = flatten(tree, is_something)
    return _as_tensors(found), structure


def tensors_like(structure: Structure, tree: Any, name: str) -> list[Tensor]:
    """Refuses, by `name`, a tree of another structure."""
    found: list[Any] = []
    _collect(structure, tree, name, found, "tensors")
    return _as_tensors(found)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    if isinstance(structure, Constant):
        return structure.value
    if structure.kind is list and not any(structure.children):
        return list(itertools.islice(leaves, len(structure.children)))
    return _close(structure, {key: _build(child, leaves) for key, child in _canonical(structure)})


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


def _has_names(structure: Structure) -> bool:
    return isinstance(structure, Node) and (
        issubclass(structure.kind, dict)
        or dataclasses.is_dataclass(structure.kind)
        or any(map(_has_names, filter(None, structure.children)))
    )


def paths(structure: Structure, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """For each leaf, the keys that lead to it."""
    if structure is None:
        yield path
    elif isinstance(structure, Node):
        for key, child in _canonical(structure):
            yield from paths(child, (*path, key))


def names(structure: Structure) -> list[str]:
    """Of the leaves, as in `['layers'][0]['bias']`."""
    return ["".join(f"[{key!r}]" for key in path) for path in paths(structure)]


def names_unless_positional(structure: Structure) -> list[str]:
    """Without a dict or a dataclass, the leaves have only positions."""
    return names(structure) if _has_names(structure) else []


def with_zero_numbers(structure: Structure) -> Structure:
    """For tangents: each Python number among its constants becomes 0."""
    if isinstance(structure, Node):
        return structure._replace(children=tuple(map(with_zero_numbers, structure.children)))
    is_number = structure and issubclass(structure.kind, int | float | complex)
    return Constant(float, 0.0) if is_number else structure


def fixing(structure: Structure, mask: Any, tree: Any, path: str) -> Structure:
    """The parts that `mask` marks with True become constants: those of `tree`, or else None.

    The mask may stop short of the leaves, and a dict in it may leave keys out.
    """
    if mask is None or isinstance(mask, bool):
        return Constant(type(tree), tree) if mask else structure
    opened = _open(mask)
    if not opened or not isinstance(structure, Node) or not set(opened[0]) <= set(structure.keys):
        raise ValueError(f"{path} should be a bool, or have entries that the parameters have")
    marks = {key: opened[1][key] for key in opened[0]}
    own = _open(tree)
    parts = [
        fixing(child, marks.get(key), own and own[1][key], f"{path}[{key!r}]")
        for key, child in zip(structure.keys, structure.children, strict=True)
    ]
    return structure._replace(children=tuple(parts))


def children(structure: Structure) -> tuple[Structure, ...]:
    return structure.children if isinstance(structure, Node) else ()


def count(structure: Structure) -> int:
    """How many leaves it has."""
    return 1 if structure is None else sum(map(count, children(structure)))
