"""Square products of 8-bit integers and floats, beside Turnout's own in bf16."""

import functools
from collections.abc import Iterator

import numpy as np

import turnout as tn

from ..harness import Call, Contest, Entry, by_norm
from ..settings import Settings

SIDES = {"cuda": 8192, "cpu": 128}
# The type of the operands, and that of the result.
TYPES = {"int8": (tn.int8, tn.int32), "fp8": (tn.float8_e4m3fn, tn.bfloat16)}
ROWS_CHECKED = 16


def product(operands: np.ndarray, stored: tn.DType, result: tn.DType, device: str) -> Call:
    a, b = (tn.astype(tn.asarray(x, device=device), stored) for x in operands)
    tn.eval(a, b)
    multiply = tn.jit(lambda a, b: tn.astype(a, result) @ tn.astype(b, result).T)

    def call() -> tn.Tensor:
        tn.eval(y := multiply(a, b))
        return y

    return call


def contest(type_name: str, device: str, side: int) -> Contest:
    # Every one of the types holds these numbers exactly.
    operands = np.random.default_rng(0).integers(-16, 17, (2, side, side), np.int8)
    stored, result = TYPES[type_name]
    ours = product(operands, stored, result, device)

    def error() -> float:
        found = tn.astype(ours()[:ROWS_CHECKED], tn.float32).numpy()
        return by_norm(found, operands[0, :ROWS_CHECKED].astype("f") @ operands[1].astype("f").T)

    return Contest(
        ours,
        {"turnout in bf16": product(operands, tn.bfloat16, tn.bfloat16, device)},
        0 if result == tn.int32 else float(tn.finfo(result).eps),
        error=error,
        figures=lambda milliseconds: {"TOP/s": 2 * side**3 / milliseconds / 1e9},
        peers_on_cpu=False,
    )


def byte_products(device: str, settings: Settings) -> Iterator[Entry]:
    side = SIDES[settings.hardware(device)]
    for name in TYPES:
        yield Entry(f"matmul {side}^3 {name}", functools.partial(contest, name, device, side))
