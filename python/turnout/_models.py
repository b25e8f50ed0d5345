"""Loading models, and writing plans."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from turnout import _core
from turnout._conversion import asarray
from turnout._core import DType, Model, Tensor
from turnout._dtypes import to_dtype

__all__ = ["compile", "load"]

Path = str | os.PathLike[str]


def load(path: Path, device: str = "auto", **options: Any) -> Model:
    return _core._load(path, _core._options("load", device=device, **options))


load.__doc__ = f"\nThe options are:{_core._describe_options()}"


def _port(name: str, given: Any) -> tuple[str, DType, Sequence[int | str]]:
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


def compile(
    source: Path | Callable[..., Any],
    plan: Path,
    *,
    inputs: Mapping[str, Any] | None = None,
    targets: str | Sequence[str] = (),
    device: str = "auto",
    **options: Any,
) -> None:
    """A function is called with `inputs` in their order. Each is an example array, or a pair
    such as `(tn.float32, ("batch", 3))` in which a name is a size that may vary.
    """
    names = [targets] if isinstance(targets, str) else list(targets)
    settings = _core._options("compile", device=device, **options)
    if not callable(source):
        if inputs is not None:
            raise TypeError("compile: a model file declares its own inputs")
        _core._compile_model(source, plan, names, settings)
        return
    if inputs is None:
        raise TypeError("compile: a function needs `inputs`")
    ports = [_port(name, given) for name, given in inputs.items()]

    def by_name(arguments: dict[str, Tensor]) -> dict[str, Tensor]:
        _core._take_refusal()
        try:
            return _named(source(*[arguments[name] for name, _, _ in ports]))
        except TypeError as error:
            if refusal := _core._take_refusal():
                named = _core.ArgumentError(refusal)
                named.code = "invalid_argument"
                raise named from error
            raise

    _core._compile_function(by_name, ports, plan, names, settings)
