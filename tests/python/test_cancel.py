"""A loop that never ends can be stopped, and all is usable afterwards."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import turnout as tn

WHILE = """turnout 1 graph {
  %x = input() : f32[] "x"
  %y = while(%x) {
    condition = graph {
      %s = input() : f32[]  %zero = constant() {value = f32[] (0)}
      %more = less(%zero, %s)  output %more },
    body = graph { %s = input() : f32[]  %next = abs(%s)  output %next }}
  output %y "y"
}"""
COUNTED = """turnout 1 graph {
  %x = input() : f32[] "x"
  %y = while(%x) {count = [1000000000000000],
    body = graph { %s = input() : f32[]  %next = sin(%s)  output %next }}
  output %y "y"
}"""


@pytest.fixture(autouse=True)
def _heed_ctrl_c():
    """A shell's background job starts with SIGINT ignored, and these loops would never end."""
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, inherited)


def load(folder, text, device="cpu"):
    (folder / "loop.tir").write_text(text)
    return tn.load(folder / "loop.tir", device)


def wait_until_it_loops(model):
    while model.telemetry()["launches"] < 10:
        time.sleep(0.001)


@pytest.mark.parametrize("text", [WHILE, COUNTED], ids=["while", "counted"])
def test_cancel_ends_runs_and_waiting_requests(tmp_path, device, text):
    model = load(tmp_path, text, device)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(model.run, {"x": 1.0})
        wait_until_it_loops(model)
        requests = [model.submit({"x": 1.0}) for _ in range(5)]
        model.cancel()
        for future in [running, *requests]:
            with pytest.raises(tn.Error, match="cancelled") as caught:
                future.result()
            assert caught.value.code == "cancelled"
    if text == WHILE:
        assert model.run({"x": -2.0})["y"].item() == -2


def interrupt_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


def test_ctrl_c_ends_a_run_and_a_wait(tmp_path, device):
    model = load(tmp_path, WHILE, device)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        model.run({"x": 1.0})
    request = model.submit({"x": 1.0})
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        request.result()
    assert not request.done()
    model.cancel()
    assert model.run({"x": -2.0})["y"].item() == -2


def test_ctrl_c_ends_a_lazy_loop_while_another_thread_holds_the_interpreter(device):
    x = tn.asarray(np.ones(3, np.float32), device=device)
    endless = tn.while_loop(lambda s: tn.sum(s) > 0, tn.abs, x)

    def long_chain():  # which is evaluated as it is recorded
        time.sleep(0.15)
        y = tn.asarray(np.zeros(1, np.float32))
        for _ in range(1100):
            y = y + 1
        return y.item()

    with ThreadPoolExecutor() as pool:
        other = pool.submit(long_chain)
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            endless.numpy()
        assert other.result() == 1100
    assert (x * 2).numpy().tolist() == [2, 2, 2]


def test_ctrl_c_ends_a_program_that_drops_an_endless_request(tmp_path):
    (tmp_path / "loop.tir").write_text(WHILE)
    program = f"""
import os, signal, threading, time, turnout as tn
request = tn.load({str(tmp_path / "loop.tir")!r}, "cpu").submit({{"x": 1.0}})
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
del request
while True:
    time.sleep(0.01)
"""
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, capture_output=True, timeout=90, check=False)
    assert b"KeyboardInterrupt" in done.stderr


SLOW_TO_COMPILE = """
import itertools, os, signal, sys, threading, time, numpy as np, turnout as tn

def slow(x):  # whose kernels all differ
    for step in range(150):
        for function in itertools.islice(itertools.cycle([tn.lgamma, tn.erf, tn.tan]), step % 50):
            x = function(x)
        x = x - tn.flip(tn.cumulative_sum(x))
    return x

x, folder = tn.asarray(np.ones(99)), sys.argv[1]
tn.eval(x + 1)
with open(f"{folder}/slow.tir", "w") as file:
    lines = [f"%x{i + 1} = {'tan' if i % 7 else 'erf'}(%x{i})" for i in range(20000)]
    print("turnout 1 graph { %x0 = input() : f64[99]", *lines, "output %x20000 }", file=file)
jitted = tn.jit(slow)(x)

def wait_for_another():
    threading.Thread(target=tn.eval, args=[jitted], daemon=True).start()
    time.sleep(0.1)
    tn.eval(jitted)

def has_kernels():
    return len(os.listdir(os.environ["TURNOUT_CACHE_DIR"])) > cached

def interrupt(is_time):
    while not is_time():
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)

for work, is_time in [
    (lambda: tn.load(f"{folder}/slow.tir", "cpu"), lambda: not time.sleep(0.1)),
    (lambda: tn.compile(slow, f"{folder}/f.plan", inputs={"x": x}, device="cpu"), has_kernels),
    (lambda: tn.eval(jitted), has_kernels),
    (wait_for_another, lambda: not time.sleep(0.2)),
]:
    cached = len(os.listdir(os.environ["TURNOUT_CACHE_DIR"]))
    try:
        threading.Thread(target=interrupt, args=[is_time]).start()
        work()
    except KeyboardInterrupt:
        print(tn.statistics().compilations, (x + 1)[0].item())
os._exit(sys.stdout.flush() or 0)
"""


def test_ctrl_c_ends_a_compilation(tmp_path):
    """An interrupt that waited for the end would find the plan made."""
    cold = os.environ | {"TURNOUT_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", SLOW_TO_COMPILE, tmp_path]
    printed = subprocess.check_output(command, env=cold, timeout=120, text=True)
    assert printed.splitlines() == ["1 2.0", "2 2.0", "2 2.0", "2 2.0"]
    assert not (tmp_path / "f.plan").exists()


def test_a_forked_child_computes_what_a_thread_of_its_parent_had_claimed():
    program = """
import os, threading, time, numpy as np, turnout as tn
shared = tn.asarray(np.ones(3, np.float32)) * 2
endless = tn.while_loop(lambda s: tn.sum(s) > 0, tn.abs, shared)
threading.Thread(target=tn.eval, args=[endless], daemon=True).start()
while tn.statistics().runs == 0:
    time.sleep(0.01)
if os.fork() == 0:
    os._exit(int(tn.sum(shared).item()))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", program]
    assert subprocess.check_output(command, timeout=90) == b"6\n"
