"""Single functions on a million elements, beside NumPy and SciPy."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg

import turnout as tn

from .contest import Contest, as_it_is, evaluated

SIDE = 1000


def contest(
    name: str,
    device: str,
    ours: Callable[..., Any],
    peers: dict[str, Callable[..., Any]],
    *arrays: Any,
    canonical: Callable[[Any], Any] = as_it_is,
) -> Contest:
    tensors = [tn.asarray(array, device=device) for array in arrays]
    calls = {peer: functools.partial(function, *arrays) for peer, function in peers.items()}
    tolerance = 1e-4 if arrays[0].real.dtype == np.float32 else 1e-9
    return Contest(
        f"{name} {arrays[0].dtype}", evaluated(ours, *tensors), calls, tolerance, canonical
    )


def vectors(device: str) -> Iterator[Contest]:
    random = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        x = random.normal(size=SIDE * SIDE).astype(dtype)
        z = random.normal(size=2 << 20).astype(dtype).view(np.result_type(dtype, 1j))
        yield contest("sort", device, tn.sort, {"numpy": np.sort}, x)
        yield contest("argsort", device, tn.argsort, {"numpy": np.argsort}, x, canonical=x.take)
        yield contest("cumsum", device, tn.cumsum, {"numpy": np.cumsum}, x)
        yield contest(
            "fft 2^20", device, tn.fft.fft, {"numpy": np.fft.fft, "scipy": scipy.fft.fft}, z
        )
        yield contest(
            "fft 10^6",
            device,
            tn.fft.fft,
            {"numpy": np.fft.fft, "scipy": scipy.fft.fft},
            z[: len(x)],
        )
        yield contest(
            "rfft 10^6", device, tn.fft.rfft, {"numpy": np.fft.rfft, "scipy": scipy.fft.rfft}, x
        )


def factorizations(device: str) -> Iterator[Contest]:
    a = np.random.default_rng(0).normal(size=(SIDE, SIDE))
    positive = a @ a.T + SIDE * np.eye(SIDE)
    parts: dict[str, tuple[Any, Callable[[Any], Any]]] = {
        "cholesky": (positive, as_it_is),
        "inv": (a, as_it_is),
        "qr": (a, lambda result: np.abs(np.asarray(result[1]))),
        "eigh": (positive, lambda result: np.asarray(result[0])),
        "svd": (a, lambda result: np.asarray(result[1])),
        "eig": (a, lambda result: np.sort(np.abs(np.asarray(result[0])))),
    }
    for name, (matrix, canonical) in parts.items():
        yield contest(
            name,
            device,
            getattr(tn.linalg, name),
            {"numpy": getattr(np.linalg, name)},
            matrix,
            canonical=canonical,
        )
    yield contest("solve", device, tn.linalg.solve, {"numpy": np.linalg.solve}, a, positive[:, :1])
    yield contest(
        "lu",
        device,
        tn.linalg.lu,
        {"scipy": scipy.linalg.lu},
        a,
        canonical=lambda result: np.asarray(result[2]),
    )
