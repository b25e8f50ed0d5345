"""Input that could be taken for something else is read rightly, or refused."""

import array
import bisect
import copy
import ctypes
import dataclasses
import functools
import threading

import numpy as np
import pytest

import turnout as tn

BIG = 2**53 + 1


def test_cross_entropy_passes_over_ignored_rows(device):
    logits = np.random.default_rng(0).normal(size=(4, 128)).astype(np.float32)
    expected = tn.value_and_grad(tn.nn.cross_entropy)(logits[[0, 2]], tn.asarray([3, 127]))
    logits[1] = np.nan
    for ignored, options in ((-100, {}), (5, {"ignore_index": 5})):
        labels = tn.asarray([3, ignored, 127, ignored], device=device)
        value, gradient = tn.value_and_grad(tn.nn.cross_entropy)(logits, labels, **options)
        np.testing.assert_allclose(value, expected[0], rtol=1e-6)
        np.testing.assert_allclose(gradient.numpy()[[0, 2]], expected[1], atol=1e-7)
        np.testing.assert_array_equal(gradient.numpy()[[1, 3]], 0)


def test_cross_entropy_refuses_other_negative_labels(device):
    labels = tn.asarray([1, -2], device=device)
    for function in (tn.nn.cross_entropy, tn.grad(tn.nn.cross_entropy)):
        with pytest.raises(tn.Error, match="label -2 is negative"):
            function(tn.zeros((2, 4)), labels).numpy()


class Layer:
    def __init__(self):
        self.weight, self.inner, self.me = tn.ones(2), {"bias": np.zeros(2, np.float32)}, self
        self.factor = 1.0

    def apply(self, x):
        return (x * self.weight + self.inner["bias"]) * (self.factor if self.factor > 0 else 0)


@pytest.mark.parametrize(
    "passed", [lambda x: x, lambda x: x.apply, lambda x: functools.partial(Layer.apply, x)]
)
def test_jit_reads_an_object_on_each_call(passed):
    traces = []

    @tn.jit
    def function(given, x):
        traces.append(1)
        return getattr(given, "apply", given)(x)

    layer, x = Layer(), tn.asarray([1.0, 2.0])
    assert function(passed(layer), x).numpy().tolist() == [1, 2]
    layer.weight = tn.full(2, 3.0)
    layer.inner["bias"] += 1
    assert function(passed(layer), x).numpy().tolist() == [4, 7]
    assert len(traces) == 1
    layer.factor = 2.0
    assert function(passed(layer), x).numpy().tolist() == [8, 14]


def test_jit_notices_a_changed_setting_and_returns_objects():
    @dataclasses.dataclass
    class Box:
        held: object

    scaled = tn.jit(lambda box, x: Box(x * box.held))
    box = Box(2)
    assert scaled(box, tn.ones(())).held.item() == 2
    box.held = 3
    assert [scaled(box, tn.full((), x)).held.item() for x in (1.0, 2.0)] == [3, 6]


@pytest.mark.parametrize("change", ["x.weight -= 1", "x.weight = x.weight * 2", "x.factor = 3"])
def test_jit_refuses_a_change_that_would_be_lost(change):
    with pytest.raises(TypeError, match="changes the Layer"):
        tn.jit(lambda x: exec(change))(Layer())


class Foreign:
    """An array of another library, which hashes by identity as PyTorch's does."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)


def test_jit_reads_a_foreign_array_and_refuses_what_it_cannot_read():
    double, foreign = tn.jit(lambda x: x * 2), Foreign(np.ones(1))
    assert double(foreign).item() == 2
    foreign.values += 1
    assert double(foreign).item() == 4
    with pytest.raises(TypeError, match="cannot tell when a lock changes"):
        double(threading.Lock())


@pytest.mark.parametrize("sign", "+ - * // % ** & | ^ << >> @".split())
def test_an_operator_in_place_updates_every_name(sign):
    values, other = np.array([[5, 6], [7, 9]], np.int32), np.array([[1, 2], [3, 1]])
    x = tn.asarray(values)
    earlier, kept = x + 0, values.copy()
    for target, operand in ((x, other), (values, tn.asarray(other))):
        exec(f"alias {sign}= operand", {"alias": target, "operand": operand})
    assert x.dtype == tn.int32
    np.testing.assert_array_equal(x, eval(f"kept {sign} other"))
    np.testing.assert_array_equal(values, x)
    np.testing.assert_array_equal(earlier, kept)


def test_an_operator_in_place_keeps_the_type_and_shape_or_raises():
    half, whole = tn.ones(2, dtype=tn.float16), tn.asarray([1, 2])
    half /= tn.asarray([2.0, 4.0])
    assert half.dtype == tn.float16
    with pytest.raises(ValueError, match="shape"):
        half += tn.ones((3, 2))
    with pytest.raises(TypeError, match="float32 into int64"):
        whole *= 0.5
    assert (half.numpy().tolist(), whole.numpy().tolist()) == ([0.5, 0.25], [1, 2])


def test_a_transformed_function_does_not_change_its_callers_tensors():
    def loss(w, x, rate=1.0):
        x *= w
        before = rate
        rate *= 2
        return tn.sum(x) * before

    w, x = tn.full((), 3.0), tn.ones(2)
    assert tn.grad(loss)(w, x).item() == 2
    assert tn.vmap(loss, (0, None))(w[None], x).item() == 6
    assert tn.jit(loss)(w, x, 1.0).item() == 6
    assert x.numpy().tolist() == [1, 1]


def test_numpy_functions_read_a_tensor_and_its_operators_stay_lazy():
    x = tn.asarray([1.0, 4.0])
    assert isinstance(np.ones(2) + x, tn.Tensor)
    assert isinstance(np.float32(2) < x, tn.Tensor)
    assert (np.sqrt(x).tolist(), np.sum(x), np.add(x, 1).tolist()) == ([1, 2], 5, [2, 5])
    with pytest.raises(TypeError, match="cannot write"):
        np.sqrt(np.ones(2), out=x)


def test_a_write_to_a_temporary_is_refused_and_one_to_a_local_is_kept():
    x = tn.zeros((2, 2))
    with pytest.raises(TypeError, match="would be lost"):
        x[0][1] = 1
    with pytest.raises(TypeError, match="would be lost"):
        x[0][1] += 1
    x[0, 1] += 1
    assert x.numpy().tolist() == [[0, 1], [0, 0]]


class Table:
    def __array__(self, dtype=None, copy=None):
        return np.array([[1_700_000_001.0]], dtype)


@pytest.mark.parametrize(
    "source",
    [
        Table(),
        [Table()],
        array.array("d", [1_700_000_001]),
        memoryview(np.array([1_700_000_001.0])),
    ],
)
def test_doubles_with_a_type_of_their_own_stay_doubles(source):
    assert tn.asarray(source).item() == 1_700_000_001
    assert tn.asarray([[1.0], [2]]).dtype == tn.float32


@pytest.mark.parametrize(
    ("number", "dtype"), [(BIG, tn.int64), (-BIG, tn.int64), (2**64 - 3, tn.uint64)]
)
def test_a_64_bit_integer_never_passes_through_a_double(device, number, dtype):
    zero, one = (tn.asarray([[x]], dtype=dtype, device=device) for x in (0, 1))
    for found in (
        tn.pad(zero, 1, constant_values=number),
        tn.pad(zero, 1, constant_values=np.asarray(number, dtype.name)[()]),
        tn.signal.convolve2d(zero, tn.concat([zero, one], 1), fillvalue=number),
        tn.full_like(zero, number),
        tn.where(zero == 0, number, zero),
        tn.clip(zero, number, number),
        zero + number,
        one @ (one * number),
    ):
        assert int(found.numpy()[0, 0]) == number


def test_signed_and_unsigned_integers_compare_exactly(device):
    signed, unsigned = np.array([BIG, BIG, -1, 5]), np.array([BIG - 1, BIG, 2**64 - 1, 2**63], "u8")
    for x, y in ((signed, unsigned), (unsigned, signed)):
        for sign in ("==", "!=", "<", "<=", ">", ">="):
            found = eval(f"x {sign} y", {"x": tn.asarray(x, device=device), "y": tn.asarray(y)})
            np.testing.assert_array_equal(
                found, eval(f"x {sign} y", {"x": x.astype(object), "y": y.astype(object)})
            )
        known, sought = np.sort(x), y.tolist()
        places = [bisect.bisect_left(known.tolist(), each) for each in sought]
        assert tn.searchsorted(known, y).numpy().tolist() == places
        assert tn.isin(y, x).numpy().tolist() == [each in x.tolist() for each in sought]
    with pytest.raises(OverflowError):
        tn.asarray([2**63 + 1, -1])
    with pytest.raises(tn.Error, match="does not fit"):
        tn.asarray([1]) + 2**63


CHANGES = {
    "SGD": {"lr": 0.3, "momentum": 0.5, "weight_decay": 0.2, "nesterov": True},
    "Adam": {"betas": (0.5, 0.6), "eps": 0.1, "weight_decay": 0.2},
    "AdamW": {"weight_decay": 0.5},
    "LAMB": {"eps": 0.5},
    "RMSprop": {"alpha": 0.5, "momentum": 0.5, "centered": True},
    "Adagrad": {"lr_decay": 0.5, "initial_accumulator_value": 2.0},
}


@pytest.mark.parametrize("name", CHANGES)
def test_setting_a_hyperparameter_takes_effect(name):
    rule = getattr(tn.optim, name)
    made, changed, plain = rule(**CHANGES[name]), rule(), rule()
    for option, value in CHANGES[name].items():
        setattr(changed, option, value)
        assert getattr(changed, option) == value
    found = []
    for optimizer in (made, changed, plain):
        x = tn.asarray([1.0, -2.0])
        for _ in range(3):
            x = optimizer.step(x, x)
        found.append(x.numpy().tolist())
    assert found[0] == found[1] != found[2]
    with pytest.raises(AttributeError):
        changed.learning_rate = 1


def test_a_change_between_steps_keeps_the_state_that_still_applies():
    optimizer = tn.optim.RMSprop(lr=1, alpha=0.5, eps=0)
    optimizer.step(tn.zeros(()), tn.full((), 2.0))
    optimizer.momentum = 0.5
    assert optimizer.step(tn.zeros(()), tn.full((), 4.0)).item() == pytest.approx(-4 / 3)
    assert optimizer.state_dict().keys() == {"step", "0.square_avg", "0.momentum_buffer"}


def test_optimizer_state_follows_the_names(tmp_path):
    first, second = tn.optim.SGD(1, momentum=1), tn.optim.SGD(1, momentum=1)
    zeros = {key: tn.zeros(()) for key in (2, 10, "a.b")}
    first.step(zeros, {2: 1.0, 10: 2.0, "a.b": 3.0})
    tn.save_weights(tmp_path / "state.npz", first.state_dict())
    second.load_state_dict(tn.load_weights(tmp_path / "state.npz"))
    renamed = {"z" if key == 2 else key: x for key, x in zeros.items()}
    with pytest.raises(tn.Error, match=r"no state for the parameter \['z'\]"):
        second.step(renamed, renamed)
    with pytest.raises(tn.Error, match="named parameters"):
        second.step(list(zeros.values()), list(zeros.values()))
    assert {key: x.item() for key, x in second.step(zeros, zeros).items()} == {
        2: -1,
        10: -2,
        "a.b": -3,
    }


def test_printing_a_failed_tensor_raises():
    for show in (repr, str, "{}".format):
        with pytest.raises(tn.Error, match="singular"):
            show(tn.linalg.inv(tn.zeros((2, 2))))


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        tn.positive,
        tn.real,
        lambda x: tn.astype(x, x.dtype),
        lambda x: tn.asarray(x, copy=True),
    ],
)
@pytest.mark.parametrize("is_pending", [False, True])
def test_a_copy_outlives_the_donation_of_its_original(device, duplicate, is_pending):
    for donate in (
        lambda x: tn.optim.SGD(1).step(x, tn.ones(4), donate=True),
        tn.jit(lambda x: x - 1, donate_argnums=0),
    ):
        x = tn.ones(4, device=device) * 3
        if not is_pending:
            tn.eval(x)
        kept = duplicate(x)
        assert donate(x).numpy().tolist() == [2] * 4
        assert kept.numpy().tolist() == [3] * 4
        assert "<donated>" in repr(x)


def test_a_write_through_an_export_changes_no_tensor(device):
    x = tn.asarray([1.0, 2.0], device=device)
    pending = x * 2
    np.from_dlpack(x, device="cpu")[:] = 0
    exported = x.numpy()
    ctypes.memset(exported.ctypes.data, 0, exported.nbytes)  # as PyTorch would, read-only or not
    assert (x.numpy().tolist(), pending.numpy().tolist()) == ([1, 2], [2, 4])


@pytest.mark.parametrize(
    "call",
    [
        "tn.zeros('3')",
        "tn.zeros(3, dtype='float33')",
        "tn.astype(tn.ones(1), 'int7')",
        "tn.eye(2.5)",
        "tn.linspace(0, 1, 2.5)",
        "tn.clip('x')",
        "tn.pad(tn.ones(1), 1, 7)",
        "tn.einsum(3, tn.ones(1))",
        "tn.unique(tn.ones(1), size='2')",
        "tn.finfo('words')",
        "tn.load(3)",
        "tn.random.philox('a', 1)",
        "tn.optim.Adam(lr='1')",
        "tn.jit(abs, compute=[])(tn.ones(1))",
        "tn.scan(lambda c, _: (c, None), 0.0, length='2')",
    ],
)
def test_no_error_shows_a_private_function(call):
    with pytest.raises((TypeError, AttributeError)) as raised:
        eval(call)
    assert "incompatible function arguments" not in str(raised.value)
