"""Products of 8-bit integers, which take the kernels of quantized layers."""

import numpy as np
import pytest

import turnout as tn

RANDOM = np.random.default_rng(0)
SHAPES = [((9, 70), (70, 21)), ((2, 1, 5, 7), (3, 7, 4)), ((6,), (6, 3)), ((3, 0), (0, 2))]


def codes(dtype, shape):
    return RANDOM.integers(0, 256, shape, np.uint8).view(dtype)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_bytes_wrap_around_or_widen(device, dtype, left, right):
    a, b, signed = codes(dtype, left), codes(dtype, right), codes(np.int8, right)
    x, y, z = (tn.asarray(array, device=device) for array in (a, b, signed))
    np.testing.assert_array_equal((x @ y).numpy(), a @ b, strict=True)
    np.testing.assert_array_equal(
        tn.matmul(x, z, out_dtype=tn.int32).numpy(), a.astype(np.int32) @ signed, strict=True
    )


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)])
def test_vmap_takes_either_operand(device, in_axes):
    a, b = (codes(np.int8, (5, 5) if axis is None else (3, 5, 5)) for axis in in_axes)
    found = tn.vmap(tn.matmul, in_axes)(tn.asarray(a, device=device), tn.asarray(b, device=device))
    np.testing.assert_array_equal(found.numpy(), a @ b, strict=True)


def test_arithmetic_after_a_product_stays_as_it_is_written(device):
    sums = np.arange(256, dtype=np.uint8).reshape(-1, 1)
    one = tn.asarray(np.ones((1, 16), np.int8), device=device)
    product = tn.matmul(tn.asarray(sums, device=device), one, out_dtype=tn.int32)
    # The reciprocal of this divisor is rounded up, which would move its ties.
    found = tn.astype(tn.round(tn.astype(product, tn.float32) / 14), tn.uint8)
    np.testing.assert_array_equal(found.numpy()[:, :1], np.round(sums / np.float32(14)))


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: tn.matmul(a, b.T, out_dtype=tn.int32),
        lambda a, b: tn.astype(a, tn.int32) @ tn.astype(b, tn.int32).T,
    ],
)
def test_both_spellings_take_the_tensor_cores(tmp_path, device, product):
    given = {name: codes(np.int8, (512, 512)) for name in "ab"}
    tn.compile(product, tmp_path / "bytes.plan", inputs=given, targets="cuda:sm_90a")
    assert b"cuda.matmul_bytes" in (tmp_path / "bytes.plan").read_bytes()
    found = product(*(tn.asarray(x, device=device) for x in given.values()))
    np.testing.assert_array_equal(found.numpy(), given["a"].astype(np.int32) @ given["b"].T)
