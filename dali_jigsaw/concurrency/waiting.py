"""The one way in which a thread waits for another: `Task.wait`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar

from ..errors import WorkerError

_POLL = 0.1  # seconds

_Result = TypeVar("_Result")
Check = Callable[[], None]  # raises if a wait should end


class Task(Generic[_Result]):
    """Work for another thread. It differs from a Future in three ways.

    Waiting polls, since Python misses a signal that comes just before a thread blocks. Cancelling
    ends every wait, also for work that has begun. And a waiter holds no lock that the worker needs,
    so a KeyboardInterrupt at any line leaves no thread blocked.
    """

    def __init__(self) -> None:
        self._outcomes: dict[str, tuple[Any, BaseException | None]] = {}
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @property
    def is_done(self) -> bool:
        return bool(self._outcomes)

    @property
    def has_failed(self) -> bool:
        return self.is_done and self._outcomes["first"][1] is not None

    def run(self, work: Callable[[], _Result]) -> None:
        try:
            if not self.is_done:
                self._finish(work(), None)
        except BaseException as error:
            self._finish(None, error)
        finally:
            del self, work  # the error's traceback holds this frame, which would make a cycle

    def cancel(self) -> None:
        self._finish(None, CancelledError())

    def wait(self, *checks: Check) -> None:
        while not self.is_done:
            if self._unfinished.acquire(timeout=_POLL):
                self._unfinished.release()  # for the other waiters
            elif not self.is_done:
                for check in checks:
                    check()

    def result(self, *checks: Check) -> _Result:
        self.wait(*checks)
        result, error = self._outcomes["first"]
        try:
            if error is not None:
                raise error
            return result
        finally:
            del self, error  # as in `run`

    def _finish(self, result: Any, error: BaseException | None) -> None:
        outcome = result, error
        if self._outcomes.setdefault("first", outcome) is outcome:
            self._unfinished.release()


class Deadline:
    """A loader's `timeout`, of which 0 means none. As in a DataLoader it counts from the latest
    batch that any stage has finished, so refilling the prefetch after a jump is no timeout."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._since = seconds, time.monotonic()

    def restart(self) -> None:
        self._since = time.monotonic()

    def check(self) -> None:
        if 0 < self._seconds < time.monotonic() - self._since:
            raise WorkerError(
                f"The loader timed out after {self._seconds:g} seconds without a batch; check the "
                "storage and your dataset's code, or raise timeout."
            )
