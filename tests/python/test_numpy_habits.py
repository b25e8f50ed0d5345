"""NumPy's methods and dtypes, the default float type, docstrings, and what cannot be read."""

import inspect
import math
import pickle

import numpy as np
import pytest
from every_function import FUNCTIONS
from numpy.testing import assert_allclose, assert_array_equal

import turnout as tn

X = np.random.default_rng(0).normal(size=(2, 1, 3, 3)) * 30
METHODS = [
    *(
        f"x.{name}({axis})"
        for name in "sum prod mean var std min max".split()
        for axis in ("", "(0, 2), keepdims=True")
    ),
    *(f"x.{name}({axis})" for name in "argmin argmax cumsum cumprod".split() for axis in ("", "2")),
    *(f"x.{name}()" for name in "flatten ravel squeeze transpose argsort round copy".split()),
    *"""
    (x > 0).any(-1); (x > -40).all(); x.std(0, ddof=1); x.sum(dtype=np.float32); x.reshape(-1, 3)
    x.reshape((9, 2)); x.reshape(18); x.transpose(1, 0, 3, 2); x.transpose([3, 2, 0, 1])
    x.swapaxes(0, 2); x.squeeze(1); x.repeat(2, 0); x.take([4, 1]); x.take([2], 2); x.clip(max=1)
    x.diagonal(1, 2, 3); x.trace(0, 2, 3); x.dot(x[0, 0]); x.round(2); x.round(-1)
    x.astype(int).round(-1); x.astype("i2"); (x * 1j + 1).conj().imag; (x * 1j + 1).real
    (x > 0).nonzero()[2]; (x * x).cumsum().searchsorted(2000.0)
    """.replace("\n", ";")
    .strip("; ")
    .split(";"),
]


@pytest.mark.parametrize("call", [call.strip() for call in METHODS])
def test_a_method_gives_what_numpys_does(call):
    found, expected = eval(call, {"x": tn.asarray(X), "np": np}), eval(call, {"x": X, "np": np})
    assert isinstance(found, tn.Tensor)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert_allclose(found, expected, rtol=1e-5 if found.dtype == np.float32 else 1e-12)


def test_lists_sizes_and_moves(device):
    x = tn.asarray(X)
    assert (x.tolist(), x.itemsize, x.nbytes) == (X.tolist(), X.itemsize, X.nbytes)
    assert tn.full((), 2, dtype=tn.bfloat16).tolist() == 2
    assert (x.to(device).device, x.to(np.float16).dtype) == (device, tn.float16)
    assert x.to(device, dtype=tn.float32).dtype == tn.float32


def test_numpys_own_functions_still_give_arrays():
    x = tn.asarray(X)
    for found in (
        np.sum(x, 0),
        np.reshape(x, -1),
        np.argsort(x),
        np.concatenate([x, x]),
        np.real(x),
    ):
        assert type(found) is np.ndarray
    assert tn.jit(lambda x: x * np.ndim(x) * np.shape(x)[0])(x).tolist() == (X * 8).tolist()


@pytest.mark.parametrize("dtype", [np.float64, np.dtype("<f8"), "float64", "f8", float])
def test_numpys_dtypes_are_taken(dtype, tmp_path):
    x = tn.ones(2)
    made = [
        tn.asarray([1], dtype=dtype),
        tn.astype(x, dtype),
        tn.zeros_like(x, dtype=dtype),
        tn.arange(2, dtype=dtype),
        tn.eye(2, dtype=dtype),
        tn.sum(x, dtype=dtype),
        tn.matmul(x, x, out_dtype=dtype),
        tn.random.normal(size=2, dtype=dtype),
        tn.fft.fftfreq(2, dtype=dtype),
        tn.signal.sobel_kernel(dtype=dtype),
        tn.finfo(dtype),
    ]
    assert {each.dtype for each in made} == {tn.result_type(x, dtype)} == {tn.float64}
    assert tn.can_cast(x, dtype) and tn.isdtype(dtype, "real floating")
    assert tn.float64 == dtype and tn.float32 != dtype
    assert np.zeros(1, tn.float64).dtype == dtype


@pytest.mark.parametrize("dtype", [object, "words", 3, np.datetime64])
def test_what_is_no_element_type_is_refused(dtype):
    for function in (tn.zeros, tn.sum, tn.asarray):
        with pytest.raises(TypeError):
            function(2, dtype=dtype)


def test_asarray_takes_lists_of_tensors():
    def rotation(t):
        return tn.asarray([[tn.cos(t), -tn.sin(t)], (0, 0.1)])

    t = tn.asarray(0.5, dtype=tn.float16)
    assert rotation(t).dtype == tn.jit(rotation)(t).dtype == tn.float16
    assert_allclose(tn.jacobian(rotation)(np.float64(0.5)), [[-np.sin(0.5), -np.cos(0.5)], [0, 0]])


@pytest.fixture
def in_f64():
    tn.set_default_dtype(np.float64)
    yield
    tn.set_default_dtype(tn.float32)


def test_the_default_float_type_can_be_f64(in_f64):
    counts = tn.arange(1, 5)
    made = [tn.asarray([0.1]), tn.zeros(2), tn.eye(2), tn.arange(0.5), tn.linspace(0, 1, 2)]
    made += [tn.random.normal(size=2), counts / 3, counts * 0.1, tn.sqrt(counts), counts.mean()]
    made += [tn.nn.log_softmax(counts), tn.linalg.inv(tn.diag(counts)), tn.sin(0.1)]
    assert {x.dtype for x in made} == {tn.get_default_dtype()} == {tn.float64}
    assert tn.asarray([1j]).dtype == tn.fft.fft(counts).dtype == tn.complex128
    assert tn.grad(lambda x: x * 0.1)(2.0).item() == 0.1
    assert (tn.ones(2, dtype=tn.float32) * 1j).dtype == tn.complex64
    scaled = tn.jit(lambda x, rate: x * (1 - rate * 2))
    assert scaled(tn.ones((), dtype=tn.float32), 0.1).dtype == tn.float32
    assert scaled(tn.ones(()), 0.1).item() == 0.8
    with pytest.raises(ValueError, match="expected f32 or f64"):
        tn.set_default_dtype(tn.float16)


@pytest.mark.parametrize("dtype", [tn.float16, tn.float32])
def test_the_default_does_not_change_what_floats_give(in_f64, dtype):
    def types():
        return {
            name: [y.dtype for y in call(*(tn.ones(shape, dtype=dtype) for shape in call.shapes))]
            for name, call in FUNCTIONS.items()
        }

    found = types()
    tn.set_default_dtype(tn.float32)
    assert found == types()


def test_every_public_function_has_a_signature_and_a_docstring():
    owners = [tn, tn.nn, tn.fft, tn.linalg, tn.signal, tn.random, tn.optim, tn.tree]
    owners += [tn.ones(()), tn.random.default_rng(), tn.optim.Adam()]
    lacking = []
    for owner in owners:
        for name in getattr(owner, "__all__", dir(owner)):
            function = None if name[0] == "_" or name in ("T", "mT") else getattr(owner, name)
            if callable(function) and not isinstance(function, type):
                names = inspect.signature(function).parameters
                if not function.__doc__ or any(each.startswith("arg0") for each in names):
                    lacking.append(f"{owner!r}.{name}")
    assert not lacking
    assert str(inspect.signature(tn.var)) == "(x, axis=None, *, correction=0.0, keepdims=False)"
    assert tn.nn.silu.__doc__ == "`x * sigmoid(x)`."
    assert pickle.loads(pickle.dumps(tn.linalg.outer)) is tn.linalg.outer


def leaked(x):
    kept = []
    tn.jit(lambda x: kept.append(x * 2))(x)
    return kept[0].item()


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        ("tn.jit(lambda x: x.item())(x)", "of jit has no value to read; return it"),
        ("tn.grad(lambda x: x.numpy())(x)", "of grad .* has_aux"),
        ("tn.vmap(lambda x: x if x > 0 else -x)(x[None])", "of vmap .* use where, cond or"),
        ("tn.cond(True, math.sin, math.cos, x)", "of cond .* the math module"),
        ("tn.scan(lambda c, _: (np.sin(c), None), x, length=1)", "of scan .* NumPy cannot"),
        ("tn.jit(lambda n: range(n))(x.astype(int))", "pass a Python int"),
        ("tn.jit(lambda x: x.to('cpu'))(x)", "move the arguments before the call"),
        ("tn.jit(lambda n: tn.ones(2).repeat(n))(tn.asarray([1, 2]))", "pass them as numbers"),
        ("tn.jit(tn.nonzero)(x[None])", "pass a size"),
        ("tn.jit(tn.bincount)(tn.arange(2))", "pass length"),
        ("tn.jit(tn.nn.one_hot)(tn.arange(2))", "pass num_classes"),
        ("leaked(x)", "a transform that has ended.* instead of storing it"),
    ],
)
def test_each_value_that_cannot_be_read_says_what_to_do(call, advice):
    with pytest.raises(ValueError, match=advice):
        eval(call, {"x": tn.ones(()), "tn": tn, "np": np, "math": math, "leaked": leaked})


def test_a_long_python_loop_takes_a_few_kernels(device):
    rng = np.random.default_rng(0)
    start, force = rng.normal(size=(2, 50))
    rates = rng.uniform(0.01, 0.02, 300).tolist()

    def integrate(xp, x):
        v = x * 0
        for rate in rates:
            v = v + rate * (force_on - xp.sin(x))
            x = x + 0.01 * v
        return x, v

    force_on = force
    expected = integrate(np, start)
    force_on = tn.asarray(force, device=device)
    before = tn.statistics().launches
    found = integrate(tn, tn.asarray(start, device=device))
    tn.eval(found)
    assert tn.statistics().launches - before <= 10
    assert_allclose(found, expected, atol=1e-12)


def test_a_loop_whose_steps_are_kept_gives_each():
    states, expected = [tn.asarray(X)], [X]
    for _ in range(20):
        states.append(tn.sin(states[-1]) * 2)
        expected.append(np.sin(expected[-1]) * 2)
    middle, last = states[18], states[20]
    del states
    tn.eval(middle, last)
    assert_allclose([middle, last], expected[18::2], atol=1e-9)
    assert_array_equal(last, tn.sin(tn.sin(middle) * 2) * 2)
