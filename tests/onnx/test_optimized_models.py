"""Models as ONNX Runtime's optimizer saves them."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_harness import assert_same, build, run_onnx_runtime

LEVELS = onnxruntime.GraphOptimizationLevel
RANDOM = np.random.default_rng(0)
OF_BOTH = ["Relu", "Sigmoid", "Tanh", "LeakyRelu<alpha=0.3>", "HardSigmoid<beta=0.4>"]
OF_GEMM = ["Elu<alpha=0.7>", "Selu<alpha=1.5, gamma=1.2>", "Selu", "Softplus", "Softsign"]


def optimized(model, folder, level, keep):
    """Its other values stop being outputs, which the optimizer could not fuse away."""
    outputs = [output for output in model.graph.output if output.name.startswith(keep)]
    del model.graph.output[:]
    model.graph.output.extend(outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "optimized.onnx")


def with_weights(model, **weights):
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, weights.values(), weights))
    return model


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    ("operator", "shape", "activations"),
    [("Gemm", (4, 4), [*OF_BOTH, *OF_GEMM, "ThresholdedRelu"]), ("Conv", (2, 2, 3, 3), OF_BOTH)],
)
def test_a_layer_fused_with_each_activation(reference, tmp_path, operator, shape, activations):
    inputs = {"x": normal(*shape)}
    lines = [f"t{i} = {operator}(x, w{i})\ny{i} = {f}(t{i})" for i, f in enumerate(activations)]
    weights = {f"w{i}": normal(*shape) for i in range(len(activations))}
    model = with_weights(build(18, inputs, {}, "\n".join(lines)), **weights)
    fused = optimized(model, tmp_path, LEVELS.ORT_ENABLE_EXTENDED, "y")
    assert {node.op_type for node in fused.graph.node} == {f"Fused{operator}"}
    assert_same(reference.run(fused, inputs), run_onnx_runtime(model, inputs))


def test_quantized_layers_with_their_channels_last(turnout, tmp_path):
    inputs = {"x": RANDOM.integers(0, 256, (2, 3, 9, 8), np.uint8)}
    text = """
        a = QLinearConv<pads=[1, 0, 1, 1]>(x, 0.02, zero, w, 0.01, none, 0.0371, zero, bias)
        y = MaxPool<kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 0, 1]>(a)"""
    model = with_weights(
        build(18, inputs, {"x": "n _ _ _"}, text),
        w=RANDOM.integers(-60, 60, (5, 3, 3, 2), np.int8),
        bias=RANDOM.integers(-999, 999, 5, np.int32),
        zero=np.array(120, np.uint8),
        none=np.array(0, np.int8),
    )
    saved = optimized(model, tmp_path, LEVELS.ORT_ENABLE_ALL, "y")
    assert {node.op_type for node in saved.graph.node if node.domain} == {
        "QLinearConv",
        "NhwcMaxPool",
    }
    assert_same(turnout.run(saved, inputs), run_onnx_runtime(model, inputs))


def test_the_copies_of_a_model_saved_for_a_gpu_do_nothing(reference):
    inputs = {"x": normal(3)}
    found = reference.run(
        build(18, inputs, {}, "a = MemcpyFromHost(x)\nb = MemcpyToHost(a)"), inputs
    )
    assert_same(found, {"a": inputs["x"], "b": inputs["x"]})


def test_a_layout_for_one_cpu_is_refused_with_the_way_out(reference):
    inputs = {"x": normal(1, 8, 2, 2)}
    model = build(18, inputs, {}, "com.microsoft.nchwc.ReorderInput(x)")
    assert "save it at ORT_ENABLE_EXTENDED" in reference.refusal(model, inputs)
