"""The operators of formats/onnx/arrays, beyond the backend suite."""

import numpy as np
import onnx
import pytest
from array_cases import ARRAY_FAMILIES, NEWER_FAMILIES, normal
from onnx.reference import ReferenceEvaluator
from onnx_harness import assert_same, build, f32, i64, parse, run_onnx_runtime

ALL_FAMILIES = ARRAY_FAMILIES | NEWER_FAMILIES


def check_family(turnout, name, symbolic):
    opset, inputs, axes, text = ALL_FAMILIES[name]
    if opset > onnx.defs.onnx_opset_version():
        pytest.skip(f"the installed onnx has no reference for opset {opset}")
    model = build(opset, inputs, axes if symbolic else {}, text)
    if name in NEWER_FAMILIES:
        evaluator = ReferenceEvaluator(model)
        expected = dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
    else:
        expected = run_onnx_runtime(model, inputs)
    assert_same(turnout.run(model, inputs), expected)


@pytest.mark.parametrize("name", ALL_FAMILIES)
def test_family_with_symbolic_sizes(turnout, name):
    check_family(turnout, name, symbolic=True)


@pytest.mark.parametrize("name", ALL_FAMILIES)
def test_family_with_fixed_sizes(reference, name):
    check_family(reference, name, symbolic=False)


def test_constant_weights_of_a_transposed_convolution(turnout):
    inputs = {"x": normal(1, 6, 9)}
    model = build(18, inputs, {"x": "_ _ t"}, "ConvTranspose<strides=[4], dilations=[3]>(x, w)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(6, 5, 7), "w"))
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


def test_one_channel_that_is_a_symbol(turnout):
    inputs = {"x": normal(2, 1, 5)}
    model = build(18, inputs, {"x": "n c t"}, "Conv(x, w, [1.5])")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(1, 1, 2), "w"))
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


def test_a_last_size_that_decides_the_structure_comes_from_the_inputs(reference):
    inputs = {"x": normal(3, 4, 2), "at": i64([[2, 0], [1, 3]])}
    text = "rows = GatherND(x, at)\nless = Neg(rows)\nScatterND(x, at, less)\nDFT(x)"
    model = build(18, inputs, {"x": "n t parts", "at": "m k"}, text)
    assert_same(reference.run(model, inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize(
    ("length", "axes"), [(400, "_ _ _"), (263, "_ _ _"), (1, "_ t _"), (1000, "_ t _")]
)
def test_long_transforms(reference, length, axes):
    x = normal(2, length, 2) / np.float32(length**0.5)
    found = reference.run(build(17, {"x": x}, {"x": axes}, "y = DFT(x)"), {"x": x})
    spectrum = np.fft.fft(x.astype(np.float64) @ [1, 1j])
    assert_same(found, {"y": f32(np.stack([spectrum.real, spectrum.imag], -1))})


def test_nan_sorts_last_and_the_zeros_are_equal(turnout):
    inputs = {"x": f32([0, np.nan, -np.inf, -0.0, np.inf, -np.nan, 0, -1])}
    text = "values, places = TopK(x, [8])\nkinds, firsts, inverse, counts = Unique(x)"
    found = turnout.run(build(18, inputs, {}, text), inputs)
    assert found["places"].tolist() == [1, 5, 4, 0, 3, 6, 7, 2]
    assert found["firsts"].tolist() == [2, 7, 0, 4, 1]
    assert found["counts"].tolist() == [1, 1, 3, 1, 2]


def test_empty_inputs(turnout):
    inputs = {"x": f32([]), "square": np.zeros((0, 0), np.float32)}
    text = "a = NonZero(x)\nb = Unique(x)\nc = CumSum(x, 0)\nd = Det(square)"
    found = turnout.run(build(18, inputs, {"x": "n", "square": "n n"}, text), inputs)
    assert_same(found, {"a": i64([[]]), "b": f32([]), "c": f32([]), "d": f32(1)})


def test_random_numbers_follow_their_distributions(turnout):
    count = 20_000
    inputs = {"x": np.full(count, 0.3, np.float32), "logits": np.log(f32([[1, 3, 4]]))}
    text = f"""
        uniform = RandomUniformLike<low=2.0, high=6.0, seed=1.0>(x)
        other = RandomUniform<shape=[{count}], low=2.0, high=6.0, seed=2.0>()
        half = RandomUniformLike<dtype=10, seed=3.0>(x)
        bell = RandomNormalLike<mean=1.0, scale=2.0, seed=4.0>(x)
        same = RandomNormal<shape=[{count}], mean=1.0, scale=2.0, seed=4.0>()
        coins = Bernoulli<dtype=9, seed=5.0>(x)
        classes = Multinomial<sample_size={count}, seed=6.0>(logits)"""
    found = turnout.run(build(18, inputs, {"x": "n"}, text), inputs)
    uniform, bell = found["uniform"], found["bell"]
    assert uniform.min() >= 2
    assert uniform.max() <= 6
    assert found["half"].dtype == np.float16
    assert found["half"].max() < 1
    np.testing.assert_allclose(found["same"], bell, atol=1e-5)
    # Each tolerance is about four standard errors.
    np.testing.assert_allclose([uniform.mean(), uniform.std()], [4, 4 / 12**0.5], atol=0.035)
    np.testing.assert_allclose([bell.mean(), bell.std()], [1, 2], atol=0.06)
    assert abs(np.corrcoef(uniform, found["other"])[0, 1]) < 0.03
    shares = [np.mean(abs(bell - 1) < 2), found["coins"].mean()]
    shares += list(np.bincount(found["classes"][0]) / count)
    np.testing.assert_allclose(shares, [0.6827, 0.3, 0.125, 0.375, 0.5], atol=0.015)


def test_operators_of_the_machine_learning_domain(reference):
    model = parse("""(float[n, m] x, int64[k] at) => (y, z) {
        y = ai.onnx.ml.ArrayFeatureExtractor(x, at)
        z = ai.onnx.ml.Binarizer<threshold=0.5>(x) }""")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    inputs = {"x": normal(3, 4), "at": i64([3, 0])}
    assert_same(reference.run(model, inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('Resize<mode="area">(x, "", [1.0, 2.0])', "mode is 'area', expected one of"),
        ('Resize(x, "", [1.0, -2.0])', "a scale of -2 is out of range"),
        ('Resize(x, "", [1.0, 2.0], [2, 6])', "either scales or sizes"),
        ("a, b = TopK(x, [4])", "k is 4, but the axis has size 3"),
        ("ScatterND(x, [0], x)", "expected the updates of shape"),
        ("ScatterND(x, [2, 0], 1.0)", "out of range"),
        ("Det(x)", "2 by 3, not square"),
        ('Einsum<equation="ij,ij,k">(x, x)', "expected 3 operands"),
        ("ReverseSequence(x, [1, 3, 1])", "out of range"),
        ("ReverseSequence(x, [1, -1, 1])", "out of range"),
        ("Pad(x, [0, -2, 0, -2])", "the pads leave a size of -1"),
        ("DFT<axis=0>(x)", "the last size must be 1 or 2"),
    ],
)
def test_bad_operands_are_refused(reference, line, message):
    inputs = {"x": normal(2, 3)}
    assert message in reference.refusal(build(18, inputs, {"x": "n m"}, line), inputs)
