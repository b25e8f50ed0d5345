"""`stop_gradient`, rules of one's own, `checkpoint`, Jacobians, and bounded loops."""

import subprocess

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import turnout as tn

X = np.array([0.5, -1.0, 2.0])


def total(function):
    return lambda *arguments: tn.sum(function(*arguments))


def slope(function):
    return lambda x: tn.jvp(function, x, tn.ones_like(x))[1]


def test_stop_gradient_holds_in_both_modes_and_for_trees(device):
    def function(x):
        stopped = tn.stop_gradient({"x": x, "count": 2})
        return x * stopped["x"] * stopped["count"]

    x = tn.asarray(X, device=device)
    assert_array_equal(tn.grad(total(function))(x), 2 * X)
    assert_array_equal(slope(function)(x), 2 * X)
    assert_array_equal(tn.hessian(total(function))(x), 0)


def test_what_is_stopped_needs_no_derivative():
    def function(a):
        return tn.sum(a) * tn.stop_gradient(tn.abs(tn.linalg.eigvals(a)).max())

    a = tn.diag(tn.asarray([1.0, 3.0]))
    assert_allclose(tn.grad(function)(a), 3)
    assert_allclose(slope(function)(a), 12)


# Both have the value of a sine, and ten times its slope.
@tn.custom_jvp
def forward_sine(x):
    return tn.sin(x)


@forward_sine.defjvp
def _(primals, tangents):
    return forward_sine(primals[0]), 10 * tn.cos(primals[0]) * tangents[0]


reverse_sine = tn.custom_vjp(lambda x: tn.sin(x))
reverse_sine.defvjp(lambda x: (reverse_sine(x), tn.cos(x)), lambda cosine, g: (10 * cosine * g,))

SURROUNDINGS = {
    "plain": lambda f: f,
    "jit": tn.jit,
    "vmap": tn.vmap,
    "checkpoint": tn.checkpoint,
    "scan": lambda f: lambda x: tn.scan(lambda _, row: (None, f(row)), None, x)[1],
    "cond": lambda f: lambda x: tn.cond(x[0] > 0, f, lambda x: x, x),
}


@pytest.mark.parametrize("sine", [forward_sine, reverse_sine], ids=["jvp", "vjp"])
@pytest.mark.parametrize("around", SURROUNDINGS)
def test_a_rule_holds_under_each_transform(device, sine, around):
    function, x = SURROUNDINGS[around](sine), tn.asarray(X, device=device)
    assert_allclose(function(x), np.sin(X))  # first, so that jit has a trace without the rule
    assert_allclose(tn.grad(total(function))(x), 10 * np.cos(X))
    assert_allclose(slope(function)(x), 10 * np.cos(X))
    second = 2 * (100 * np.cos(X) ** 2 - 10 * np.sin(X) ** 2)
    assert_allclose(tn.hessian(total(lambda x: function(x) ** 2))(x), np.diag(second))


def test_a_rule_replaces_a_loop_that_has_no_gradient(device):
    passes = []

    @tn.custom_vjp
    def root(a):
        return tn.while_loop(lambda x: tn.abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, a)

    def backward(x, cotangent):
        passes.append(x)
        return (cotangent / (2 * x),)

    root.defvjp(lambda a: (root(a),) * 2, backward)
    a = tn.asarray(np.array([4.0, 9.0]), device=device)
    assert_allclose(tn.vmap(root)(a), [2, 3])
    assert not passes
    assert_allclose(tn.vmap(tn.grad(root))(a), [1 / 4, 1 / 6])
    assert_allclose(tn.vmap(tn.grad(tn.grad(root)))(a), [-1 / 32, -1 / 108])


def test_a_rule_takes_trees_numbers_and_fixed_arguments():
    def product(name, pair, count, scale=2.0):
        return {"y": pair["a"] * pair["b"] * scale, "count": count + 1}

    def backward(name, b, cotangent):
        assert name == "fixed"
        return {"a": cotangent["y"] * b * 7, "b": None}, None, None

    function = tn.custom_vjp(product, nondiff_argnums=(0,))
    function.defvjp(lambda *given: (product(*given), given[1]["b"]), backward)

    def loss(a, b):
        shared = tn.vmap(lambda b: function("fixed", {"a": a, "b": b}, count=tn.asarray(1))["y"])
        return tn.sum(shared(b))

    by_a, by_b = tn.grad(loss, (0, 1))(np.float64(3), X)
    assert_allclose(by_a, 7 * X.sum())
    assert_array_equal(by_b, 0)


def test_a_backward_rule_need_not_be_linear():
    clipped = tn.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (tn.clip(g, -1.5, 1.5),))
    assert_array_equal(tn.grad(total(lambda x: clipped(x) ** 2))(X), [1, -1.5, 1.5])


def test_a_complex_rule_has_the_convention_of_grad():
    squared = tn.custom_jvp(lambda z: z * z)
    squared.defjvp(lambda z, t: (z[0] * z[0], 2 * z[0] * t[0]))
    z = np.array([1 + 2j, -0.5j])
    own, plain = (tn.grad(lambda z, f=f: tn.abs(f(z) + 1j).sum())(z) for f in (squared, tn.square))
    assert_allclose(own, plain)


def with_backward(backward, forward=None):
    function = tn.custom_vjp(lambda x: x)
    function.defvjp(forward or (lambda x: (x, None)), backward)
    return function


@pytest.mark.parametrize(
    ("function", "complaint"),
    [
        (tn.custom_vjp(tn.sin), "no rule yet; call its defvjp"),
        (with_backward(lambda _, g: g), "backward rule should be a tuple"),
        (
            with_backward(lambda _, g: (g[:2],)),
            r"expected the shape \[3\] for tensor 0, found \[2\]",
        ),
        (with_backward(None, lambda x: x), "forward rule must return a pair"),
        (
            lambda w: with_backward(lambda _, g: (g,), lambda x: (x * w, None))(w),
            "not among its arguments",
        ),
    ],
)
def test_a_wrong_rule_is_refused(function, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        tn.grad(total(function))(X)
    with pytest.raises((TypeError, ValueError), match=complaint):
        slope(function)(tn.asarray(X))


def deep_gradient(wrap, device, blocks, layers, rows, dropout=0.0):
    rng = tn.random.default_rng(0)
    weights = [[rng.normal(0, 0.25, (16, 16)) for _ in range(layers)] for _ in range(blocks)]
    x = rng.normal(0, 1, (rows, 16), device=device)
    tn.eval(weights, x)

    def block(own, x):
        for w in own:
            x = tn.nn.dropout(tn.tanh(x @ w), dropout, generator=rng)
        return x

    def loss(weights):
        y = x
        for own in weights:
            y = wrap(block)(own, y)
        return tn.sum(y)

    gradient = tn.grad(loss)(weights)
    tn.reset_telemetry()
    tn.eval(gradient)
    return np.asarray(tn.asarray(gradient)), tn.telemetry()["peak_bytes"]


def test_a_checkpoint_keeps_only_the_inputs_of_its_blocks(device):
    blocks, layers, rows = 8, 8, 4096
    plain, plain_peak = deep_gradient(lambda f: f, device, blocks, layers, rows)
    saved, saved_peak = deep_gradient(tn.checkpoint, device, blocks, layers, rows)
    assert_allclose(saved, plain, rtol=1e-4, atol=1e-4)
    activation = rows * 16 * 4
    assert sum(plain_peak.values()) >= blocks * layers * activation * 0.95
    assert sum(saved_peak.values()) <= (blocks + layers + 4) * activation


def test_a_checkpoint_draws_the_same_numbers_again(device):
    plain, saved = (deep_gradient(f, device, 2, 2, 8, 0.5)[0] for f in (lambda f: f, tn.checkpoint))
    assert_allclose(saved, plain, rtol=1e-5, atol=1e-6)


def test_a_checkpoint_differentiates_what_it_closes_over_and_leaves_unused_results():
    def loss(w):
        y, _, count = tn.checkpoint(lambda x, n: (tn.sin(x * w), tn.sqrt(w * 0), n))(X, 2)
        return tn.sum(y) * count

    assert_allclose(tn.grad(loss)(np.float64(3)), 2 * np.sum(X * np.cos(3 * X)))


@pytest.mark.parametrize("jacobian", [tn.jacobian, tn.jacfwd, tn.jacrev])
def test_a_jacobian_of_trees(device, jacobian):
    def function(p, scale):
        return {"outer": tn.outer(p["x"], p["y"]) * scale, "sum": p["x"].sum()}, p["x"].argmax()

    y = np.array([2.0, 3.0])
    point = {"x": tn.asarray(X, device=device), "y": y}
    found, aux = jacobian(function, (0, 1), has_aux=True)(point, np.float64(2))
    assert aux == 2
    assert_array_equal(found["outer"][0]["x"], 2 * np.einsum("ik,j->ijk", np.eye(3), y))
    assert_array_equal(found["outer"][0]["y"], 2 * np.einsum("i,jk->ijk", X, np.eye(2)))
    assert_array_equal(found["outer"][1], np.outer(X, y))
    assert tn.tree.map(tn.Tensor.tolist, found["sum"]) == ({"x": [1, 1, 1], "y": [0, 0]}, 0)


def test_a_hessian_of_a_tree(device):
    point = {"w": tn.asarray(X, device=device), "b": np.float64(2)}
    found = tn.hessian(lambda p: tn.sum(p["w"] ** 3) * p["b"] ** 2)(point)
    assert_allclose(found["w"]["w"], np.diag(24 * X))
    assert_allclose(found["w"]["b"], 12 * X**2)
    assert_allclose(found["b"]["w"], 12 * X**2)
    assert_allclose(found["b"]["b"], 2 * np.sum(X**3))


def test_vmap_takes_trees_of_axes():
    m, w = np.arange(6.0).reshape(2, 3), tn.asarray([1.0, 2.0])
    function = tn.vmap(
        lambda p: {"scaled": p["m"] * p["w"], "sum": p["m"].sum(), "w": p["w"] * 2},
        in_axes=({"m": 1, "w": None},),
        out_axes={"scaled": -1, "sum": 0, "w": None},
    )
    found = tn.tree.map(tn.Tensor.tolist, function({"m": m, "w": w}))
    assert found == {"scaled": [[0, 1, 2], [6, 8, 10]], "sum": [3, 5, 7], "w": [2, 4]}
    with pytest.raises(ValueError, match="depends on the batch"):
        tn.vmap(tn.sin, out_axes=None)(m)
    with pytest.raises(ValueError, match="the result should be a tuple"):
        tn.vmap(tn.sin, out_axes=(0, 0))(m)


@pytest.mark.parametrize(("bound", "passes"), [(0, [0, 0, 0]), (2, [2, 2, 0]), (9, [3, 2, 0])])
def test_a_bounded_loop_has_a_gradient(device, bound, passes):
    def squared(x):
        return tn.while_loop(lambda x: x < 20, lambda x: x * x, x, max_steps=bound)

    x, power = np.array([2.0, 3.0, 1e200]), 2.0 ** np.array(passes)
    on_device = tn.asarray(x, device=device)
    assert_allclose(tn.vmap(squared)(on_device), x**power)
    value, gradient = tn.vmap(tn.value_and_grad(squared))(on_device)
    assert_allclose(value, x**power)
    assert_allclose(gradient, power * x ** (power - 1))


def test_lgamma_has_derivatives_of_any_order(device):
    x = np.array([-2.3, -0.5, 1e-3, 0.7, 1, 4.5, 30, 1e5])
    function = tn.digamma
    for order in range(1, 5):
        function = (slope if order % 2 else lambda f: tn.grad(total(f)))(function)
        expected = scipy.special.polygamma(order, x + 3)
        expected += sum(
            (-1) ** (order + 1) * scipy.special.factorial(order) / (x + k) ** (order + 1)
            for k in range(3)
        )
        assert_allclose(function(tn.asarray(x, device=device)), expected, rtol=1e-12)


KERNELS = """
#include <stdint.h>
/* The weighted sum of the squares of each row. */
void weigh(const int64_t* arguments, int64_t first, int64_t last) {
  const float* x = (const float*)arguments[0];
  const int64_t* counts = (const int64_t*)arguments[1];
  float* y = (float*)arguments[2];
  for (int64_t row = first, n = arguments[3]; row < last; ++row) {
    y[row] = 0;
    for (int64_t i = 0; i < n; ++i) y[row] += x[row * n + i] * x[row * n + i] * counts[i];
  }
}
"""
CONTRACT = """
version = 1
backend = "cpu"
[[kernel]]
name = "my.weigh"
operation = "custom.weigh"
file = "weigh.so"
entry = "weigh"
arguments = ["input0", "input1", "output", "columns"]
tasks = "batches * rows"
types = [["f32", "i64", "f32"]]
layouts = ["contiguous"]
cost = { operations = "3 * batches * rows * columns", bytes = "input_bytes", efficiency = 0.1 }
precision = { ulps = 1, repeatable = true }
"""


def test_an_operation_of_ones_own(device, tmp_path):
    (tmp_path / "kernels.toml").write_text(CONTRACT)
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "weigh.so"]
    subprocess.run(command, input=KERNELS, text=True, check=True)
    counts = np.array([1, 2, 3])

    def bare(x):
        return tn.custom_op("weigh", x, counts, like=x[..., 0])

    weigh = tn.custom_vjp(bare)
    weigh.defvjp(lambda x: (weigh(x), x), lambda x, g: (2 * x * counts * g[..., None],))
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    x = tn.asarray(values, device=device).T
    with tn.options(contracts=[tmp_path]):
        assert_array_equal(weigh(x), values.T**2 @ counts)
        assert_array_equal(weigh(x[:3] + 1), (values.T[:3] + 1) ** 2 @ counts)
        assert_array_equal(tn.vmap(weigh)(x), values.T**2 @ counts)
        assert_array_equal(tn.jit(tn.grad(total(weigh)))(x), 2 * values.T * counts)
        with pytest.raises(tn.Error, match=r"custom\.weigh has no derivative; give it one"):
            tn.grad(total(bare))(x)
        with pytest.raises(tn.Error, match=r"kernel computes custom\.weigh on f64 and i64 and f64"):
            tn.eval(weigh(x.astype(tn.float64)))
    with pytest.raises(tn.Error, match=r"kernel computes custom\.weigh"):
        tn.eval(weigh(x))
