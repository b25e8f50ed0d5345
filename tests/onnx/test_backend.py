"""`turnout.onnx_backend`, and models that compile again for other inputs."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_harness import ROOT, f32, i32, i64, parse

import turnout as tn
from turnout import onnx_backend

X = f32([[1, 2, 3], [4, 5, 6]])


def test_the_suite_fails_only_where_it_is_known_to(device_names):
    devices = ["--device=cpu"]
    if any(name.startswith("vulkan") for name in device_names):
        devices.append("--device=vulkan/9")
    command = [sys.executable, "-m", "tools.onnx_suite", *devices]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    if len(devices) == 1:
        pytest.skip("the CPU passed, but there is no Vulkan device")


def test_the_interface():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:99")
    node = onnx.helper.make_node("Sub", ["a", "b"], ["c"])
    np.testing.assert_array_equal(onnx_backend.run_node(node, [X, X[0]])["c"], X - X[0])
    model = parse("(float[n, 3] x) => (float[n, 3] y) { y = Neg(x) }")
    for inputs in (X, [X], {"x": X}):
        np.testing.assert_array_equal(onnx_backend.run_model(model, inputs)[0], -X)


def load(folder, text, **options):
    onnx.save(parse(text), folder / "model.onnx")
    return tn.load(folder / "model.onnx", "cpu", **options)


def test_axes_that_are_an_input_compile_once_for_each_value(tmp_path):
    text = "(float[n, 3] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    model = load(tmp_path, text)
    assert [port.name for port in model.inputs] == ["x", "axes"]
    for axis, runs in ((0, 1), (1, 1), (0, 2), (0, 3)):
        np.testing.assert_array_equal(model.run({"x": X, "axes": i64([axis])})["y"], X.sum(axis))
        assert model.telemetry()["runs"] == runs
    np.testing.assert_array_equal(model.submit({"x": X, "axes": i64([1])}).result()["y"], [6, 15])
    assert load(tmp_path, text, examples={"x": X, "axes": i64([1])}).outputs[0].shape == ("n",)


def test_a_name_may_stand_for_two_sizes(tmp_path):
    model = load(tmp_path, "(float[n] a, float[n] b) => (float[n] y) { y = Concat<axis=0>(a, b) }")
    for b in (X[1], X[1, :2], X[1, :1], X[1]):
        np.testing.assert_array_equal(model.run({"a": X[0], "b": b})["y"], [*X[0], *b])


def test_an_input_may_replace_an_initializer_or_lack_a_rank(tmp_path):
    model = parse("(float[3] x, float[3] w) => (y) { y = Mul(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(X[0], "w"))
    model.graph.input[0].type.tensor_type.ClearField("shape")
    prepared = onnx_backend.prepare(model)
    np.testing.assert_array_equal(prepared.run([X])[0], X * X[0])
    np.testing.assert_array_equal(prepared.run({"x": X[1], "w": X[1]})[0], X[1] * X[1])


def test_inputs_of_another_width_are_converted_unless_an_integer_would_change(tmp_path, capfd):
    model = load(
        tmp_path, "(float[1] real, int32[1] whole) => (y, z) { y = Neg(real) z = Neg(whole) }"
    )
    outputs = model.run({"real": np.array([0.1]), "whole": i64([-(2**31) + 1])})
    np.testing.assert_array_equal(outputs["y"], f32([-0.1]), strict=True)
    np.testing.assert_array_equal(outputs["z"], i32([2**31 - 1]), strict=True)
    assert 'input "real" is converted from f64 to f32' in capfd.readouterr().err
    for wrong in (i64([2**31]), np.array([2**64 - 1], np.uint64)):
        with pytest.raises(Exception, match=f"the element {wrong[0]}, which does not fit"):
            model.run({"real": f32([0]), "whole": wrong})
    with pytest.raises(Exception, match=r"expected i32\[1\], found f32"):
        model.run({"real": f32([0]), "whole": f32([1])})


def test_a_model_with_sizes_from_data_serves_ever_new_ones(tmp_path):
    model = load(
        tmp_path,
        """(float x) => (y) <int64 zero = {0}, int64 one = {1}> {
            root = Sqrt(x)  count = Cast<to=7>(root)  y = Range(zero, count, one) }""",
    )
    counts = [*range(0, 3000, 97), 5, 5, 0, 97]
    for count in counts:
        np.testing.assert_array_equal(model.run({"x": f32(count**2 + 0.5)})["y"], np.arange(count))
    assert model.telemetry()["runs"] == len(counts)
