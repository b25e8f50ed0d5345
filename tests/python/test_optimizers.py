import numpy as np
import pytest

import turnout as tn

random = np.random.default_rng(3)
START = random.normal(size=(2, 3))
GRADIENTS = random.normal(size=(5, 2, 3))


def average(state, name, value, decay):
    state[name] = decay * state.get(name, 0) + (1 - decay) * value
    return state[name]


def adam_direction(g, state, step, eps):
    first = average(state, "first", g, 0.9) / (1 - 0.9**step)
    second = average(state, "second", g * g, 0.999) / (1 - 0.999**step)
    return first / (np.sqrt(second) + eps)


def sgd(p, g, state, step):
    g = g + 0.1 * p
    state["velocity"] = 0.9 * state.get("velocity", 0) + g
    return g + 0.9 * state["velocity"]


def adam(p, g, state, step):
    return adam_direction(g + 0.1 * p, state, step, 1e-8)


def adamw(p, g, state, step):
    return adam_direction(g, state, step, 1e-8) + 0.1 * p


def lamb(p, g, state, step):
    direction = adam_direction(g, state, step, 1e-6) + 0.1 * p
    return direction * np.linalg.norm(p) / np.linalg.norm(direction)


def rmsprop(p, g, state, step):
    g = g + 0.1 * p
    variance = average(state, "square", g * g, 0.99) - average(state, "mean", g, 0.99) ** 2
    state["velocity"] = 0.5 * state.get("velocity", 0) + g / (np.sqrt(variance) + 1e-8)
    return state["velocity"]


def adagrad(p, g, state, step):
    g = g + 0.1 * p
    state["sum"] = state.get("sum", 0.3) + g * g
    return g / (np.sqrt(state["sum"]) + 1e-10) / (1 + (step - 1) * 0.2)


# The formula gives the step, before the learning rate.
RULES = {
    "SGD": (sgd, {"momentum": 0.9, "nesterov": True}),
    "Adam": (adam, {}),
    "AdamW": (adamw, {}),
    "LAMB": (lamb, {}),
    "RMSprop": (rmsprop, {"momentum": 0.5, "centered": True}),
    "Adagrad": (adagrad, {"lr_decay": 0.2, "initial_accumulator_value": 0.3}),
}


def check_rule(name, device):
    formula, options = RULES[name]
    optimizer = getattr(tn.optim, name)(weight_decay=0.1, **options)
    actual, expected, state = tn.asarray(START, device=device), START, {}
    for step, gradient in enumerate(GRADIENTS, 1):
        optimizer.lr = 0.07 / step
        actual = optimizer.step(actual, gradient)
        expected = expected - optimizer.lr * formula(expected, gradient, state, step)
        np.testing.assert_allclose(actual.numpy(), expected, rtol=1e-12, strict=True)
    return optimizer


@pytest.mark.parametrize("name", RULES)
def test_follows_its_formula(name):
    check_rule(name, None)


def test_state_stays_on_the_device(device):
    assert check_rule("AdamW", device).state_dict()["0.exp_avg"].device == device


def test_parameters_on_several_devices_step_as_they_do_apart(device):
    def parameters():
        return [tn.asarray(START, device=device), tn.asarray(START * 2), tn.asarray(START[0])]

    grads = [GRADIENTS[0], GRADIENTS[1], GRADIENTS[2, 0]]
    together, params = tn.optim.Adam(), parameters()
    for _ in range(3):
        params = together.step(params, grads, donate=True)
    for found, alone, gradient in zip(params, parameters(), grads, strict=True):
        optimizer = tn.optim.Adam()
        for _ in range(3):
            alone = optimizer.step(alone, gradient)
        assert found.device == alone.device
        np.testing.assert_array_equal(found.numpy(), alone.numpy())


def test_a_parameter_that_is_donated_twice_is_read_twice(device):
    shared = tn.asarray(START, device=device) * 1
    found = tn.optim.SGD(lr=0.5).step([shared, shared], list(GRADIENTS[:2]), donate=True)
    np.testing.assert_array_equal([x.numpy() for x in found], START - GRADIENTS[:2] * 0.5)


def test_restored_state_continues_exactly_in_any_dict_order(tmp_path):
    grads = {"a": GRADIENTS[0], "b": [GRADIENTS[1]]}
    first, second = tn.optim.Adam(), tn.optim.Adam()
    params = first.step({"a": START, "b": [START]}, grads)
    tn.save_weights(tmp_path / "state.safetensors", first.state_dict())
    second.load_state_dict(tn.load_weights(tmp_path / "state.safetensors"))
    expected = first.step(params, grads)
    actual = second.step({"b": params["b"], "a": params["a"]}, grads)
    np.testing.assert_array_equal([actual["a"], *actual["b"]], [expected["a"], *expected["b"]])


@pytest.mark.parametrize(
    ("name", "options", "named"),
    [
        ("SGD", {"lr": float("nan")}, "lr"),
        ("SGD", {"nesterov": True}, "(?i)nesterov"),
        ("SGD", {"nesterov": True, "momentum": 0.9, "dampening": 0.1}, "(?i)nesterov"),
        ("Adam", {"betas": (0.9, 1)}, "beta"),
        ("AdamW", {"weight_decay": -1}, "weight_decay"),
        ("LAMB", {"eps": float("inf")}, "eps"),
        ("RMSprop", {"alpha": -1}, "alpha"),
        ("Adagrad", {"lr_decay": -1}, "lr_decay"),
    ],
)
def test_bad_options_are_refused_by_name(name, options, named):
    with pytest.raises(tn.Error, match=named):
        getattr(tn.optim, name)(**options)


def test_a_refusal_leaves_the_state_untouched():
    optimizer = tn.optim.Adam()
    params = optimizer.step({"w": START}, {"w": GRADIENTS[0]})
    before = {name: x.numpy().copy() for name, x in optimizer.state_dict().items()}
    with pytest.raises(tn.Error):
        optimizer.step(params, {"w": GRADIENTS[0, 0]})
    with pytest.raises(ValueError, match="grads"):
        optimizer.step(params, {"v": GRADIENTS[0]})
    with pytest.raises(tn.Error):
        optimizer.load_state_dict({"unknown": params["w"]})
    with pytest.raises(tn.Error, match="lr"):
        optimizer.lr = -1
    assert optimizer.lr == 1e-3
    np.testing.assert_equal({name: x.numpy() for name, x in optimizer.state_dict().items()}, before)
