"""Decides whether outputs agree with the oracle's."""

from dataclasses import dataclass

import numpy

from .workloads import Arrays

TOLERANCE = 1e-4

HALF_EPSILONS = {"f16": 2.0**-10, "bf16": 2.0**-7}
# A rounding is off by at most half an epsilon, and independent ones add in quadrature. The longest
# path through these models has at most 256 of them.
EPSILONS_ALLOWED = 0.5 * 256**0.5


def limit_for(compute: str) -> float:
    return TOLERANCE if compute == "f32" else EPSILONS_ALLOWED * HALF_EPSILONS[compute]


@dataclass(frozen=True)
class Comparison:
    """`error` is that of the worst output. It is `None` where there is nothing to measure."""

    error: float | None = None
    mismatch: str | None = None


def compare(actual: Arrays, expected: Arrays, compute: str = "f32") -> Comparison:
    """In f32 the error is the largest difference over the largest expected value.

    In a half type every element carries noise, so it is the difference's norm over the oracle's.
    """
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
        if compute == "f32":
            errors[name] = float(numpy.abs(found - exact).max()) / largest
        else:
            # Not BLAS's norm, whose threads would go on spinning while the next side is timed.
            errors[name] = float(numpy.square(found - exact).sum() / (exact * exact).sum()) ** 0.5
    name, error = max(errors.items(), key=lambda entry: entry[1])
    if error > (limit := limit_for(compute)):
        return Comparison(error, f"{name} is off by {error:.2e}, over the limit of {limit:.1e}")
    return Comparison(error)
