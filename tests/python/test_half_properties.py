"""A function of half types gives what it gives in f32, rounded once."""

import numpy as np
import pytest
from every_function import FUNCTIONS, SEED

import turnout as tn

HALVES = pytest.mark.parametrize("half", [tn.float16, tn.bfloat16], ids=["f16", "bf16"])
# Their meaning depends on the type.
BY_TYPE = ["nextafter"]
REGULAR = ["linalg.cholesky", "linalg.cholesky_ex"]


def wide(x):
    return tn.astype(x, tn.float32)


def expect_rounded_once(found, exact, half, slack=1e-6):
    """`slack` is for f32's own roundings, as a share of the largest result."""
    assert found.dtype in (half, exact.dtype)
    tn.eval(found, exact)
    found, exact, rounded = (wide(x).numpy() for x in (found, exact, tn.astype(exact, found.dtype)))
    limits = tn.finfo(half)
    axes = tuple(range(1, exact.ndim))
    largest = np.max(np.abs(exact), axes, keepdims=True, where=np.isfinite(exact), initial=0)
    with np.errstate(invalid="ignore"):
        size = np.maximum(np.abs(exact), limits.smallest_normal)
        allowed = 0.51 * limits.eps * np.exp2(np.floor(np.log2(size))) + slack * largest
        is_right = np.abs(found - exact) <= allowed
    is_right |= (found == rounded) | (np.isnan(found) & np.isnan(exact))
    assert is_right.all(), (found[~is_right][:4], exact[~is_right][:4])


def check(function, half, *operands, slack=1e-6):
    narrow = [tn.astype(tn.asarray(x), half) for x in operands]
    tn.eval(narrow)
    found, exact = function(*narrow), function(*map(wide, narrow))
    if isinstance(found, tn.Tensor):
        assert found.dtype == half
        found, exact = [found], [exact]
    for each, expected in zip(found, exact, strict=True):
        expect_rounded_once(each, expected, half, slack)


def noise(*shape, device=None):
    values = np.random.default_rng(SEED).standard_normal(shape)
    return tn.asarray(values, dtype=tn.float32, device=device)


@HALVES
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name not in BY_TYPE])
def test_each_function(name, half):
    def values(random, shape):
        scales = np.reshape([1e-3, 0.3, 1, 8, 300, 15_000], (-1, *[1] * (len(shape) - 1)))
        return np.clip(random.standard_normal(shape), -4, 4) * scales

    call = FUNCTIONS[name]
    operands = call.draw(values, 6)
    if name in REGULAR:
        operands[0] = np.eye(4) * np.abs(operands[0]).max((1, 2), keepdims=True) + operands[0] / 8
    check(tn.vmap(call), half, *operands)


@HALVES
@pytest.mark.parametrize(
    "formula",
    [
        "x * 65536.0",
        "x * 0.1",
        "x / 1e5",
        "x * 1e-8 * 1e8",
        "x + 0.1",
        "2049 - x",
        "1e5 / (x + 7e4)",
        "tn.abs(x) ** 0.1",
        "1.001 ** (x * 100)",
        "x % 0.1",
        "x // 0.003",
        "tn.atan2(x, 0.1)",
        "tn.hypot(x, 0.1)",
        "tn.logaddexp(x, 0.1)",
        "tn.affine(x, 7e4, 0.1)",
        "tn.polyval([0.1, 0.3, 0.7], x)",
        "tn.convolve(x[0], [0.1, 0.3, 0.7])[None]",
        "tn.signal.lfilter([0.01], [1, -0.99], x)",
        "tn.index_add(x, tn.zeros(3000, dtype=tn.int64), 0.1, axis=1)",
        "tn.jit(lambda x, factor: x * factor)(x, 65536.0)",
        "tn.grad(lambda x: tn.sum(x * x * 0.1))(x)",
    ],
)
def test_a_number_is_used_as_it_is(device, formula, half):
    check(lambda x: eval(formula), half, noise(1, 64, device=device) / 8)


@HALVES
@pytest.mark.parametrize("length", [64, 200, 70_000])
def test_a_gradient_uses_a_number_as_it_is_at_any_size(length, half):
    gradient = tn.grad(lambda x: tn.sum(x * x * 0.1))
    for function in (gradient, tn.jit(gradient)):
        check(function, half, noise(1, length, device="cpu") / 8)


@pytest.mark.parametrize("under_jit", [False, True])
def test_a_comparison_rounds_a_number_only_within_the_range(under_jit):
    def compare(x, tenth, tiny, huge):
        return x == tenth, x < tiny, x > huge

    x = tn.asarray([0.1, 0, np.inf], dtype=tn.float16)
    found = (tn.jit(compare) if under_jit else compare)(x, 0.1, 1e-10, 1e6)
    np.testing.assert_array_equal(found, np.eye(3, dtype=bool))


def repeats():
    return tn.asarray(np.arange(6000) % 2)


def scanned(w, rows):
    return tn.sum(wide(tn.scan(lambda _, row: (_, row * w), 0.0, rows)[1]))


def carried(w, rows):
    return tn.sum(wide(tn.scan(lambda kept, row: (kept, row * kept), w, rows)[1]))


LONG_SUMS = {
    "index_add": lambda x: tn.index_add(x[:2], repeats(), x),
    "scatter_add": lambda x: tn.scatter_add(x[:2], 0, tn.stack([repeats()] * 4, 1), x),
    "embedding": lambda x: tn.grad(lambda w: tn.sum(tn.nn.embedding(repeats(), w) * x))(x[:2]),
    "cumsum": lambda x: tn.cumsum(x, 0).T,
    "std": lambda x: tn.std(x.T * 1024, axis=1),
    "log_softmax": lambda x: tn.nn.log_softmax(tn.tile(x.T, (1, 20))),
    "avg_pool": lambda x: tn.nn.avg_pool1d(x.T[None] * 1024, 3001),
    "a weight of a scan": lambda x: tn.grad(scanned)(x[0], x),
    "the carry of a scan": lambda x: tn.grad(carried)(x[0], x),
}


@HALVES
@pytest.mark.parametrize("name", LONG_SUMS)
def test_long_sums_stay_in_f32(device, name, half):
    check(LONG_SUMS[name], half, tn.abs(noise(6000, 4, device=device)), slack=1e-5)


def test_the_gradient_of_a_weight_with_many_uses_is_summed_in_f32():
    def loss(w):
        return sum(
            tn.sum(wide(tn.full((1, 8), 1 if i else 256, dtype=w.dtype) @ w)) for i in range(9)
        )

    np.testing.assert_array_equal(wide(tn.grad(loss)(tn.ones((8, 8), dtype=tn.bfloat16))), 264)


SPELLED_NORMS = {
    "mean": lambda x: x * tn.rsqrt(tn.mean(x**2, -1, keepdims=True) + 1e-6),
    "sum": lambda x: x / tn.sqrt(tn.sum(x * x, -1, keepdims=True) / x.shape[-1]),
    "columns": lambda x: (x.T / tn.sqrt(tn.mean(x.T * x.T, 0))).T,
}


@pytest.mark.parametrize("length", [96, 50_000])
@pytest.mark.parametrize("name", SPELLED_NORMS)
def test_a_spelled_norm_keeps_its_statistics_in_f32(device, name, length):
    x = tn.assign(noise(3, length, device=device), (1, 5), 60_000)
    check(SPELLED_NORMS[name], tn.float16, x, slack=1e-5)
