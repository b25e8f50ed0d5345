"""What a comparison with NumPy on ordinary values does not show."""

import copy
import math

import numpy as np
import pytest

import turnout as tn


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_ldexp_is_exact_at_the_extremes(dtype):
    limits = np.finfo(dtype)
    span = limits.maxexp - limits.minexp + limits.nmant
    x = np.array([0, -1.5, 1 + limits.eps, limits.max, limits.smallest_subnormal, np.inf], dtype)
    exponents = np.array([-(2**30), *range(-span - 3, span + 3), 2**30], np.int32)[:, None]
    with np.errstate(over="ignore"):
        expected = np.ldexp(x, exponents)
    np.testing.assert_array_equal(tn.ldexp(x, exponents).numpy(), expected, strict=True)


def test_factorial_is_exact(device):
    def factorials(values, dtype):
        return tn.factorial(tn.asarray(values, dtype=dtype, device=device)).numpy().tolist()

    exact = [math.factorial(n) for n in range(171)]
    assert factorials([-1, *range(21)], tn.int8) == [0, *exact[:21]]
    assert factorials([21, 65, 2**63], tn.uint64) == [exact[21] % 2**64, 2**63, 0]
    assert factorials(list(range(36)), tn.float32) == [*np.float32(exact[:35]), math.inf]
    doubles = factorials(list(range(172)), tn.float64)
    assert doubles[:23] == exact[:23]
    np.testing.assert_allclose(doubles, [*map(float, exact), math.inf], 2**-52)


def test_special_values(device):
    values = np.array([-np.inf, -1e30, -80, -0.0, 0, 80, 1e30, np.inf, np.nan], np.float32)
    x = tn.asarray(values, device=device)
    with np.errstate(invalid="ignore", over="ignore"):
        pairs = [
            (tn.logaddexp(x[:, None], x), np.logaddexp(values[:, None], values)),
            (tn.nn.softplus(x), np.logaddexp(values, 0)),
            (tn.grad(lambda x: tn.sum(tn.nn.softplus(x)))(x), 1 / (1 + np.exp(-values))),
            (tn.nan_to_num(x), np.nan_to_num(values)),
            (tn.signbit(x), np.signbit(values)),
        ]
    for result, expected in pairs:
        np.testing.assert_allclose(result.numpy(), expected, 1e-6, strict=True)


def test_softplus_has_its_curvature_at_zero():
    assert tn.hessian(tn.nn.softplus, tn.zeros(())).item() == 0.25


def test_a_line_of_nan_has_no_extreme():
    x = tn.asarray([[np.nan, np.nan], [np.nan, np.inf]])
    results = [tn.nanmin(x, 1), tn.nanmean(x, 1), tn.nanargmin(x, 1), tn.nanvar(x, 1)]
    np.testing.assert_array_equal(results, [[np.nan, np.inf]] * 2 + [[-1, 1], [np.nan] * 2])


def test_matmul_does_not_round_to_the_operands_type(device):
    row = tn.asarray([[256, 1]], dtype=tn.bfloat16, device=device)
    ones = tn.ones((2, 1), dtype=tn.bfloat16)
    assert (row @ ones).item() == 256
    wide = tn.matmul(row, ones, out_dtype=tn.float32)
    assert (wide.dtype, wide.item()) == (tn.float32, 257)
    assert (row @ tn.asarray([[1], [0.5]])).item() == 256.5


def test_einsum_avoids_a_large_intermediate():
    # From the left, the first product would have 2^40 elements.
    line = tn.ones(2**20)
    assert tn.einsum("i,j,j,i", line, line, line, line).item() == 2**40


def test_assignment_changes_only_its_own_name():
    x = tn.zeros((2, 2))
    others = [x + 0, x[:], copy.copy(x), tn.asarray(x, copy=True)]
    view = x.numpy()
    x[0] = 1
    x[:, 1] += 2
    np.testing.assert_array_equal(x, [[1, 3], [0, 2]])
    np.testing.assert_array_equal([*others, view], np.zeros((5, 2, 2)))
    with pytest.raises(TypeError, match="would be lost"):
        x[0][1] = 5


def test_positions_compile_nothing():
    def step(position):
        cache = tn.asarray(np.zeros((6, 2), np.float32))
        cache = tn.write_slice(cache, tn.nn.rope(tn.ones((1, 2)), position), position)
        cache = tn.write_slice_rotating(cache, tn.ones((1, 2)), position + 7)
        cache[position, 1] = 5
        return cache.numpy()

    step(0)
    before = tn.statistics().compilations
    np.testing.assert_allclose(step(3)[3:5], [[math.cos(3) - math.sin(3), 5], [1, 1]], 1e-6)
    assert tn.statistics().compilations == before


def test_each_member_of_a_batch_writes_at_its_own_position():
    write = tn.vmap(lambda ring, position: tn.write_slice_rotating(ring, tn.ones(2), position))
    np.testing.assert_array_equal(
        write(tn.zeros((2, 3)), tn.asarray([0, 2])), [[1, 1, 0], [1, 0, 1]]
    )


def test_type_information_matches_numpy():
    info = tn.__array_namespace_info__()
    for name, dtype in (info.dtypes() | {"float16": tn.float16}).items():
        for kind in ["bool", "integral", "signed integer", "real floating", "numeric"]:
            assert tn.isdtype(dtype, kind) == np.isdtype(np.dtype(name), kind)
        for other_name, other in info.dtypes().items():
            assert tn.can_cast(dtype, other) == np.can_cast(name, other_name), (name, other_name)
        if tn.isdtype(dtype, "integral"):
            for field in ["bits", "min", "max"]:
                assert getattr(tn.iinfo(dtype), field) == getattr(np.iinfo(name), field)
        elif dtype != tn.bool:
            for field in ["bits", "eps", "min", "max", "smallest_normal"]:
                assert getattr(tn.finfo(dtype), field) == getattr(np.finfo(name), field)
    assert len(info.dtypes()) == 13
    with pytest.raises(tn.Error, match="finfo"):
        tn.finfo(tn.int8)


def test_the_namespace(device):
    x = tn.empty(2, device=device)
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is tn
    assert device in tn.__array_namespace_info__().devices()
    assert tn.empty_like(x)[tn.newaxis].shape == (1, 2)
    with pytest.raises(ValueError, match="version"):
        x.__array_namespace__(api_version="2099.12")


@pytest.mark.parametrize("decimals", [-1, -3, -18, -25])
def test_integers_round_exactly(device, decimals):
    numbers = [10**18 + 10, -(10**18) - 26, 15, 25, -15, -25, 1500, 2500, 0, 7]
    found = tn.round(tn.asarray(numbers, dtype=tn.int64, device=device), decimals)
    assert found.tolist() == [round(number, decimals) for number in numbers]
