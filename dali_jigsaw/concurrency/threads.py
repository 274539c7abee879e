"""A pool of threads that can be left behind in a read that never returns."""

from __future__ import annotations

import functools
import queue
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from . import stalls
from .waiting import Check, Task

THREAD_PREFIX = "dali_jigsaw"
_SLOW = 5e-4  # seconds

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class ThreadPool:
    """ThreadPoolExecutor waits for its threads, at exit too, so one stalled read would keep a
    process from ever ending. These are daemons, and start only when they are needed."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = max(1, size), f"{THREAD_PREFIX}-{name}"
        self._queue: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._unfinished: set[Task[Any]] = set()
        self._threads: list[threading.Thread] = []
        self._lock = threading.RLock()
        self._is_closed = False

    def submit(self, work: Callable[..., _Result], *arguments: Any) -> Task[_Result]:
        task: Task[_Result] = Task()
        with self._lock:
            if self._is_closed:
                raise CancelledError
            if len(self._threads) <= min(len(self._unfinished), self._size - 1):
                self._add_thread()
            self._unfinished.add(task)
            self._queue.put((task, functools.partial(work, *arguments)))
        return task

    def map(
        self,
        work: Callable[[_Item], _Result],
        items: Iterable[_Item],
        ahead: int = sys.maxsize,
        checks: Iterable[Check] = (),
    ) -> Generator[_Result, None, None]:
        """Results in order, with up to `ahead` further items under way. Closing or dropping the
        generator cancels those."""
        tasks: deque[Task[_Result]] = deque()
        try:
            for item in items:
                tasks.append(self.submit(work, item))
                if len(tasks) > ahead:
                    yield tasks.popleft().result(*checks)
            while tasks:
                yield tasks.popleft().result(*checks)
        finally:
            for task in tasks:
                task.cancel()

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

    def cancel(self) -> None:
        """End every wait for this pool's work, begun or not, and take no more."""
        with self._lock:
            self._is_closed = True
        for task in self._unfinished.copy():
            task.cancel()
        self._queue.put(None)

    def close(self) -> None:
        """Cancel, and wait for the threads that are not stuck in a read."""
        self.cancel()
        for thread in self._threads:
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
        while entry := self._queue.get():
            entry[0].run(entry[1])
            self._unfinished.discard(entry[0])
            del entry  # or an idle thread would keep its last result alive
        self._queue.put(None)  # for the next thread
