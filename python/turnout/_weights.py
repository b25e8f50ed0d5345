"""Files of tensors, for flat dicts and for trees."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from turnout import _core, _trees
from turnout._conversion import asarray, place
from turnout._core import Tensor

__all__ = ["load_weights", "save_weights"]

Path = str | os.PathLike[str]


def _by_name(caller: str, tree: Any) -> tuple[dict[str, Any], _trees.Structure]:
    if isinstance(tree, Mapping) and not isinstance(tree, dict):
        tree = dict(tree)
    leaves, structure = _trees.flatten(tree, _trees.is_something)
    if not isinstance(structure, _trees.Node):
        raise TypeError(
            f"{caller}: expected a dict or another container, not {type(tree).__name__}"
        )
    named: dict[str, Any] = {}
    for keys, leaf in zip(_trees.paths(structure), leaves, strict=True):
        if (name := ".".join(map(str, keys))) in named:
            raise ValueError(f"{caller}: two tensors would be called '{name}'")
        named[name] = leaf
    return named, structure


def _is_number(value: Any) -> bool:
    return type(value) in (bool, int, float, complex)


def save_weights(path: Path, weights: Any) -> None:
    """`weights` is any tree. A name is the path to a leaf, as in `layers.0.bias`.

    A Python number keeps all its digits.
    """
    named = _by_name("save_weights", weights)[0]
    _core._save_weights(
        path, {name: asarray(np.asarray(x) if _is_number(x) else x) for name, x in named.items()}
    )


def _like(name: str, found: Tensor, example: Any) -> Any:
    if _is_number(example):
        return found.item()
    wanted = asarray(example)
    if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
        raise ValueError(
            f"load_weights: '{name}' is {found.dtype.name}{list(found.shape)}, "
            f"but should be {wanted.dtype.name}{list(wanted.shape)}"
        )
    return place(found, wanted.device if wanted.is_pinned else None)


def load_weights(path: Path, *, mmap: bool = False, like: Any = None) -> Any:
    """Gives a flat dict, or else a tree `like` the one that was saved.

    Its leaves must then have the same names, shapes and types, and lend their devices.
    """
    found = _core._load_weights(path, mmap=mmap)
    if like is None:
        return found
    examples, structure = _by_name("load_weights", like)
    for names, complaint in (
        (examples.keys() - found.keys(), "the file lacks"),
        (found.keys() - examples.keys(), "the tree has no place for"),
    ):
        if names:
            raise ValueError(f"load_weights: {complaint} {', '.join(map(repr, sorted(names)[:5]))}")
    return _trees.unflatten(
        structure, [_like(name, found[name], x) for name, x in examples.items()]
    )
