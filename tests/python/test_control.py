import numpy as np
import pytest

import turnout as tn

RANDOM = np.random.default_rng(0)


def close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-9, atol=1e-12)


def test_cond_runs_only_the_chosen_branch(device):
    x = tn.asarray(np.arange(4.0), device=device)

    def pick(index):
        index = tn.asarray(index)
        return tn.cond(index < 4, lambda: {"y": x[index]}, lambda: {"y": tn.sum(x) * 2})["y"]

    assert pick(2).item() == 2
    assert pick(9).item() == 12  # the other branch would be out of range


def test_while_loop_finds_a_square_root(device):
    target = tn.asarray(np.array([2.0, 10.0, 1e6]), device=device)
    root, passes = tn.while_loop(
        lambda state: tn.max(tn.abs(state[0] * state[0] / target - 1)) > 1e-14,
        lambda state: ((state[0] + target / state[0]) / 2, state[1] + 1),
        (target, 0),
    )
    close(root, np.sqrt([2, 10, 1e6]))
    slowest, count = 1e6, 0
    while abs(slowest * slowest / 1e6 - 1) > 1e-14:
        slowest, count = (slowest + 1e6 / slowest) / 2, count + 1
    assert passes.item() == count
    assert root.device == device


def test_an_index_out_of_range_ends_a_loop(device):
    flags = tn.asarray(np.zeros(3, np.int32), device=device)
    with pytest.raises(tn.Error, match="index 3 is out of range"):
        tn.while_loop(lambda i: flags[i] == 0, lambda i: i + 1, 0).item()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [0, 7, 3000])
def test_scan_equals_a_loop(device, reverse, length):
    rows = RANDOM.normal(size=(length, 3))
    carry, outputs = tn.scan(
        lambda h, x: (h * 0.5 + x, {"before": h}),
        tn.asarray(np.ones(3), device=device),
        rows,
        reverse=reverse,
    )
    h, before = np.ones(3), np.zeros((length, 3))
    for i in range(length)[:: -1 if reverse else 1]:
        before[i], h = h, h * 0.5 + rows[i]
    close(carry, h)
    close(outputs["before"], before)


def test_transforms_of_a_scan_equal_those_of_its_unrolled_form(device):
    w, xs = (tn.asarray(RANDOM.normal(size=s), device=device) for s in [(3, 3), (2, 4, 3)])

    def step(w, h, x):
        h = tn.cond(x[0] > 0, lambda: tn.tanh(h @ w + x), lambda: h * w[0])
        return h, tn.sum(h)

    def looped(w, x):
        return tn.sum(tn.scan(lambda h, row: step(w, h, row), x[0], x)[1] ** 2)

    def unrolled(w, x):
        h, loss = x[0], 0
        for i in range(4):
            h = tn.where(x[i, 0] > 0, tn.tanh(h @ w + x[i]), h * w[0])
            loss = loss + tn.sum(h) ** 2
        return loss

    for transform in (
        lambda f: tn.vmap(tn.grad(f), (None, 0))(w, xs),
        lambda f: tn.hvp(lambda w: f(w, xs[0]), w, w),
    ):
        close(transform(looped), transform(unrolled).numpy())


def test_while_loop_has_tangents_and_batches_but_no_gradient():
    def double_past_ten(x):
        return tn.while_loop(lambda y: y < 10, lambda y: y * 2, x)

    x = tn.asarray(3.0)
    assert [part.item() for part in tn.jvp(double_past_ten, x, 1.0)] == [12, 4]
    close(tn.vmap(double_past_ten)(np.array([1.0, 7, 20])), [16, 14, 20])
    with pytest.raises(tn.Error, match="give it max_steps, or use scan"):
        tn.grad(double_past_ten)(x)


def test_another_length_compiles_nothing():
    def run(length):
        return tn.scan(lambda total, _: (total + 3, None), 0, length=length)[0].item()

    assert run(4) == 12
    before = tn.statistics().compilations
    assert run(11) == 33
    assert tn.statistics().compilations == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tn.cond(x > 0, lambda: x, lambda: x), "must be one element"),
        (lambda x: tn.cond(True, lambda: x, lambda: x[:2]), r"to be f32\[3\], found f32\[2\]"),
        (lambda x: tn.while_loop(lambda s: s[0] < 1, lambda s: s > 0, x), r"found bool\[3\]"),
        (lambda x: tn.scan(lambda c, r: (c, None), x, (x, x[:2])), "lengths"),
        (lambda x: tn.scan(lambda c, r: (c, None), x), "needs a length"),
    ],
)
def test_bad_control_flow_is_refused_at_the_call(call, message):
    with pytest.raises(tn.Error, match=message):
        call(tn.ones((3,)))
