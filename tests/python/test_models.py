"""Loading and running a model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import turnout as tn

DIGITS = Path(__file__).resolve().parents[2] / "examples" / "digits" / "model.onnx"
TEXT = """turnout 1 symbol n graph {
  %x = input() : i32[n]  %k = input() : i32[]
  %one = reshape(%k) : i32[1]  %joined = concat(%x, %one) {axis = [0]}
  output %joined "z"  output %k "a"
}"""


@pytest.fixture
def text_model(tmp_path):
    (tmp_path / "join.tir").write_text(TEXT)
    return tn.load(tmp_path / "join.tir")


def test_onnx_model_agrees_with_onnx_runtime(device):
    model = tn.load(str(DIGITS), device=device)
    (port,) = model.inputs
    assert (model.device, port.dtype, type(port.shape[0])) == (device, tn.float32, str)
    images = np.random.default_rng(0).random((3, *port.shape[1:]), np.float32)
    expected = onnxruntime.InferenceSession(DIGITS).run(None, {port.name: images})
    for given in (images, tn.asarray(images, device=device) * 1):
        results = model.run({port.name: given})
        assert list(results) == [output.name for output in model.outputs]
        assert_allclose(next(iter(results.values())).numpy(), expected[0], 1e-4, 1e-5)


def test_dims_fix_and_bound_a_size():
    (port,) = tn.load(DIGITS, "cpu").inputs
    batch, *rest = port.shape
    assert tn.load(DIGITS, "cpu", dims={batch: 2}).inputs[0].shape == (2, *rest)
    with pytest.raises(tn.Error, match=r"outside its bounds 1\.\.2"):
        tn.load(DIGITS, "cpu", dims={batch: (1, 2)}).run({port.name: tn.zeros((3, *rest))})


def test_ports_numbers_and_threads(text_model):
    assert repr(text_model.outputs[0]) == "Port(name='z', dtype=int32, shape=('n + 1',))"

    def run(count):
        return text_model.run({"x": np.arange(count, dtype=np.int32), "k": count})

    with ThreadPoolExecutor(4) as pool:
        for count, results in enumerate(pool.map(run, range(20))):
            assert list(results) == ["z", "a"]
            assert results["z"].numpy().tolist() == list(range(count + 1))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"k": 1}, "missing input 'x'"),
        ({"x": np.int32([1]), "k": 1, "y": 1}, "no input 'y'"),
        ({"x": [1.5], "k": 1}, "input 'x': expected i32"),
        ({"x": np.int32([1]), "k": 1.5}, "input 'k': expected i32"),
        ({"x": np.int32([1]), "k": 2**40}, "input 'k': .* does not fit i32"),
    ],
)
def test_bad_inputs_are_named(text_model, inputs, message):
    with pytest.raises(tn.Error, match=message):
        text_model.run(inputs)


def test_bad_files_and_devices_are_named(tmp_path):
    with pytest.raises(tn.Error, match=r"absent\.plan"):
        tn.load(tmp_path / "absent.plan")
    with pytest.raises(tn.Error, match="abacus"):
        tn.load(DIGITS, device="abacus")


def test_options_reach_the_planner(tmp_path):
    with pytest.raises(tn.Error, match="and the bound is 0"):
        tn.load(DIGITS, "cpu", max_ulps=0)
    with pytest.raises(tn.Error, match="expected accurate or fast"):
        tn.load(DIGITS, "cpu", precision="rough")
    (tmp_path / "mine.toml").write_text("version = 7")
    with pytest.raises(tn.Error, match=r"mine\.toml:1: version"):
        tn.load(DIGITS, "cpu", contracts=[tmp_path])


SUMS = """<ir_version: 10, opset_import: ["": 18], metadata_props: ["author": "Åsa", "note": ""]>
    sums (float[n] total, float[m] x) => (float[n] next, float[m] twice, int64[1, k] places) {
        next = Add(total, x)
        twice = Add(x, x)
        places = NonZero(x) }"""
GIVEN = {"total": np.float32([10, 20]), "x": np.float32([0, 2])}


def sums():
    return onnx.parser.parse_model(SUMS).SerializeToString()


def as_lists(outputs):
    return [(name, value.tolist()) for name, value in outputs.items()]


def test_each_kind_of_model_loads_from_bytes(tmp_path):
    (tmp_path / "join.tir").write_text(TEXT)
    tn.compile(tmp_path / "join.tir", tmp_path / "join.plan", device="cpu")
    for content in (b"# a comment\n" + TEXT.encode(), (tmp_path / "join.plan").read_bytes()):
        model = tn.load(content, "cpu")
        assert as_lists(model.run({"x": np.int32([1]), "k": 2})) == [("z", [1, 2]), ("a", 2)]
        assert model.metadata == {}

    content = bytearray(DIGITS.read_bytes())
    model = tn.load(memoryview(content), "cpu")
    content[:] = bytes(len(content))
    images = dict(np.load(DIGITS.with_name("samples.npz")))
    expected = tn.load(DIGITS, "cpu").run(images)
    assert as_lists(model.run(images)) == as_lists(expected)
    assert_allclose(model(images)["probabilities"], expected["probabilities"], 1e-5, 1e-7)


def test_bytes_that_are_no_whole_model_are_refused(tmp_path):
    onnx.save(onnx.load(DIGITS), tmp_path / "split.onnx", save_as_external_data=True)
    np.savez(tmp_path / "arrays.npz", x=1)
    for content, message in (
        (b"", "<bytes>"),
        (sums()[:40], "truncated"),
        (str(DIGITS).encode(), "not a valid ONNX model"),
        ((tmp_path / "split.onnx").read_bytes(), "load the model by its path"),
        ((tmp_path / "arrays.npz").read_bytes(), "npz"),
    ):
        with pytest.raises(tn.Error, match=message):
            tn.load(content, "cpu")
    with pytest.raises(tn.Error, match="mmap needs a file"):
        tn.load(sums(), mmap=True)


def test_metadata_is_that_of_the_file(tmp_path):
    (tmp_path / "sums.onnx").write_bytes(sums())
    for source in (sums(), tmp_path / "sums.onnx"):
        assert tn.load(source, "cpu").metadata == {"author": "Åsa", "note": ""}


def test_run_gives_the_outputs_that_are_asked_for():
    model = tn.load(sums(), "cpu")
    chosen = model.run(GIVEN, outputs=["twice", "next"])
    assert as_lists(chosen) == [("twice", [0, 4]), ("next", [10, 22])]
    with pytest.raises(tn.Error, match=r"no output 'twise'.*did you mean 'twice'"):
        model.run(GIVEN, outputs=["twise"])
    with pytest.raises(tn.Error, match="outputs is empty"):
        model.run(GIVEN, outputs=[])
    with pytest.raises(TypeError):
        model.run(GIVEN, outputs="twice")


def test_a_session_that_refuses_an_output_keeps_its_state():
    model = tn.load(sums(), "cpu", dims={"n": 2, "m": 2}, state={"total": "next"})
    session, x = model.session(), {"x": GIVEN["x"]}
    assert as_lists(session.run(x, outputs=["twice"])) == [("twice", [0, 4])]
    with pytest.raises(tn.Error, match="the session has no output 'next'"):
        session.run(x, outputs=["next"])
    assert as_lists(session.state()) == [("total", [0, 2])]


def test_sizes_are_told_in_the_models_own_names():
    model = tn.load(sums(), "cpu")
    assert [port.shape for port in model.outputs][1:] == [("m",), (1, None)]
    culprits = r"input 'total' has the shape \[2\]; input 'x' has the shape \[3\]$"
    with pytest.raises(tn.Error, match=culprits):
        model.run(GIVEN | {"x": np.float32([1, 2, 3])})


@pytest.mark.parametrize(
    ("body", "size", "message"),
    [
        ("y = ConstantOfShape(s)", -3, "input 's': a size is -3, outside its bounds of 0 or more$"),
        ("c = ConstantOfShape(s) y = Add(c, x)", 3, r"; input 's' holds \[3\]$"),
        ("c = ConstantOfShape(s) y = Gemm(c, x)", 3, r"expected a matrix, found \[\?\]$"),
    ],
)
def test_an_error_shows_no_made_up_name_or_bound(body, size, message):
    text = f'<opset_import: ["": 18]> g (int64[1] s, float[2] x) => (float[k] y) {{ {body} }}'
    content = onnx.parser.parse_model(text).SerializeToString()
    with pytest.raises(tn.Error, match=message):
        tn.load(content, "cpu").run({"s": np.int64([size]), "x": GIVEN["x"]})
