"""Complex numbers, 8-bit floats and integer pairs, against NumPy and ml_dtypes."""

import itertools
import warnings

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import turnout as tn

POWERS_AND_LOGARITHMS = ["sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"]
CIRCULAR = ["sin", "cos", "tan", "asin", "acos", "atan"]
FUNCTIONS = [*POWERS_AND_LOGARITHMS, *CIRCULAR, *(f"{name}h" for name in CIRCULAR)]
EXPRESSIONS = [
    *(f"xp.{name}(z)" for name in FUNCTIONS),
    "(z + w) * z / w - xp.square(-z) + xp.reciprocal(w)",
    "xp.sign(z * (x > 0)) + xp.conj(z) + xp.round(z * 4)",
    "xp.abs(z) + xp.angle(z) * xp.real(w) - xp.imag(w)",
    "z**w + 2**z + z**0.5 + z**-3 + z**0 + x**1j",
    "xp.where(z == xp.where(x > 0, z, w), z, 2 - 1j)",
    "x * 1j + 0.5",
    "xp.sum(z, axis=0) + xp.prod(z, axis=0) + xp.mean(z, axis=0)",
    "xp.prod(z[:2, :3]) + xp.prod(z[:0]) + xp.sum(z[:0])",
    "xp.var(z, axis=1) + xp.std(z, correction=1)",
    "xp.cumulative_sum(z, axis=1) + xp.cumulative_prod(z, axis=0)",
    "z @ w.T + z @ x.T + x @ w.T",
    "xp.concat([xp.tril(z), x[::-1]])[[0, 9, 3], ::2]",
    "xp.nanvar(xp.where(x > 1, xp.nan, z), axis=1) + xp.nanstd(z)",
    "xp.nanmean(xp.where(x > 1, xp.nan, z), axis=1) + xp.vecdot(z, w)",
    "xp.nan_to_num(xp.where(x > 0, z, complex(xp.nan, 2)))",
    "xp.any(z * (x > 0), axis=0)",
]


def random_complex(shape, dtype, seed):
    real, imag = np.random.default_rng(seed).normal(size=(2, *shape))
    return (real + 1j * imag).astype(dtype)


def check_arithmetic(device, dtype):
    z, w = (random_complex((5, 19), dtype, seed) for seed in (0, 1))
    arrays = {"z": z, "w": w, "x": (z * w).real}
    tensors = {name: tn.asarray(array, device=device) for name, array in arrays.items()}
    results = [eval(text, {"xp": tn, **tensors}) for text in EXPRESSIONS]
    tn.eval(results)
    for text, found in zip(EXPRESSIONS, results, strict=True):
        expected = eval(text, {"xp": np, **arrays})
        tolerance = 32 * np.finfo(dtype).eps * np.max(np.abs(expected))
        assert_allclose(found.numpy(), expected, rtol=0, atol=tolerance, err_msg=text, strict=True)


def test_complex_arithmetic(device):
    check_arithmetic(device, np.complex64)


def test_complex_arithmetic_in_double_precision():
    check_arithmetic("cpu", np.complex128)


def special_values(dtype):
    parts = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, -2.0, np.inf, -np.inf, np.nan]
    return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_special_values(device, dtype):
    z = special_values(dtype)
    names = [*FUNCTIONS, "abs", "isnan", "isinf", "isfinite"]
    x = tn.asarray(z, device=device)
    results = [getattr(tn, name)(x) for name in names]
    tn.eval(results)
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            # NumPy's own are plain formulas, which make NaNs of infinities and lose signs.
            plain = {"expm1": np.exp(z) - 1, "log1p": np.log(z + np.array(complex(1, -0.0), dtype))}
            expected = plain[name] if name in plain else getattr(np, name)(z)
        found = result.numpy()
        if expected.dtype == bool:
            assert_array_equal(found, expected, name)
            continue
        known = ~np.isnan(z) & ~np.isnan(expected)
        assert not np.isfinite(found[np.isnan(expected)]).any(), name
        if name not in ("log1p", "square", "reciprocal", "sign"):
            # Beside a NaN, C99 leaves some signs open.
            for part in (np.real, np.imag):
                assert_allclose(
                    abs(part(found[~known])), abs(part(expected[~known])), 1e-6, 0, True, name
                )
        for part in (np.real, np.imag):
            tolerance = 8 * np.finfo(dtype).eps
            assert_allclose(
                part(found[known]), part(expected[known]), tolerance, tolerance, err_msg=name
            )
            if name != "expm1":
                signed = known & np.isfinite(z)
                assert_array_equal(
                    np.signbit(part(found[signed])), np.signbit(part(expected[signed])), name
                )


def test_division_and_powers_at_the_edges(device):
    top = np.float32(3e38)
    z = np.array([top * (1 + 1j), 1e-30j, 1 + 1j, 0, 1], np.complex64)
    w = np.array([top * (1 - 1j), 1e-30, 0, 0, np.inf], np.complex64)
    found = (tn.asarray(z, device=device) / w).numpy()
    assert_allclose(
        found.view(np.float32), [0, 1, 0, 1, np.inf, np.inf, np.nan, np.nan, 0, 0], 1e-6
    )
    zeros = tn.zeros(3, dtype=tn.complex64, device=device)
    assert (zeros ** np.array([0, 2, 1 + 1j], np.complex64)).numpy().tolist() == [1, 0, 0]
    assert (tn.asarray(1j, device=device) ** 2).item() == -1


def test_promotion():
    names = ["bool", "int8", "uint16", "int32", "uint64", "float16", "float32", "float64"]
    names += ["complex64", "complex128"]
    for name, other in itertools.product(names, names[-2:]):
        found = tn.zeros(1, dtype=getattr(tn, name)) + tn.zeros(1, dtype=getattr(tn, other))
        assert found.dtype.name == np.result_type(name, other).name
    for name in names:
        wide = name in ("float64", "complex128")
        assert (
            tn.zeros(1, dtype=getattr(tn, name)) * 1j
        ).dtype.name == f"complex{128 if wide else 64}"
    assert complex(tn.ones((), dtype=tn.float64) * (0.1 + 0.2j)) == 0.1 + 0.2j
    assert tn.complex(tn.asarray([1, 2]), 3).numpy().tolist() == [1 + 3j, 2 + 3j]
    assert tn.full(2, 1 - 2j).numpy().tolist() == [1 - 2j] * 2


def test_a_complex_chain_is_one_kernel_for_any_number(device):
    z = tn.asarray(random_complex((64,), np.complex64, 0), device=device)
    before = tn.statistics()
    for number in (1j, 2 + 3j):
        tn.eval(tn.sqrt(tn.exp(z * number) / tn.asin(tn.conj(z))))
    after = tn.statistics()
    assert (after.launches - before.launches, after.compilations - before.compilations) == (2, 1)


@pytest.mark.parametrize(
    "text",
    ["z < z", "tn.max(z)", "tn.floor(z)", "tn.erf(z)", "z % z", "e + e", "tn.sqrt(e)", "e * z",
     "tn.sum(e)", "e @ e", "p + p", "tn.exp(p)", "tn.mean(p)", "tn.where(True, p, 0.5)"],
)  # fmt: skip
def test_what_has_no_meaning_is_refused(text):
    types = {"z": tn.complex64, "e": tn.float8_e4m3fn, "p": tn.complex_int16}
    with pytest.raises(tn.Error, match=r"complex64|f8e4m3|complex_i16"):
        eval(text, {"tn": tn, **{name: tn.ones(2, dtype=dtype) for name, dtype in types.items()}})


def test_gradients_point_uphill():
    z, w = (random_complex((3, 3), np.complex128, seed) for seed in (2, 3))

    def loss(xp, z):
        return xp.sum(xp.abs(xp.tanh(z @ w) * xp.conj(z) - 1j) + xp.angle(z))

    def slope(direction):
        return (loss(np, z + 1e-6 * direction) - loss(np, z - 1e-6 * direction)) / 2e-6

    units = np.eye(9).reshape(9, 3, 3)
    expected = np.reshape([slope(unit) + 1j * slope(1j * unit) for unit in units], (3, 3))
    assert_allclose(tn.grad(lambda z: loss(tn, z))(tn.asarray(z)).numpy(), expected, 1e-6)


def test_derivative_of_each_function():
    z = random_complex((9,), np.complex128, 6)

    def every(xp, z):
        return xp.stack([z**z / (z + 2), *(getattr(xp, name)(z) for name in FUNCTIONS)])

    found = tn.jvp(lambda z: every(tn, z), tn.asarray(z), tn.asarray(np.full(9, 1j)))[1]
    assert_allclose(found, (every(np, z + 1e-6j) - every(np, z - 1e-6j)) / 2e-6, 1e-6)


def test_transforms_of_a_complex_result():
    z, v = (tn.asarray(random_complex((2, 3), np.complex128, seed)) for seed in (4, 5))
    assert_allclose(tn.jvp(tn.sin, z, v)[1], np.cos(z.numpy()) * v.numpy(), 1e-14)
    assert_allclose(tn.vjp(tn.sin, z, v)[1], np.conj(np.cos(z.numpy())) * v.numpy(), 1e-14)
    assert_allclose(tn.vmap(tn.prod)(z), np.prod(z.numpy(), axis=1), 1e-14)
    with pytest.raises(tn.Error, match="one float, found complex128"):
        tn.grad(tn.sum)(z)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])
def test_float8(device, name):
    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, name))
    x = tn.asarray(codes, device=device)
    assert x.dtype == getattr(tn, name)
    assert tn.reshape(x, (16, 16)).T.tobytes() == codes.reshape(16, 16).T.tobytes()
    values = codes.astype(np.float32)
    assert x[0x41].item() == values[0x41]
    assert_array_equal(tn.astype(x, tn.float32).numpy(), values)

    finite = np.unique(values[np.isfinite(values)])
    ties = np.append((finite[1:] + finite[:-1]) / 2, np.float32([464, 61440, np.inf, np.nan]))
    singles = np.concatenate(
        [finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]
    )
    with warnings.catch_warnings(action="ignore"):  # of the overflows
        expected = singles.astype(codes.dtype)
    assert tn.astype(tn.asarray(singles, device=device), x.dtype).tobytes() == expected.tobytes()
    assert tn.full(1, 0.3, dtype=x.dtype).tobytes() == np.array(0.3, codes.dtype).tobytes()


@pytest.mark.parametrize("part", ["int8", "uint16", "int32", "uint64"])
def test_integer_pairs(device, part):
    top = np.iinfo(part).max
    pairs = np.array([(1, 2), (top, 0), (3, top - 1)], [("real", part), ("imag", part)])
    x = tn.asarray(pairs, device=device)
    assert x.dtype == getattr(tn, f"complex_{part}")
    assert_array_equal(tn.flip(x).numpy(), pairs[::-1], strict=True)
    assert_array_equal(tn.imag(x).numpy(), pairs["imag"], strict=True)
    assert complex(tn.astype(x, tn.complex64)[0]) == 1 + 2j
    assert tn.astype(tn.asarray([2.9 + 1e30j], device=device), x.dtype).numpy().tolist() == [
        (2, top)
    ]


@pytest.mark.parametrize("name", ["int8", "uint32", "int64"])
def test_integer_powers_wrap_around(device, name):
    base = np.arange(-4, 5).astype(name)[:, None]
    exponent = np.array([0, 1, 2, 7, 64, 127, np.iinfo(name).max // 3, np.iinfo(name).max], name)
    found = tn.asarray(base, device=device) ** tn.asarray(exponent)
    assert_array_equal(found.numpy(), base**exponent, strict=True)


def test_negative_integer_powers_truncate(device):
    base = tn.asarray([-2, -1, 0, 1, 2], device=device)
    assert (base ** tn.asarray([[-3], [-2]])).numpy().tolist() == [
        [0, -1, 0, 1, 0],
        [0, 1, 0, 1, 0],
    ]


def test_limits_of_widened_integers_in_a_plan(tmp_path, device):
    """Mesa 22 compares a widened integer wrongly with a number that it can see."""
    x = np.array([-1, 2, -5], np.int32)

    def limited(x):
        wide = tn.astype(x, tn.int64)
        return tn.maximum(wide, 0), tn.minimum(wide, 0)

    tn.compile(limited, tmp_path / "f.plan", inputs={"x": x}, device=device)
    found = tn.load(tmp_path / "f.plan", device).run({"x": x}).values()
    assert [each.numpy().tolist() for each in found] == [[0, 2, 0], [-1, 0, -5]]
