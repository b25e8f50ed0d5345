import gc
import weakref

import numpy as np
import pytest

import turnout as tn

random = np.random.default_rng(1)
X, V = random.normal(size=(2, 3))
W = random.normal(size=(4, 3))


def assert_close(actual, expected):
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-12, atol=1e-12, strict=True)


def cubes(x):
    return tn.sum(x * x * x)


def test_gradients_keep_the_structure(device):
    def loss(params, x):
        return tn.sum(tn.tanh(params["w"] @ x) * params["rest"][0])

    params = {"w": tn.asarray(W, device=device), "rest": (np.float64(2), None, X)}
    value, grads = tn.value_and_grad(loss)(params, X)
    tn.eval(value, grads)
    assert list(grads) == ["w", "rest"]
    assert_close(value, 2 * np.tanh(W @ X).sum())
    assert_close(grads["w"], np.outer(2 / np.cosh(W @ X) ** 2, X))
    assert_close(grads["rest"][0], np.tanh(W @ X).sum())
    assert grads["rest"][1] is None
    assert_close(grads["rest"][2], np.zeros(3))


def test_argnums_and_aux():
    def function(x, y, *, scale):
        return scale * (x @ y), {"sum": x + y}

    (by_y, by_x), aux = tn.grad(function, (1, 0), has_aux=True)(X, V, scale=3)
    tn.eval(by_y, by_x, aux)
    assert_close(by_y, 3 * X)
    assert_close(by_x, 3 * V)
    assert_close(aux["sum"], X + V)


def test_jvp_and_vjp():
    def function(w, x):
        return {"product": w @ x, "largest": tn.argmax(x)}

    value, tangent = tn.jvp(function, (W, X), (2 * W, V))
    _, (by_w, by_x) = tn.vjp(function, (W, X), {"product": W[:, 0], "largest": None})
    tn.eval(value, tangent, by_w, by_x)
    assert_close(value["product"], W @ X)
    assert_close(tangent["product"], 2 * W @ X + W @ V)
    assert tangent["largest"] is None
    assert_close(by_w, np.outer(W[:, 0], X))
    assert_close(by_x, W[:, 0] @ W)


def test_second_derivatives():
    assert_close(tn.hvp(cubes, X, V), 6 * X * V)
    assert_close(tn.hessian(cubes)(X), np.diag(6 * X))
    assert_close(tn.hessian(cubes, X), np.diag(6 * X))
    assert_close(tn.grad(tn.grad(cubes))(np.float64(2)), 12.0)


def test_vmap():
    assert_close(tn.vmap(tn.matmul, (0, None))(W, X), W @ X)
    assert_close(tn.vmap(tn.sum, 1)(W), W.sum(axis=0))
    assert_close(tn.jit(tn.vmap(tn.grad(cubes)))(W), 3 * W**2)


def test_jit_traces_once_for_each_signature():
    traces = []

    @tn.jit
    def function(x, scale, *, axis):
        traces.append((x.shape, axis))
        total = tn.sum(x, axis=axis) * scale
        return {"total": total} if x.ndim == 2 else [total]

    assert_close(function(W, 0.5, axis=0)["total"], W.sum(axis=0) * 0.5)
    assert_close(function(X, 0.5, axis=0)[0], X.sum() * 0.5)
    assert_close(function(W + 1, 0.25, axis=0)["total"], (W + 1).sum(axis=0) * 0.25)
    assert_close(function(W, 0.5, axis=1)["total"], W.sum(axis=1) * 0.5)
    assert traces == [((4, 3), 0), ((3,), 0), ((4, 3), 1)]


def test_a_float_stays_weak_through_jit():
    multiply = tn.jit(tn.multiply)
    assert multiply(X.astype(np.float16), 0.1).dtype == tn.float16
    assert_close(multiply(X, 0.1), X * 0.1)
    decay = tn.jit(lambda x, rate: multiply(x, 1 - rate / 3))
    assert decay(X.astype(np.float16), 0.1).dtype == tn.float16
    assert_close(decay(X, 0.7), X * (1 - 0.7 / 3))


def test_jit_takes_over_donated_arguments_and_serves_a_symbolic_axis():
    step = tn.jit(lambda _, state: {"w": state["w"] * 2}, donate_argnums=1, symbolic={1: [1]})
    kept = tn.asarray(X)
    for width in (3, 8):
        old = {"w": tn.asarray(np.ones((2, width)))}
        before = tn.statistics().compilations
        assert_close(step(kept, old)["w"], np.full((2, width), 2.0))
        with pytest.raises(tn.Error, match="donated"):
            old["w"].numpy()
    assert tn.statistics().compilations == before
    assert_close(kept, X)


def test_jitted_functions_nest_and_differentiate():
    inner = tn.jit(cubes)
    assert_close(tn.grad(tn.jit(lambda x: inner(x) + inner(2 * x)))(X), 27 * X**2)


def test_a_jitted_method_does_not_keep_its_object_alive():
    class Model:
        def __init__(self):
            self.call = tn.jit(self.forward)

        def forward(self, x):
            return -x

    model = Model()
    model.call(X)
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("transform", [tn.jit, tn.grad, tn.vmap])
def test_inside_a_transform(transform):
    def failing(x):
        assert "shape=" in repr(x)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        transform(failing)(X)
    with pytest.raises(tn.Error):
        transform(lambda x: x * float(tn.sum(x)))(X)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: tn.grad(tn.exp)(X), tn.Error),
        (lambda: tn.grad(cubes)(np.arange(3)), tn.Error),
        (lambda: tn.grad(lambda x: (cubes(x), x))(X), TypeError),
        (lambda: tn.grad(cubes, 1)(X), ValueError),
        (lambda: tn.jvp(cubes, X, W), tn.Error),
        (lambda: tn.jvp(cubes, (X,), (V, V)), ValueError),
        (lambda: tn.vjp(lambda x: {"a": x}, X, {"b": V}), ValueError),
        (lambda: tn.vmap(tn.add)(W, X), tn.Error),
        (lambda: tn.vmap(tn.add, (0,))(X, X), ValueError),
    ],
)
def test_refusals(call, error):
    with pytest.raises(error):
        call()


def test_donating_a_copy_leaves_the_original():
    original = tn.asarray(X)
    double = tn.jit(lambda x: x * 2, donate_argnums=0)
    assert_close(double(tn.asarray(original, copy=True)), X * 2)
    assert_close(original, X)
