"""Fine points of the array API standard."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import turnout as tn


def assert_same_floats(found, expected):
    assert_array_equal(found.numpy(), expected, strict=True)
    numbers = ~np.isnan(expected)
    assert_array_equal(np.signbit(found.numpy())[numbers], np.signbit(expected)[numbers])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter(dtype, device):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.smallest_normal, 1, limits.max, np.inf, np.nan]
    x = np.concat([sizes, np.negative(sizes)]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = np.nextafter(x[:, None], x)
    # The standard gives the second operand where the two are equal, also for half types.
    expected = np.where(x[:, None] == x, x, expected)
    tensor = tn.asarray(x, device=device)
    assert_same_floats(tn.nextafter(tensor[:, None], tensor), expected)


@pytest.mark.parametrize("name", ["remainder", "floor_divide"])
def test_a_zero_result_of_division_has_its_sign(name, device):
    x, y = np.array([[0.0], [-0.0], [4], [-4], [1], [-1]]), np.array([2, -2, np.inf, -np.inf])
    found = getattr(tn, name)(tn.asarray(x, device=device), y)
    assert_same_floats(found, getattr(np, name)(x, y))


def test_a_zero_remainder_keeps_its_gradient():
    gradient = tn.grad(lambda x: tn.sum(x % np.array([2.0, -2.0])))(np.array([4.0, 4.0]))
    assert_array_equal(gradient, [1, 1])


def test_concat_without_an_axis_flattens():
    assert_array_equal(tn.concat([tn.eye(2), tn.asarray(5.0)], axis=None), [1, 0, 0, 1, 5])


def test_copy_and_device_arguments(device):
    x = tn.arange(4)
    assert tn.astype(x, tn.int64, copy=False) is x
    assert tn.astype(x, tn.int64) is not x
    assert tn.astype(x, tn.float32, device=device).device == device
    assert tn.reshape(x, (2, 2), copy=True).shape == (2, 2)
    assert x.to_device(device, stream=None).device == device


def test_arithmetic_with_a_zero_that_the_kernel_knows(device):
    x = tn.asarray(np.array([1.0, -1.0, 0.0]), device=device)
    assert_array_equal(x / tn.sum(x[:0]), [np.inf, -np.inf, np.nan])
    assert_same_floats(x * tn.sum(x[:0]), np.array([0.0, -0.0, 0.0]))


def test_complex_zeros_have_the_standard_signs(device):
    zeros = tn.asarray(np.array([complex(-0.0, 0.0)]), device=device)
    far = tn.asarray(np.array([complex(np.inf, 2), complex(np.inf, -2)]), device=device)
    assert_same_floats(tn.real(tn.sign(zeros)), np.zeros(1))
    assert_same_floats(tn.real(tn.expm1(zeros)), np.zeros(1))
    assert_same_floats(tn.imag(tn.tanh(far)), np.array([0.0, -0.0]))


def test_a_mask_may_be_empty_where_the_tensor_is_not():
    assert tn.ones((2, 3, 4))[tn.zeros((2, 0), dtype=tn.bool)].shape == (0, 4)


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ("x[2]", IndexError),
        ("x[x[None] > 0]", IndexError),
        ("tn.expand_dims(x, 3)", IndexError),
        ("tn.squeeze(x, 0)", ValueError),
        ("tn.broadcast_to(x, (3, 3))", ValueError),
    ],
)
def test_errors_are_also_pythons_own(row, kind):
    with pytest.raises(kind) as raised:
        eval(row, {"tn": tn, "x": tn.ones((2, 3))})
    assert isinstance(raised.value, tn.Error)


def test_a_diagonal_far_outside_is_empty():
    for k in (2**70, -(2**70)):
        assert_array_equal(tn.eye(2, 3, k=k), np.zeros((2, 3)))
