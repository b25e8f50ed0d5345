"""Decides whether outputs agree with the oracle's."""

from dataclasses import dataclass

import numpy

from .workloads import Arrays

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Comparison:
    """`error` is the largest difference over the largest expected value, in the worst output."""

    error: float | None = None
    mismatch: str | None = None


def compare(actual: Arrays, expected: Arrays) -> Comparison:
    if not expected or actual.keys() != expected.keys():
        return Comparison(mismatch=f"outputs are {sorted(actual)}, expected {sorted(expected)}")
    errors = {}
    for name, wanted in expected.items():
        found = actual[name]
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            types = f"{found.dtype}{found.shape}, expected {wanted.dtype}{wanted.shape}"
            return Comparison(mismatch=f"{name} is {types}")
        if not numpy.isfinite(found).all():
            return Comparison(mismatch=f"{name} holds NaN or infinity")
        exact = wanted.astype(numpy.float64)
        largest = float(numpy.abs(exact).max(initial=0))
        if not 0 < largest < numpy.inf:
            return Comparison(mismatch=f"the oracle's {name} is all zero or not finite")
        errors[name] = float(numpy.abs(found - exact).max()) / largest
    name, error = max(errors.items(), key=lambda entry: entry[1])
    if error > TOLERANCE:
        return Comparison(error, f"{name} is off by {error:.2e}, over the limit of {TOLERANCE:.0e}")
    return Comparison(error)
