"""A pool of threads that can be left behind in a read that never returns."""

from __future__ import annotations

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Executor, Future, InvalidStateError
from typing import Any

from . import stalls

_SLOW = 5e-4  # seconds


class ReadingPool(Executor):
    """ThreadPoolExecutor waits for its threads, at exit too, so one stalled read would keep a
    process from ever ending. These are daemons, and start only when they are needed."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = max(1, size), f"dali_jigsaw-{name}"
        self._tasks: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._unfinished: set[Future[Any]] = set()
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()
        self._closed = False

    def submit(self, work: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._closed:
                raise CancelledError
            if len(self._threads) <= min(len(self._unfinished), self._size - 1):
                self._add_thread()
            self._unfinished.add(future)
            self._tasks.put((future, functools.partial(work, *arguments, **keywords)))
        return future

    def for_each(self, work: Callable[[int], None], items: Iterable[int]) -> None:
        """Reads from the page cache are quickest on one thread, so more join only if it is slow."""
        left = iter(items)

        def while_quick() -> None:
            slow_in_a_row = 0
            for item in left:
                start = time.perf_counter()
                work(item)
                slow_in_a_row = slow_in_a_row + 1 if time.perf_counter() - start > _SLOW else 0
                if slow_in_a_row == 2:
                    return

        self.submit(while_quick).result()
        list(self.map(work, left))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Cancel all work, begun or not, and wait for the threads that are not stuck."""
        with self._lock:
            self._closed = True
        for future in self._unfinished.copy():
            with contextlib.suppress(InvalidStateError):
                if not future.cancel():
                    future.set_exception(CancelledError())
        for _ in self._threads:
            self._tasks.put(None)
        for thread in self._threads if wait else ():
            while thread.is_alive() and not stalls.is_stuck(thread):
                thread.join(0.05)

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
        try:
            thread.start()
            self._threads.append(thread)
        except RuntimeError:  # no more threads to be had: go on with those there are
            if not self._threads:
                raise

    def _serve(self) -> None:
        while task := self._tasks.get():
            self._run(*task)
            del task  # or an idle thread would keep its last result alive

    def _run(self, future: Future[Any], work: Callable[[], Any]) -> None:
        try:
            with contextlib.suppress(InvalidStateError):  # it was cancelled meanwhile
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(work())
                    except BaseException as error:
                        future.set_exception(error)
        finally:
            self._unfinished.discard(future)
            del future, work  # an exception's traceback holds this frame
