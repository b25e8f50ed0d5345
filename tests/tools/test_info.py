"""`turnout info`, on each kind of file."""

import json

import gguf
import numpy as np
import onnx
import pytest
from test_command_line import MODEL, SAMPLES, TURNOUT, call

ODD = """<ir_version: 10, opset_import: ["": 20, "mine": 2], producer_name: "hand",
        metadata_props: ["licence": "none\x1b[31m"]>
    odd (string[n, ?] text, seq(float[2]) rows, bool flag, float[2] bias) => (float[] y)
        <float[2] bias = {1, 2}> {
        a = mine.Tokenize(text)
        y = If(flag) <then_branch = t () => (float[2] z) { z = Relu(bias) },
                      else_branch = e () => (float[2] z) { z = Relu(a) }> }"""


def info(path):
    return json.loads(call(TURNOUT, "info", path, "--json"))


def test_a_model_agrees_with_the_onnx_package():
    model, found = onnx.load(MODEL), info(MODEL)
    kinds = [node.op_type for node in model.graph.node]
    assert found["operators"] == {kind: kinds.count(kind) for kind in kinds}
    assert found["opsets"] == {"ai.onnx": model.opset_import[0].version}
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    assert [(each["name"], each["shape"], each["bytes"]) for each in found["weights"]] == [
        (name, list(array.shape), array.nbytes) for name, array in arrays.items()
    ]
    short, long = (call(TURNOUT, "info", MODEL, *flags) for flags in ((), ("--all",)))
    assert f"{sum(array.size for array in arrays.values())} elements" in short
    assert sum(f" {name}\n" in short for name in arrays) == 5
    assert all(f" {name}\n" in long for name in arrays)


def test_a_model_that_cannot_be_imported_is_still_shown(tmp_path):
    model = onnx.parser.parse_model(ODD)
    nibbles = onnx.helper.make_tensor("nibbles", onnx.TensorProto.INT4, [5], b"abc", raw=True)
    model.graph.initializer.append(nibbles)
    onnx.save(model, tmp_path / "odd.onnx")
    found = info(tmp_path / "odd.onnx")
    assert [port["type"] for port in found["inputs"] + found["outputs"]] == [
        "string[n, ?]",
        "sequence of f32[2]",
        "bool[]",
        "f32[...]",
    ]
    assert found["operators"] == {"If": 1, "Relu": 2, "mine.Tokenize": 1}
    assert found["unsupported"] == ["mine.Tokenize"]
    assert [(each["type"], each["bytes"]) for each in found["weights"]] == [("f32", 8), ("i4", 3)]
    text = " ".join(call(TURNOUT, "info", tmp_path / "odd.onnx").split())
    for part in ("producer hand", "ai.onnx 20, mine 2", "Tokenize not supported", r"none\1b[31m"):
        assert part in text


def test_a_plan_and_a_text_graph_have_the_ports_of_their_model(tmp_path):
    call(TURNOUT, "compile", MODEL, "--target", "cpu:x86-64-v3", "-o", tmp_path / "m.plan")
    call(TURNOUT, "dump", MODEL, "--after", "import", "-o", tmp_path / "m.tir")
    model, plan, graph = map(info, (MODEL, tmp_path / "m.plan", tmp_path / "m.tir"))
    for found in (plan, graph):
        assert (found["inputs"], found["outputs"]) == (model["inputs"], model["outputs"])
        assert found["operators"]["conv"] == model["operators"]["Conv"]
    assert plan["targets"] == ["cpu (x86-64-v3)"]
    assert "cpu (x86-64-v3)" in call(TURNOUT, "info", tmp_path / "m.plan")


def test_files_of_arrays(tmp_path):
    assert {each["name"]: each["bytes"] for each in info(SAMPLES)["weights"]} == {
        name: array.nbytes for name, array in np.load(SAMPLES).items()
    }
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_token_list([f"token{i}" for i in range(20)])
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor("w", gguf.quantize(np.ones((2, 64), np.float32), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    found = info(tmp_path / "m.gguf")
    assert found["weights"] == [
        {"name": "w", "type": "q8_0", "shape": [2, 64], "elements": 128, "bytes": 136}
    ]
    assert found["metadata"]["tokenizer.ggml.tokens"][19] == "token19"
    assert "20 values" in call(TURNOUT, "info", tmp_path / "m.gguf", "--mmap")


@pytest.mark.parametrize("extension", ["onnx", "plan", "tir", "gguf", "safetensors", "npz", "npy"])
def test_a_damaged_file_is_named(tmp_path, extension):
    path = tmp_path / f"bad.{extension}"
    path.write_bytes(MODEL.read_bytes()[1:100])
    assert str(path) in call(TURNOUT, "info", path, status=1)
