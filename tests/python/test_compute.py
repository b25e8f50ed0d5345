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


EXTREMES = {
    "max_pool": lambda y: tn.nn.max_pool2d(y, 3, stride=1, padding=1),
    "max": lambda y: tn.broadcast_to(tn.max(y, axis=2, keepdims=True), y.shape),
    "maximum": lambda y: tn.maximum(y, 0.0),
    "minimum": lambda y: tn.minimum(y, tn.flip(y, axis=3)),
    "cummax": lambda y: tn.cummax(y, axis=3)[0],
}


@pytest.mark.parametrize("name", EXTREMES)
def test_a_gradient_finds_an_extreme_that_was_rounded_for_a_product(device, name):
    def loss(gains, x, weights):
        return tn.sum(tn.nn.conv2d(EXTREMES[name](tn.tanh(x @ gains)), weights))

    random = np.random.default_rng(0)
    shapes = (16, 16), (4, 8, 6, 16), (8, 8, 1, 1)
    arrays = [tn.asarray(random.uniform(-0.3, 0.6, s).astype("f4"), device=device) for s in shapes]
    # Rounding makes a few ties, which share a gradient that was one element's.
    assert error(tn.jit(tn.grad(loss), compute="bf16")(*arrays), tn.grad(loss)(*arrays)) < 0.05


@pytest.mark.parametrize(
    ("batch", "side", "window", "stride"),
    [(3, 13, 3, 1), (64, 14, 3, 2), (8, 9, 1, 2), (2, 8, 1, 1)],
)
def test_the_gradient_of_a_convolutions_weights(device, batch, side, window, stride):
    def loss(weights, x):
        return tn.sum(tn.sin(tn.nn.conv2d(tn.tanh(x), weights, stride=stride, padding=window // 2)))

    random = np.random.default_rng(0)
    weights = tn.asarray(random.standard_normal((24, 40, window, window), "f") / 50, device=device)
    x = tn.asarray(random.standard_normal((batch, 40, side, side), "f"), device=device)
    found = tn.jit(tn.grad(loss), compute="bf16")(weights, x)
    assert 1e-5 < error(found, tn.grad(loss)(weights, x)) < 2 * EPSILON["bf16"]


@pytest.mark.parametrize("batch", [16, 19])
def test_the_gradient_of_a_first_layer_and_a_relu_whatever_the_batch(device, batch):
    def loss(first, second, x):
        y = tn.nn.relu(tn.nn.conv2d(x, first, stride=2, padding=1))
        return tn.sum(tn.sin(tn.nn.conv2d(y, second)))

    # Small integers and eighths are exact in bf16, so no ReLU changes sides. Many are at 0.
    random = np.random.default_rng(0)
    shapes = (8, 3, 3, 3), (8, 8, 1, 1), (batch, 3, 9, 9)
    arrays = [tn.asarray(random.integers(-2, 3, s).astype("f") / 8, device=device) for s in shapes]
    found = tn.jit(tn.grad(loss), compute="bf16")(*arrays)
    assert 1e-5 < error(found, tn.grad(loss)(*arrays)) < 2 * EPSILON["bf16"]


def test_a_vulkan_plan_for_matrix_units_runs_without_them_too(tmp_path):
    plan, inputs = tmp_path / "product.plan", dict.fromkeys("ab", (tn.float32, (64, 64)))
    tn.compile(tn.matmul, plan, inputs=inputs, targets="vulkan:matrices", compute="bf16")
    assert b"SPV_KHR_cooperative_matrix" in plan.read_bytes()
    a = np.random.default_rng(0).integers(-4, 4, (64, 64)).astype(np.float32)
    (product,) = tn.load(plan, "vulkan").run({"a": a, "b": a}).values()
    assert error(product, tn.asarray(a @ a)) < EPSILON["bf16"]
