"""How a worker process starts and ends."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize
from typing import Any

import psutil

from ..machine.resources import set_allocator
from ..processes.open_files import OpenFiles, reopen

_IMPORTED_IN = os.getpid()


def forks_workers(workers: int, context: Any) -> bool:
    return workers > 0 and _start_method(context) == "fork"


def _start_method(context: Any) -> str:
    if context is None:  # asked so as not to fix the start method, which a script may yet set
        context = multiprocessing.get_start_method(allow_none=True)
        context = context or multiprocessing.get_all_start_methods()[0]
    return context if isinstance(context, str) else context.get_start_method()


def usable_context(context: Any) -> Any:
    """A forked child cannot use its parent's fork server, which is Python 3.14's default."""
    is_forked = os.getpid() != _IMPORTED_IN
    return "spawn" if is_forked and _start_method(context) == "forkserver" else context


def start_worker(
    stop_signal: Connection,
    inherited: OpenFiles,
    users_init: Callable[[int], object] | None,
    worker: int,
) -> None:
    reopen(inherited)
    set_allocator(reuse_large_blocks=False)  # a forked worker inherits its parent's choice
    _follow_the_parent(stop_signal)
    sys.excepthook = _report_unless_hung_up
    if users_init:
        users_init(worker)


def _report_unless_hung_up(kind: type[BaseException], error: BaseException, trace: Any) -> None:
    """Ctrl-C may catch the parent while it fetches a batch's descriptor from this worker."""
    if not isinstance(error, ConnectionError | EOFError):
        sys.__excepthook__(kind, error, trace)


def _follow_the_parent(stop_signal: Connection) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach every process of a job, and the parent has yet to
    save. So a worker ends only when its parent closes the loader, or is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # DataLoader's own check is never reached by a worker that waits for the rest of a request.
    threading.Thread(target=_exit_with_the_parent, args=(stop_signal,), daemon=True).start()
    # A spawned worker would go on to shut its interpreter down, which aborts if the queue's thread
    # is still inside torch. So it leaves as a forked one does, after the other finalizers.
    Finalize(None, lambda: stop_signal.poll() and os._exit(0), exitpriority=-1000)


def _exit_with_the_parent(stop_signal: Connection) -> None:
    with contextlib.suppress(psutil.NoSuchProcess, OSError):
        parent = psutil.Process(getattr(multiprocessing.parent_process(), "pid", None))
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            if stop_signal.poll(1):
                time.sleep(1)  # time for DataLoader's own, orderly way
                break
    os._exit(0)
