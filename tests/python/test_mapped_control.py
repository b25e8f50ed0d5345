"""`vmap` of branches and loops against a loop over the members, and loops that make no pass."""

import numpy as np
import pytest

import turnout as tn

TABLE = np.array([1.0, 2.0, 4.0], np.float32)


def index_of(x):
    return tn.astype(x, tn.int64)


def halvings(x):
    """It never ends for a negative number."""
    state = (index_of(x), tn.zeros(()))
    return tn.while_loop(lambda s: s[0] != 0, lambda s: (s[0] // 2, s[1] + 1), state)[1]


# Each is a condition, and what fails, never ends or has no gradient unless that holds.
GUARDED = [
    (lambda x: x > 0, lambda x, w: tn.sqrt(x * w[0, 0] ** 2)),
    (lambda x: x > 0, lambda x, w: tn.sum(tn.log(x) * tn.ones(2) @ w)),
    (lambda x: x != 0, lambda x, w: w[1, 1] / x),
    (lambda x: x > 0, lambda x, w: tn.log(x) * 2),
    (lambda x: tn.abs(x) < 3, lambda x, w: tn.asarray(TABLE)[index_of(x)] * x),
    (lambda x: tn.abs(x) < 2, lambda x, w: tn.sum(tn.assign(w, index_of(x), x))),
    (lambda x: x >= 0, lambda x, w: halvings(x) * x),
    (lambda x: x > 0, lambda x, w: tn.sum(tn.linalg.cholesky(w * x))),
]


def random_function(random, depth):
    if depth == 0:
        factor = float(random.uniform(-1, 1))
        return lambda x, w: x * factor
    inner = random_function(random, depth - 1)
    if random.random() < 0.25:
        return lambda x, w: tn.scan(lambda c, _: (inner(c, w) / 2, None), x, length=2)[0]
    holds, guarded = GUARDED[random.integers(len(GUARDED))]
    other = random_function(random, depth - 1)
    return lambda x, w: tn.cond(
        holds(x), lambda x: guarded(x, w) + inner(x, w), lambda x: other(x, w), x
    )


def weights(device):
    return tn.asarray([[2.0, 0.5], [0.5, 1.0]], device=device)


@pytest.mark.parametrize("seed", range(12))
def test_branches_give_each_member_its_own_value_and_gradients(device, seed):
    random = np.random.default_rng(seed)
    function, w = random_function(random, 2), weights(device)
    batched = tn.vmap(function, (0, None))
    alone = tn.jit(tn.value_and_grad(function, (0, 1)))
    for members in (random.permutation([-4, -1, 0, 0.5, 1.5, 7]), [-4] * 6, [0] * 6):
        x = tn.asarray(members, dtype=tn.float32, device=device)
        values, gradients = zip(*(alone(each, w) for each in x), strict=True)
        by_x, by_w = (
            np.array([each.numpy() for each in part]) for part in zip(*gradients, strict=True)
        )
        outside = tn.grad(lambda x, w: tn.sum(batched(x, w)), (0, 1))(x, w)
        np.testing.assert_allclose(batched(x, w), np.array(values), rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(outside[0], by_x, rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(outside[1], by_w.sum(0), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("case", range(len(GUARDED)))
def test_each_guard_holds_in_nested_batches_and_second_derivatives(case):
    holds, guarded = GUARDED[case]
    w = weights(None)

    def function(x):
        return tn.cond(holds(x), lambda x: guarded(x, w), tn.sin, x)

    def total(x):
        return tn.sum(tn.vmap(tn.vmap(function))(x))

    x = tn.asarray([[-4, 0, 1.5], [-4, -4, -4], [7, 0.5, 0]])
    curvature = tn.jit(tn.grad(tn.grad(function)))
    expected = [[curvature(each).item() for each in row] for row in x]
    found = tn.grad(lambda x: tn.sum(tn.grad(total)(x)))(x)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(tn.hvp(total, x, tn.ones_like(x)), expected, rtol=1e-4, atol=1e-5)
    assert tn.vmap(function)(tn.zeros(0)).numpy().shape == (0,)


def test_a_shared_number_gets_no_nan_from_a_branch_that_no_member_takes(device):
    def total(w, x):
        return tn.sum(tn.vmap(lambda x: tn.cond(x > 0, lambda x: tn.log(x) * w, tn.abs, x))(x))

    for members, expected in (([-1.0, 0.0], 0), ([-1.0, np.e], 1)):
        found = tn.grad(total)(tn.ones(()), tn.asarray(members, device=device))
        assert found.item() == pytest.approx(expected)


BODIES = [
    lambda i, row, x: x + row[i],
    lambda i, row, x: tn.sum(tn.assign(row, i, x)),
    lambda i, row, x: x + halvings(2 - i),
    lambda i, row, x: x * tn.sum(tn.linalg.inv(tn.eye(2) * tn.astype(3 - i, tn.float32))),
    lambda i, row, x: x + row[index_of(row[0])],  # the same in each pass, and bad if there is none
]


@pytest.mark.parametrize("body", BODIES)
def test_a_member_that_has_left_a_loop_does_nothing_more(device, body):
    def function(start, row):
        state = (start, row[1])
        return tn.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, body(s[0], row, s[1])), state
        )[1]

    starts = tn.asarray([3, 0, 2, 9], device=device)
    rows = tn.asarray([[50.0, 1, 2], [1, 3, 4], [2, 5, 6], [-50, 7, 8]], device=device)
    expected = [function(start, row).item() for start, row in zip(starts, rows, strict=True)]
    np.testing.assert_allclose(tn.vmap(function)(starts, rows), expected, rtol=1e-5)


def test_a_loop_of_no_passes_computes_nothing_of_its_body(device, tmp_path):
    table, far = tn.asarray(TABLE, device=device), tn.asarray(7)

    def looped(x):
        return tn.while_loop(lambda s: s < 0, lambda s: s + table[far] + halvings(-far), x)

    def scanned(w):
        return tn.scan(lambda s, _: (s + table[far] * tn.sqrt(w), None), w, length=0)[0]

    assert looped(tn.asarray(5.0)).item() == 5
    assert [x.item() for x in tn.value_and_grad(scanned)(tn.zeros(()))] == [0, 1]
    tn.compile(looped, tmp_path / "p.plan", inputs={"x": tn.zeros(())}, device=device)
    assert tn.load(tmp_path / "p.plan", device).run({"x": 5.0})["output"].item() == 5


def test_a_random_condition_is_drawn_once_for_each_pass():
    one = tn.ones(2)

    def passes(_):
        return tn.while_loop(
            lambda _: tn.random.random(()) < 0.5, lambda n: n + one[0], tn.zeros(())
        )

    tn.random.seed(0)
    counts = tn.vmap(passes)(tn.zeros(4000)).numpy()
    np.testing.assert_allclose(
        np.bincount(counts.astype(int))[:3] / 4000, [0.5, 0.25, 0.125], atol=0.03
    )
