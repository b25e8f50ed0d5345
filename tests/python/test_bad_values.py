"""Values that would trap or stray in C have a defined result, or are an error, on every device."""

import numpy as np
import pytest

import turnout as tn

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_division_is_numpys_at_zero_and_at_the_lowest(device, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 1, 7, -1 if limits.min else 2], dtype)
    a, b = values[:, None], values[None, :]
    x, y = tn.asarray(a, device=device), tn.asarray(b, device=device)
    found = [x // y, x % y]
    tn.eval(found)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, [a // b, a % b])


USES = {
    "take": lambda x, i: tn.take(x, i, axis=0),
    "take_along_axis": lambda x, i: tn.take_along_axis(x, i[:, None], axis=0),
    "in a sum": lambda x, i: tn.sum(x[i] * 2),
    "in a product": lambda x, i: x[i] @ x.T,
    "in an epilogue": lambda x, i: x @ x.T + x[i][:, :4],
    "assign": lambda x, i: tn.assign(x, i, x),
    "index_add": lambda x, i: tn.index_add(x, i, x),
    "gradient": lambda x, i: tn.grad(lambda w: tn.sum(w[i] ** 2))(x),
    "vmap": lambda x, i: tn.vmap(lambda row, j: row[j])(x[:, :4], i),
}


@pytest.mark.parametrize("use", USES)
def test_an_index_out_of_range_is_an_error(device, use):
    x = tn.asarray(np.ones((4, 40), np.float32), device=device)
    for index in (4, -5, 2**31, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)):
        with pytest.raises(IndexError, match="out of range"):
            USES[use](x, tn.asarray(np.array([0, 1, index, 3]), device=device)).numpy()
    assert np.isfinite(USES[use](x, tn.asarray(np.arange(4), device=device)).numpy()).all()
