"""What the table of numerical functions cannot check: free signs, failures and large matrices."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import turnout as tn

TYPES = [np.float32, np.float64, np.complex64, np.complex128]


def matrices(dtype, *shape):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def close(found, expected):
    roundings = 8 * max(expected.shape[-2:]) * np.abs(expected).max()
    np.testing.assert_allclose(found, expected, 0, roundings * np.finfo(found.dtype).eps)


def orthonormal(columns):
    close(columns.conj().mT @ columns, np.eye(columns.shape[-1]) + 0 * columns[..., :1, :])


def computed(device, results):
    assert {each.device for each in results} == {device}
    return [each.numpy() for each in results]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(5, 7, 4), (130, 101), (2, 3, 8)])
def test_rectangular_factors_multiply_back(device, dtype, shape):
    a = matrices(dtype, *shape)
    x, least = tn.asarray(a, device=device), min(shape[-2:])
    for full in (False, True):
        u, s, vh = computed(device, tn.linalg.svd(x, full))
        close(u[..., :least] * s[..., None, :] @ vh[..., :least, :], a)
        assert u.shape[-1] == (shape[-2] if full else least)
        orthonormal(u)
        orthonormal(vh.mT)
    q, r = computed(device, tn.linalg.qr(x, "complete"))
    close(q @ np.triu(r), a)
    orthonormal(q)
    p, lower, upper = computed(device, tn.linalg.lu(x))
    close(p @ np.tril(lower) @ np.triu(upper), a)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(5, 6, 6), (103, 103)])
def test_eigenvectors(device, dtype, shape):
    a = matrices(dtype, *shape)
    x = tn.asarray(a, device=device)
    values, left, right = computed(device, tn.linalg.eig(x, left=True))
    close(right * values[..., None, :], a @ right)
    close(values[..., None] * left.conj().mT, left.conj().mT @ a)
    close(np.linalg.norm(right, axis=-2), np.ones(values.shape))
    close(np.sort(np.abs(tn.linalg.eigvals(x).numpy())), np.sort(np.abs(np.linalg.eigvals(a))))

    hermitian = a + a.conj().mT
    values, vectors = computed(
        device, tn.linalg.eigh(tn.asarray(np.tril(hermitian), device=device))
    )
    close(vectors * values[..., None, :] @ vectors.conj().mT, hermitian)
    assert (np.diff(values) >= 0).all()


@pytest.mark.parametrize("shape", [(300, 300), (2, 300, 300), (1000, 4, 4)])
def test_large_and_many_systems(device, shape):
    a = matrices(np.float64, *shape)
    positive = a @ a.mT + shape[-1] * np.eye(shape[-1])
    x = tn.asarray(positive, device=device)
    close(tn.linalg.inv(x).numpy(), np.linalg.inv(positive))
    close(tn.linalg.cholesky(x).numpy(), np.linalg.cholesky(positive))


SINGULAR = np.array([[1.0, 2, 3], [2, 4, 6], [1, 0, 1]])
SPOILED = np.array([[1, np.nan], [np.nan, 1]])


@pytest.mark.parametrize(
    ("function", "matrix", "message"),
    [
        (tn.linalg.inv, SINGULAR, "inv: the matrix is singular: pivot 3"),
        (tn.linalg.inv, np.stack([np.eye(3), SINGULAR]), "inv: the matrix is singular"),
        (lambda a: tn.linalg.solve(a, a), SINGULAR, "solve: the matrix is singular"),
        (lambda a: tn.linalg.solve_triangular(a, a), np.diag([1.0, 0]), "singular: pivot 2"),
        (lambda a: tn.linalg.solve(a, a, assume_a="pos"), -np.eye(2), "solve: .*of order 1"),
        (tn.linalg.cholesky, np.diag([1.0, 4, -1]), "not positive definite.*of order 3"),
        (tn.linalg.cholesky, SPOILED, "not positive definite.*of order 2"),
        (tn.linalg.svdvals, SPOILED, "svdvals: the matrix has an infinity or a NaN"),
        (tn.linalg.eigvals, SPOILED, "eigvals: the matrix has an infinity or a NaN"),
        (tn.linalg.eigvalsh, SPOILED, "eigvalsh: the matrix has an infinity or a NaN"),
        (tn.grad(tn.linalg.det), SINGULAR, "derivative of a determinant"),
    ],
)
def test_a_bad_matrix_is_an_error_and_the_next_one_works(device, function, matrix, message):
    with pytest.raises(ValueError, match=message):
        function(tn.asarray(matrix, device=device)).numpy()
    sound = np.eye(matrix.shape[-1]) + np.zeros(matrix.shape)
    assert np.isfinite(function(tn.asarray(sound, device=device)).numpy()).all()


def test_cholesky_reports_the_failing_minor_of_each_matrix(device):
    batch = np.stack([np.diag(each) for each in ([4.0, 9], [1, -1], [0, 1])])
    factor, info = tn.linalg.cholesky_ex(tn.asarray(batch, device=device))
    assert info.numpy().tolist() == [0, 2, 1]
    np.testing.assert_array_equal(factor[0], np.diag([2, 3]))
    assert np.isnan(factor.numpy()[1:]).all()


def test_a_solve_in_a_loop(device):
    a = matrices(np.float64, 4, 4) + 4 * np.eye(4)
    x = tn.asarray(a, device=device)
    last, _ = tn.scan(lambda v, _: (tn.linalg.solve(x, v), None), x[0], None, length=3)
    assert last.device == device
    np.testing.assert_allclose(last, np.linalg.matrix_power(a, -3) @ a[0], rtol=1e-12)


@pytest.mark.parametrize(
    "function", [tn.linalg.inv, tn.linalg.det, lambda a: tn.linalg.cholesky(a @ a.mT)]
)
def test_forward_and_second_derivatives(function):
    a, direction = matrices(np.float64, 2, 3, 3)
    a += 5 * np.eye(3)  # finite differences need a matrix that is far from singular

    def total(x):
        return tn.sum(tn.sin(function(x)))

    for f in (total, tn.grad(total)):
        ahead, behind = (f(tn.asarray(a + step * direction)).numpy() for step in (1e-6, -1e-6))
        _, change = tn.jvp(f, (tn.asarray(a),), (tn.asarray(direction),))
        np.testing.assert_allclose(change, (ahead - behind) / 2e-6, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (8, 8), (5, 3), (2, 4)])
def test_many_small_matrices_are_factored_as_lapack_does(device, shape):
    random = np.random.default_rng(0)
    a = random.standard_normal((1030, *shape))
    a[0], a[1, :, 0] = np.eye(*shape), 0
    a[2] *= 1e200
    x = tn.asarray(a, device=device)

    def check(found, expected):
        scale = np.abs(expected).reshape(len(expected), -1).max(axis=1) + 1e-300
        assert_allclose((np.asarray(found).T / scale).T, (expected.T / scale).T, atol=1e-9)

    tn.release_memory()  # or the plans of another shape would be opened to this one
    tn.reset_telemetry()
    for mode in ("reduced", "complete"):
        for found, expected in zip(tn.linalg.qr(x, mode=mode), np.linalg.qr(a, mode), strict=True):
            check(found, expected)
    for found, expected in zip(tn.linalg.lu(x), scipy.linalg.lu(a), strict=True):
        check(found, expected)
    if shape[0] == shape[1]:
        a, x = a[3:], x[3:]
        check(tn.linalg.det(x), np.linalg.det(a))
        check(tn.linalg.inv(x), np.linalg.inv(a))
        positive = a @ a.mT + np.eye(*shape)
        lower = np.linalg.cholesky(positive)
        check(tn.linalg.cholesky(tn.asarray(positive, device=device)), lower)
        for trans in (0, 1):
            found = tn.linalg.solve_triangular(lower, x, lower=True, trans=trans)
            check(found, np.linalg.solve(lower.mT if trans else lower, a))
        positive[7, -1, -1] = -1
        with pytest.raises(tn.Error, match="positive definite"):
            tn.linalg.cholesky(tn.asarray(positive, device=device)).numpy()
    assert not any("lapack" in name or "solver" in name for name in tn.telemetry()["kernels"])
