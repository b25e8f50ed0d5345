"""Factorizations and linear systems.

PyTorch reports a singular matrix through a result named `info`, which another operator checks.
"""

import math
from typing import Any

import turnout as tn
from turnout import Tensor
from turnout.torch.lowerings.table import (
    Result,
    Results,
    aten,
    cast,
    expect,
    lower_all,
    lowers,
)


def _adjoint(x: Tensor) -> Tensor:
    return tn.conj(x).mT


def _identity(like: Tensor) -> Tensor:
    return tn.eye(like.shape[-1], dtype=like.dtype)


def _solve_triangle(a: Tensor, b: Tensor, *, is_upper: bool, is_unit: bool = False) -> Tensor:
    """A zero on the diagonal gives NaN. Turnout's own function would raise an error."""
    if is_unit:
        return tn.linalg.solve_triangular(a, b, lower=not is_upper, unit_diagonal=True)
    is_singular = tn.any(tn.linalg.diagonal(a) == 0, -1)[..., None, None]
    a = tn.where(is_singular, _identity(a), a)
    return tn.where(is_singular, math.nan, tn.linalg.solve_triangular(a, b, lower=not is_upper))


@lowers(aten.linalg_solve_triangular)
def solve_triangular(
    out: Result,
    a: Tensor,
    b: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
) -> Tensor:
    if left:
        return _solve_triangle(a, b, is_upper=upper, is_unit=unitriangular)
    return _solve_triangle(a.mT, b.mT, is_upper=not upper, is_unit=unitriangular).mT


@lowers(aten.triangular_solve)
def triangular_solve(
    outs: Results, b: Tensor, a: Tensor, is_upper: bool, transposes: bool, is_unit: bool
) -> tuple[Tensor, Tensor | None]:
    system = a.mT if transposes else a
    x = _solve_triangle(system, b, is_upper=is_upper != transposes, is_unit=is_unit)
    return x, outs[1] and tn.broadcast_to(a, outs[1].shape)


@lowers(aten.linalg_cholesky_ex)
def cholesky(outs: Results, a: Tensor, *, upper: bool = False) -> Any:
    return tn.linalg.cholesky_ex(a, upper=upper)


@lowers(aten.cholesky_solve)
def cholesky_solve(out: Result, b: Tensor, factor: Tensor, is_upper: bool) -> Tensor:
    return tn.linalg.cho_solve((factor, not is_upper), b)


@lowers(aten.cholesky_inverse)
def cholesky_inverse(out: Result, factor: Tensor, is_upper: bool) -> Tensor:
    return cholesky_solve(out, _identity(factor), factor, is_upper)


# LAPACK's pivots are a list of swaps, counted from 1. An order lists the rows after all swaps.


def _swapped(order: Tensor, step: Tensor, other: Tensor) -> Tensor:
    rows = tn.arange(order.shape[-1])
    sources = tn.where(
        rows == step, other[..., None], tn.where(rows == other[..., None], step, rows)
    )
    return tn.take_along_axis(order, sources, -1)


def _order_of(pivots: Tensor, rows: int) -> Tensor:
    first = tn.broadcast_to(tn.arange(rows), (*pivots.shape[:-1], rows))
    swaps = tn.arange(pivots.shape[-1]), tn.moveaxis(cast(pivots, tn.int64) - 1, -1, 0)
    order: Tensor = tn.scan(lambda order, swap: (_swapped(order, *swap), ()), first, swaps)[0]
    return order


def _pivots_of(order: Tensor, count: int) -> Tensor:
    def swap(current: Tensor, wanted: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        step, row = wanted
        other = tn.sum(tn.where(current == row[..., None], tn.arange(current.shape[-1]), 0), -1)
        return _swapped(current, step, other), other + 1

    first = tn.broadcast_to(tn.arange(order.shape[-1]), order.shape)
    wanted = tn.arange(count), tn.moveaxis(order[..., :count], -1, 0)
    return tn.moveaxis(tn.scan(swap, first, wanted)[1], 0, -1)


def _factored(a: Tensor) -> tuple[Tensor, Tensor]:
    """Both triangles in one matrix, and the order of the rows."""
    places, lower, upper = tn.linalg.lu(a, p_indices=True)
    rest = [(0, 0)] * (a.ndim - 2)
    lower = tn.pad(tn.tril(lower, -1), [*rest, (0, 0), (0, a.shape[-1] - lower.shape[-1])])
    upper = tn.pad(upper, [*rest, (0, a.shape[-2] - upper.shape[-2]), (0, 0)])
    return lower + upper, tn.argsort(cast(places, tn.int64))


def _first_zero(packed: Tensor) -> Tensor:
    is_zero = tn.linalg.diagonal(packed) == 0
    before = tn.sum(tn.cumprod(cast(~is_zero, tn.int32), -1), -1)
    return tn.where(tn.any(is_zero, -1), before + 1, 0)


def _rows(x: Tensor, order: Tensor) -> Tensor:
    x, places = tn.broadcast_arrays(x, order[..., None])
    return tn.take_along_axis(x, places, -2)


def _solved(packed: Tensor, order: Tensor, b: Tensor, left: bool, adjoint: bool = False) -> Tensor:
    if not left:
        return _adjoint(_solved(packed, order, _adjoint(b), True, not adjoint))
    if not adjoint:
        halfway = _solve_triangle(packed, _rows(b, order), is_upper=False, is_unit=True)
        return _solve_triangle(packed, halfway, is_upper=True)
    halfway = _solve_triangle(_adjoint(packed), b, is_upper=False)
    x = _solve_triangle(_adjoint(packed), halfway, is_upper=True, is_unit=True)
    return _rows(x, tn.argsort(order))


@lowers(aten.linalg_lu_factor_ex)
def lu_factor(outs: Results, a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    packed, order = _factored(a)
    return packed, _pivots_of(order, min(a.shape[-2:])), _first_zero(packed)


@lowers(aten.linalg_lu)
def lu(outs: Results, a: Tensor) -> Any:
    return tn.linalg.lu(a)


@lowers(aten.lu_unpack)
def lu_unpack(
    outs: Results, packed: Tensor, pivots: Tensor, has_data: bool, has_pivots: bool
) -> list[Tensor | None]:
    rows, count = packed.shape[-2], min(packed.shape[-2:])
    lower = tn.tril(packed[..., :count], -1) + tn.eye(rows, count, dtype=packed.dtype)
    triangles = [lower, tn.triu(packed[..., :count, :])] if has_data else [None, None]
    if not has_pivots:
        return [None, *triangles]
    return [tn.arange(rows)[:, None] == _order_of(pivots, rows)[..., None, :], *triangles]


@lowers(aten.linalg_lu_solve)
def lu_solve(
    out: Result,
    packed: Tensor,
    pivots: Tensor,
    b: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
) -> Tensor:
    return _solved(packed, _order_of(pivots, packed.shape[-1]), b, left, adjoint)


@lowers(aten.linalg_inv_ex)
def inverse(outs: Results, a: Tensor) -> tuple[Tensor, Tensor]:
    packed, order = _factored(a)
    return _solved(packed, order, _identity(a), True), _first_zero(packed)


@lowers(aten._linalg_eigh)
def eigh(outs: Results, a: Tensor, triangle: str, has_vectors: bool) -> Any:
    if has_vectors:
        return tn.linalg.eigh(a, triangle.upper())
    return tn.linalg.eigvalsh(a, triangle.upper()), None


@lowers(aten._linalg_svd)
def svd(outs: Results, a: Tensor, is_full: bool, has_vectors: bool) -> Any:
    return tn.linalg.svd(a, is_full) if has_vectors else (None, tn.linalg.svdvals(a), None)


@lowers(aten.linalg_qr)
def qr(outs: Results, a: Tensor, mode: str) -> Any:
    return (None, tn.linalg.qr(a, mode)) if mode == "r" else tn.linalg.qr(a, mode)


@lowers(aten.linalg_householder_product)
def householder_product(out: Result, reflectors: Tensor, factors: Tensor) -> Tensor:
    def reflect(q: Tensor, reflection: tuple[Tensor, Tensor]) -> tuple[Tensor, tuple[()]]:
        vector, factor = reflection
        return q - factor[..., None, None] * vector[..., None] * (
            tn.conj(vector)[..., None, :] @ q
        ), ()

    first = tn.broadcast_to(tn.eye(*out.shape[-2:], dtype=out.dtype), out.shape)
    vectors = (tn.tril(reflectors, -1) + first)[..., : factors.shape[-1]]
    reflections = tn.moveaxis(vectors, -1, 0), tn.moveaxis(factors, -1, 0)
    product: Tensor = tn.scan(reflect, first, reflections, reverse=True)[0]
    return product


@lowers(aten.linalg_pinv.atol_rtol_tensor)
def pseudoinverse(
    out: Result, a: Tensor, *, rtol: Tensor | None = None, atol: Any = None, hermitian: bool = False
) -> Tensor:
    expect(rtol is not None or atol is None, "its relative tolerance depends on a value")
    if hermitian:
        a = tn.tril(a) + _adjoint(tn.tril(a, -1))
    u, values, vh = tn.linalg.svd(a, False)
    share = tn.finfo(values.dtype).eps * max(a.shape[-2:]) if rtol is None else rtol[..., None]
    least = tn.maximum(values[..., :1] * share, 0 if atol is None else atol[..., None])
    return _adjoint(vh) * tn.where(values > least, 1 / values, 0)[..., None, :] @ _adjoint(u)


lower_all(
    {
        aten.linalg_eig: lambda outs, a: tuple(tn.linalg.eig(a))[:2],
        aten._linalg_eigvals: lambda out, a: tn.linalg.eigvals(a),
        aten.linalg_matrix_exp: lambda out, a: tn.linalg.expm(a),
    }
)
