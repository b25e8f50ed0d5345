"""A checkpoint of sharded tensors. docs/reference/distributed.md has its format."""

import contextlib
import json
import os
import pathlib
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from turnout import _core, _trees, _weights
from turnout._core import Tensor

VERSION = 1
MANIFEST = "checkpoint.json"
_OWN_FILE = re.compile(r"[0-9a-f]{32}\.(\d+\.safetensors|whole\.safetensors|json)")


class _Split(NamedTuple):
    axis: int
    chunk: int


class _Entry(NamedTuple):
    dtype: str
    shape: list[int]
    split: _Split | None


def _split_of(world: _core._World, x: Tensor) -> _Split | None:
    axis = world.sharded_axis(x)
    return None if axis is None else _Split(axis, _core._chunk_of(x))


def _together(step: str, action: Callable[[], object]) -> None:
    """If `action` fails on any rank, all raise."""
    failure = None
    try:
        action()
    except (OSError, _core.Error) as error:
        failure = error
    reports = _core._share_text(f"{step} a checkpoint", "" if failure is None else repr(failure))
    if failure is not None:
        raise failure
    for rank, report in enumerate(reports):
        if report:
            raise OSError(f"save: rank {rank} has failed: {report}")


def _commit(folder: pathlib.Path, manifest: dict[str, Any]) -> None:
    stem = manifest["files"]
    for rank in range(manifest["ranks"]):
        if not (folder / f"{stem}.{rank}.safetensors").exists():
            raise OSError(f"save: rank 0 does not see what rank {rank} has written to {folder}")
    with (folder / f"{stem}.json").open("w", encoding="utf-8") as draft:
        json.dump(manifest, draft, indent=1)
        draft.flush()
        os.fsync(draft.fileno())
    os.replace(draft.name, folder / MANIFEST)
    # The new name must be on the disk before the old parts are gone.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
    for file in folder.iterdir():
        if _OWN_FILE.fullmatch(file.name) and not file.name.startswith(stem):
            file.unlink()


def save(world: _core._World, path: _weights.Path, tree: Any) -> None:
    folder = pathlib.Path(path)
    tensors = _weights.as_saved(_weights.by_name("save", tree)[0])
    entries = {
        name: _Entry(x.dtype.name, list(x.shape), _split_of(world, x))
        for name, x in sorted(tensors.items())
    }
    described = [f"'{name}' is {entry}" for name, entry in entries.items()]
    stem = _core._share_text("; ".join(["saving a checkpoint", *described]), uuid.uuid4().hex)[0]

    def write() -> None:
        folder.mkdir(parents=True, exist_ok=True)
        parts = {name: world.local(x, None) for name, x in tensors.items() if entries[name].split}
        _core._save_weights(folder / f"{stem}.{world.rank}.safetensors", parts)
        if world.rank == 0:
            whole = {name: x for name, x in tensors.items() if name not in parts}
            _core._save_weights(folder / f"{stem}.whole.safetensors", whole)

    manifest = {
        "version": VERSION,
        "ranks": world.size,
        "files": stem,
        "tensors": {
            name: {"dtype": dtype, "shape": shape} | (split._asdict() if split else {})
            for name, (dtype, shape, split) in entries.items()
        },
    }
    _together("writing", write)
    _together("completing", lambda: _commit(folder, manifest) if world.rank == 0 else None)


@contextlib.contextmanager
def _reading(file: pathlib.Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, IndexError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise ValueError(f"load: {file} is damaged: {error!r}") from error


def _read_manifest(folder: pathlib.Path) -> tuple[str, dict[str, _Entry]]:
    with _reading(folder / MANIFEST):
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["version"] != VERSION:
            raise ValueError(f"load: {folder} has version {manifest['version']}, not {VERSION}")
        entries = {}
        for name, own in manifest["tensors"].items():
            split = _Split(own["axis"], own["chunk"]) if "axis" in own else None
            entries[name] = _Entry(_core.DType[own["dtype"]].name, list(own["shape"]), split)
            if split and not (0 <= split.axis < len(own["shape"]) and split.chunk > 0):
                raise IndexError(f"the axis or the chunk of '{name}'")
        if not _OWN_FILE.fullmatch(f"{manifest['files']}.json"):
            raise KeyError(manifest["files"])
        return manifest["files"], entries


def _rows(shape: list[int], split: _Split, rank: int) -> range:
    return range(shape[split.axis])[rank * split.chunk : (rank + 1) * split.chunk]


def _cut(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return x[(slice(None),) * axis + (slice(start, stop),)]


def _sources(entry: _Entry, split: _Split | None, rank: int) -> list[int | None]:
    """The ranks that saved what this one needs. None stands for the file of whole tensors."""
    if entry.split is None:
        return [None]
    axis, chunk = entry.split
    rows = (
        _rows(entry.shape, split, rank)
        if split and split.axis == axis
        else range(entry.shape[axis])
    )
    return list(range(rows.start // chunk, -(-rows.stop // chunk))) if rows else [0]


def _piece(
    found: Tensor, entry: _Entry, source: int | None, split: _Split | None, rank: int
) -> Tensor:
    shape, start = list(entry.shape), 0
    if entry.split and source is not None:
        saved = _rows(entry.shape, entry.split, source)
        shape[entry.split.axis] = len(saved)
        start = saved.start if split and split.axis == entry.split.axis else 0
    if (found.dtype.name, list(found.shape)) != (entry.dtype, shape):
        raise TypeError(
            f"a part is {found.dtype.name}{list(found.shape)}, not {entry.dtype}{shape}"
        )
    if split is None:
        return found
    rows = _rows(entry.shape, split, rank)
    return _cut(found, split.axis, max(rows.start - start, 0), rows.stop - start)


def load(world: _core._World, path: _weights.Path, like: Any) -> Any:
    folder = pathlib.Path(path)
    stem, entries = _read_manifest(folder)
    splits: dict[str, _Split | None] = {}
    if like is None:
        for name, (_, shape, split) in entries.items():
            splits[name] = split and _Split(split.axis, max(-(-shape[split.axis] // world.size), 1))
    else:
        examples, structure = _weights.by_name("load", like)
        _weights.expect_names("load", examples, entries)
        for name, example in examples.items():
            _weights.expect_like("load", name, entries[name].dtype, entries[name].shape, example)
            splits[name] = _split_of(world, example) if isinstance(example, Tensor) else None

    readers: dict[int | None, list[str]] = {}
    for name, entry in entries.items():
        for source in _sources(entry, splits[name], world.rank):
            readers.setdefault(source, []).append(name)
    pieces: dict[str, list[Tensor]] = {name: [] for name in entries}
    # A file at a time, so that a rank never holds much more than its own share.
    for source in sorted(readers, key=lambda rank: -1 if rank is None else rank):
        file = folder / f"{stem}.{'whole' if source is None else source}.safetensors"
        found = _core._load_weights(file, mmap=False)
        with _reading(file):
            for name in readers[source]:
                pieces[name].append(
                    _piece(found[name], entries[name], source, splits[name], world.rank)
                )
        _core._eval([pieces[name][-1] for name in readers[source]], True)

    tensors = {}
    for name, (_, shape, saved) in entries.items():
        own = pieces.pop(name)
        x = _core.concat(own, axis=saved.axis) if saved and len(own) > 1 else own[0]
        if split := splits[name]:
            x = _core._assembled(x, split.axis, shape[split.axis], split.chunk)
        _core._eval([x], True)
        tensors[name] = x
    if like is None:
        return tensors
    return _trees.unflatten(
        structure, [_weights.placed_like(tensors[name], x) for name, x in examples.items()]
    )
