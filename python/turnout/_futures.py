"""The futures of `Model.submit`."""

import concurrent.futures
import contextlib
import itertools
import os
import threading
from collections.abc import Mapping
from typing import Any

from turnout import _core
from turnout._core import Model, Tensor

__all__ = ["Future"]


class Future(concurrent.futures.Future[dict[str, Tensor]]):
    """The outputs of a submitted request. It goes on even if this is dropped."""

    def __init__(self, request: _core._Request) -> None:
        super().__init__()
        self._request = request

    def cancel(self) -> bool:
        """Withdraws the request unless it has begun. `Model.cancel` ends one that has."""
        if self.done() or not self._request.withdraw():
            return self.cancelled()
        super().cancel()
        with self._condition:
            if self._state == "CANCELLED":
                self.set_running_or_notify_cancel()  # which wakes `wait` and `as_completed`
        return True

    def running(self) -> bool:
        return self._request.has_begun() and not self.done()

    def result(self, timeout: float | None = None) -> dict[str, Tensor]:
        self._wait(timeout)
        return super().result()

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._wait(timeout)
        return super().exception()

    def _wait(self, timeout: float | None) -> None:
        """It does not rely on the completing thread, which a callback may keep or be."""
        if self.done():
            return
        if not self._request.wait(timeout):
            raise TimeoutError
        self._complete()

    def _complete(self) -> None:
        if self.done() or not self._request.has_begun():
            return
        with contextlib.suppress(concurrent.futures.InvalidStateError):  # another thread was first
            try:
                outputs = self._request.outputs()
            except Exception as error:
                self.set_exception(error)
            else:
                self.set_result(outputs)


_numbers = itertools.count()
_pending: dict[int, Future] = {}
_completers: dict[str, threading.Thread] = {}


def _complete_next() -> None:
    number = _core._next_ended_request()
    if future := _pending.get(number):
        # A callback's SystemExit must not end the thread on which all futures depend.
        with contextlib.suppress(BaseException):
            future._complete()
        del _pending[number]
        future._request.release()


def _complete_all() -> None:
    while True:
        _complete_next()


def submit(model: Model, inputs: Mapping[str, Any]) -> Future:
    if not _completers:
        thread = threading.Thread(target=_complete_all, name="turnout-futures", daemon=True)
        if _completers.setdefault("only", thread) is thread:
            try:
                thread.start()
            except RuntimeError:
                _completers.clear()
                raise
    number = next(_numbers)
    future = _pending[number] = Future(_core._Request(model, number))
    try:
        future._request.submit(model, inputs)
    except Exception:
        del _pending[number]
        raise
    return future


def _abandon_in_child() -> None:
    """The parent's requests do not run here, and its callbacks are not called."""
    _completers.clear()
    while _pending:
        _, future = _pending.popitem()
        future._condition = threading.Condition()
        future._done_callbacks = []  # type: ignore[attr-defined]
        future._waiters = []
        if future._request.wait(0):
            future._complete()
        if not future.done():
            error = _core.Error("the request was submitted before a fork, and runs in the parent")
            error.code = "cancelled"
            future.set_exception(error)


os.register_at_fork(after_in_child=_abandon_in_child)
