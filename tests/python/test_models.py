"""Loading and running a model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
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
