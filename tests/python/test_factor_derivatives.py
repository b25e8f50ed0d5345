"""The derivatives of factorizations, against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import turnout as tn

la = tn.linalg
TALL, WIDE, SQUARE = (2, 5, 3), (3, 5), (4, 4)


def adjoint(x):
    return x.mT.conj()


def spectrum(a, triangle):
    """Like the next two, it does not depend on the phases that are chosen for the vectors."""
    values, vectors = la.eigh(a, triangle)
    return values, (vectors * tn.sin(values)[..., None, :]) @ adjoint(vectors)


def singular(a, full_matrices):
    u, s, vh = la.svd(a, full_matrices)
    k = s.shape[-1]
    rests = [x[..., k:] @ adjoint(x[..., k:]) for x in (u, adjoint(vh))]
    return s, (u[..., :k] * tn.cos(s)[..., None, :]) @ vh[..., :k, :], *rests


def complete(a):
    q, r = la.qr(a, "complete")
    k = min(a.shape[-2:])
    return q[..., :k], r, q[..., k:] @ adjoint(q[..., k:])


def deficient(a):
    """Of rank 2, whatever `a` is."""
    return a[..., :2] @ a[..., :2, :]


CASES = [
    *((f"spectrum(a, '{triangle}')", (2, 4, 4)) for triangle in "LU"),
    ("[la.eigvalsh(a)]", SQUARE),
    *((f"singular(a, {full})", shape) for full in (False, True) for shape in (TALL, WIDE)),
    ("singular(a, True)", SQUARE),
    ("[la.svdvals(a), la.cond(a), *(la.matrix_norm(a, ord=p) for p in (2, -2, 'nuc'))]", TALL),
    *((call, shape) for call in ("la.qr(a)", "la.lu(a)[1:]") for shape in (TALL, WIDE, SQUARE)),
    ("[*complete(a), la.qr(a, 'r'), *la.qr(a, pivoting=True)[:2]]", TALL),
    ("[la.pinv(a), la.pinv(adjoint(a)), la.pinv(deficient(a), rtol=1e-9)]", TALL),
    ("[*la.lstsq(a, tn.sin(a))[:2], la.lstsq(deficient(a), tn.cos(a), 1e-9)[0]]", TALL),
    ("[la.lstsq(a, a[:, 0] ** 2)[0]]", WIDE),
    ("[la.expm(a * 3) / 50]", (2, 3, 3)),
]


def check(call, a, device=None):
    rng = np.random.default_rng(1)
    direction = rng.normal(size=a.shape) * (np.exp(1j * a.real * 9) if a.dtype == complex else 1)

    def value(a):
        weights = np.random.default_rng(2)
        results = eval(call, globals() | {"a": a})
        return sum(tn.sum((y * np.exp(1j * weights.normal(size=y.shape))).real) for y in results)

    def by_difference(function, step=1e-6):
        return (function(a + step * direction) - function(a - step * direction)) / (2 * step)

    a, gradient = tn.asarray(a, device=device), tn.jit(tn.grad(value))
    expected = by_difference(tn.jit(value))
    assert_allclose(tn.jvp(value, a, direction)[1], expected, rtol=1e-6, atol=1e-7)
    assert_allclose(np.vdot(gradient(a), direction).real, expected, rtol=1e-6, atol=1e-7)
    return value, a, direction, by_difference(gradient)


@pytest.mark.parametrize(("call", "shape"), CASES)
def test_real_derivatives_of_two_orders(call, shape):
    value, a, direction, expected = check(call, np.random.default_rng(0).normal(size=shape))
    assert_allclose(tn.hvp(value, a, direction), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("call", "shape"), [case for case in CASES if case[1] != SQUARE])
def test_complex_derivatives(call, shape):
    check(call, np.random.default_rng(0).normal(size=(*shape, 2)) @ [1, 1j])


def test_derivatives_on_each_device(device):
    call = "[*spectrum(a, 'L'), *singular(a, False)[:2], *la.qr(a), *la.lu(a)[1:]]"
    check(call, np.random.default_rng(0).normal(size=SQUARE), device)


def test_at_repeated_values_only_the_vectors_have_no_derivative():
    eye = tn.eye(3, dtype=tn.float64)
    check("[la.pinv(a), la.lstsq(a, tn.sin(a))[0], la.matrix_norm(a, ord='nuc')]", np.eye(3))
    assert_allclose(tn.grad(lambda a: tn.sum(la.eigh(a)[0] ** 2))(eye), 2 * np.eye(3))
    assert tn.isnan(tn.grad(lambda a: spectrum(a, "L")[1][0, 1])(eye)).any()
