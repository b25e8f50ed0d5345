"""Graphs that tempt an importer, a rewrite or a kernel into a wrong answer."""

import numpy as np
import pytest
from numpy import inf, nan
from onnx_harness import assert_same, f32, i32, i64, parse


def zeros(*shape):
    return np.zeros(shape, np.float32)


def test_value_inside_a_fusable_pattern_is_also_an_output(turnout):
    model = parse("""(float[4] x) => (float[4] gate, float[4] y) <float slope = {1.702}> {
        scaled = Mul(x, slope)  gate = Sigmoid(scaled)  y = Mul(x, gate) }""")
    x = f32([-2, -0.5, 0, 3])
    gate = 1 / (1 + np.exp(-1.702 * x))
    assert_same(turnout.run(model, {"x": x}), {"gate": gate, "y": x * gate})


def test_casts_that_lose_bits_are_kept(turnout):
    model = parse("""(float[3] x) => (float[3] whole, float[3] coarse) {
        integers = Cast<to=6>(x)  whole = Cast<to=1>(integers)
        halves = Cast<to=10>(x)  coarse = Cast<to=1>(halves) }""")
    assert_same(
        turnout.run(model, {"x": f32([2.75, -2.75, 2049])}),
        {"whole": f32([2, -2, 2049]), "coarse": f32([2.75, -2.75, 2048])},
    )


def test_algebra_keeps_nan(turnout):
    model = parse("""(float[3] x) => (float[3] product, float[3] difference) <float zero = {0}> {
        product = Mul(x, zero)  difference = Sub(x, x) }""")
    assert_same(
        turnout.run(model, {"x": f32([-inf, 5, nan])}),
        {"product": f32([nan, 0, nan]), "difference": f32([nan, 0, nan])},
    )


def test_means_without_kept_axes_are_not_a_layer_norm(turnout):
    model = parse(
        """(float[3,3] x) => (float[3,3] y) <float two = {2}, float epsilon = {0.00001}> {
        mean = ReduceMean<axes=[-1], keepdims=0>(x)  centred = Sub(x, mean)
        squares = Pow(centred, two)  variance = ReduceMean<axes=[-1], keepdims=0>(squares)
        padded = Add(variance, epsilon)  deviation = Sqrt(padded)  y = Div(centred, deviation) }""",
        opset=17,
    )
    x = f32([[1, 2, 6], [0, -4, 1], [9, 5, 7]])
    centred = x - x.mean(-1)
    expected = centred / np.sqrt((centred**2).mean(-1) + 1e-5)
    assert_same(turnout.run(model, {"x": x}), {"y": expected})


@pytest.mark.parametrize(
    ("length", "start", "end", "step"),
    [(7, -1, -(2**63), -3), (7, 2, 2**63 - 1, 2**63 - 1), (7, 5, 2, 1), (0, -1, -(2**63), -1)],
)
def test_slice_with_bounds_from_inputs(turnout, length, start, end, step):
    model = parse("""(float[n] x, int64[1] start, int64[1] end, int64[1] step) => (float[?] y)
        <int64[1] axes = {0}> { y = Slice(x, start, end, axes, step) }""")
    x = f32(range(length))
    inputs = {"x": x, "start": i64([start]), "end": i64([end]), "step": i64([step])}
    assert_same(turnout.run(model, inputs), {"y": x[start:end:step]})


def test_reshapes_of_an_empty_array_read_zero_differently(turnout):
    model = parse("""(float[0,4,3] x) => (float[?,?,?] literal, float[?,?] copied)
        <int64[3] first = {2,3,-1}, int64[3] second = {0,0,5}, int64[2] third = {0,-1}> {
        t = Reshape(x, first)  literal = Reshape<allowzero=1>(t, second)
        copied = Reshape(x, third) }""")
    assert_same(
        turnout.run(model, {"x": zeros(0, 4, 3)}),
        {"literal": zeros(0, 0, 5), "copied": zeros(0, 12)},
    )


def test_empty_contraction_gives_zeros(turnout):
    model = parse("(float[3,k] a, float[k,5] b) => (float[3,5] y) { y = MatMul(a, b) }")
    assert_same(turnout.run(model, {"a": zeros(3, 0), "b": zeros(0, 5)}), {"y": zeros(3, 5)})


def test_unnamed_sizes_are_independent(turnout):
    model = parse("""(float[?] a, float[?] b, float[a_0] c) => (float[?] x, float[?] y, float[?] z)
        { x = Abs(a)  y = Abs(b)  z = Abs(c) }""")
    assert_same(
        turnout.run(model, {"a": f32([-1]), "b": f32([2, -3, 4]), "c": f32([-5, 6])}),
        {"x": f32([1]), "y": f32([2, 3, 4]), "z": f32([5, 6])},
    )


@pytest.mark.parametrize("past", [[], [7]])
def test_sizes_that_only_agree_at_run_time(turnout, past):
    model = parse("""(float[past] old, float[new] fresh, float[total] mask) => (float[99] y) {
        joined = Concat<axis=0>(old, fresh)  y = Mul(joined, mask) }""")
    inputs = {"old": f32(past), "fresh": f32([1, 2]), "mask": f32([3] * (len(past) + 2))}
    assert_same(turnout.run(model, inputs), {"y": f32([*past, 1, 2]) * 3})


def test_old_softmax_spans_the_trailing_axes(turnout):
    model = parse("(float[2,4,5] x) => (float[2,4,5] y) { y = Softmax(x) }", opset=12)
    assert_same(turnout.run(model, {"x": zeros(2, 4, 5)}), {"y": zeros(2, 4, 5) + 1 / 20})


def test_nodes_out_of_order(turnout):
    model = parse("(float[2] x) => (float[2] y) { y = Sub(b, a)  b = Neg(a)  a = Relu(x) }")
    assert_same(turnout.run(model, {"x": f32([3, -4])}), {"y": f32([-6, 0])})


def test_layer_norm_far_from_zero(turnout):
    model = parse("""(float[1,4] x) => (float[1,4] y) <float[4] scale = {1,1,1,1}> {
        y = LayerNormalization(x, scale) }""")
    offsets = f32([[-3, -1, 1, 3]])
    assert_same(turnout.run(model, {"x": offsets + 50000}), {"y": offsets / (5 + 1e-5) ** 0.5})


def test_fully_masked_attention_row_is_nan(turnout):
    model = parse("""(float[1,1,3,2] q, float[1,1,2,2] k, float[1,1,2,2] v, float[3,2] mask)
        => (float[1,1,3,2] y) {
        scores = MatMul(q, k)  masked = Add(scores, mask)  p = Softmax(masked)  y = MatMul(p, v) }
        """)
    inputs = {
        "q": zeros(1, 1, 3, 2),
        "k": zeros(1, 1, 2, 2),
        "v": f32([[[[2, 4], [6, 8]]]]),
        "mask": f32([[-inf, -inf], [-inf, 0], [0, 0]]),
    }
    assert_same(turnout.run(model, inputs), {"y": f32([[[[nan, nan], [6, 8], [4, 6]]]])})


def test_powers_at_the_edges(turnout):
    model = parse("""(float[5] x, float[5] e, int64[6] i, int64[6] j) => (float[5] y, int64[6] k) {
        y = Pow(x, e)  k = Pow(i, j) }""")
    inputs = {
        "x": f32([-3, -3, 0, -9, -2]),
        "e": f32([2, 3, 0, 0.5, -1]),
        "i": i64([3, -1, -1, 2, 0, -2]),
        "j": i64([39, 1001, -3, -1, 1000, 63]),
    }
    assert_same(
        turnout.run(model, inputs),
        {"y": f32([9, -27, 1, nan, -0.5]), "k": i64([3**39, -1, -1, 0, 0, -(2**63)])},
    )


def test_signs_of_quotient_and_remainder(turnout):
    model = parse("""(int32[4] a, int32[4] b) => (int32[4] q, int32[4] floored, int32[4] truncated)
        { q = Div(a, b)  floored = Mod(a, b)  truncated = Mod<fmod=1>(a, b) }""")
    assert_same(
        turnout.run(model, {"a": i32([-9, 9, -9, 8]), "b": i32([4, -4, -4, -4])}),
        {
            "q": i32([-2, -2, 2, -2]),
            "floored": i32([3, -3, -1, 0]),
            "truncated": i32([-1, 1, -1, 0]),
        },
    )


def test_more_rows_than_a_grid_axis_holds(turnout):
    model = parse("(float[n,2] x) => (float[n,2] y) { y = Softmax(x) }")
    x = f32(np.arange(2 * 66000).reshape(-1, 2) % 7)
    assert_same(turnout.run(model, {"x": x}), {"y": np.exp(x) / np.exp(x).sum(-1, keepdims=True)})


def test_gemm_takes_any_rank_from_opset_29(turnout):
    model = parse(
        """(float[2,3,4] a, float[3] v, float[3,5] b) => (float[2,4,5] y, float[5] z) {
        y = Gemm<transA=1>(a, b)  z = Gemm<transA=1>(v, b) }""",
        opset=29,
    )
    a, v, b = f32(range(24)).reshape(2, 3, 4), f32([1, -2, 3]), f32(range(15)).reshape(3, 5)
    assert_same(
        turnout.run(model, {"a": a, "v": v, "b": b}), {"y": a.swapaxes(1, 2) @ b, "z": v @ b}
    )


def test_negative_pad_reaches_into_the_other_padding(turnout):
    model = parse("""(float[2] x) => (float[?] y) <int64[2] pads = {-3, 4}, float fill = {7}> {
        y = Pad(x, pads, fill) }""")
    assert_same(turnout.run(model, {"x": f32([1, 2])}), {"y": f32([7, 7, 7])})


@pytest.mark.parametrize(
    ("pads", "expected"),
    [("-1, 2", [2, 3, 7, 7]), ("1, -2", [7, 1]), ("-1, -1", [2]), ("-3, 1", [7])],
)
def test_negative_pad_crops(turnout, pads, expected):
    model = parse(f"""(float[3] x) => (float[?] y) <int64[2] p = {{{pads}}}, float fill = {{7}}> {{
        y = Pad(x, p, fill) }}""")
    assert_same(turnout.run(model, {"x": f32([1, 2, 3])}), {"y": f32(expected)})


@pytest.mark.parametrize("operator", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
@pytest.mark.parametrize("target", [-1, -100])
def test_negative_loss_target_is_refused_unless_ignored(turnout, operator, target):
    def model(attributes):
        return parse(f"""(float[3,2] x, int64[3] t, float[2] w) => (float y) {{
            y = {operator}{attributes}(x, t, w) }}""")

    x = f32(np.log([[0.25, 0.75], [0.5, 0.5], [0.125, 0.875]]))
    inputs = {"x": x, "t": i64([1, target, 0]), "w": f32([2, 3])}
    assert f"the label {target} is negative" in turnout.refusal(model(""), inputs)
    assert_same(
        turnout.run(model(f"<ignore_index={target}>"), inputs),
        {"y": f32(-(3 * x[0, 1] + 2 * x[2, 0]) / 5)},
    )


@pytest.mark.parametrize("causal", [0, 1])
def test_attention_with_a_scale_of_zero_averages_the_values(turnout, causal):
    model = parse(
        f"""(float[1,2,4,8] x) => (float[1,2,4,8] y) {{
        y = Attention<scale=0.0, is_causal={causal}>(x, x, x) }}""",
        opset=23,
    )
    x = f32(np.arange(64).reshape(1, 2, 4, 8) % 7)
    seen = np.tri(4) if causal else np.ones((4, 4))
    assert_same(turnout.run(model, {"x": x}), {"y": f32(seen / seen.sum(1, keepdims=True) @ x)})
