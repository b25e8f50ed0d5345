"""Files of tensors, for flat dicts and for trees."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from turnout import _core, _trees
from turnout._conversion import asarray, place
from turnout._core import Tensor

__all__ = ["load_weights", "save_weights"]

Path = str | os.PathLike[str]


def by_name(caller: str, tree: Any) -> tuple[dict[str, Any], _trees.Structure]:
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


def as_saved(named: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: asarray(np.asarray(x) if _is_number(x) else x) for name, x in named.items()}


def save_weights(path: Path, weights: Any) -> None:
    """`weights` is any tree. A name is the path to a leaf, as in `layers.0.bias`.

    A Python number keeps all its digits.
    """
    _core._save_weights(path, as_saved(by_name("save_weights", weights)[0]))


def expect_names(caller: str, examples: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    for names, complaint in (
        (examples.keys() - found.keys(), "the file lacks"),
        (found.keys() - examples.keys(), "the tree has no place for"),
    ):
        if names:
            raise ValueError(f"{caller}: {complaint} {', '.join(map(repr, sorted(names)[:5]))}")


def expect_like(caller: str, name: str, dtype: str, shape: Sequence[int], example: Any) -> None:
    if _is_number(example):
        return
    wanted = asarray(example)
    if (tuple(shape), dtype) != (wanted.shape, wanted.dtype.name):
        raise ValueError(
            f"{caller}: '{name}' is {dtype}{list(shape)}, "
            f"but should be {wanted.dtype.name}{list(wanted.shape)}"
        )


def placed_like(found: Tensor, example: Any) -> Any:
    if _is_number(example):
        return found.item()
    wanted = asarray(example)
    return place(found, wanted.device if wanted.is_pinned else None)


def load_weights(path: Path, *, mmap: bool = False, like: Any = None) -> Any:
    """Gives a flat dict, or else a tree `like` the one that was saved.

    Its leaves must then have the same names, shapes and types, and lend their devices.
    """
    found = _core._load_weights(path, mmap=mmap)
    if like is None:
        return found
    examples, structure = by_name("load_weights", like)
    expect_names("load_weights", examples, found)
    for name, example in examples.items():
        expect_like("load_weights", name, found[name].dtype.name, found[name].shape, example)
    return _trees.unflatten(
        structure, [placed_like(found[name], x) for name, x in examples.items()]
    )
