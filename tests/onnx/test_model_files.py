"""The ways in which a model and its arrays can be stored."""

import struct

import numpy as np
import onnx
import pytest
from onnx_harness import assert_same, f32, parse

WEIGHTS = f32(range(6)).reshape(2, 3)
X = {"x": f32([1, -1, 2])}


def model_with(*initializers):
    model = parse("(float[3] x) => (float[2,3] y) { y = Mul(x, w) }")
    model.graph.initializer.extend(initializers)
    return model


def external_model(**entries):
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=[2, 3])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return model_with(tensor)


def test_external_data_at_an_unaligned_offset(turnout):
    (turnout.folder / "data").mkdir()
    (turnout.folder / "data" / "weights").write_bytes(b"abc" + WEIGHTS.tobytes() + b"rest")
    model = external_model(location="data/weights", offset=3, length=24)
    assert_same(turnout.run(model, X), {"y": WEIGHTS * X["x"]})


def test_model_and_data_behind_symbolic_links(reference):
    blobs, snapshot = reference.folder / "blobs", reference.folder / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    (blobs / "1").write_bytes(external_model(location="weights").SerializeToString())
    (blobs / "2").write_bytes(WEIGHTS.tobytes())
    (snapshot / "model.onnx").symlink_to("../blobs/1")
    (snapshot / "weights").symlink_to("../blobs/2")
    assert_same(reference.run(snapshot / "model.onnx", X), {"y": WEIGHTS * X["x"]})


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent"}, "absent"),
        ({"location": "weights", "offset": 4}, "truncated"),
        ({"location": "weights", "length": 20}, "needs 24 bytes"),
        ({"location": "weights", "offset": -1}, "not a number"),
        ({}, "no location"),
    ],
)
def test_bad_external_data(reference, entries, cause):
    (reference.folder / "weights").write_bytes(WEIGHTS.tobytes())
    message = reference.refusal(external_model(**entries), X)
    assert "'w'" in message
    assert cause in message


def test_external_data_stays_within_the_folder(reference):
    weights = reference.folder / "weights"
    weights.write_bytes(WEIGHTS.tobytes())
    for location in (weights, f"../{reference.folder.name}/weights"):
        assert "outside" in reference.refusal(external_model(location=location), X)


@pytest.mark.parametrize("location", ["file", "folder/weights", "../model/file"])
def test_external_data_does_not_leave_through_a_link(reference, location):
    folder, beside = reference.folder / "model", reference.folder / "model-2"
    folder.mkdir()
    beside.mkdir()
    (beside / "weights").write_bytes(WEIGHTS.tobytes())
    (folder / "file").symlink_to(beside / "weights")
    (folder / "folder").symlink_to(beside)
    (folder / "m.onnx").write_bytes(external_model(location=location).SerializeToString())
    assert "outside the model's folder" in reference.refusal(folder / "m.onnx", X)


def test_external_data_beside_a_link_to_the_model(reference):
    (reference.folder / "real").mkdir()
    (reference.folder / "real/m").write_bytes(external_model(location="w").SerializeToString())
    (reference.folder / "m.onnx").symlink_to("real/m")
    (reference.folder / "data").write_bytes(WEIGHTS.tobytes())
    (reference.folder / "w").symlink_to("data")
    (reference.folder / "again").symlink_to(".")
    assert_same(reference.run(reference.folder / "again/m.onnx", X), {"y": WEIGHTS * X["x"]})


@pytest.mark.parametrize("raw", [False, True], ids=["typed", "raw"])
def test_every_element_type(reference, raw):
    arrays = {
        name: np.array([0, 1, -3]).astype(name)
        for name in ["bool", "float16", "float32", "float64"]
        + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    }
    model = parse("() => () {}")
    for name, array in arrays.items():
        element_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        values = array.tobytes() if raw else array
        model.graph.initializer.append(
            onnx.helper.make_tensor(name, element_type, [3], values, raw)
        )
        model.graph.output.add(name=name)
    assert_same(reference.run(model, {}), arrays)


def test_numbers_that_are_not_packed(reference):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    header = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT).SerializeToString()
    packed_dims = field(1, bytes([2, 3]))
    floats = b"".join(struct.pack("<Bf", 4 << 3 | 5, value) for value in WEIGHTS.flat)
    # Protobuf merges a second graph field into the first.
    model = model_with().SerializeToString() + field(7, field(5, header + packed_dims + floats))
    assert_same(reference.run(model, X), {"y": WEIGHTS * X["x"]})


@pytest.mark.parametrize(
    ("element_type", "fields", "cause"),
    [
        ("FLOAT", {"int32_data": [1]}, "int32_data; expected float_data or raw_data"),
        ("INT32", {"float_data": [1]}, "float_data; expected int32_data or raw_data"),
        ("INT64", {"double_data": [1]}, "double_data; expected int64_data or raw_data"),
        ("COMPLEX128", {"int64_data": [1]}, "int64_data; expected double_data or raw_data"),
        ("INT4", {"uint64_data": [1]}, "uint64_data; expected int32_data or raw_data"),
        ("INT8", {"int32_data": [1], "raw_data": b"2"}, "int32_data and raw_data; expected one"),
    ],
)
def test_elements_in_the_wrong_field(reference, element_type, fields, cause):
    model = parse("() => (w) {}")
    number = onnx.TensorProto.DataType.Value(element_type)
    model.graph.initializer.add(name="w", data_type=number, dims=[1], **fields)
    assert f"tensor 'w' has its elements in {cause}" in reference.refusal(model, {})


def test_the_last_raw_data_counts(reference):
    path = reference.folder / "x.pb"
    again = onnx.TensorProto(raw_data=WEIGHTS.tobytes()).SerializeToString()
    path.write_bytes(onnx.numpy_helper.from_array(WEIGHTS + 1).SerializeToString() + again)
    model = parse("(float[2, 3] x) => (y) { y = Neg(x) }")
    assert_same(reference.run(model, {}, "--input", f"x={path}"), {"y": -WEIGHTS})


def test_the_highest_of_several_opsets_counts(reference):
    # Before opset 13, Softmax flattens all axes but the first.
    model = parse("(float[1,2,4] x) => (y) { y = Softmax(x) }", opset=13)
    model.opset_import.add(domain="ai.onnx", version=11)
    x = np.zeros((1, 2, 4), np.float32)
    assert_same(reference.run(model, {"x": x}), {"y": x + 0.25})


def test_a_model_from_before_opsets(reference):
    model = parse("(float[2,3] x) => (y) { y = Transpose(x) }")
    model.ClearField("opset_import")
    assert "names no opset" in reference.refusal(model, {"x": WEIGHTS})
    model.ir_version = 2
    assert_same(reference.run(model, {"x": WEIGHTS}), {"y": WEIGHTS.T})


@pytest.mark.parametrize(
    ("domain", "operator", "newest"),
    [("", "Neg", 29), ("ai.onnx.ml", "Binarizer", 5), ("com.microsoft", "Gelu", 1)],
)
@pytest.mark.parametrize("in_function", [False, True])
def test_an_opset_that_is_not_known(reference, domain, operator, newest, in_function):
    def model_for(opset):
        node = onnx.helper.make_node(operator, ["x"], ["y"], domain=domain)
        model = parse("(float[3] x) => (y) { y = local.Own(x) }")
        model.ClearField("opset_import")
        model.opset_import.add(domain="local", version=7)
        if in_function:
            owner = model.functions.add(domain="local", name="Own", input=["x"], output=["y"])
            owner.node.append(node)
        else:
            owner = model
            model.graph.node[0].CopyFrom(node)
        owner.opset_import.add(domain=domain, version=opset)
        # No node is of this domain.
        owner.opset_import.add(domain="ai.onnx.preview", version=9)
        return model

    assert reference.attempt(model_for(newest), X).stderr == ""
    message = f"opset {newest + 1} is not known; the newest is {newest}"
    assert message in reference.refusal(model_for(newest + 1), X)


def test_ambiguous_attributes_and_functions(reference):
    def leaky():
        return parse("(float[3] x) => (y) { y = LeakyRelu<alpha = 2.0>(x) }")

    model = leaky()
    model.graph.node[0].attribute.add(name="alpha", type="FLOAT", f=3)
    assert "node 'y' has attribute 'alpha' twice" in reference.refusal(model, X)
    model = leaky()
    model.graph.node[0].attribute[0].CopyFrom(onnx.AttributeProto(name="alpha", type="FLOAT", i=2))
    assert "'alpha' declares type 1, but holds a value of type 2" in reference.refusal(model, X)
    model = leaky()
    for _ in range(2):
        model.functions.add(domain="local", name="Same")
    assert "function 'Same' is defined twice" in reference.refusal(model, X)


def test_initializer_listed_as_an_input_is_a_constant(reference):
    model = model_with(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    model.ir_version = 3
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [2, 3]))
    assert_same(reference.run(model, X), {"y": WEIGHTS * X["x"]})


def test_long_chain_in_reverse_order(reference):
    length = 50001
    model = parse(f"(float[3] v0) => (float[3] v{length}) {{}}")
    for i in reversed(range(length)):
        model.graph.node.add(op_type="Neg", input=[f"v{i}"], output=[f"v{i + 1}"])
    assert_same(reference.run(model, {"v0": X["x"]}), {f"v{length}": -X["x"]})


def test_arrays_as_numpy_writes_them(reference):
    model = parse("(float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Add(a, b) }")
    path = reference.folder / "compressed.npz"
    np.savez_compressed(path, a=np.asfortranarray(WEIGHTS), b=WEIGHTS.astype(">f4"))
    assert_same(reference.run(model, path), {"y": WEIGHTS * 2})


def test_dim_bounds_a_size(reference):
    model = parse("(float[n] x) => (float[n] y) { y = Neg(x) }")
    for bounds in ("n=3", "n=1..4"):
        assert_same(reference.run(model, X, "--dim", bounds), {"y": -X["x"]})
    assert "f32[2]" in reference.refusal(model, X, "--dim", "n=2")
    assert "4..8" in reference.refusal(model, X, "--dim", "n=4..8")
    assert "no size 'm'; its sizes are [n]" in reference.refusal(model, X, "--dim", "m=3")


def test_an_input_in_a_tensor_proto(reference):
    path = reference.folder / "x.pb"
    onnx.save_tensor(onnx.numpy_helper.from_array(WEIGHTS), path)
    model = parse("(float[2, 3] x) => (y) { y = Neg(x) }")
    assert_same(reference.run(model, {}, "--input", f"x={path}"), {"y": -WEIGHTS})
    path.write_bytes(path.read_bytes()[:-3])
    assert "truncated" in reference.refusal(model, {}, "--input", f"x={path}")


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializer(reference, indices):
    model = parse("(float[3] x) => (y) { y = Add(x, w) }")
    parts = [onnx.numpy_helper.from_array(a, "w") for a in (f32([7, 9]), np.array(indices))]
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert_same(reference.run(model, X), {"y": X["x"] + f32([[0, 7, 0], [0, 0, 9]])})


def test_newer_ir_version_wrong_hints_and_any_names(turnout):
    model = parse("(float[3] x) => (float[7, 9] y) { y = Neg(x) }")
    model.ir_version = 1000
    name = 'a/b:0 "{}" \u00e9\\'
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "past + 1 {0}"
    assert_same(turnout.run(model, X), {name: -X["x"]})


def test_weights_beyond_two_gigabytes(reference):
    rows = 2**19 + 1
    with (reference.folder / "table.bin").open("wb") as file:  # sparse, so it takes no room
        file.seek((rows - 1) * 4096)
        file.write(np.arange(1024, dtype=np.float32).tobytes())
    table = onnx.TensorProto(name="w", data_type=1, dims=[rows, 1024], data_location=1)
    table.external_data.add(key="location", value="table.bin")
    model = parse("(int64[2] i) => (y) { y = Gather(w, i) }")
    model.graph.initializer.append(table)
    reference.device_flags = ("--device", "cpu")
    found = reference.run(model, {"i": np.array([rows - 1, 3])})
    assert_same(found, {"y": f32([np.arange(1024), np.zeros(1024)])})
