"""Runs other programs, and objects that live in a process of their own."""

import multiprocessing
import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from .settings import ROOT

MESSAGE_LENGTH = 600


class BenchError(Exception):
    """A side could not do what was asked."""


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def describe(error: BaseException) -> str:
    """One line. A compiler's message may run to pages, with the cause at either end."""
    kind = "" if isinstance(error, BenchError) else f"{type(error).__name__}: "
    line, half = " ".join(f"{kind}{error}".split()), MESSAGE_LENGTH // 2
    return line if len(line) <= MESSAGE_LENGTH else f"{line[:half]} ... {line[-half:]}"


def run(
    command: Sequence[object],
    environment: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    words = list(map(str, command))
    variables = {**os.environ, **(environment or {})}
    try:
        result = subprocess.run(
            words, cwd=ROOT, env=variables, capture_output=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired as error:
        raise BenchError(f"stopped after {timeout:g} s: {shlex.join(words)}") from error
    except OSError as error:
        raise BenchError(f"cannot start {words[0]}: {error.strerror}") from error
    if result.returncode != 0:
        raise BenchError(f"{shlex.join(words)} ended with {result.returncode}: {result.stderr}")
    return result


def serve(pipe: Connection, make: Callable[[], Any]) -> None:
    os.dup2(2, 1)  # what a library prints stays out of the report
    try:
        served = make()
        pipe.send((None, None))
        with suppress(EOFError):
            while True:
                method, arguments = pipe.recv()
                pipe.send((getattr(served, method)(*arguments), None))
    except Exception as error:
        pipe.send((None, describe(error)))


class Worker:
    """Holds what `make` returns in a new process, which starts in the background."""

    def __init__(self, make: Callable[[], Any], timeout: float | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, make))
        self._process.start()
        theirs.close()
        self._timeout = timeout
        self._is_ready = False
        self.failure: str | None = None

    def wait(self) -> None:
        """Until the object is made. A failure is reported by the next request."""
        if not self._is_ready:
            self._is_ready = True
            self._receive()

    def ask(self, method: str, *arguments: object) -> Any:
        self.wait()
        if not self.failure:
            with suppress(BrokenPipeError):
                self._pipe.send((method, arguments))
            value = self._receive()
        if self.failure:
            raise BenchError(self.failure)
        return value

    def close(self) -> None:
        self._pipe.close()  # an idle worker then ends, and cleans up
        self._process.join(0 if self.failure else 5)
        self._process.kill()
        self._process.join()

    def _receive(self) -> Any:
        value = None
        try:
            if self._pipe.poll(self._timeout):
                value, self.failure = self._pipe.recv()
            else:
                self.failure = f"stopped after {self._timeout:g} s without an answer"
                self.close()  # left running, it would disturb the others' times
        except (EOFError, ConnectionError):
            self._process.join()
            self.failure = f"its process ended with {self._process.exitcode}"
        return value
