"""Counts and 64-bit integers, where a float on the way would give another answer."""

import json
import math

import numpy as np
import onnx
import pytest
from onnx_harness import assert_same, build, f32, i64, run_onnx_runtime

ODD = 2**53 + 1


def with_constants(opset, arrays, text):
    model = build(opset, {}, {}, text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, key) for key, x in arrays.items()
    )
    return model


def ranges(dtype):
    """Floats whose limit is a rounding away from a step, and integers at the ends of their type."""
    if np.issubdtype(dtype, np.integer):
        top = np.iinfo(dtype).max
        return [
            (top - 7, top - 1, 2),
            (top, top - 7, -3),
            (0, top // 2 + 2, top // 4 + 1),
            (5, 1, 1),
            (-top, top - 9, top // 2),
        ]
    random = np.random.default_rng(4)
    steps = random.choice([-0.7, -0.1, 0.1, 0.3], 12)
    starts = random.integers(-30, 30, 12) / 10
    return list(zip(starts, starts + steps * random.integers(1, 40, 12), steps, strict=True))


@pytest.mark.parametrize("constant", [False, True], ids=["inputs", "constants"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16, np.int32, np.int64])
def test_range(turnout, dtype, constant):
    cases = ranges(dtype)
    if dtype == np.int64 and not constant:
        cases.pop()  # a size that a run computes cannot pass 2^63 on the way
    arrays = {
        f"{name}{i}": np.array(value, dtype)
        for i, case in enumerate(cases)
        for name, value in zip("abc", case, strict=True)
    }
    text = "\n".join(f"Range(a{i}, b{i}, c{i})" for i in range(len(cases)))
    inputs = {} if constant else arrays
    model = with_constants(18, arrays, text) if constant else build(18, arrays, {}, text)
    found, expected = turnout.run(model, inputs), run_onnx_runtime(model, inputs)
    if np.issubdtype(dtype, np.integer):  # ONNX Runtime 1.30 counts these in doubles
        exact = (np.array(range(*map(int, case)), dtype) for case in cases)
        expected = dict(zip(expected, exact, strict=True))
    assert {key: len(x) for key, x in found.items()} == {key: len(x) for key, x in expected.items()}
    assert_same(found, expected)


@pytest.mark.parametrize("operands", [(0, 1, 0), (0, 0, 0), (0, np.inf, 1), (np.nan, 1, 1)])
def test_a_range_without_an_end_is_refused(reference, operands):
    inputs = dict(zip("abc", map(f32, operands), strict=True))
    assert "not finite" in reference.refusal(build(18, inputs, {}, "Range(a, b, c)"), inputs)


@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("axes", [{}, {"q": "_ n _", "k": "_ m _", "v": "_ m _"}])
def test_causal_attention_with_more_keys_than_queries(turnout, queries, axes):
    random = np.random.default_rng(5)
    sizes = {"q": queries, "k": 6, "v": 6}
    inputs = {key: f32(random.normal(size=(2, size, 8))) for key, size in sizes.items()}
    text = "com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v)"
    model = build(17, inputs, axes, text)
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


# By output: the line that gives it, and its elements. x is [ODD, ODD + 1, -ODD], and big is ODD.
WIDE = {
    "padded": ("Pad(x, [1, 0], big)", [ODD, ODD, ODD + 1, -ODD]),
    "cropped": ("Pad(x, [1, -2], big)", [ODD, ODD]),
    "filled": (f"ConstantOfShape<value=int64[1] {{{ODD}}}>([2])", [ODD, ODD]),
    "listed": (f"Constant<value_ints=[{ODD}]>()", [ODD]),
    "clipped": ("Clip(x, 0, big)", [ODD, ODD, 0]),
    "hot": ("OneHot([1], 2, pair)", [[ODD, ODD + 2]]),
    "largest": ("ReduceMax(x)", [ODD + 1]),
    "total": ("ReduceSum(x)", [ODD + 1]),
    "mean": ("ReduceMean(pair)", [ODD + 1]),
    "magnitudes": ("ReduceL1(x)", [3 * ODD + 1]),
    "norm": ("ReduceL2(x)", [math.isqrt(2 * ODD**2 + (ODD + 1) ** 2)]),
    "norms": ("ReduceL2(rows, [1])", [[2**63 - 1], [5 * ODD], [2**30 - 1], [0], [1]]),
    "soft": ("ReduceLogSumExp(pair)", [ODD + 2]),
    "above": (f"ai.onnx.ml.Binarizer<threshold={2**53}.0>(x)", [1, 1, 0]),
    "place": ("ArgMax(x)", [1]),
    "running": ("CumSum(x, 0)", [ODD, 2 * ODD + 1, ODD + 1]),
    "rest": ("Mod(x, 10)", [ODD % 10, (ODD + 1) % 10, -ODD % 10]),
    "truncated": ("Mod<fmod=1>(x, 10)", [3, 4, -3]),
    "same": ("Pow(x, 1.0)", [ODD, ODD + 1, -ODD]),
    "power": ("Pow(bases, [39.0, 0.5, 70.0])", [3**39, 3, 2**63 - 1]),
    "parity": ("Pow([-1.0, -1.0, -1.0], x)", [-1, 1, -1]),
    "top, order": ("TopK(x, [2])", [ODD + 1, ODD]),
    "distinct": ("Unique(x)", [-ODD, ODD, ODD + 1]),
    "product": ("MatMul(x, [1, 1, 1])", ODD + 1),
    "spread": ('ScatterElements<reduction="add">(x, [2], [2])', [ODD, ODD + 1, 2 - ODD]),
}


@pytest.mark.parametrize("constant", [False, True], ids=["inputs", "constants"])
def test_64_bit_integers_keep_every_bit(turnout, constant):
    rows = [[2**63 - 1, 5], [3 * ODD, -4 * ODD], [2**30 - 1, 46340], [0, 0], [1, -1]]
    inputs = {"x": i64([ODD, ODD + 1, -ODD]), "rows": i64(rows), "bases": i64([3, 10, 3])}
    fixed = {"big": i64(ODD), "pair": i64([ODD, ODD + 2])}
    text = "\n".join(f"{name} = {line}" for name, (line, _) in WIDE.items())
    model = build(18, inputs if constant else inputs | fixed, {}, text)
    if constant:
        model.graph.initializer.extend(onnx.numpy_helper.from_array(x, k) for k, x in fixed.items())
    found = turnout.run(model, inputs if constant else inputs | fixed)
    for name, (_, expected) in WIDE.items():
        assert found[name.split(",")[0]].tolist() == expected, name


def test_the_summary_of_a_run_keeps_them_too(reference):
    model = build(18, {}, {}, f"y = Neg([{ODD}, {-ODD}])")
    onnx.save(model, path := reference.folder / "model.onnx")
    assert f"[{-ODD}, {ODD}]" in reference.command("run", path, "--reference").stdout
    summary = json.loads(reference.command("run", path, "--reference", "--json").stdout)["y"]
    assert (summary["min"], summary["max"], summary["first"]) == (-ODD, ODD, [-ODD, ODD])
