"""Matrix work in a half type, for models and for traced functions."""

from pathlib import Path

import numpy as np
import pytest

import turnout as tn

DIGITS = Path(__file__).resolve().parents[2] / "examples" / "digits" / "model.onnx"
EPSILON = {"f16": 2.0**-10, "bf16": 2.0**-7}


def error(found, expected):
    found, expected = np.asarray(found), np.asarray(expected)
    assert found.dtype == expected.dtype == np.float32
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("compute", EPSILON)
def test_a_model_is_rounded_but_keeps_its_types(device, compute):
    exact = tn.load(DIGITS, device)
    (port,) = exact.inputs
    images = {port.name: np.random.default_rng(0).random((9, *port.shape[1:]), np.float32)}
    (expected,) = exact.run(images).values()
    (found,) = tn.load(DIGITS, device, compute=compute).run(images).values()
    assert 1e-6 < error(found, expected) < 4 * EPSILON[compute]


def test_gradients_through_attention_stay_f32(device):
    def loss(weights, x):
        heads = tn.swapaxes(tn.reshape(tn.nn.gelu(x @ weights), (2, 20, 2, 8)), 1, 2)
        mixed = tn.nn.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return tn.mean(tn.square(mixed))

    random = np.random.default_rng(0)
    weights = tn.asarray(random.standard_normal((24, 16), np.float32) / 5, device=device)
    x = tn.asarray(random.standard_normal((2, 20, 24), np.float32), device=device)
    expected = tn.grad(loss)(weights, x)
    inside = tn.jit(tn.grad(loss), compute="bf16")(weights, x)
    outside = tn.grad(tn.jit(loss, compute=tn.bfloat16))(weights, x)
    assert 1e-5 < error(inside, expected) < 4 * EPSILON["bf16"]
    assert 1e-5 < error(outside, expected) < 4 * EPSILON["bf16"]


def test_other_types_and_plans_are_refused(tmp_path):
    with pytest.raises(ValueError, match="f16 or bf16, not f64"):
        tn.load(DIGITS, "cpu", compute=tn.float64)
    with pytest.raises(ValueError, match="jit: the compute type is f16 or bf16, not i8"):
        tn.jit(tn.abs, compute="i8")(tn.ones(2))
    tn.compile(DIGITS, tmp_path / "digits.plan", targets="cpu", compute="f16")
    with pytest.raises(ValueError, match="when a plan is compiled"):
        tn.load(tmp_path / "digits.plan", compute="f16")


def test_only_sm_90a_uses_instructions_that_later_gpus_lack(tmp_path):
    inputs = dict.fromkeys("ab", (tn.float32, (256, 256)))
    for target, instruction in (("cuda:sm_90", b"mma.sync"), ("cuda:sm_90a", b"wgmma")):
        plan = tmp_path / "product.plan"
        tn.compile(tn.matmul, plan, inputs=inputs, targets=target, compute="bf16", driver_only=True)
        assert instruction in plan.read_bytes()
        assert (b"sm_90a" in plan.read_bytes()) == target.endswith("a")
