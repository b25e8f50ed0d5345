"""Plans of functions and of model files."""

from pathlib import Path

import numpy as np
import pytest

import turnout as tn

DIGITS = Path(__file__).resolve().parents[2] / "examples" / "digits"
ROWS = {"x": (tn.float32, ("rows", 6))}


def test_a_jitted_function_keeps_its_weights_and_serves_any_size(tmp_path):
    weights = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    held = tn.asarray(weights)

    @tn.jit
    def function(x):
        y = tn.tanh(x @ held)
        return {
            "pairs": tn.reshape(y, (-1, 2)),
            "mean": tn.mean(y, axis=0),
            "ones": tn.ones_like(x),
        }

    tn.compile(function, tmp_path / "f.plan", inputs=ROWS, targets=["cpu", "vulkan"])
    for device in ("cpu", "vulkan"):
        model = tn.load(tmp_path / "f.plan", device)
        assert model.inputs[0].shape == ("rows", 6)
        for rows in (1, 2, 37):
            x = np.random.default_rng(rows).normal(size=(rows, 6)).astype(np.float32)
            outputs, y = model.run({"x": x}), np.tanh(x @ weights)
            np.testing.assert_allclose(outputs["pairs"], y.reshape(-1, 2), atol=1e-5)
            np.testing.assert_allclose(outputs["mean"], y.mean(axis=0), atol=1e-5)
            np.testing.assert_array_equal(outputs["ones"], np.ones_like(x))


def test_a_gradient_compiles_from_example_inputs(tmp_path):
    x, w = np.arange(3.0), np.array([2.0, 3.0, 5.0])
    step = tn.value_and_grad(lambda x, w: tn.sum(x * x * w))
    tn.compile(step, tmp_path / "g.plan", inputs={"x": x, "a weight": w}, targets="cpu")
    outputs = tn.load(tmp_path / "g.plan").run({"x": x + 1, "a weight": w})
    assert float(outputs["output0"]) == 59
    np.testing.assert_array_equal(outputs["output1"], 2 * (x + 1) * w)


def test_a_size_is_held_to_its_bounds(tmp_path):
    tn.compile(tn.abs, tmp_path / "f.plan", inputs=ROWS, dims={"rows": (2, 8)}, device="cpu")
    with pytest.raises(Exception, match=r"rows is 9, outside its bounds 2\.\.8"):
        tn.load(tmp_path / "f.plan").run({"x": np.zeros((9, 6), np.float32)})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.shape[0] < 100 else -x, "a choice depends on the open size 'rows'"),
        (lambda x: [[x]], "flat list"),
    ],
)
def test_a_function_that_a_plan_cannot_stand_for_is_refused(tmp_path, function, message):
    with pytest.raises(Exception, match=message):
        tn.compile(function, tmp_path / "f.plan", inputs=ROWS, targets="cpu")
    assert not list(tmp_path.glob("*.plan*"))


def test_a_model_file_compiles(tmp_path):
    tn.compile(DIGITS / "model.onnx", tmp_path / "m.plan", device="cpu")
    inputs = dict(np.load(DIGITS / "samples.npz"))
    np.testing.assert_array_equal(
        tn.load(tmp_path / "m.plan").run(inputs)["probabilities"],
        tn.load(DIGITS / "model.onnx", "cpu").run(inputs)["probabilities"],
    )
