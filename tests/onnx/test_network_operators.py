"""The operators of formats/onnx/networks, beyond the backend suite."""

import numpy as np
import onnx
import pytest
from network_cases import MS, NETWORK_FAMILIES, normal
from onnx_harness import assert_same, build, f32, run_onnx_runtime


def check_family(turnout, name, symbolic):
    """With symbolic sizes the weights are constants, as in a real model. Otherwise they are inputs,
    except those of 4 bits, which an array file cannot hold."""
    opset, arrays, axes, text = NETWORK_FAMILIES[name]
    inputs = {
        key: array
        for key, array in arrays.items()
        if key in axes or not (symbolic or array.dtype.name.endswith("int4"))
    }
    model = build(opset, inputs, axes if symbolic else {}, text)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, key)
        for key, array in arrays.items()
        if key not in inputs
    )
    assert_same(turnout.run(model, inputs), run_onnx_runtime(model, inputs))


@pytest.mark.parametrize("name", NETWORK_FAMILIES)
def test_family_with_symbolic_sizes(turnout, name):
    check_family(turnout, name, symbolic=True)


@pytest.mark.parametrize("name", NETWORK_FAMILIES)
def test_family_with_fixed_sizes(reference, name):
    check_family(reference, name, symbolic=False)


def test_dropout_in_training_keeps_its_share_and_scales_it(turnout):
    inputs = {"x": np.full(20_000, 3, np.float32), "training": np.array(True)}
    text = """
        y, kept = Dropout<seed=1>(x, 0.25, training)
        other, other_kept = Dropout<seed=2>(x, 0.25, training)"""
    model = build(18, inputs, {"x": "n"}, text)
    found = turnout.run(model, inputs)
    assert_same({"y": found["y"]}, {"y": f32(found["kept"] * 4)})
    # The tolerance is about four standard errors.
    shares = [found["kept"].mean(), (found["kept"] & found["other_kept"]).mean()]
    np.testing.assert_allclose(shares, [0.75, 0.75**2], atol=0.014)
    unchanged = turnout.run(model, inputs | {"training": np.array(False)})
    np.testing.assert_array_equal(unchanged["y"], inputs["x"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('Gelu<approximate="fast">(x)', "approximate is 'fast', expected one of 'none', 'tanh'"),
        ("Attention<q_num_heads=3, kv_num_heads=3>(x, x, x)", "4 does not divide into 3 parts"),
        ("Attention(x, x, x)", "attribute 'q_num_heads' is missing"),
        ("LSTM<hidden_size=2>(x, x, x)", "expected size 2 on axis 2 of R, found 4"),
        ('RNN<activations=["Step"]>(x, x, x)', "the activation 'Step' is not known"),
        ("QuantizeLinear(x, [1.0, 2.0])", "size 3 on axis 0 of the scale or zero point, found 2"),
        ("MatMulInteger(x, x)", "expected i8 or u8, found f32"),
        (f"{MS}BiasGelu(x, [1.0, 2.0])", "size 4 on axis 0 of the bias, found 2"),
        (f"{MS}MultiHeadAttention<num_heads=2>(x)", "rank 5"),
        (f"{MS}MatMulNBits<K=4, N=1, bits=3, block_size=16>(x, x, x)", "bits is 3"),
        (f'{MS}FusedConv<activation="Clip">(x, x)', "Clip lacks its parameter"),
        (f'{MS}QLinearSigmoid(x, 1.0, "", 1.0)', "expected i8 or u8, found f32"),
    ],
)
def test_bad_operands_are_refused(reference, line, message):
    inputs = {"x": normal(2, 3, 4)}
    assert message in reference.refusal(build(23, inputs, {"x": "n m _"}, line), inputs)
