"""What a forked child can do, whatever its parent's threads were doing."""

import pytest
from scripts import run

ACTIVITIES = {
    "evaluating": "in_background(lambda turn: (x @ x).numpy(), 2)",
    "compiling": "in_background(lambda turn: (x[:3, :turn+2] @ x[:turn+2]).numpy())",
    "tracing": "in_background(lambda turn: tn.jit(tn.grad(lambda v: tn.sum(v * v)))(x).numpy())",
    "factoring": "in_background(lambda turn: tn.linalg.qr(x + tn.eye(384))[1].numpy())",
    "requesting": "in_background(lambda turn: model.submit({'x': x}).result(), 2)",
    "queuing": "in_background(lambda turn: tn.eval(x @ x @ x, wait=False))",
    "looping": "in_background(lambda turn: endless(tn.asarray(1.0)).numpy())",
    "waiting": "in_background(lambda turn: looping.submit({'x': 1.0}).result(), 2)",
}


@pytest.mark.parametrize("activity", ACTIVITIES)
def test_a_child_computes_compiles_and_submits(tmp_path, activity):
    code = f"""
        x = tn.asarray(np.ones((384, 384), "f4"))
        model, looping = model_of(lambda x: x @ x, x, threads=2), model_of(endless, 1.0)
        model.submit({{"x": x}}).result()
        {ACTIVITIES[activity]}
        def work():
            assert np.all((x @ x).numpy() == 384)
            assert tn.max(x[:turn + 1] * 3, axis=0)[0].item() == 3  # a new kernel
            assert np.all(model.submit({{"x": x}}).result()["output"].numpy() == 384)
            assert looping.submit({{"x": -2.0}}).result()["output"].item() == -2
            assert abs(tn.linalg.qr(tn.eye(384) * 2)[1][5, 5].item()) == 2
        for turn in range(6):
            time.sleep(0.03)
            forked(work, sys.exit if turn % 2 else os._exit)
        print("done")
    """
    assert run(code, tmp_path, TURNOUT_CACHE_DIR=str(tmp_path / "cache")) == ["done"]


def test_a_child_and_its_child_compute_on_all_threads(tmp_path):
    code = """
        x = np.ones((768, 768), "f4")
        model = model_of(lambda x: x @ x, x, threads=3)
        def helpers_that_worked():
            tasks = [open(f"/proc/{t}/task/{t}/stat").read() for t in os.listdir("/proc/self/task")]
            return sum("(turnout-compute)" in task and int(task.split()[13]) > 1 for task in tasks)
        def work(depth):
            assert depth == 0 or helpers_that_worked() == 0
            while helpers_that_worked() < 2:
                assert model.run({"x": x})["output"].numpy()[-1, -1] == 768
            print(depth)
            if depth < 2:
                forked(lambda: work(depth + 1))
        work(0)
    """
    assert run(code, tmp_path) == ["0", "1", "2"]


def test_a_child_never_sees_half_of_an_update_in_place(tmp_path):
    code = """
        held = [tn.asarray(np.zeros(1 << 22, "f4"))]
        def step(turn):
            held[0] = held[0] + 1
            tn.eval(held[0])
        in_background(step)
        def work():
            values = held[0].numpy()
            assert values.min() == values.max()
        for _ in range(25):
            time.sleep(0.01)
            forked(work)
        print(held[0][0].item() > 1)
    """
    assert run(code, tmp_path) == ["True"]


def test_a_child_finishes_the_work_that_was_queued(tmp_path):
    code = """
        shift = tn.asarray(np.roll(np.eye(768, dtype="f4"), 1, 1))
        x = tn.asarray(np.eye(768, dtype="f4"))
        def work():
            np.testing.assert_array_equal(x, np.roll(np.eye(768), steps, 1) * 2.0**steps)
        for steps in range(4, 25, 4):
            for _ in range(4):
                x = x @ shift * 2
                tn.eval(x, wait=False)
            forked(work, sys.exit)
        work()
        print("done")
    """
    assert run(code, tmp_path) == ["done"]


def test_children_draw_their_own_numbers_unless_seeded(tmp_path):
    code = """
        unseeded, seeded = tn.random.default_rng(), tn.random.default_rng(1)
        jitted = tn.jit(lambda x: x + tn.random.random(4))
        model = model_of(lambda x: x + tn.random.random(4), 0.0)
        draws = [lambda: tn.random.random(4), lambda: unseeded.random(4), lambda: jitted(0.0),
                 lambda: model.run({"x": 0.0})["output"], lambda: seeded.random(4)]
        def show():
            for draw in draws:
                print(draw().numpy().tolist())
        show()
        forked(show), forked(show), show()
        tn.random.seed(5)
        draws = draws[:1]
        forked(show), show()
    """
    lines = run(code, tmp_path)
    assert [len(set(lines[5 + i : 20 : 5])) for i in range(5)] == [3, 3, 3, 3, 1]
    assert lines[20] == lines[21]


def test_requests_of_the_parent_fail_in_the_child_and_go_on_in_the_parent(tmp_path):
    code = """
        model = model_of(endless, 1.0)
        finished = model.submit({"x": -1.0})
        finished.result()
        running, queued = model.submit({"x": 1.0}), model.submit({"x": 1.0})
        running.add_done_callback(lambda _: open("called", "a").write("x"))
        await_loop(model)
        def work():
            print(finished.result()["output"].item())
            print(refusal(running.result), refusal(queued.result), sep="\\n")
        forked(work, sys.exit)
        print(running.done(), os.path.exists("called"))
    """
    message = "cancelled: the request was submitted before a fork, and runs in the parent"
    assert run(code, tmp_path) == ["-1.0", message, message, "False False"]


def test_a_pool_of_forked_processes(tmp_path):
    code = """
        import multiprocessing
        x = tn.asarray(np.ones((256, 256), "f4"))
        in_background(lambda turn: (x @ x).numpy())
        def work(n):
            return tn.sum(x[:n] @ x).item(), tn.random.random(2).numpy().tobytes()
        with multiprocessing.get_context("fork").Pool(3, maxtasksperchild=1) as pool:
            sums, draws = zip(*pool.map(work, range(1, 7), 1))
        print([total / 256**2 for total in sums], len(set(draws)))
    """
    assert run(code, tmp_path) == ["[1.0, 2.0, 3.0, 4.0, 5.0, 6.0] 6"]


def test_a_session_that_was_running_is_refused(tmp_path):
    code = """
        inputs, state = {"total": 0.0, "x": 1.0}, {"total": "next"}
        step = lambda total, x: {"next": total + endless(x), "y": x + 1}
        tn.compile(step, "s.plan", inputs=inputs, state=state, targets="cpu")
        model = tn.load("s.plan")
        running, resting = model.session(), model.session()
        resting.run({"x": -1.0})
        in_background(lambda turn: running.run({"x": 1.0}))
        await_loop(model)
        def work():
            resting.run({"x": -1.0})
            print(resting.state()["total"].item(), refusal(running.state).split(",")[0])
        forked(work, sys.exit)
    """
    assert run(code, tmp_path) == [
        "-2.0 cancelled: the process forked during a run of this session"
    ]


@pytest.mark.parametrize("gpu", ["vulkan", "cuda"])
@pytest.mark.parametrize("leave", ["os._exit", "sys.exit"])
def test_the_gpu_of_the_parent_is_refused(tmp_path, gpu, leave):
    code = f"""
        try:
            x = tn.asarray(np.ones((64, 64), "f4"), device="{gpu}")
        except tn.Error as error:
            sys.exit(print("absent:", error))
        table = tn.asarray([1.0, 2.0])
        model = model_of(lambda x: table[tn.astype(x @ x > 0, tn.int32)], x, "{gpu}")
        model.submit({{"x": x}}).result()
        in_background(lambda turn, x=x: (x @ x).numpy())
        def work():
            global x, model, queued
            uses = [lambda: (x + 1).numpy(), lambda: (x @ x).numpy(), x.numpy, queued.numpy,
                    lambda: model.run({{"x": np.ones((64, 64), "f4")}}),
                    lambda: model.submit({{"x": x}}).result(),
                    lambda: tn.asarray(np.ones(9999), device="{gpu}").numpy(),
                    lambda: model_of(tn.sin, 1.0, "{gpu}")]
            for use in uses:
                message = refusal(use)
                assert message.startswith("device_unavailable") and "forked" in message, message
            del x, model, queued, uses
            tn.synchronize()
            tn.release_memory()
            with tn.options(device="auto"):
                assert tn.sum(tn.ones((64, 64)) @ tn.ones(64)).item() == 64 * 64
            assert (tn.ones(3) + 1).numpy()[0] == 2
            tn.compile(tn.sin, "auto.plan", inputs={{"x": 1.0}})
            print(tn.load("auto.plan").device)
        for _ in range(3):
            queued = model.run({{"x": x}}, device="{gpu}")["output"]
            forked(work, {leave})
        print(queued.numpy()[0, 0])
    """
    lines = run(code, tmp_path)
    if lines[0].startswith("absent:"):
        pytest.skip(lines[0])
    assert lines == ["cpu", "cpu", "cpu", "2.0"]
