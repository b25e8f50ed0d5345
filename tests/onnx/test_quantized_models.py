"""Quantized layers as exporters write them, on each kind of processor that this one can stand for.

Each model is one layer, so that a code which lies half way between two spoils nothing after it.
"""

import json

import numpy as np
import onnx
import pytest
from onnx_harness import Turnout, run_onnx_runtime

RANDOM = np.random.default_rng(0)
SETTINGS = [
    ("cpu", np.uint8, 0),
    ("cpu", np.int8, -7),
    ("cpu:x86-64-v3", np.uint8, 131),
    ("cpu:x86-64-v3+avxvnni", np.uint8, 131),
]


class Model:
    def __init__(self, dtype, zero):
        self.dtype, self.zero = dtype, zero
        self.nodes, self.constants, self.inputs = [], [], {}

    def constant(self, array):
        self.constants.append(onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *operands, **attributes):
        names = [x if isinstance(x, str) else self.constant(np.asarray(x)) for x in operands]
        output = f"v{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def codes(self, dtype, shape):
        limits = np.iinfo(dtype)
        return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def input(self, *shape, scale=0.05):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.codes(self.dtype, shape)
        return self.node("DequantizeLinear", name, np.float32(scale), self.dtype(self.zero))

    def weights(self, *shape, axis=0, dtype=np.int8, symmetric=True):
        count = shape[axis]
        scale = RANDOM.uniform(0.001, 0.003, count).astype(np.float32)
        zero = np.zeros(count, dtype) if symmetric else self.codes(dtype, count)
        return self.node("DequantizeLinear", self.codes(dtype, shape), scale, zero, axis=axis)

    def quantized(self, x, scale):
        return self.node("QuantizeLinear", x, np.float32(scale), self.dtype(self.zero))

    def rounded(self, x, scale):
        codes = self.quantized(x, scale)
        return self.node("DequantizeLinear", codes, np.float32(scale), self.dtype(self.zero))

    def finish(self, output):
        inputs = [
            onnx.helper.make_tensor_value_info(
                name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
            )
            for name, x in self.inputs.items()
        ]
        outputs = [onnx.ValueInfoProto(name=output)]
        graph = onnx.helper.make_graph(self.nodes, "g", inputs, outputs, self.constants)
        opsets = [onnx.helper.make_opsetid("", 18)]
        return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)


def bias(count):
    return RANDOM.normal(size=count).astype(np.float32)


def padded_convolution(m):
    y = m.node("Conv", m.input(2, 6, 9, 11), m.weights(20, 6, 3, 3), bias(20), pads=[1, 2, 0, 1])
    return m.quantized(y, 0.13)


def first_layer(m):
    weights = m.weights(16, 3, 7, 7)
    y = m.node("Conv", m.input(1, 3, 30, 37), weights, pads=[3] * 4, strides=[2, 2])
    return m.quantized(m.node("Clip", y, np.float32(-1.5), np.float32(6)), 0.07)


def groups_with_zero_points(m):
    weights = m.weights(12, 5, 3, 3, dtype=np.uint8, symmetric=False)
    y = m.node("Conv", m.input(1, 15, 7, 7), weights, pads=[1] * 4, group=3)
    return m.quantized(m.node("Relu", y), 0.2)


def depthwise(m):
    y = m.node("Conv", m.input(1, 24, 9, 20), m.weights(24, 1, 5, 5), pads=[2] * 4, group=24)
    return m.quantized(y, 0.06)


def three_filters_for_each_channel(m):
    weights = m.weights(33, 1, 3, 3, dtype=np.uint8, symmetric=False)
    y = m.node("Conv", m.input(1, 11, 9, 20), weights, pads=[1] * 4, strides=[2, 1], group=11)
    return m.quantized(y, 0.06)


def dense(m):
    y = m.node("Gemm", m.input(7, 301), m.weights(40, 301), bias(40), transB=1)
    return m.quantized(y, 0.3)


def dense_with_zero_points(m):
    weights = m.weights(64, 33, axis=1, symmetric=False)
    return m.quantized(m.node("MatMul", m.input(2, 5, 64), weights), 0.3)


def residual(m):
    y = m.rounded(m.node("Conv", m.input(1, 8, 6, 6), m.weights(32, 8, 1, 1)), 0.037)
    return m.quantized(m.node("Add", y, m.input(1, 32, 6, 6, scale=0.031)), 0.083)


def pooled_activation(m):
    x = m.input(1, 16, 12, 12)
    gated = m.rounded(m.node("Mul", x, m.rounded(m.node("Sigmoid", x), 1 / 127)), 0.041)
    pooled = m.node("MaxPool", gated, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    return m.quantized(m.node("Conv", m.rounded(pooled, 0.041), m.weights(16, 16, 1, 1)), 0.05)


def embedding(m):
    table = m.node(
        "DequantizeLinear", m.codes(m.dtype, (50, 32)), np.float32(0.02), m.dtype(m.zero)
    )
    m.inputs["ids"] = np.array([3, 49, 0, -1])
    rows = m.rounded(m.node("Gather", table, "ids"), 0.02)
    return m.quantized(m.node("MatMul", rows, m.weights(32, 24, axis=1)), 0.04)


LAYERS = [
    padded_convolution,
    first_layer,
    groups_with_zero_points,
    depthwise,
    three_filters_for_each_channel,
    dense,
    dense_with_zero_points,
    residual,
    pooled_activation,
    embedding,
]


@pytest.fixture
def processor(reference):
    return Turnout(reference.folder, reference.cache, ("--device", "cpu"))


def products(turnout, *flags):
    result = turnout.command("explain", turnout.folder / "model.onnx", "--json", *flags)
    assert result.returncode == 0, result.stderr
    kernels = {node.get("kernel", "") for node in json.loads(result.stdout)["nodes"]}
    return {name for name in kernels if "conv" in name or "matmul" in name}


@pytest.mark.parametrize(("device", "dtype", "zero"), SETTINGS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_runs_in_integers(processor, layer, device, dtype, zero):
    processor.device_flags = ("--device", device)
    model = Model(dtype, zero)
    proto = model.finish(layer(model))
    (expected,) = run_onnx_runtime(proto, model.inputs).values()
    result = processor.attempt(proto, model.inputs)
    if "this processor is" in result.stderr:
        pytest.skip(result.stderr.strip())
    assert result.returncode == 0, result.stderr
    (found,) = dict(np.load(processor.folder / "outputs.npz")).values()
    assert len(np.unique(expected)) > 20
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    differences = np.abs(found.astype(int) - expected)
    assert differences.max() <= 1
    assert differences.sum() <= 1 + expected.size // 1000
    kernels = products(processor, *processor.device_flags)
    assert kernels
    assert all(name.endswith(("_i8", "_u8", "depthwise_conv")) for name in kernels), kernels


def test_ties_go_to_the_even_number_before_the_zero_point(processor):
    model = Model(np.uint8, 3)
    ones = model.node("DequantizeLinear", np.eye(16, dtype=np.int8), np.float32(1))
    proto = model.finish(
        model.quantized(model.node("MatMul", model.input(16, 16, scale=1), ones), 2)
    )
    (found,) = processor.run(proto, model.inputs).values()
    np.testing.assert_array_equal(found, np.round((model.inputs["x0"] - 3.0) / 2) + 3)


def test_sums_that_could_overflow_stay_in_floats(processor):
    depth = 70_000
    model = Model(np.uint8, 0)
    weights = model.node("DequantizeLinear", np.full((depth, 2), -128, np.int8), np.float32(1))
    proto = model.finish(model.node("MatMul", model.input(1, depth, scale=1), weights))
    (found,) = processor.run(proto, {"x0": np.full((1, depth), 255, np.uint8)}).values()
    np.testing.assert_allclose(found, 255.0 * -128 * depth, rtol=1e-5)


def test_a_scale_along_the_depth_stays_in_floats(processor):
    model = Model(np.uint8, 9)
    proto = model.finish(model.node("MatMul", model.input(5, 32), model.weights(32, 32, axis=0)))
    (expected,) = run_onnx_runtime(proto, model.inputs).values()
    (found,) = processor.run(proto, model.inputs).values()
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("layer", [padded_convolution, depthwise, embedding])
def test_every_device_runs_a_quantized_layer(turnout, layer):
    model = Model(np.int8, 5)
    proto = model.finish(layer(model))
    (expected,) = run_onnx_runtime(proto, model.inputs).values()
    (found,) = turnout.run(proto, model.inputs).values()
    assert np.abs(found.astype(int) - expected).max() <= 1
