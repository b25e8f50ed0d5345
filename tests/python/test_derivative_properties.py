"""First and second derivatives at zeros, ties and extremes."""

import numpy as np
import pytest
from every_function import FUNCTIONS, SEED

import turnout as tn

pytestmark = pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")

STEP = 1e-5
POOLS = [[0], [0.5], [2], [0, 0, 1, -1, 0.5], [0, 1, 2, 2], [0.25, 0.5, 0.5], [1.5, 2, 2, 3]]
EXTREMES = [[1e-30, -1e-30, 1], [1e-30], [1e-12, 2], [-90, 90, 1], [1e18, -1e18, 1], [1e30, 0.5]]

# These say that they have no derivative.
WITHOUT = ["linalg.eig", "linalg.eigvals"]
# These points have repeated values and too low a rank. test_factor_derivatives.py has others.
FACTORED = """linalg.cond linalg.eigh linalg.eigvalsh linalg.lstsq linalg.lu linalg.pinv linalg.qr
    linalg.svd linalg.svdvals polyfit polyfit_ex""".split()
# At a tie or a zero these have a kink or a jump that no single line shows.
BY_ORDER = """clip copysign intersect1d median nanmedian nanquantile nextafter percentile quantile
    segment_max segment_min sort_by_magnitude""".split()
# With all operands tiny, the factors of their second derivatives overflow, if not the products.
STEEP = ["pow", "signal.lfilter"]
# These fail for a singular matrix, so theirs get a strong diagonal.
REGULAR = """linalg.cholesky linalg.cholesky_ex linalg.det linalg.inv linalg.rcond linalg.slogdet
    linalg.solve linalg.solve_triangular linalg.cho_solve""".split()


def points_from(call, pools):
    def values(random, shape):
        return np.stack([random.choice(pool, shape[1:]) for pool in pools]).astype(np.float32)

    points = call.draw(values, len(pools))
    if call.name in REGULAR:
        points[0] = points[0] + points[0].swapaxes(1, 2) + 30 * np.eye(4, dtype=np.float32)
    return points


def along_a_line(call, dtype):
    """The function of a step t from each point, in a random direction, as one number."""
    directions = [x[0] for x in call.draw(lambda random, shape: random.uniform(0.5, 1, shape), 1)]
    random = np.random.default_rng(SEED + 1)
    directions = [(x * random.choice([-1, 1], x.shape)).astype(dtype) for x in directions]
    if call.name in REGULAR:
        directions[0] = directions[0] + directions[0].T

    def value(t, *point):
        weights = np.random.default_rng(SEED + 2)
        results = call(*(x + t * direction for x, direction in zip(point, directions, strict=True)))
        return sum(tn.sum(y * weights.uniform(0.5, 1, y.shape).astype(dtype)) for y in results)

    return value


def forward_mode(function):
    return lambda t, *point: tn.jvp(lambda t: function(t, *point), t, tn.ones_like(t))[1]


def at(function, points, t):
    return tn.vmap(function)(np.full(len(points[0]), t, points[0].dtype), *points).numpy()


def differences(function, points):
    """The slopes on both sides, and whether they settle as the step shrinks."""
    middle = at(function, points, 0)
    left, right, far_left, far_right = (
        (at(function, points, step) - middle) / step for step in np.array([-1, 1, -4, 4]) * STEP
    )
    settles = near(left, far_left) & near(right, far_right) & np.isfinite(left + right)
    return left, right, settles


def near(a, b):
    return np.isclose(a, b, rtol=3e-3, atol=3e-3)


def differentiable_names():
    return [name for name in FUNCTIONS if name not in WITHOUT + FACTORED]


@pytest.mark.parametrize("name", differentiable_names())
def test_derivatives_at_zeros_and_ties_follow_differences(name):
    call = FUNCTIONS[name]
    points = [x.astype(np.float64) for x in points_from(call, POOLS)]
    random = np.random.default_rng(SEED)
    points = [np.concatenate([x, x + random.uniform(0, 0.2, x.shape)]) for x in points]
    value = along_a_line(call, np.float64)
    slope = tn.grad(value)
    left, right, is_bounded = differences(value, points)
    is_smooth = is_bounded & near(left, right)
    if name in BY_ORDER:
        is_smooth[: len(POOLS)] = False
    assert is_smooth.any()
    for found in (at(slope, points, 0), at(forward_mode(value), points, 0)):
        assert np.isfinite(found[is_bounded]).all()  # at a kink too
        assert near(found, (left + right) / 2)[is_smooth].all(), (found, left, right)
    left, right, settles = differences(slope, points)
    for found in (at(tn.grad(slope), points, 0), at(forward_mode(slope), points, 0)):
        assert np.isfinite(found[is_bounded]).all()
        assert near(found, (left + right) / 2)[is_smooth & settles & near(left, right)].all()


@pytest.mark.parametrize("name", [name for name in differentiable_names() if name not in REGULAR])
def test_derivatives_at_extremes_are_finite_where_f32_holds_them(name):
    call = FUNCTIONS[name]
    points = points_from(call, EXTREMES)
    wide_points = [x.astype(np.float64) for x in points]
    narrow, wide = along_a_line(call, np.float32), along_a_line(call, np.float64)
    fits = np.isclose(at(narrow, points, 0), at(wide, wide_points, 0), rtol=1e-3, atol=1e-3)
    fits &= np.abs(at(wide, wide_points, 0)) < 1e35
    for _ in range(1 if name in STEEP else 2):
        narrow, wide = tn.grad(narrow), tn.grad(wide)
        fits &= np.abs(at(wide, wide_points, 0)) < 1e35
        found = at(narrow, points, 0)
        assert np.isfinite(found[fits]).all(), (found, at(wide, wide_points, 0), fits)


@pytest.mark.parametrize("name", WITHOUT)
def test_a_missing_derivative_is_refused(name):
    call = FUNCTIONS[name]
    with pytest.raises(tn.Error, match="no derivative"):
        at(tn.grad(along_a_line(call, np.float32)), points_from(call, POOLS[-1:]), 0)


def hessians(function, x):
    """In both orders of the modes."""
    gradient = tn.grad(function)
    by_rows = tn.vmap(lambda row: tn.grad(lambda x: tn.sum(gradient(x) * row))(x))(tn.eye(x.size))
    return tn.hessian(function)(x).numpy(), by_rows.numpy()


def product_without(x, *left_out):
    return np.prod(np.delete(x, left_out)) if len(set(left_out)) == len(left_out) else 0


@pytest.mark.parametrize("x", [[0, 2, 3, 5], [2, 0, 0, 5], [0, 0, 3, 0], [1e-30, 2, 1e-30, 3]])
def test_products_have_exact_hessians(device, x):
    x = np.array(x)
    cases = [(tn.prod, [4]), (lambda x: tn.sum(tn.cumprod(x)), [1, 2, 3, 4])]
    for function, lengths in cases:
        first, second = np.zeros(4), np.zeros((4, 4))
        for n in lengths:
            first[:n] += [product_without(x[:n], i) for i in range(n)]
            second[:n, :n] += [[product_without(x[:n], i, j) for j in range(n)] for i in range(n)]
        point = tn.asarray(x, dtype=tn.float32, device=device)
        np.testing.assert_allclose(tn.grad(function)(point), first, rtol=1e-5, atol=1e-37)
        for found in hessians(function, point):
            np.testing.assert_allclose(found, second, rtol=1e-5, atol=1e-37)


def test_a_long_product_with_a_zero_has_its_gradient(device):
    x = np.exp(np.random.default_rng(SEED).normal(0, 0.01, (2, 70_001))).astype(np.float32)
    x[1, 40_000] = 0
    expected = np.prod(x, 1, np.float64, keepdims=True) / np.where(x == 0, 1, x)
    expected[1, 40_000] = product_without(x[1].astype(np.float64), 40_000)
    found = tn.grad(lambda x: tn.sum(tn.prod(x, axis=1)))(tn.asarray(x, device=device))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_a_complex_running_product_has_its_tangent_at_zero(device):
    z = tn.asarray([2j, 0, 3 + 1j], device=device)
    tangent = tn.jvp(tn.cumprod, z, tn.ones_like(z))[1]
    np.testing.assert_allclose(tangent, [1, 2j, 2j * (3 + 1j)], atol=1e-6)


@pytest.mark.parametrize("x", [0, 1e-30, 1e-40])
def test_a_polynomial_in_powers_has_every_derivative_near_zero(device, x):
    def polynomial(x):
        return tn.sum(x ** tn.asarray([0.0, 1, 2, 3]))

    x = tn.asarray(np.float32(x), device=device)
    for derive in (tn.grad, forward_mode):
        function = polynomial
        for expected in (1, 2, 6, 0):
            function = derive(function)
            assert function(x).item() == pytest.approx(expected, abs=1e-5)


def test_a_power_has_its_mixed_derivative_at_an_exponent_of_zero():
    for found in hessians(lambda p: p[0] ** p[1], tn.asarray([4.0, 0.0])):
        np.testing.assert_allclose(found, [[0, 0.25], [0.25, np.log(4) ** 2]], atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        tn.linalg.vector_norm,
        lambda x: tn.linalg.vector_norm(x, ord=3),
        lambda x: tn.linalg.vector_norm(x, ord=0.5),
        tn.linalg.matrix_norm,
        tn.std,
        tn.nanstd,
        lambda x: tn.angle(tn.complex(x[0], x[1])),
        lambda x: tn.abs(tn.complex(x[0], x[1])),
        lambda x: tn.hypot(x[0], x[1]),
        lambda x: tn.atan2(x[0], x[1]),
    ],
)
def test_the_gradient_at_a_kink_is_zero(device, function):
    gradient = tn.grad(lambda x: tn.sum(function(x)))(tn.zeros((2, 2), device=device))
    np.testing.assert_array_equal(gradient, 0)


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("order", [2, 3, -2])
def test_a_norm_holds_where_its_powers_would_not(device, size, order):
    x = np.array([3.0, -4.0])
    norm = np.linalg.norm(x, order)
    value, gradient = tn.value_and_grad(lambda x: tn.linalg.vector_norm(x, ord=order))(
        tn.asarray(x * size, dtype=tn.float32, device=device)
    )
    np.testing.assert_allclose(value, norm * size, rtol=1e-5)
    np.testing.assert_allclose(gradient, np.sign(x) * (np.abs(x) / norm) ** (order - 1), rtol=1e-5)


def test_all_rows_of_a_hessian_see_one_draw(device):
    def squared(x):
        return tn.sum(x * tn.random.normal(0, 1, (4,))) ** 2

    hessian = tn.jit(tn.hessian(squared))
    first, second = (hessian(tn.ones(4, device=device)).numpy() for _ in range(2))
    assert np.linalg.matrix_rank(first, rtol=1e-5) == 1
    np.testing.assert_allclose(first, first.T, rtol=1e-5)
    assert not np.allclose(first, second)
