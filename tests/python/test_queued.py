"""Work that the host does not wait for, its errors, and the memory that plans use."""

import gc
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import turnout as tn

TABLE = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture(autouse=True)
def leaves_no_error():
    yield
    tn.synchronize()


def lookup(device, index):
    return tn.asarray(TABLE, device=device)[tn.asarray([1, index], device=device)] * 2


def test_a_chain_of_queued_steps_gives_each_value(device):
    x = tn.asarray(np.ones(300_000, np.float32), device=device)
    kept = []
    for i in range(60):
        x = x * 0.5 + i
        tn.eval(x, wait=False)
        assert x.is_evaluated
        if i % 7 == 0:
            kept.append((i, x))
    expected = np.float32(1)
    values = [expected := expected * np.float32(0.5) + np.float32(i) for i in range(60)]
    for i, tensor in kept:
        np.testing.assert_array_equal(tensor.numpy(), np.full(300_000, values[i]))


def test_an_error_is_raised_at_the_read_and_names_its_line(device):
    bad = lookup(device, 12)
    tn.eval(bad, wait=False)
    derived = tn.sum(bad)
    tn.eval(derived, wait=False)
    assert lookup(device, 2).numpy()[1, 0] == 16
    line = lookup.__code__.co_firstlineno + 1
    for read in (derived.item, bad.numpy, lambda: tn.eval(bad), lambda: (bad + 1).numpy()):
        with pytest.raises(IndexError, match=rf"index 12 .*test_queued\.py:{line}\b"):
            read()


def test_what_does_not_depend_on_a_failure_survives_it(device):
    table = tn.asarray(TABLE, device=device) + 1
    bad = table[tn.asarray([99], device=device)]
    tn.eval(bad, wait=False)
    with pytest.raises(IndexError):
        bad.numpy()
    np.testing.assert_array_equal(table.numpy(), TABLE + 1)


def test_an_error_of_a_dropped_result_is_raised_once(device):
    tn.eval(lookup(device, 12), wait=False)
    with pytest.raises(IndexError, match=r"earlier work has failed.*index 12"):
        tn.synchronize()
    tn.synchronize()


def test_an_error_that_is_never_read_is_printed_at_exit(device):
    program = f"""
        import turnout as tn
        y = tn.asarray([1.0, 2.0], device="{device}")[tn.asarray([5], device="{device}")]
        tn.eval(y, wait=False)"""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)], capture_output=True, text=True, check=True
    )
    assert re.search("earlier work has failed.*index 5", done.stderr)


def test_a_jitted_call_on_a_gpu_is_started(device):
    f = tn.jit(lambda p, x: {"y": tn.tanh(x * p["b"]) + p["a"], "n": 3})
    for i in range(20):
        x = np.full(5, i / 10, np.float32)
        a, b = (tn.asarray(x + k, device=device) for k in (1, 2))
        result = f({"b": b, "a": a} if i % 2 else {"a": a, "b": b}, tn.asarray(x, device=device))
        assert (result["n"], result["y"].is_evaluated) == (3, device != "cpu")
        np.testing.assert_allclose(result["y"].numpy(), np.tanh(x * (x + 2)) + x + 1, rtol=1e-6)


@pytest.mark.parametrize("donate", [False, True])
def test_a_step_whose_gradient_fails_changes_nothing(device, donate):
    gradient = tn.jit(tn.grad(lambda table, rows: tn.sum(table[rows] ** 2)))

    def train(batches):
        optimizer, table, errors = tn.optim.Adam(lr=0.1), tn.asarray(TABLE, device=device), 0
        for rows in batches:
            try:
                rows = tn.asarray(rows, device=device)
                table = optimizer.step(table, gradient(table, rows), donate=donate)
                table.numpy()
            except IndexError:
                errors += 1
        state = {name: value.numpy() for name, value in optimizer.state_dict().items()}
        return {"table": table.numpy(), **state}, errors

    found, errors = train([[1, 2], [3, 44], [2, 5]])
    assert errors == 1
    np.testing.assert_equal(found, train([[1, 2], [2, 5]])[0])


def test_a_loop_of_steps_that_reads_nothing_still_learns_of_a_failure(device):
    optimizer, table = tn.optim.SGD(lr=0.01), tn.asarray(TABLE, device=device)
    gradient = tn.jit(tn.grad(lambda table, rows: tn.sum(table[rows] ** 2)))
    with pytest.raises(IndexError, match="index 44"):
        for i in range(400):
            table = optimizer.step(table, gradient(table, tn.asarray([44 * (i == 3)])))


def product_of_products(x, power):
    def record():
        wide = x[:, None] * x[None, :]  # 4 MB for 1,000 elements, which a product needs whole
        return tn.sum((wide**power) @ wide @ wide)

    return record().item()


def test_plans_share_working_memory_that_is_counted(device):
    gc.collect()
    tn.release_memory()
    x = tn.asarray(np.full(1000, 0.1, np.float32), device=device)
    before = tn.memory_use(device).in_use
    product_of_products(x, 2)
    first = tn.memory_use(device)
    assert first.cached >= 4e6 and first.in_use == before
    for others in (tn.sin, tn.cos, tn.exp, tn.tanh):
        product_of_products(others(x), 2)
    assert tn.memory_use(device).cached < 2 * first.cached
    tn.release_memory()
    assert tn.memory_use(device).cached == 0


def test_working_memory_is_under_the_limit_and_is_given_up_for_a_tensor(device):
    gc.collect()
    tn.release_memory()
    x = tn.asarray(np.full(1000, 0.1, np.float32), device=device)
    product_of_products(x, 2)
    use = tn.memory_use(device)
    limit = use.in_use + use.cached + 2**20
    try:
        tn.set_memory_limit(device, limit)
        product_of_products(x, 2)
        large = tn.broadcast_to(x[:1], (use.cached // 5,)) + 1
        tn.eval(large)
        now = tn.memory_use(device)
        assert now.in_use + now.cached <= limit
        tn.set_memory_limit(device, now.in_use + 2**16)
        with pytest.raises(tn.Error, match=r"working memory.*limit") as raised:
            product_of_products(x, 2)
        assert raised.value.code == "out_of_memory"
    finally:
        tn.set_memory_limit(device, 2**63 - 1)
