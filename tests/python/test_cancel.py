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
    settings = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=settings, capture_output=True, timeout=90, check=False)
    assert b"KeyboardInterrupt" in done.stderr
