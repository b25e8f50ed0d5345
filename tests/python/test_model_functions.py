"""A loaded model as a lazy function of its inputs and weights."""

import gc

import numpy as np
import onnx
import onnx.parser
import pytest
from numpy.testing import assert_allclose
from scipy.special import erf, log_softmax, softmax

import turnout as tn

GENERATOR = np.random.default_rng(0)


def drawn(**shapes):
    return {name: GENERATOR.normal(0, 0.5, shape).astype("f") for name, shape in shapes.items()}


def save(folder, graph, weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g {graph}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


DENSE = drawn(w=(3, 2), b=(2,))
TEXT = """turnout 1 symbol n graph {{
  %x = input() : f32[n, 3]
  %w = constant() {{value = f32[3, 2] ({w})}} "w"  %b = constant() {{value = f32[2] ({b})}} "b"
  %row = reshape(%b) : f32[1, 2]  %rows = broadcast(%row) : f32[n, 2]
  %p = matmul(%x, %w)  %sum = add(%p, %rows)  %y = tanh(%sum)  output %y "y"
}}""".format(**{name: ", ".join(map(str, x.flat)) for name, x in DENSE.items()})


@pytest.fixture(params=["onnx", "tir"])
def dense_file(request, tmp_path):
    if request.param == "tir":
        (tmp_path / "model.tir").write_text(TEXT)
        return tmp_path / "model.tir"
    graph = """(float[n, 3] x) => (float[n, 2] y) {
        p = Gemm(x, w, b)  shaped = Reshape(p, shape)  y = Tanh(shaped) }"""
    return save(tmp_path, graph, {**DENSE, "shape": np.array([-1, 2])})


def dense(x, w=DENSE["w"], b=DENSE["b"]):
    return np.tanh(x @ w + b)


def test_a_call_is_lazy_and_takes_any_weights(dense_file, device):
    model = tn.load(dense_file, device)
    assert {name: x.device for name, x in model.weights.items()} == {"b": device, "w": device}
    assert_allclose(model.weights["w"].numpy(), DENSE["w"])
    x, other = drawn(x=(5, 3)), drawn(b=(2,))
    runs = tn.statistics().runs
    y = model(x)["y"]
    assert (tn.statistics().runs, y.shape, y.device) == (runs, (5, 2), device)
    assert_allclose(y.numpy(), dense(**x), atol=1e-6)
    assert_allclose(model(x, weights=other)["y"].numpy(), dense(**x, **other), atol=1e-6)
    assert_allclose(model.run(x)["y"].numpy(), dense(**x), atol=1e-6)


def test_batch_sizes_share_a_plan(dense_file):
    model = tn.load(dense_file)
    before = tn.statistics().compilations
    for rows in range(4, 12):
        x = drawn(x=(rows, 3))
        assert_allclose(model(x)["y"].numpy(), dense(**x), atol=1e-6)
    assert tn.statistics().compilations - before == 1


def test_under_transforms(dense_file, device, tmp_path):
    model = tn.load(dense_file, device)
    x, biases = drawn(x=(5, 3), b=(4, 2)).values()

    def y_of(x, **weights):
        return model({"x": x}, weights)["y"]

    assert_allclose(tn.jit(y_of)(x).numpy(), dense(x), atol=1e-6)
    mapped = tn.vmap(lambda b: y_of(x, b=b))(tn.asarray(biases))
    assert_allclose(mapped.numpy(), [dense(x, b=b) for b in biases], atol=1e-6)
    gradients = tn.grad(lambda weights: tn.sum(y_of(x, **weights)))(model.weights)
    assert_allclose(gradients["w"].numpy(), x.T @ (1 - dense(x) ** 2), atol=1e-5)
    tn.compile(y_of, tmp_path / "y.plan", inputs={"x": (tn.float32, ("n", 3))}, device=device)
    found = tn.load(tmp_path / "y.plan", device).run({"x": x})["output"]
    assert_allclose(found.numpy(), dense(x), atol=1e-6)


def test_the_model_keeps_its_weights_and_a_result_outlives_it(dense_file, device):
    model, x = tn.load(dense_file, device), drawn(x=(5, 3))
    tn.eval(tn.jit(lambda w: w * 0, donate_argnums=0)(model.weights["w"]))
    y = model(x)["y"]
    dense_file.unlink()
    del model
    gc.collect()
    assert_allclose(y.numpy(), dense(**x), atol=1e-6)


@pytest.mark.parametrize(
    ("inputs", "weights", "message"),
    [
        ({}, {}, "input 'x' is missing"),
        (drawn(x=(5, 3), z=()), {}, "no input 'z'"),
        (drawn(x=(5, 4)), {}, r"'x' to be f32\[5, 3\], found f32\[5, 4\]"),
        (drawn(x=(3,)), {}, r"'x' to be f32\[n, 3\], found f32\[3\]"),
        (drawn(x=(5, 3)), drawn(shape=(2,)), "no weight 'shape'"),
        (drawn(x=(5, 3)), drawn(w=(2, 3)), r"weight 'w' to be f32\[3, 2\], found f32\[2, 3\]"),
        (drawn(x=(5, 3)), {"b": np.zeros(2)}, r"weight 'b' to be f32\[2\], found f64\[2\]"),
    ],
)
def test_what_is_wrong_is_named(dense_file, inputs, weights, message):
    with pytest.raises(tn.Error, match=message):
        tn.load(dense_file)(inputs, weights)


def test_a_plan_is_refused(dense_file, tmp_path):
    tn.compile(dense_file, tmp_path / "model.plan")
    plan = tn.load(tmp_path / "model.plan")
    for use in lambda: plan.weights, lambda: plan(drawn(x=(5, 3))):
        with pytest.raises(tn.Error, match="can only be run"):
            use()


def test_floats_that_settle_a_shape_are_no_weights(tmp_path):
    graph = """(float[1, 1, h, w] x) => (float[1, 1, a, b] y) {
        large = Resize(x, , scales)  scaled = Mul(large, gain)  y = Add(scaled, shift) }"""
    weights = {"scales": np.array([1, 1, 2, 2], "f"), "gain": np.float32(3), **drawn(shift=(1,))}
    model, x = tn.load(save(tmp_path, graph, weights)), drawn(x=(1, 1, 2, 3))
    gradients = tn.grad(lambda weights: tn.sum(model(x, weights)["y"]))(model.weights)
    assert {name: one.item() for name, one in gradients.items()} == pytest.approx(
        {"gain": 4 * x["x"].sum(), "shift": 24}, rel=1e-5
    )


def test_a_shape_that_depends_on_values_is_refused(tmp_path):
    model = tn.load(save(tmp_path, "(float[n] x) => (int64[1, m] y) { y = NonZero(x) }", {}))
    with pytest.raises(tn.Error, match="'y' depends on values"):
        model(drawn(x=(5,)))


def test_each_call_draws_anew(tmp_path):
    graph = "(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"
    model = tn.load(save(tmp_path, graph, {}))
    draw = tn.jit(lambda x: model({"x": x})["y"])
    first, second = (draw(tn.zeros(1000)).numpy() for _ in range(2))
    assert not np.array_equal(first, second)
    assert first.mean() == pytest.approx(0.5, abs=0.06)


ENCODER = """(int64[n, length] tokens, float[n, 1, length] mask) => (float[n, 4] y) {
    x = Gather(table, tokens)
    q = MatMul(x, query)  keys = Transpose<perm = [0, 2, 1]>(x)  scores = MatMul(q, keys)
    masked = Add(scores, mask)  shares = Softmax(masked)  mixed = MatMul(shares, x)
    sum = Add(mixed, x)  normed = LayerNormalization(sum, scale, bias)  active = Gelu(normed)
    y = ReduceMean<keepdims = 0>(active, axes) }"""


def encoder(tokens, mask, table, query, scale, bias):
    x = table[tokens]
    x = softmax(x @ query @ x.mT + mask, axis=-1) @ x + x
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * scale + bias
    return (x * (1 + erf(x / np.sqrt(2))) / 2).mean(1)


RESIDUAL = """(float[n, 2, 4, 4] x) => (float[n, 4] y) {
    c = Conv<pads = [1, 1, 1, 1]>(x, filters)
    normed = BatchNormalization(c, scale, bias, mean, var)
    sum = Add(normed, x)  active = Relu(sum)
    pooled = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(active)
    average = GlobalAveragePool(pooled)  flat = Flatten(average)  y = MatMul(flat, head) }"""


def residual(x, filters, scale, bias, head):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    normed = (np.einsum("nchwij,ocij->nhwo", windows, filters) - 0.25) / np.sqrt(2 + 1e-5)
    active = np.maximum(normed * scale + bias + x.transpose(0, 2, 3, 1), 0)
    return active.reshape(-1, 2, 2, 2, 2, 2).max((2, 4)).mean((1, 2)) @ head


LABELS = np.arange(4)
NETWORKS = {
    "encoder": (
        ENCODER,
        encoder,
        {
            "tokens": GENERATOR.integers(0, 6, (4, 5)),
            "mask": np.where(np.arange(5) < 2 + LABELS[:, None, None], 0, -1e4).astype("f"),
        },
        drawn(table=(6, 4), query=(4, 4), scale=(4,), bias=(4,)),
        {"axes": np.array([1])},
    ),
    "residual": (
        RESIDUAL,
        residual,
        drawn(x=(4, 2, 4, 4)),
        drawn(filters=(2, 2, 3, 3), scale=(2,), bias=(2,), head=(2, 4)),
        {"mean": np.full(2, 0.25, "f"), "var": np.full(2, 2, "f")},
    ),
}


def descend_by_differences(network, inputs, weights, rate):
    """The losses of ten steps, with NumPy in f64 and gradients from central differences."""
    weights = {name: x.astype(np.float64) for name, x in weights.items()}

    def loss():
        return -log_softmax(network(**inputs, **weights), axis=1)[LABELS, LABELS].mean()

    def slope(x, index):
        ends = []
        for change in (1e-6, -2e-6, 1e-6):
            x[index] += change
            ends.append(loss())
        return (ends[0] - ends[1]) / 2e-6

    for _ in range(10):
        yield loss()
        slopes = [[slope(x, index) for index in np.ndindex(x.shape)] for x in weights.values()]
        for x, gradient in zip(weights.values(), slopes, strict=True):
            x -= rate * np.reshape(gradient, x.shape)


@pytest.mark.parametrize("name", NETWORKS)
def test_fine_tuning_follows_a_reference(name, device, tmp_path):
    graph, network, inputs, trained, frozen = NETWORKS[name]
    model = tn.load(save(tmp_path, graph, trained | frozen), device)
    weights, optimizer, losses = {n: model.weights[n] for n in trained}, tn.optim.SGD(lr=0.5), []
    step = tn.value_and_grad(lambda w: tn.nn.cross_entropy(model(inputs, w)["y"], LABELS))
    for _ in range(10):
        loss, gradients = step(weights)
        weights = optimizer.step(weights, gradients)
        losses.append(loss.item())
    assert_allclose(losses, [*descend_by_differences(network, inputs, trained, 0.5)], rtol=1e-4)
    assert losses[-1] < 0.97 * losses[0]
