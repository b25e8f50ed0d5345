"""Matrix products of operands that are not constants, beside NumPy's BLAS and PyTorch's."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import turnout as tn

from .contest import Contest, evaluated

# Rows, depth, columns, and for each operand whether it is stored transposed.
SHAPES = [
    (1, 1024, 1024, "NN"),
    (1, 4096, 4096, "NN"),
    (1, 4096, 4096, "NT"),
    (4096, 4096, 1, "NN"),
    (4096, 4096, 1, "TN"),
    (8, 2048, 2048, "NN"),
    (8, 2048, 2048, "NT"),
    (2048, 2048, 8, "NN"),
    (2048, 16, 2048, "NN"),
    (32, 100_000, 32, "TN"),
    (256, 256, 256, "NN"),
    (512, 512, 512, "NN"),
    (1023, 1021, 1025, "NN"),
    (1024, 1024, 1024, "NT"),
    (1024, 1024, 1024, "TN"),
    (1024, 1024, 1024, "TT"),
    (2048, 2048, 2048, "NN"),
]


def products(device: str) -> Iterator[Contest]:
    random = np.random.default_rng(0)
    for dtype in (np.float32, np.float64):
        for rows, depth, columns, layouts in SHAPES:
            shapes = zip([(rows, depth), (depth, columns)], layouts, strict=True)
            stored = [
                random.standard_normal(shape[::-1] if layout == "T" else shape, dtype)
                for shape, layout in shapes
            ]

            def product(a: Any, b: Any, *, layouts: str = layouts) -> Any:
                return (a.T if layouts[0] == "T" else a) @ (b.T if layouts[1] == "T" else b)

            peers = {
                "numpy": functools.partial(product, *stored),
                "pytorch": functools.partial(product, *map(torch.from_numpy, stored)),
            }
            tn.release_memory()  # so that each shape is compiled as a program's only one would be
            ours = evaluated(product, *(tn.asarray(each, device=device) for each in stored))
            yield Contest(
                f"matmul {rows}x{depth}x{columns} {layouts} {dtype.__name__}",
                ours,
                peers,
                100 * float(np.finfo(dtype).eps),
            )
