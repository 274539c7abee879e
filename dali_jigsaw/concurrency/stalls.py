"""Name a read that does not return. A thread watches while any read is under way."""

from __future__ import annotations

import contextlib
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from .per_process import PerProcess

SECONDS = 30.0  # after which a read is reported
_POLL = 0.25

Names = Callable[[], Iterable[str]]


@dataclass(eq=False)
class _Wait:
    names: Names
    thread: int = field(default_factory=threading.get_ident)
    began: float = field(default_factory=time.monotonic)
    first_seen: dict[str, float] = field(default_factory=dict)


class _Watchdog:
    def __init__(self) -> None:
        self.waits: set[_Wait] = set()
        self._lock = threading.Lock()
        self._running = False
        self._reported: set[str] = set()

    def add(self, wait: _Wait) -> None:
        with self._lock:
            self.waits.add(wait)
            if not self._running:
                threading.Thread(target=self._run, name="dali_jigsaw-watchdog", daemon=True).start()
                self._running = True

    def _run(self) -> None:
        while True:
            time.sleep(_POLL)
            with self._lock:
                waits = self.waits.copy()
                if not waits:
                    self._running = False
                    return
            self._report(waits)

    def _report(self, waits: set[_Wait]) -> None:
        now, stalled = time.monotonic(), set()
        for wait in waits:
            wait.first_seen = {name: wait.first_seen.get(name, now) for name in wait.names()}
            stalled |= {name for name, seen in wait.first_seen.items() if now - seen >= SECONDS}
        new, self._reported = sorted(stalled - self._reported), stalled
        if new:
            others = f" (and {len(new) - 1} more)" if len(new) > 1 else ""
            with contextlib.suppress(Warning):  # where warnings are errors, go on watching
                warnings.warn(
                    f"Reading {new[0]}{others} has not returned for {SECONDS:g} s. Still waiting; "
                    "check that the storage is mounted and answers.",
                    stacklevel=1,
                )


_watchdog = PerProcess(_Watchdog)


@contextlib.contextmanager
def watching(names: str | Names) -> Iterator[None]:
    """Around a read of one thing, or of several whose names the watchdog may ask for meanwhile."""
    wait, watchdog = _Wait((lambda: [names]) if isinstance(names, str) else names), _watchdog.get()
    try:
        watchdog.add(wait)
        yield
    finally:
        watchdog.waits.discard(wait)


@contextlib.contextmanager
def pausing() -> Iterator[None]:
    """Around a wait that is nothing to report, but that should not hold up closing either."""
    wait, waits = _Wait(tuple), _watchdog.get().waits
    try:
        waits.add(wait)
        yield
    finally:
        waits.discard(wait)


def is_stuck(thread: threading.Thread) -> bool:
    """Whether a thread has been in one read for so long that nobody should wait for it to end."""
    long_ago = time.monotonic() - 0.5
    return any(
        w.thread == thread.ident and w.began < long_ago for w in _watchdog.get().waits.copy()
    )
