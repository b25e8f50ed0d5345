"""Each row is evaluated twice, with `xp` as Turnout and as NumPy."""

import numpy as np
import pytest
from numpy_formulas import NUMPY

import turnout as tn

random = np.random.default_rng(0)
ARRAYS = {
    "x": random.normal(size=(3, 4)).astype(np.float32) * 2,
    "row": random.normal(size=4).astype(np.float32),
    "cube": random.normal(size=(2, 3, 4)).astype(np.float32),
    "positive": random.uniform(0.5, 2, size=(3, 4)).astype(np.float32),
    "unit": random.uniform(-0.9, 0.9, size=(3, 4)).astype(np.float32),
    "double": random.normal(size=(3, 1)),
    "special": np.array([0, -1.5, 2.5, np.inf, -np.inf, np.nan], np.float32),
    "ints": random.integers(-9, 9, size=(3, 4)).astype(np.int32),
    "small": np.array([1, 2, 100, 200], np.uint8),
    "mask": random.random((3, 4)) < 0.5,
    "flags": np.array([True, False, True, False]),
    "picks": np.array([2, 0, 2]),
}


def calls(names, *argument_lists):
    return [f"xp.{name}({each})" for name in names.split() for each in argument_lists]


GROUPS = {
    "unary": [
        *calls("negative abs sign square floor ceil round exp tanh erf", "x"),
        *calls("reciprocal sqrt rsqrt log", "positive"),
        *calls("isnan isinf isfinite round abs", "special"),
        *calls("negative abs sign square", "ints"),
        *calls("trunc exp2 expm1 sin cos tan atan sinh cosh asinh erfc cbrt", "x"),
        *calls("log2 log10 log1p gamma lgamma", "positive"),
        *calls("asin acos atanh", "unit"),
        "xp.acosh(positive + 1)",
        "xp.bitwise_invert(ints)",
        "xp.logical_not(mask)",
    ],
    "binary": [
        *calls("add subtract multiply divide minimum maximum", "x, row"),
        *calls("equal not_equal less less_equal greater greater_equal", "ints, ints[0]"),
        *calls("logical_and logical_or logical_xor", "mask, flags"),
        *calls("matmul", "x, x.T", "cube, row", "row, row", "row, cube.mT"),
        *calls("clip", "x, -1, 1", "x, None, row", "x, min=0"),
        *calls("atan2 hypot copysign", "x, row"),
        *calls("remainder floor_divide", "x, row", "ints, -4"),
        *calls(
            "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", "ints, 3"
        ),
        "xp.pow(positive, row)",
        "xp.where(mask, x, 0)",
        "xp.where(flags, row, x)",
    ],
    "operators": [
        *[f"positive {sign} 1.5" for sign in ["+", "-", "*", "/", "**", "<", ">="]],
        *[f"1.5 {sign} positive" for sign in ["+", "-", "*", "/", "**", "<", ">="]],
        *[f"ints {sign} 2" for sign in ["==", "!=", "<=", ">"]],
        *[f"mask {sign} flags" for sign in "&|^"],
        *[f"ints {sign} 3" for sign in ["%", "//", "&", "|", "^", "<<", ">>"]],
        *[f"7 {sign} (picks + 1)" for sign in ["%", "//", "&", "|", "^", "<<", ">>"]],
        "~ints",
        "True ^ mask",
        "~mask",
        "-x",
        "+x",
        "abs(x)",
        "x @ row",
        "x ** 2",
        "np.ones((2, 3), np.float32) @ x",
        "np.arange(4, dtype=np.float32) - x",
    ],
    "promotion": [
        "x + double",
        "double * 0.1",
        "ints + small",
        "small + 100",
        "ints * 2",
        "mask + ints",
        "x * np.float64(0.1)",
        "np.float32(2) * x",
        "small + np.int16(300)",
        "xp.astype(x, xp.float16) * 0.5",
        "xp.astype(x, xp.int8)",
        "xp.astype(ints, xp.bool)",
        "xp.astype(picks, xp.int64) + (2**60 + 1)",
        "xp.sum(ints)",
        "xp.sum(small)",
        "xp.sum(mask)",
    ],
    "reductions": [
        *calls("sum prod mean min max logsumexp var std", "x", "cube, axis=(0, -1), keepdims=True"),
        *calls("any all count_nonzero", "mask, axis=0"),
        *calls("argmin argmax", "x", "x, axis=-1, keepdims=True"),
        *calls("cumulative_sum cumulative_prod", "row", "x, axis=0"),
        "xp.std(x, axis=1, correction=1)",
        "xp.sum(x, axis=())",
        "xp.sum(x[:0], axis=0)",
    ],
    "creation": [
        *calls("zeros ones", "(2, 3), dtype=xp.float32", "2, dtype=xp.int8"),
        *calls("zeros_like ones_like", "ints", "x, dtype=xp.bool"),
        *calls("arange", "5", "7, -3, -2", "3, 3", "1, 4, dtype=xp.float32"),
        *calls("eye", "3, dtype=xp.float32", "2, 4, k=1, dtype=xp.int32"),
        "xp.full((2,), 7)",
        "xp.full((), 0.1, dtype=xp.float64)",
        "xp.full_like(x, 2.5)",
        "xp.linspace(-1, 2, 7, dtype=xp.float32)",
    ],
    "manipulation": [
        *calls("reshape", "cube, (4, -1)", "x, -1"),
        *calls("flip", "x", "cube, axis=1"),
        *calls("tril triu", "x", "cube, k=1"),
        *calls("concat stack", "[x, positive]", "(x, positive), axis=-1"),
        *calls("pad", "x, 1", "x, ((0, 1), (2, 0)), constant_values=3"),
        *calls("take", "row, picks", "x, picks, axis=1"),
        "xp.permute_dims(cube, (2, 0, 1))",
        "xp.moveaxis(cube, 0, -1)",
        "xp.matrix_transpose(cube)",
        "xp.broadcast_to(row, (2, 4))",
        "xp.expand_dims(x, axis=-1)",
        "xp.squeeze(double, axis=1)",
        "xp.take_along_axis(x, picks[:, None], axis=1)",
        "xp.index_add(x, picks, positive)",
    ],
    "indexing": [
        "x[1]",
        "x[-1, 2]",
        "x[np.int64(1)]",
        "x[1:]",
        "x[::-1, ::2]",
        "x[5:]",
        "x[:10**30]",
        "x[:, -2:0:-1]",
        "x[()]",
        "x[None]",
        "cube[..., 1]",
        "cube[0, ..., None]",
        "x[picks]",
        "x[:, picks]",
        "x[picks, picks]",
        "x[[0, -1]]",
        "x[[]]",
        "x[np.array([[0], [2]])]",
    ],
}


def check_rows(rows, device):
    tensors = {name: tn.asarray(array, device=device) for name, array in ARRAYS.items()}
    results = [eval(row, {"xp": tn, "np": np, **tensors}) for row in rows]
    tn.eval(results)
    for row, result in zip(rows, results, strict=True):
        expected = np.asarray(eval(row, {"xp": NUMPY, "np": np, **ARRAYS}))
        assert isinstance(result, tn.Tensor), row
        assert (result.shape, result.dtype.name) == (expected.shape, expected.dtype.name), row
        if expected.dtype.kind == "f":
            tolerance = 16 * np.finfo(expected.dtype).eps
            np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=row)
        else:
            np.testing.assert_array_equal(result, expected, err_msg=row)


@pytest.mark.parametrize("group", GROUPS)
def test_matches_numpy(group):
    check_rows(GROUPS[group], None)


def test_a_sample_matches_numpy_on_each_device(device):
    rows = ["xp.tanh(x @ row + 1)", "xp.std(cube, axis=1)", "x[picks]", "xp.argmax(x)", "ints < 2"]
    check_rows(rows, device)


def test_the_default_float_is_float32():
    integers = tn.asarray([1, 2])
    for x in (tn.zeros(2), tn.eye(2), tn.full(2, 0.5), integers * 0.5, integers / integers):
        assert x.dtype == tn.float32
    assert tn.result_type(tn.int8, tn.uint8, 1) == tn.int16


@pytest.mark.parametrize(
    ("row", "error"),
    [
        *[
            (row, tn.Error)
            for row in [
                "x + picks",
                "x @ x",
                "x[3]",
                "x[0, 0, 0]",
                "x[::0]",
                "x[..., ...]",
                "x[row]",
                "cube.T",
                "bool(x)",
                "x & x",
                "xp.sum(x, axis=2)",
                "xp.sum(x, axis=(0, 0))",
                "xp.reshape(x, (5, -1))",
                "xp.concat([x, row])",
                "xp.concat([])",
                "xp.squeeze(x, 0)",
                "xp.permute_dims(x, (0, 0))",
                "xp.take(x, picks)",
                "xp.cumulative_sum(x)",
                "xp.zeros(-1)",
                "xp.arange(0, 3, 0)",
                "small + 300",
                "x.to_device('abacus')",
            ]
        ],
        *[
            (row, TypeError)
            for row in [
                "x + 'a'",
                "x + None",
                "x + 2**64",
                "xp.exp(None)",
                "x[1.5]",
                "x[True]",
                "len(x[0, 0])",
                "list(x[0, 0])",
                "hash(x)",
                "xp.asarray('a')",
                "xp.Tensor()",
            ]
        ],
    ],
)
def test_refused_at_the_call(row, error):
    tensors = {name: tn.asarray(array) for name, array in ARRAYS.items()}
    with pytest.raises(error):
        eval(row, {"xp": tn, **tensors})
