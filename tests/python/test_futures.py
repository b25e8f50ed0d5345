import asyncio
import concurrent.futures as futures
import queue
import time

import pytest

import turnout as tn


@pytest.fixture
def model(tmp_path):
    """It gives back a negative number, and loops for ever on a positive one."""
    plan = tmp_path / "loop.plan"
    tn.compile(
        lambda x: tn.while_loop(lambda s: s > 0, tn.abs, x), plan, inputs={"x": 1.0}, targets="cpu"
    )
    loaded = tn.load(plan)
    yield loaded
    loaded.cancel()


def value_of(future):
    return future.result()["output"].item()


def started(future):
    while not future.running():
        time.sleep(0.001)
    return future


def test_wait_and_as_completed(model):
    requests = [model.submit({"x": -float(i)}) for i in range(8)]
    assert all(isinstance(request, futures.Future) for request in requests)
    assert sorted(map(value_of, futures.as_completed(requests, 60))) == list(range(-7, 1))
    quick, endless = model.submit({"x": -1.0}), model.submit({"x": 1.0})
    assert futures.wait([quick, endless], 60, futures.FIRST_COMPLETED) == ({quick}, {endless})
    with pytest.raises(TimeoutError):
        endless.result(0.01)
    model.cancel()
    assert futures.wait([endless], 60).done == {endless}
    assert endless.exception().code == "cancelled"


def test_cancel_withdraws_only_what_has_not_begun(model):
    endless = started(model.submit({"x": 1.0}))
    withdrawn, kept = model.submit({"x": 1.0}), model.submit({"x": 1.0})
    assert not withdrawn.running()
    assert (endless.cancel(), withdrawn.cancel(), withdrawn.cancel()) == (False, True, True)
    assert futures.wait([withdrawn, kept], 0).done == {withdrawn}
    with pytest.raises(futures.CancelledError):
        withdrawn.result()
    model.cancel()
    assert value_of(model.submit({"x": -3.0})) == -3
    assert (withdrawn.cancelled(), kept.cancelled(), kept.cancel()) == (True, False, False)


def test_a_callback_may_wait_for_another_request(model):
    seen = queue.Queue()
    endless = started(model.submit({"x": 1.0}))
    endless.add_done_callback(lambda _: seen.put(value_of(model.submit({"x": -5.0}))))
    del endless
    model.cancel()
    assert seen.get(timeout=60) == -5


def test_a_request_outlives_its_model(tmp_path):
    tn.compile(lambda x: x + 1, tmp_path / "add.plan", inputs={"x": 1.0}, targets="cpu")
    request = tn.load(tmp_path / "add.plan").submit({"x": 1.0})
    assert futures.wait([request], 60).done == {request}
    assert value_of(request) == 2


def test_asyncio(model):
    async def serve():
        waiting = [asyncio.wrap_future(model.submit({"x": x})) for x in (-1.0, -2.0)]
        return [outputs["output"].item() for outputs in await asyncio.gather(*waiting)]

    assert asyncio.run(serve()) == [-1, -2]
