"""SIGTERM and Ctrl-C ask for a stop between steps, where the run can be saved."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from ..errors import UnreadableError, WorkerError
from .distributed import DistContext

_PATIENCE = 1.0  # seconds that a wait may go on for once a stop was asked for

_Batch = tuple[torch.Tensor, ...]


class Stopped(BaseException):
    """A stop was asked for. It is no Exception, so that nothing takes it for a bad sample."""


class StopRequest:
    def __init__(self) -> None:
        self.number = 0  # of the signal, once one has come
        self._waiting_since: float | None = None

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Around a wait that may never end, such as a read. A stop raises Stopped out of it."""
        try:
            self._waiting_since = time.monotonic()
            yield
        finally:
            self._waiting_since = None

    def interrupt_a_long_wait(self, number: int, frame: object) -> None:
        if self._waiting_since is not None and time.monotonic() - self._waiting_since > _PATIENCE:
            self._waiting_since = None
            raise Stopped


@contextlib.contextmanager
def stop_on_signals(insist: bool) -> Iterator[StopRequest]:
    """With `insist`, a second Ctrl-C stops at once. torchrun relays one Ctrl-C as two."""
    request, before = StopRequest(), dict[int, Any]()

    def note(number: int, frame: object) -> None:
        if insist and request.number == number == signal.SIGINT:
            raise KeyboardInterrupt
        if not request.number and hasattr(signal, "setitimer"):
            before[signal.SIGALRM] = signal.signal(signal.SIGALRM, request.interrupt_a_long_wait)
            signal.setitimer(signal.ITIMER_REAL, _PATIENCE, _PATIENCE / 4)
        request.number = number

    if threading.current_thread() is threading.main_thread():
        for kind in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(kind) is not None:  # one set outside Python cannot be put back
                before[kind] = signal.signal(kind, note)
    try:
        yield request
    finally:
        if request.number and hasattr(signal, "setitimer"):
            signal.setitimer(signal.ITIMER_REAL, 0)
        for number, handler in before.items():
            signal.signal(number, handler)


class AgreedBatch(NamedTuple):
    """This rank's batch, and what is so over all ranks."""

    batch: _Batch
    rows: int
    has_single_row: bool
    is_save_due: bool


def in_step(
    batches: Iterable[_Batch],
    stop: StopRequest,
    dist: DistContext,
    is_save_due: Callable[[], bool] = lambda: False,
) -> Iterator[AgreedBatch]:
    """Yield each batch once every rank has its own. Otherwise all raise together, and so can save.

    The ranks agree after waiting for the batch and not before, since one whose read has stalled
    would leave the others in the middle of a step. Agreeing waits for no GPU.
    """
    iterator = iter(batches)
    while True:
        batch = fault = None
        try:
            with stop.interruptible():
                batch = None if stop.number else next(iterator, None)
        except Stopped:
            pass
        except (UnreadableError, WorkerError) as error:
            fault = error
        rows = len(batch[0]) if batch else 0
        stops, faults, ended, single, all_rows, due = dist.all_reduce_sum(
            stop.number, fault is not None, rows == 0, rows == 1, rows, is_save_due()
        )
        if stops:
            raise Stopped
        if faults:
            raise fault or UnreadableError("Another rank could not get its batch.")
        if ended or batch is None:
            return
        yield AgreedBatch(batch, int(all_rows), single > 0, due > 0)
