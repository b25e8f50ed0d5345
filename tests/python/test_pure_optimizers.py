"""`init` and `update`, frozen parameters, clipping and schedules."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import turnout as tn

optim = tn.optim


def draw(seed, device=None, dtype=np.float64):
    rng = np.random.default_rng(seed)
    tree = {"w": rng.normal(size=(3, 2)), "rest": [rng.normal(size=4), rng.normal(size=())]}
    return tn.tree.map(lambda x: tn.asarray(x, dtype=dtype, device=device), tree)


@pytest.mark.parametrize(
    "make",
    [
        "SGD(0.1)",
        "SGD(0.1, momentum=0.9, dampening=0.3, weight_decay=0.1)",
        "Adam(optim.linear_schedule(0.125, 0, 4), betas=(0, 0.99), frozen={'rest': [True, False]})",
        "AdamW(0.1, weight_decay=0.3)",
        "LAMB(0.1)",
        "RMSprop(momentum=0.5, centered=True)",
        "Adagrad(lr_decay=0.1, initial_accumulator_value=0.5)",
    ],
)
def test_update_under_jit_gives_what_step_does(device, make):
    optimizer = eval(f"optim.{make}")
    pure = stepped = draw(0, device)
    state, update = optimizer.init(pure), tn.jit(optimizer.update)
    for seed in range(1, 4):
        pure, state = update(pure, draw(seed), state)
        stepped = optimizer.step(stepped, draw(seed, device))
    assert state["step"] == 3
    tn.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-12), pure, stepped)


def test_update_keeps_half_parameters_and_f32_state_through_a_scan():
    optimizer, params = optim.Adam(0.125), draw(0, dtype=tn.bfloat16)

    def step(carry, _):
        return optimizer.update(carry[0], tn.tree.map(tn.ones_like, params), carry[1]), None

    (moved, state), _ = tn.scan(step, (params, optimizer.init(params)), length=4)
    assert (moved["w"].dtype, state["exp_avg"]["w"].dtype) == (tn.bfloat16, tn.float32)
    assert_allclose((moved["w"] - params["w"]).tolist(), -0.5, atol=0.02)


def test_an_optimizer_may_be_an_argument_of_jit():
    update = tn.jit(lambda optimizer, x: optimizer.update(x, x, optimizer.init(x))[0])
    optimizer = optim.SGD(0.5)
    assert update(optimizer, tn.ones(())) == 0.5
    optimizer.lr = 0.25
    assert update(optimizer, tn.ones(())) == 0.75


def test_frozen_parameters_have_no_state_and_do_not_decay():
    optimizer, params = optim.AdamW(0.1, weight_decay=0.5, frozen={"rest": True}), draw(0)
    grads = {"w": draw(1)["w"], "rest": None}
    updated, state = optimizer.update(params, grads, optimizer.init(params))
    assert state["exp_avg"]["rest"] is None
    for found in (updated, optimizer.step(params, grads, donate=True)):
        assert_array_equal(found["rest"][0], draw(0)["rest"][0])
        assert (found["w"] != draw(0)["w"]).all()
    assert set(optimizer.state_dict()) == {"step", "['w'].exp_avg", "['w'].exp_avg_sq"}


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        ("optim.Adam(frozen={'v': True}).init(p)", "frozen should be a bool, or have entries"),
        ("optim.Adam().update(p, p, optim.RMSprop().init(p))", "not that of this optimizer"),
        ("optim.Adam().update(p, optim.Adam().init(p), p)", "grads should be a dict"),
        ("optim.Adam().update(p['w'], p['w'][0], optim.Adam().init(p['w']))", "the gradient of"),
        ("tn.jit(lambda p: optim.SGD().step(p, p))(p)", "use init and update"),
        ("optim.cosine_decay_schedule(1, 0)", "decay_steps must be positive"),
        ("optim.clip_by_global_norm(p, -1)", "one positive number"),
    ],
)
def test_misuse_is_refused(call, complaint):
    with pytest.raises(ValueError, match=complaint):
        eval(call, {"tn": tn, "optim": optim, "p": draw(0)})


@pytest.mark.parametrize("scale", [0, 0.01, 1, 1e30])
def test_clipping_by_the_global_norm(device, scale):
    grads = tn.tree.map(lambda x: x * scale, draw(0, device, np.float32))
    norm = np.linalg.norm(
        np.concatenate([np.ravel(x) for x in tn.tree.leaves(grads)]).astype(float)
    )
    assert_allclose(optim.global_norm(grads), norm, rtol=1e-6)
    clipped = optim.clip_by_global_norm(grads, 0.5)
    assert_allclose(clipped["w"], grads["w"].numpy() * (0.5 / max(norm, 0.5)), rtol=1e-6)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.linear_schedule(1, 3, 4, 1), [1, 1, 1.5, 2, 2.5, 3, 3]),
        (optim.cosine_decay_schedule(2, 3, 0.5), [2, 1.75, 1.25, 1, 1, 1, 1]),
        (optim.warmup_cosine_decay_schedule(0, 4, 2, 5), [0, 2, 4, 3, 1, 0, 0]),
        (optim.exponential_decay(8, 2, 0.25), [8, 4, 2, 1, 0.5, 0.25, 0.125]),
        (optim.exponential_decay(8, 2, 0.5, staircase=True), [8, 8, 4, 4, 2, 2, 1]),
    ],
)
def test_schedules(schedule, expected):
    assert_allclose(schedule(tn.arange(7)), expected, rtol=1e-6, atol=1e-6)
    assert_allclose(schedule(2), expected[2], rtol=1e-6)
