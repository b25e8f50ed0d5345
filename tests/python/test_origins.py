"""An error that only a run can find names the line that recorded the operation."""

import inspect
import re

import numpy as np
import pytest

import turnout as tn


def assert_names(result, function, text):
    """The error of `result` names the one line of `function` that ends with `# text`."""
    lines, first = inspect.getsourcelines(function)
    (number,) = [first + i for i, line in enumerate(lines) if line.rstrip().endswith(f"# {text}")]
    ending = re.escape(f" (recorded at {__file__}:{number})")
    with pytest.raises(tn.Error, match=f"^[^#]*{ending}$"):
        tn.eval(result)


def lookups(x, i, j):
    first = x[i]  # first
    second = tn.take(x * 2, j)  # second
    return first + second


def branches(x, i, j):
    def then():
        return x[i]  # first

    def otherwise():
        return x[j]  # second

    return tn.cond(i > j, then, otherwise)


def scanned(x, i, j):
    def step(total, offset):
        total = total + x[i + offset]  # first
        return total + x[j + offset], None  # second

    return tn.scan(step, tn.zeros(()), tn.arange(2))[0]


def looped(x, i, j):
    def goes_on(total):
        return total < 9 * x[i + tn.astype(total, tn.int64) * 0]  # first

    def body(total):
        return total + x[j + tn.astype(total, tn.int64) * 0]  # second

    return tn.while_loop(goes_on, body, tn.zeros(()))


def mapped(function):
    return lambda x, i, j: tn.vmap(function)(tn.stack([x, x]), tn.stack([i, i]), tn.stack([j, j]))


TRANSFORMS = {
    "plain": lambda f: f,
    "jit": tn.jit,
    "compute": lambda f: tn.jit(f, compute="bf16"),
    "grad": tn.value_and_grad,
    "jit of grad": lambda f: tn.jit(tn.value_and_grad(f)),
    "vmap": mapped,
}
CASES = [(lookups, name) for name in TRANSFORMS]
CASES += [(f, name) for f in (branches, scanned, looped) for name in ("plain", "jit")]


@pytest.mark.parametrize(("function", "transform"), CASES)
def test_the_line_of_the_failed_index_is_named(device, function, transform):
    x = tn.asarray(np.ones(4, np.float32), device=device)
    good, bad = tn.asarray(1), tn.asarray(7)
    transformed = TRANSFORMS[transform](function)
    assert_names(transformed(x, bad, good), function, "first")
    assert_names(transformed(x, good, bad), function, "second")


def test_a_plan_from_another_line_names_this_one():
    x, bad = tn.asarray(np.ones(4, np.float32)), tn.asarray([9])
    results = [
        x[bad],  # one
        x[bad],  # two
        tn.jit(lambda x: x[bad])(x),  # three
        tn.jit(lambda x: x[bad])(x),  # four
    ]
    tn.release_memory()
    before = tn.statistics().compilations
    for result, text in zip(results, ["one", "two", "three", "four"], strict=True):
        assert_names(result, test_a_plan_from_another_line_names_this_one, text)
    assert tn.statistics().compilations == before + 2


def test_other_checks_and_the_packages_own_functions_name_the_users_line():
    x, bad = tn.asarray(np.zeros((2, 2), np.float32)), tn.asarray([0, 5])
    written = tn.assign(x, bad, 1.0)  # write
    loss = tn.nn.cross_entropy(x, bad)  # loss
    inverse = tn.linalg.inv(x)  # singular
    this = test_other_checks_and_the_packages_own_functions_name_the_users_line
    for result, text in [(written, "write"), (loss, "loss"), (inverse, "singular")]:
        assert_names(result + x[tn.asarray(0), 0], this, text)
