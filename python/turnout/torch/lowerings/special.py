"""Special functions that Turnout has no kernel for, from their series and recurrences."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import Result, aten, cast, lowers, widened

# B2, B4, ...
_BERNOULLI = [*map(Fraction, "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510".split())]


def _of_floats(*operators: Any) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    def enter(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        lowers(*operators)(lambda out, x: function(widened(cast(x, out.dtype))))
        return function

    return enter


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients), 0 * x)


def _scaled_bessel_i(order: int, x: Tensor) -> Tensor:
    """exp(-|x|) I(x): the power series up to 20, and the asymptotic one from there on."""
    size = tn.abs(x)
    near, far = tn.minimum(size, 20), tn.maximum(size, 20)
    series = tn.ones_like(x)
    for k in range(36, 0, -1):
        series = 1 + series * (near * near / 4) / (k * (k + order))
    terms = [1.0]
    for k in range(1, 24):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    asymptotic = _polynomial(1 / far, terms) * tn.rsqrt(far) / math.sqrt(2 * math.pi)
    value = tn.where(size <= 20, series * tn.exp(-near) * (near / 2 if order else 1), asymptotic)
    return tn.copysign(value, x) if order else value


def _bessel_i(order: int, x: Tensor) -> Tensor:
    return _scaled_bessel_i(order, x) * tn.exp(tn.abs(x))


_of_floats(aten.i0, aten.special_modified_bessel_i0)(functools.partial(_bessel_i, 0))
_of_floats(aten.special_i1, aten.special_modified_bessel_i1)(functools.partial(_bessel_i, 1))
_of_floats(aten.special_i0e)(functools.partial(_scaled_bessel_i, 0))
_of_floats(aten.special_i1e)(functools.partial(_scaled_bessel_i, 1))


@_of_floats(aten.special_spherical_bessel_j0)
def spherical_bessel_j0(x: Tensor) -> Tensor:
    return tn.where(x == 0, 1, tn.where(tn.isinf(x), 0, tn.sin(x) / x))


@_of_floats(aten.special_erfcx)
def erfcx(x: Tensor) -> Tensor:
    """From 4 on, by Laplace's continued fraction, since the two factors leave the type's range."""
    fraction = x
    for k in range(32, 0, -1):
        fraction = x + (k / 2) / fraction
    return tn.where(x < 4, tn.exp(x * x) * tn.erfc(x), 1 / (math.sqrt(math.pi) * fraction))


@_of_floats(aten.special_ndtri)
def ndtri(p: Tensor) -> Tensor:
    """In the tails, where 2 p - 1 has lost the digits of p, by Newton's method on the logarithm."""
    target = tn.log(tn.minimum(p, 1 - p))
    x = -tn.sqrt(-2 * target)
    for _ in range(6):
        reached = tn.log_ndtr(x)
        x = x - (reached - target) * tn.exp(reached + x * x / 2) * math.sqrt(2 * math.pi)
    is_in_tail = (target < -2) & tn.isfinite(target)
    return tn.where(is_in_tail, tn.copysign(x, p - 0.5), math.sqrt(2) * tn.erfinv(2 * p - 1))


def _hurwitz_tail(s: Any, q: Tensor) -> Tensor:
    """The sum of (q + k)^-s by Euler and Maclaurin's formula, for a q of at least 9."""
    total, rising = q / (s - 1) + 0.5, s / q
    for j, number in enumerate(_BERNOULLI, start=1):
        total = total + rising * float(number / math.factorial(2 * j))
        rising = rising * ((s + 2 * j - 1) / q) * ((s + 2 * j) / q)
    return tn.where(tn.isinf(q), 0, total * q**-s)


@lowers(aten.special_zeta)
def zeta(out: Result, exponent: Any, start: Any) -> Tensor:
    s, q = (tn.broadcast_to(cast(x, tn.float64), out.shape) for x in (exponent, start))
    is_pole = (q <= 0) & (q == tn.floor(q))
    shifted = tn.where(is_pole, 1, q)
    end = tn.maximum(shifted, 0) + 9

    def add_term(state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        total, at = state
        return tn.where(at < end, total + at**-s, total), tn.where(at < end, at + 1, at)

    # Beyond 2^53 a step would not move.
    end = tn.where(shifted < 2.0**52, end, shifted)
    total, at = tn.while_loop(
        lambda state: tn.any(state[1] < end), add_term, (tn.zeros_like(q), shifted)
    )
    value = tn.where(is_pole, math.inf, total + _hurwitz_tail(s, at))
    return tn.where(s == 1, math.inf, tn.where(s < 1, math.nan, value))


@lowers(aten.polygamma)
def polygamma(out: Result, order: int, x: Tensor) -> Tensor:
    x = widened(cast(x, out.dtype))
    if order == 0:
        return tn.digamma(x)
    if order > 1:
        return zeta(out, order + 1, x) * float((-1) ** (order + 1) * math.factorial(order))
    # The gradient of digamma needs no loop, thanks to the reflection formula.
    right = tn.where(x < 0.5, 1 - x, x)
    total = sum((1 / (right + k) ** 2 for k in range(9)), _hurwitz_tail(2, right + 9))
    return tn.where(x < 0.5, (math.pi / tn.sin(math.pi * (x - tn.round(x)))) ** 2 - total, total)


Step = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]


def _lower_polynomial(
    name: str, first: Callable[[Tensor], Tensor], step: Step, shifts: bool
) -> None:
    """`step(k, x, p, before)` gives the polynomial of degree k + 1 from the two below it."""

    @lowers(getattr(aten, f"special_{name}"))
    def polynomial(out: Result, given: Any, degree: Any) -> Tensor:
        x, n = (
            tn.broadcast_to(widened(cast(each, out.dtype)), out.shape) for each in (given, degree)
        )
        x, n = 2 * x - 1 if shifts else x, cast(n, tn.int64)

        def advance(state: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            k, before, p = state
            return k + 1, p, tn.where(k < n, step(cast(k, x.dtype), x, p, before), p)

        start = tn.ones((), dtype=tn.int64), tn.ones_like(x), first(x)
        p = tn.while_loop(lambda state: tn.any(state[0] < n), advance, start)[2]
        return tn.where(n < 0, 0, tn.where(n == 0, 1, p))


def _chebyshev(k: Tensor, x: Tensor, p: Tensor, before: Tensor) -> Tensor:
    return 2 * x * p - before


_CHEBYSHEV: dict[str, Callable[[Tensor], Tensor]] = {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}
_OTHERS: dict[str, tuple[Callable[[Tensor], Tensor], Step]] = {
    "hermite_polynomial_h": (lambda x: 2 * x, lambda k, x, p, q: 2 * (x * p - k * q)),
    "hermite_polynomial_he": (lambda x: x, lambda k, x, p, q: x * p - k * q),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
    ),
}
for _kind, _first in _CHEBYSHEV.items():
    _lower_polynomial(f"chebyshev_polynomial_{_kind}", _first, _chebyshev, shifts=False)
    _lower_polynomial(f"shifted_chebyshev_polynomial_{_kind}", _first, _chebyshev, shifts=True)
for _name, (_first, _step) in _OTHERS.items():
    _lower_polynomial(_name, _first, _step, shifts=False)
