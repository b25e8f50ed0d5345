"""Starts the programs that a wheel holds. It is installed beside the package, not in it."""

import os
import signal
import sys
from typing import NoReturn


def _start(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "turnout", "bin", name)
    os.execv(program, [program, *sys.argv[1:]])


def turnout() -> NoReturn:
    _start("turnout")


def turnout_run() -> NoReturn:
    _start("turnout-run")
