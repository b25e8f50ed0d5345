"""Runs Python in a process of its own, which may fork, hang or crash."""

import os
import signal
import subprocess
import sys
import textwrap

PRELUDE = """
import os, signal, sys, threading, time, traceback
import numpy as np
import turnout as tn

def forked(work, leave=os._exit):
    "Requires `work` to succeed in a child."
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            work()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        sys.stdout.flush()
        leave(0)
    assert os.waitpid(child, 0)[1] == 0

def in_background(work, threads=1):
    "Calls `work` with 0, 1, ... for ever."
    def repeat():
        for turn in range(10**9):
            work(turn)
    for _ in range(threads):
        threading.Thread(target=repeat, daemon=True).start()

def refusal(work):
    try:
        work()
    except tn.Error as error:
        return f"{error.code}: {error}"
    raise AssertionError("there was no error")

def endless(x):
    return tn.while_loop(lambda s: s > 0, tn.abs, x)

def model_of(function, example, target="cpu", **options):
    path = f"{os.getpid()}-{threading.get_ident()}.plan"
    tn.compile(function, path, inputs={"x": example}, device=target)
    return tn.load(path, target, **options)

def await_loop(model):
    while model.telemetry()["launches"] < 10:
        time.sleep(0.001)
"""


def run(code, folder, **variables):
    """The lines that it printed. It must succeed, and write no errors."""
    with subprocess.Popen(
        [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | variables,
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            printed, errors = process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)  # its children too
            raise
    assert (process.returncode, errors) == (0, ""), f"status {process.returncode}: {errors}"
    return printed.splitlines()
