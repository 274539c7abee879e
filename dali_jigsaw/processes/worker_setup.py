"""How a worker process starts and ends."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any

import psutil

from ..machine.resources import set_allocator
from .open_files import OpenFiles, readable_files, reopen

GRACE = 1.0  # seconds that a busy worker gets to finish, once it is told to stop
_IMPORTED_IN = os.getpid()
_JOB_SIGNALS = signal.SIGINT, signal.SIGTERM


def chosen_start_method() -> str | None:
    """The one that the script has set. The platform's default counts as no choice, since making
    any lock, as tqdm does, sets it too."""
    method = multiprocessing.get_start_method(allow_none=True)
    return None if method == multiprocessing.get_all_start_methods()[0] else method


def usable_context(given: Any) -> Any:
    """For a DataLoader's `multiprocessing_context`. Asking leaves a script free to set another."""
    context = given or chosen_start_method() or multiprocessing.get_all_start_methods()[0]
    context = multiprocessing.get_context(context) if isinstance(context, str) else context
    # A forked child cannot use its parent's fork server, which is Python 3.14's default.
    if context.get_start_method() == "forkserver" and os.getpid() != _IMPORTED_IN:
        return multiprocessing.get_context("spawn")
    return context


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """Their Python handlers run afterwards, since an exception would leave workers half started."""
    caught: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()
    try:
        with contextlib.ExitStack() as undo:
            for number in _JOB_SIGNALS if is_main else ():
                if callable(handler := signal.getsignal(number)):
                    undo.callback(signal.signal, number, handler)
                    signal.signal(number, lambda number, _: caught.append(number))
            yield
    finally:
        for each in dict.fromkeys(caught):
            signal.raise_signal(each)


class WorkerSetup:
    """The parent starts workers inside `starting`, and each worker then calls `in_worker`."""

    def __init__(self, method: str, stop_signal: Connection) -> None:
        self._forks, self._stop_signal = method == "fork", stop_signal
        self._open_files: OpenFiles = {}
        self._collects_garbage = gc.isenabled()

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        """A forked worker is born with the collector off and the job's signals blocked."""
        with contextlib.ExitStack() as undo:
            if self._forks:
                self._open_files = readable_files()
                undo.callback(self._resume_collecting)
                gc.disable()
                blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
                undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)
                signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
            yield

    def in_worker(self) -> None:
        # Ctrl-C and a scheduler's SIGTERM reach every process of a job, and the parent has yet to
        # save. So a worker ends only when its parent closes the loader, or is gone.
        for number in _JOB_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        if self._forks:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _JOB_SIGNALS)
            gc.freeze()  # finalising the parent's garbage, such as a DALI pipeline, could crash
            self._resume_collecting()
            reopen(self._open_files)
        set_allocator(reuse_large_blocks=False)  # a forked worker inherits its parent's choice
        sys.excepthook = _report_unless_hung_up
        stop = self._stop_signal
        # DataLoader's own check is never reached by a worker that is stuck in a read.
        threading.Thread(target=_exit_with_the_parent, args=(stop,), daemon=True).start()
        # A spawned worker would go on to shut its interpreter down, which aborts if the queue's
        # thread is still inside torch. So it leaves as a forked one does, after other finalizers.
        Finalize(None, lambda: stop.poll() and os._exit(0), exitpriority=-1000)

    def _resume_collecting(self) -> None:
        if self._collects_garbage:
            gc.enable()


def _report_unless_hung_up(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """The parent may end while it fetches a reply's descriptor from this worker."""
    if not isinstance(error, ConnectionError | EOFError):
        sys.__excepthook__(kind, error, trace)


def _exit_with_the_parent(stop_signal: Connection) -> None:
    with contextlib.suppress(psutil.NoSuchProcess, OSError):
        parent = psutil.Process(getattr(multiprocessing.parent_process(), "pid", None))
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            if stop_signal.poll(1):
                time.sleep(GRACE)  # for DataLoader's own, orderly way
                break
    os._exit(0)
