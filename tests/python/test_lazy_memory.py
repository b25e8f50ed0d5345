"""What pending work keeps alive, and which writes are in place."""

import weakref

import numpy as np
import pytest

import turnout as tn

ROWS, COLUMNS = 2048, 64
BYTES = 4 * ROWS * COLUMNS


def running_total(batches):
    total = tn.zeros(())
    for batch in batches:
        total = total + tn.max(batch * 2)
    return total.item()


def running_sum(batches):
    return tn.max(sum(batches) * 2).item()


def listed(batches):
    return sum(map(float, [tn.max(batch) + tn.min(batch) for batch in batches]))


@pytest.mark.parametrize("consume", [running_total, running_sum, listed])
def test_pending_work_lets_go_of_its_batches(consume):
    alive = weakref.WeakValueDictionary()

    def batches():
        for i in range(100):
            batch = alive[i] = np.full(1 << 22, i, np.float32)
            assert len(alive) * batch.nbytes <= 400 << 20
            yield tn.asarray(batch, copy=False)

    before = tn.statistics().compilations
    assert consume(batches()) == 9900
    assert tn.statistics().compilations - before <= 6


def test_an_error_in_a_list_of_results_waits_until_it_is_read():
    large = np.ones(1 << 24, np.float32)
    picks = [tn.asarray(large, copy=False)[tn.asarray(i << 21)] for i in range(16)]
    assert picks[0].is_evaluated
    with pytest.raises(IndexError):
        picks[8].item()


def test_a_memory_limit_makes_it_let_go_sooner(device):
    tn.release_memory()
    tn.set_memory_limit(device, tn.memory_use(device).in_use + (32 << 20))
    try:
        total = tn.zeros(())
        for _ in range(100):
            batch = tn.ones(1 << 18).to_device(device)
            total = total + tn.mean(batch)
        assert total.item() == 100
    finally:
        tn.set_memory_limit(device, 2**63 - 1)


def test_operands_that_are_held_or_replaced_cause_no_evaluation():
    weights = [tn.asarray(np.zeros(1 << 25, np.float32), copy=False) for _ in range(8)]
    x = tn.asarray(np.zeros(1 << 27, np.float32), copy=False)
    before = tn.statistics().runs
    total = tn.zeros(())
    for weight in weights * 3:
        total = total + tn.sum(weight)
    for _ in range(5):
        x = x * 2 + 1
    assert tn.statistics().runs == before


MASK = np.arange(ROWS) % 500 == 0
KEYS = {
    "row": 5,
    "from the end": -2,
    "element": (3, 4),
    "column": np.s_[:, 3],
    "slice": np.s_[10:40:3, 2:9],
    "ellipsis": np.s_[..., None, 1],
    "tensor": np.array(7),
    "tensors": (np.array([1, 9]), np.array([2, 3])),
    "repeats": np.array([4, 4, 8]),
    "mask": MASK,
    "mask and slice": (MASK, np.s_[2:5]),
}


def buffer_on(device):
    """It is the only large thing that the allocator has."""
    buffer = tn.zeros((ROWS, COLUMNS)).to_device(device) + 1
    tn.eval(buffer)
    tn.release_memory()
    return buffer


def held(device):
    use = tn.memory_use(device)
    return use.in_use + use.cached


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_write_is_in_place(device, key):
    buffer, expected = buffer_on(device), np.ones((ROWS, COLUMNS), np.float32)
    before = held(device)
    for value in (2.0, 3.0):
        buffer[key] = expected[key] = value
        tn.eval(buffer)
    assert held(device) - before < BYTES / 2
    np.testing.assert_array_equal(buffer.numpy(), expected)


def test_a_write_launches_no_copy(device):
    buffer, row = buffer_on(device), tn.ones(COLUMNS).to_device(device)

    def launches():
        tn.reset_telemetry()
        buffer[3] = row
        tn.eval(buffer)
        return tn.telemetry()["launches"]

    in_place, kept = launches(), +buffer
    assert launches() == in_place + 1, kept


def test_writes_that_read_the_buffer_or_have_company_are_in_place(device):
    first, second = buffer_on(device), buffer_on(device)
    before = held(device)
    for i in range(3):
        position = tn.asarray(i)
        first[position], second[position] = 2.0, 3.0
        assert tn.sum(first[tn.asarray([0, i])] + second[position]).item() == 10 * COLUMNS
        first[9] += 1
        tn.eval(first)
        second[8] = second[0]
        tn.eval(second)
    assert held(device) - before < BYTES / 2
    assert (first[9, 0].item(), second[8, 0].item()) == (4, 3)


def test_a_write_spares_whatever_can_still_read_the_old_value(device):
    for keep in (lambda x: +x, lambda x: x[5], lambda x: x * 1, lambda x: x.numpy()):
        buffer = buffer_on(device)
        old = keep(buffer)
        buffer[5] = 2.0
        assert buffer[5, 0].item() == 2
        assert (np.asarray(old) == 1).all()


def test_an_error_beside_a_write_does_not_lose_the_buffer(device):
    buffer, bad = buffer_on(device), tn.asarray(ROWS)
    for value in (2.0, 3.0):
        old = buffer[1] + 0
        buffer[1] = old + value
        with pytest.raises(IndexError):
            tn.eval(buffer[bad])
        assert (buffer[1, 0] - old[0]).item() == value
    old = buffer[2] + 0
    buffer[bad] = old
    for _ in range(2):
        with pytest.raises(IndexError, match=f"index {ROWS} is out of range"):
            tn.eval(buffer)
    assert old[0].item() == 1


def test_a_failed_write_in_place_fails_again_in_the_same_way(device):
    buffer = buffer_on(device)
    buffer[tn.asarray([0, ROWS])] = 2.0
    for _ in range(2):
        with pytest.raises(IndexError, match=f"index {ROWS} is out of range"):
            buffer.numpy()
