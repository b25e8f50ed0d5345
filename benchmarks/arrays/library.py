"""Matrix products, transforms and factorizations, beside the BLAS and LAPACK of the peers."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg

from ..harness import Entry
from ..settings import Settings
from .cases import Case, Function, Shape, entries

SIDE = 1000
TYPES: dict[str, Any] = {"f32": np.float32, "f64": np.float64}

# Rows, depth and columns, by whether each operand is stored transposed.
PRODUCTS: dict[str, list[Shape]] = {
    "NN": [
        (1, 1024, 1024),
        (1, 4096, 4096),
        (4096, 4096, 1),
        (8, 2048, 2048),
        (2048, 2048, 8),
        (2048, 16, 2048),
        (256, 256, 256),
        (512, 512, 512),
        (1023, 1021, 1025),
        (2048, 2048, 2048),
    ],
    "NT": [(1, 4096, 4096), (8, 2048, 2048), (1024, 1024, 1024)],
    "TN": [(4096, 4096, 1), (32, 100_000, 32), (1024, 1024, 1024)],
    "TT": [(1024, 1024, 1024)],
}


def product_case(name: str, layouts: str) -> Case:
    def operands(random: np.random.Generator, rows: int, depth: int, columns: int) -> list[Any]:
        shapes = zip([(rows, depth), (depth, columns)], layouts, strict=True)
        stored = [shape[::-1] if layout == "T" else shape for shape, layout in shapes]
        return [random.standard_normal(shape, TYPES[name]) for shape in stored]

    def product(_: Any, a: Any, b: Any) -> Any:
        return (a.T if layouts[0] == "T" else a) @ (b.T if layouts[1] == "T" else b)

    tolerance = 100 * float(np.finfo(TYPES[name]).eps)
    return Case(
        f"matmul {name} {layouts}", PRODUCTS[layouts], product, operands, tolerance=tolerance
    )


def products(device: str, settings: Settings) -> Iterator[Entry]:
    """Neither operand is a constant."""
    cases = (product_case(name, layouts) for name in TYPES for layouts in PRODUCTS)
    return entries(cases, device, settings)


def vector_cases(name: str) -> Iterator[Case]:
    def real(random: np.random.Generator, count: int) -> list[Any]:
        return [random.standard_normal(count, TYPES[name])]

    def pairs(random: np.random.Generator, count: int) -> list[Any]:
        return [real(random, 2 * count)[0].view(np.result_type(TYPES[name], 1j))]

    sizes: list[Shape] = [(SIDE * SIDE,)]
    case = partial(Case, sizes=sizes, operands=real)
    yield case(f"sort {name}", numpy=lambda xp, x: xp.sort(x), torch=lambda _, x: x.sort().values)
    yield case(f"argsort {name}", numpy=lambda xp, x: xp.argsort(x), canonical=lambda at, x: x[at])
    yield case(f"cumsum {name}", numpy=lambda xp, x: xp.cumsum(x, axis=0))
    yield case(f"rfft {name}", numpy=lambda xp, x: xp.fft.rfft(x), scipy=scipy.fft.rfft)
    both = [(1 << 20,), *sizes]
    yield Case(f"fft {name}", both, lambda xp, x: xp.fft.fft(x), pairs, scipy=scipy.fft.fft)


def vectors(device: str, settings: Settings) -> Iterator[Entry]:
    return entries((case for name in TYPES for case in vector_cases(name)), device, settings)


def factorizations(device: str, settings: Settings) -> Iterator[Entry]:
    def general(random: np.random.Generator, side: int) -> list[Any]:
        return [random.standard_normal((side, side))]

    def definite(random: np.random.Generator, side: int) -> list[Any]:
        return [a @ a.T + side * np.eye(side) for a in general(random, side)]

    def system(random: np.random.Generator, side: int) -> list[Any]:
        return [*general(random, side), random.standard_normal((side, 1))]

    def case(name: str, operands: Function, canonical: Function = lambda result: result) -> Case:
        def function(xp: Any, *arrays: Any) -> Any:
            return getattr(xp.linalg, name)(*arrays)

        others: dict[str, Any] = {"numpy": function}
        if name == "lu":
            others = {"numpy": None, "ours": function, "torch": function, "scipy": scipy.linalg.lu}
        return Case(
            name, [(SIDE,)], operands=operands, canonical=lambda r, *_: canonical(r), **others
        )

    cases = [
        case("cholesky", definite),
        case("lu", general, lambda result: result[2]),
        case("solve", system),
        case("inv", general),
        case("qr", general, lambda result: np.abs(result[1])),
        case("eigh", definite, lambda result: result[0]),
        case("svd", general, lambda result: result[1]),
        case("eig", general, lambda result: np.sort(np.abs(result[0]))),
    ]
    return entries(cases, device, settings)
