"""Loading models, and writing plans."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import numpy as np

from turnout import _core
from turnout._conversion import asarray
from turnout._core import DType, Model, Tensor
from turnout._dtypes import to_dtype

__all__ = ["compile", "load", "named"]

Path = str | os.PathLike[str]
Source = Path | Callable[..., Any]
Content = bytes | bytearray | memoryview
Declared = tuple[str, DType, Sequence[int | str]]


def _port(name: str, given: Any) -> Declared:
    if (
        isinstance(given, tuple)
        and len(given) == 2
        and isinstance(given[0], DType | np.dtype | type | str)
    ):
        return name, to_dtype(given[0]), given[1]
    example = asarray(given)
    return name, example.dtype, example.shape


def _named(result: Any) -> dict[str, Tensor]:
    if isinstance(result, list | tuple):
        result = {f"output{i}": value for i, value in enumerate(result)}
    named = result if isinstance(result, Mapping) else {"output": result}
    for name, value in named.items():
        if not isinstance(name, str) or value is None or isinstance(value, list | tuple | Mapping):
            raise TypeError("compile: the function must return a tensor, or a flat list or dict")
    return {name: asarray(value) for name, value in named.items()}


def _traced(function: Callable[..., Any], ports: Sequence[Declared]) -> Callable[..., Any]:
    def by_name(arguments: dict[str, Tensor]) -> dict[str, Tensor]:
        _core._take_refusal()
        try:
            return _named(function(*[arguments[name] for name, _, _ in ports]))
        except TypeError as error:
            if refusal := _core._take_refusal():
                named = _core.ArgumentError(refusal)
                named.code = "invalid_argument"
                raise named from error
            raise

    return by_name


def _is_exported(source: Any) -> bool:
    """Whether it is PyTorch's, which is not imported to find that out."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source).lower().endswith(".pt2")
    exporter = sys.modules.get("torch.export")
    return exporter is not None and isinstance(source, exporter.ExportedProgram)


def _arguments(
    caller: str,
    source: Source | Content,
    inputs: Mapping[str, Any] | None,
    typical: Mapping[str, int] | None,
    options: dict[str, Any],
) -> tuple[Any, ...] | None:
    """Of a function, as the bindings take them. None for a model file."""
    is_exported = _is_exported(source)
    if (is_exported or not callable(source)) and inputs is not None:
        raise TypeError(f"{caller}: a model file declares its own inputs")
    if is_exported:
        from turnout.torch._export import Exported

        source = exported = Exported(source)
        inputs, typical = exported.inputs, {**exported.typical, **(typical or {})}
        options["dims"] = exported.narrowed(options.get("dims") or {})
    if not callable(source):
        if typical is not None:
            raise TypeError(f"{caller}: `typical` is for a function or an exported program")
        return None
    if inputs is None:
        raise TypeError(f"{caller}: a function needs `inputs`")
    ports = [_port(name, given) for name, given in inputs.items()]
    sizes = {size for _, _, shape in ports for size in shape}
    for name in (typical or {}).keys() - sizes:
        raise ValueError(f"{caller}: no input has the size '{name}'")
    return _traced(source, ports), ports, dict(typical or {})


def load(
    path: Source | Content,
    device: str = "auto",
    *,
    inputs: Mapping[str, Any] | None = None,
    typical: Mapping[str, int] | None = None,
    **options: Any,
) -> Model:
    traced = _arguments("load", path, inputs, typical, options)
    settings = _core._options("load", device=device, **options)
    if isinstance(path, bytes | bytearray | memoryview):
        return _core._load_bytes(bytes(path), settings)
    if traced is None:
        return _core._load(cast(Path, path), settings)
    function, ports, sizes = traced
    return _core._load_function(function, ports, sizes, settings)


load.__doc__ = f"""It takes a path, the bytes of a model, or all else that `compile` does.

The options are:{_core._describe_options()}"""


def compile(
    source: Source,
    plan: Path,
    *,
    inputs: Mapping[str, Any] | None = None,
    typical: Mapping[str, int] | None = None,
    targets: str | Sequence[str] = (),
    device: str = "auto",
    **options: Any,
) -> None:
    """The source is a model file, a function, or a program of `torch.export` or its `.pt2` file.

    A function is called with `inputs` in their order. Each is an example array, or a pair such as
    `(tn.float32, ("batch", 3))` in which a name is a size that may vary. `typical` gives the
    values of such sizes that the kernels are tuned for.
    """
    names = [targets] if isinstance(targets, str) else list(targets)
    traced = _arguments("compile", source, inputs, typical, options)
    settings = _core._options("compile", device=device, **options)
    if traced is None:
        return _core._compile_model(cast(Path, source), plan, names, settings)
    function, ports, sizes = traced
    _core._compile_function(function, ports, sizes, plan, names, settings)


@contextlib.contextmanager
def named(name: str) -> Iterator[None]:
    """In a function that `compile` or `load` traces, a block whose nodes have this name.

    The inspection tools and errors show it in place of each operation's own.
    """
    before = _core._exchange_node_name(name)
    try:
        yield
    finally:
        _core._exchange_node_name(before)
