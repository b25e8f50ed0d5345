"""Turns a function of arrays into a contest with NumPy, SciPy, PyTorch and CuPy."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import turnout as tn

from ..harness import Call, Contest, Entry, by_norm
from ..settings import Settings

Function = Callable[..., Any]
Shape = tuple[int, ...]


def evaluated(function: Function, *arguments: Any) -> Call:
    def call() -> Any:
        result = function(*arguments)
        tn.eval(result)
        return result

    return call


def normal(random: np.random.Generator, *shape: int) -> list[Any]:
    return [random.standard_normal(shape, np.float32)]


def label(shape: Shape) -> str:
    return "x".join(map(str, shape))


@dataclass(frozen=True)
class Case:
    """Each function takes its library's module, and then the arrays.

    `numpy` also serves CuPy, and Turnout and PyTorch unless they have their own.
    """

    name: str
    sizes: Sequence[Shape]
    numpy: Function | None
    operands: Callable[..., list[Any]] = normal  # from a generator and one of the sizes
    ours: Function | None = None
    torch: Function | None = None
    scipy: Function | None = None  # takes only the arrays
    # Removes what a result leaves open, such as the signs of singular vectors. It takes the
    # result and then the operands.
    canonical: Function = lambda result, *_: result
    tolerance: float | None = None


def on_host(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return list(map(on_host, result))
    library = type(result).__module__.split(".")[0]
    if library == "torch":
        return result.detach().cpu().numpy()
    return result.get() if library == "cupy" else np.asarray(result)


def peers_of(case: Case, arrays: list[Any], hardware: str) -> dict[str, Call]:
    import torch

    from ..peers.pytorch import finished

    peers: dict[str, Call] = {}
    if case.numpy and hardware == "cpu":
        peers["numpy"] = partial(case.numpy, np, *arrays)
    if case.scipy and hardware == "cpu":
        peers["scipy"] = partial(case.scipy, *arrays)
    if function := case.torch or case.numpy:
        tensors = [torch.from_numpy(array).to(hardware) for array in arrays]
        peers["pytorch"] = finished(partial(function, torch, *tensors), hardware)
    if case.numpy and hardware == "cuda":
        from ..peers import cupy

        peers["cupy"] = cupy.prepared(case.numpy, arrays)
    return peers


def contest(case: Case, size: Shape, device: str, hardware: str) -> Contest:
    tn.release_memory()  # so that each size is compiled as a program's only one would be
    arrays = case.operands(np.random.default_rng(0), *size)
    function = case.ours or case.numpy
    assert function
    # Shared memory is packed anew in each call, as the peers' operands are.
    shared = (tn.from_dlpack(array) for array in arrays)
    tensors = [tn.asarray(x, device=device) for x in shared]
    tn.eval(tensors)

    def distance(*results: Any) -> float:
        found, expected = (case.canonical(on_host(result), *arrays) for result in results)
        if np.asarray(expected).dtype.kind in "biu" and np.shape(found) == np.shape(expected):
            return float(np.any(found != expected))
        return by_norm(found, expected)

    return Contest(
        evaluated(function, tn, *tensors),
        peers_of(case, arrays, hardware),
        case.tolerance or (1e-9 if arrays[0].real.dtype == np.float64 else 1e-4),
        distance,
        peers_on_cpu=hardware == "cpu",
    )


def entries(cases: Iterable[Case], device: str, settings: Settings) -> Iterator[Entry]:
    for case in cases:
        for size in case.sizes:
            make = partial(contest, case, size, device, settings.hardware(device))
            yield Entry(f"{case.name} {label(size)}", make)
