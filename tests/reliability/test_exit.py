"""The interpreter ends with status 0 and no message, whatever its other threads are doing."""

import pytest
from scripts import run

ACTIVITIES = {
    "evaluating": "in_background(lambda turn: (x @ x).numpy(), 3)",
    "compiling": "in_background(lambda turn: (x[:3, :turn+2] @ x[:turn+2]).numpy())",
    "loading": "in_background(lambda turn: model_of(lambda x: tn.cos(x) * turn, x), 2)",
    "in jit": "in_background(lambda turn: tn.jit(lambda v: time.sleep(0.002) or v + 1)(x), 3)",
    "in grad": "in_background(lambda turn: tn.grad(lambda v: time.sleep(0.01) or tn.sum(v))(x), 3)",
    "converting": "in_background(lambda turn: (x[[1, 2]][:, :2] + tn.asarray([1, 2])).numpy(), 3)",
    "printing": "in_background(lambda turn: repr(x + 1), 3)",
    "factoring": "in_background(lambda turn: tn.linalg.qr(x + tn.eye(256))[1].numpy())",
    "queuing": "in_background(lambda turn: tn.eval(x @ x @ x, wait=False), 2)",
    "looping": "in_background(lambda turn: endless(tn.asarray(1.0)).numpy(), 2)",
    "running": "in_background(lambda turn: looping.run({'x': 1.0}))",
    "requesting": "in_background(lambda turn: looping.submit({'x': -1.0}).result(), 3)",
    "waiting": "in_background(lambda turn: looping.submit({'x': 1.0}).result(), 2)",
    "requests kept": "kept = [looping.submit({'x': 1.0}) for _ in range(4)]",
    "requests dropped": "looping.submit({'x': 1.0}); del looping",
    "in a callback": "looping.submit({'x': 1.0}).add_done_callback(lambda _: endless(x[0, 0])"
    ".item()); await_loop(looping); time.sleep(0.05); looping.cancel()",
}


@pytest.mark.parametrize("activity", ACTIVITIES)
def test_exit_beside(tmp_path, activity):
    code = f"""
        x = tn.asarray(np.ones((256, 256), "f4"))
        looping = model_of(endless, 1.0)
        {ACTIVITIES[activity]}
        class Slow:  # gives the threads time to meet an interpreter that is exiting
            def __del__(self, sleep=time.sleep):
                sleep(0.1)
        sys.modules["slow"] = Slow()
        time.sleep(0.4)
        print("done")
    """
    cache = {"TURNOUT_CACHE_DIR": str(tmp_path)} if activity in ("compiling", "loading") else {}
    assert run(code, tmp_path, **cache) == ["done"]


def test_exit_beside_work_on_vulkan(tmp_path):
    code = """
        x = tn.asarray(np.ones((64, 64), "f4"), device="vulkan")
        (x @ x).numpy()
        in_background(lambda turn: (x @ x).numpy(), 2)
        looping = model_of(endless, 1.0, "vulkan")
        looping.submit({"x": 1.0})
        await_loop(looping)
        print("done")
    """
    assert run(code, tmp_path) == ["done"]


def test_exit_with_work_queued_on_vulkan(tmp_path):
    code = """
        x = tn.asarray(np.ones((64, 64), "f4"), device="vulkan")
        tn.eval(tn.sin(x @ x) ** x, wait=False)  # lavapipe compiles it only now, on its own thread
        print("done")
    """
    assert run(code, tmp_path, MESA_SHADER_CACHE_DISABLE="true") == ["done"]


def test_exit_handlers_can_use_threads_that_compute(tmp_path):
    code = """
        import atexit
        model = model_of(lambda x: x + 1, 1.0)
        model.submit({"x": 1.0}).result()
        atexit.register(lambda: print(model.submit({"x": 2.0}).result()["output"].item()))
    """
    assert run(code, tmp_path) == ["3.0"]
