"""Bad input gives exit status 1 and one line that names the cause."""

import dataclasses

import numpy as np
import pytest
from onnx_harness import f32, i64, parse

NEGATE = parse("(float[n,2] x) => (float[n,2] y) { y = Neg(x) }")
X = {"x": f32([[1, 2]])}


def test_missing_model(reference):
    assert "absent.onnx" in reference.refusal(reference.folder / "absent.onnx", X)


@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", bytes(range(255, 0, -1))])
def test_file_that_is_no_model(reference, content):
    assert "model.onnx" in reference.refusal(content, X)


def test_truncated_model(reference):
    whole = NEGATE.SerializeToString()
    for length in (2, 9, len(whole) // 2, len(whole) - 6, len(whole) - 1):
        message = reference.refusal(whole[:length], X)
        assert "model.onnx" in message
        assert "truncated" in message


def test_cycle_is_named(reference):
    model = parse("(float[1,2] x) => (float[1,2] y) { y = Neg(a)  a = Add(x, b)  b = Abs(a) }")
    assert "cycle through node 'a' (Add)" in reference.refusal(model, X)


def test_unsupported_operators_are_listed_at_once(reference):
    model = parse("""(float[1,2] x) => (float[1,2] y) {
        a = Odd(x)  b = Odd(a)  c = Odd(b)  d = Odd(c)  e = Odd(d)
        f = com.example.Relu(e)  y = StringNormalizer(f) }""")
    model.opset_import.add(domain="com.example", version=3)
    model.graph.node[-1].name = "head/\nlast"
    message = reference.refusal(model, X)
    assert "Odd (ai.onnx opset 18) at 'a', 'b', 'c', 2 more" in message
    assert "Relu (com.example opset 3) at 'f'" in message
    assert "StringNormalizer (ai.onnx opset 18) at 'head/?last'" in message


def test_opset_too_old(reference):
    model = parse("(float[1,2] x) => (float[1,2] y) { y = Add(x, x) }", opset=6)
    assert "opset is 7" in reference.refusal(model, X)
    unchanged = parse("(float[1,2] x) => (float[2,1] y) { y = Transpose(x) }", opset=6)
    assert reference.run(unchanged, X)["y"].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("y = Add(x)", "input 1 is missing"),
        ("y = Neg(x, x)", "input 1 ('x') is not expected"),
        ("y = Neg(nowhere)", "defines 'nowhere'"),
        ("y = Relu<slope=2>(x)", "attribute 'slope' is not supported"),
        ("y = Concat(x, x)", "attribute 'axis' is missing"),
        ("y = Softmax<axis=1.5>(x)", "must be an integer"),
        ("y = Softmax<axis=3>(x)", "axis 3 is out of range"),
        ("y = Transpose<perm=[0, 1]>(x)", "needs 3 entries"),
        ("y = Cast<to=8>(x)", "element type 8"),
        ("y = Mod(x, x)", "floats need fmod = 1"),
        ('y = BitShift<direction="UP">(x, x)', "not LEFT or RIGHT"),
        ('y = Gelu<approximate="fast">(x)', "'fast'"),
        ("y = Reshape(x, twice)", "only one size may be negative"),
        ("y = Slice(x, zero, zero, zero, zero)", "a step is 0"),
        ("y = Pad(x, twice)", "expected 6 pads"),
        ("y = Gemm(x, x)", "expected a matrix"),
        ("y = Conv<group=0>(x, x)", "group is 0"),
        ("y = Conv<strides=[1, 1]>(x, x)", "'strides' needs 1 entries"),
        ("y = MaxPool<kernel_shape=[5]>(x)", "does not fit"),
        ("values, y = AveragePool<kernel_shape=[2]>(x)", "output 1 ('y') is not supported"),
        ("y = BatchNormalization<training_mode=1>(x, x, x, x, x)", "element counts differ"),
    ],
)
def test_bad_node_is_named(reference, node, cause):
    model = parse(f"""(float[1,2,4] x) => (float y)
        <int64[2] twice = {{-1, -1}}, int64[1] zero = {{0}}> {{ {node} }}""")
    model.graph.node[0].name = "culprit"
    message = reference.refusal(model, {"x": np.zeros((1, 2, 4), np.float32)})
    assert f"node 'culprit' ({model.graph.node[0].op_type})" in message
    assert cause in message


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "missing input 'x'"),
        ({"x": f32([[1, 2, 3]])}, "found f32[1, 3]"),
        ({"x": f32([1, 2])}, "found f32[2]"),
        ({"x": np.zeros((1, 2), np.int64)}, "found i64[1, 2]"),
    ],
    ids=["missing", "shape", "rank", "type"],
)
def test_wrong_inputs(turnout, inputs, cause):
    message = turnout.refusal(NEGATE, inputs)
    assert "'x'" in message
    assert cause in message


def test_sizes_that_disagree_at_run_time(turnout):
    model = parse("(float[n] a, float[m] b) => (float[?] y) { y = Add(a, b) }")
    assert "broadcast" in turnout.refusal(model, {"a": f32([1, 2]), "b": f32([1, 2, 3])})


@pytest.mark.parametrize("index", [3, -4, 2**32])
def test_index_out_of_range(turnout, index):
    model = parse("(float[3] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }")
    assert "out of range" in turnout.refusal(model, {"x": f32([1, 2, 3]), "i": i64([0, index])})


def test_truncated_inputs(reference):
    path = reference.folder / "cut.npz"
    np.savez(path, **X)
    path.write_bytes(path.read_bytes()[:-30])
    assert "cut.npz" in reference.refusal(NEGATE, path)


def test_absent_device(reference):
    absent = dataclasses.replace(reference, device_flags=("--device", "cuda:99"))
    assert "cuda" in absent.refusal(NEGATE, X)


@pytest.mark.parametrize("arguments", [["run"], ["run", "model.onnx", "--no-such-flag"]])
def test_wrong_usage(reference, arguments):
    assert reference.command(*arguments).returncode == 2
