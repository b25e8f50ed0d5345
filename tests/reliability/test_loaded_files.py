"""What happens to a file after it was loaded does not reach the program."""

import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import onnx
import pytest
from capped import ROOT, TURNOUT, parse

import turnout as tn

VALUES = np.arange(1 << 20, dtype=np.float32)
SUM = "(float[1,1] x, int64[1] a) => (y) { p = Mul(x, w) y = ReduceSum<keepdims=0>(p, a) }"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def spoil_all(how):
    """In place, and with the times that they had."""
    for path in Path().iterdir():
        old = path.stat()
        with path.open("r+b") as file:
            file.truncate(0) if how == "truncated" else file.write(b"\1" * old.st_size)
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))


def save_model(text, weights, external):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights)
    onnx.save(model, "m.onnx", save_as_external_data=external, location="m.data")


def write_gguf(path, array):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.mark.parametrize("how", ["truncated", "overwritten"])
def test_weights(how):
    tn.save_weights("w.safetensors", {"w": VALUES})
    tn.save_weights("w.npz", {"w": VALUES})
    write_gguf("w.gguf", VALUES)
    loaded = [tn.load_weights(path)["w"] for path in Path().iterdir()]
    spoil_all(how)
    assert [np.array_equal((each + 0).numpy(), VALUES) for each in loaded] == [True] * 3


@pytest.mark.parametrize("how", ["truncated", "overwritten"])
@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
def test_models(how, external):
    save_model("(float[1] x) => (y) { y = Mul(x, w) }", [("w", VALUES)], external)
    tn.compile("m.onnx", "m.plan", targets="cpu")
    subprocess.run([TURNOUT, "dump", "m.onnx", "--after", "import", "-o", "m.tir"], check=True)
    models = [tn.load(f"m.{kind}", "cpu") for kind in ("onnx", "plan", "tir")]
    spoil_all(how)
    for model in models:
        np.testing.assert_array_equal(model.run({"x": np.float32([2])})["y"], VALUES * 2)
        with pytest.raises(tn.Error, match=r"input 'x': expected f32\[1\], found f32\[2\]$"):
            model.run({"x": np.float32([2, 2])})


def sum_along(model, axis):
    return model.run({"x": np.ones((1, 1), np.float32), "a": np.array([axis])})["y"].numpy()


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
def test_a_small_model_compiles_again_from_what_was_loaded(external):
    save_model(SUM, [("w", np.ones((20, 30), np.float32))], external)
    model = tn.load("m.onnx", "cpu")
    spoil_all("overwritten")
    assert [model.inputs[0].name, sum_along(model, 0)[0], sum_along(model, 1)[0]] == ["x", 20, 30]


@pytest.mark.parametrize("external", [False, True], ids=["inline", "external"])
def test_a_large_model_compiles_again_only_from_the_same_bytes(external):
    save_model(SUM, [("w", np.ones((2000, 3000), np.float32))], external)
    model, path = tn.load("m.onnx", "cpu"), Path("m.data" if external else "m.onnx")
    content = path.read_bytes()
    path.write_bytes(content.replace(np.float32(1).tobytes(), np.float32(2).tobytes()))
    assert sum_along(model, 0)[0] == 2000
    with pytest.raises(tn.Error, match="has changed since it was loaded"):
        sum_along(model, 1)
    path.write_bytes(content)
    assert [sum_along(model, axis)[0] for axis in (1, 0, 1)] == [3000, 2000, 3000]


def is_mapped(name):
    return str(Path(name).resolve()) in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("mmap", [False, True])
def test_files_are_mapped_on_request(mmap):
    tn.save_weights("w.safetensors", {"w": VALUES})
    write_gguf("w.gguf", VALUES)
    save_model("(float[1] x) => (y) { y = Mul(x, w) }", [("w", VALUES)], True)
    tn.compile("m.onnx", "m.plan", targets="cpu", mmap=mmap)
    weights = [tn.load_weights(name, mmap=mmap)["w"] for name in ("w.safetensors", "w.gguf")]
    models = [tn.load(name, "cpu", mmap=mmap) for name in ("m.onnx", "m.plan")]
    assert {is_mapped(name) for name in ("w.safetensors", "w.gguf", "m.data", "m.plan")} == {mmap}
    for found in weights + [model.run({"x": np.float32([1])})["y"] for model in models]:
        np.testing.assert_array_equal(found, VALUES)


MEASURE = """
import re, sys, numpy as np, turnout as tn
def sizes():
    status = open("/proc/self/status").read()
    return np.array([int(re.search(key + r":\\s+(\\d+)", status)[1]) for key in ("VmHWM", "VmRSS")])
tn.load(sys.argv[1], "cpu")
before = sizes()
kept = eval(sys.argv[2])
print(*(sizes() - before[1]) * 1024)
"""


@pytest.mark.parametrize(
    ("call", "resident"),
    [
        ("tn.load('m.onnx', 'cpu')", 1),
        ("tn.load('m.onnx', 'cpu', mmap=True)", 1),
        ("tn.load('m.plan', 'cpu')", 1),
        ("tn.compile('m.onnx', 'other.plan', targets='cpu')", 0),
        ("tn.load_weights('w.npz')", 1),
        ("tn.load_weights('w.safetensors')['w7']", 0),
    ],
)
def test_weights_are_in_memory_once(call, resident):
    layers, total = 48, 48 * 4 << 20
    weights = [(f"w{i}", np.full((1024, 1024), i, np.float32)) for i in range(layers)]
    steps = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(layers))
    save_model(f"(float[1,1024] x0) => (x{layers}) {{ {steps} }}", weights, False)
    tn.compile("m.onnx", "m.plan", device="cpu")
    for name in ("w.npz", "w.safetensors"):
        if name in call:
            tn.save_weights(name, dict(weights))
    command = [sys.executable, "-c", MEASURE, ROOT / "examples/digits/model.onnx", call]
    peak, left = map(int, subprocess.check_output(command).split())
    # Each thread that packs holds one matrix twice.
    assert peak < 1.25 * total + (len(os.sched_getaffinity(0)) * 8 << 20)
    assert left < (resident + 0.25) * total
