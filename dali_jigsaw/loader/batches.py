"""The running part of a loader: its backend, its cache, and the thread that drives them."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from multiprocessing.util import Finalize

import numpy as np

from ..backend import Backend, BackendConfig, Batch, MakeBackend, Unfinished
from ..concurrency.threads import THREAD_PREFIX, ThreadPool
from ..concurrency.waiting import Deadline
from ..errors import FatalReadError, UnreadableError
from ..machine.devices import take_device
from ..schedule import Job, Schedule
from ..torch_backend.backend import reference_batch

_MOST_SUBSTITUTE_TRIES = 1000
_OWN_THREADS = (THREAD_PREFIX, "Dummy", "QueueFeeder")  # "Dummy" is DALI's


class _Driver:
    """A backend, and a thread that keeps one batch ahead of the training loop, whose own thread is
    needed for launching steps. This is the loop's only wait, and the only one with a deadline."""

    def __init__(self, config: BackendConfig, make_backend: MakeBackend, timeout: float) -> None:
        self._deadline, self._device = Deadline(timeout), config.device
        self._thread = ThreadPool(1, "driver")
        self._batches: Iterator[Unfinished] = iter(())
        self.backend: Backend = make_backend(config, self._deadline.restart)

    def start(self, jobs: Iterator[Job]) -> None:
        """Drop whatever was prefetched, and take these jobs from now on."""
        self._batches = iter(())
        self._batches = self.backend.batches(jobs)
        if not self.backend.needs_callers_thread:
            self._thread.submit(take_device, self._device)
            steps = itertools.repeat(self._batches)
            self._batches = self._thread.map(next, steps, ahead=1, checks=[self._deadline.check])

    def next(self) -> Batch:
        self._deadline.restart()
        return next(self._batches)()

    def close(self) -> None:
        self._thread.cancel()
        self.backend.stop_reading()
        self._thread.close()
        self._batches = iter(())
        self.backend.close()


class BatchStream:
    """Gives the batch at any position. It is quick when asked for the one that comes next.

    Unless it `stops_at_epoch_end`, prefetching runs on into the next epoch.
    """

    def __init__(
        self,
        config: BackendConfig,
        make_backend: MakeBackend,
        timeout: float,
        stops_at_epoch_end: bool,
    ) -> None:
        self._config, self._make_backend, self._timeout = config, make_backend, timeout
        self._stops_at_epoch_end = stops_at_epoch_end
        self._driver: _Driver | None = None
        self._next_position: tuple[int, int] | None = None  # of the batch that the driver has next
        self._held: Batch | None = None
        self._schedule: Schedule | None = None  # that the driver's jobs come from
        _streams.add(self)

    def end_epoch(self, schedule: Schedule) -> None:
        """For an epoch that is finished or left, unless a later one has taken the stream over."""
        # The collector may drop an iterator in a forked child, or on one of the stream's threads.
        is_elsewhere = self not in _streams or _is_on_own_thread()
        if self._stops_at_epoch_end and schedule is self._schedule and not is_elsewhere:
            self._next_position = self._held = None
            if self._driver:
                self._driver.backend.end_epoch()

    def take(self, schedule: Schedule, epoch: int, position: int) -> Batch:
        """Each iterator and each peek has a `schedule` object of its own."""
        if self._stops_at_epoch_end and schedule is not self._schedule:
            self._next_position = self._held = None
        self._schedule = schedule
        held, self._held = self._held, None
        if held and (held.job.epoch, held.job.start) == (epoch, position):
            return held
        try:
            if self._driver is None:
                self._driver = _Driver(self._config, self._make_backend, self._timeout)
            # Cleared first, so that an interruption leaves no wrong position.
            next_position, self._next_position = self._next_position, None
            if next_position != (epoch, position):
                jobs = schedule.epoch_jobs if self._stops_at_epoch_end else schedule.jobs
                self._driver.start(jobs(epoch, position))
            batch = self._driver.next()
        except BaseException:  # it may have stopped anywhere, so the next batch starts afresh
            self._close_driver()
            raise
        if not batch.job.last:
            self._next_position = epoch, batch.job.end
        elif not self._stops_at_epoch_end:
            self._next_position = schedule.following(epoch), 0
        return batch

    def put_back(self, batch: Batch) -> None:
        self._held = batch

    def substitute(self, schedule: Schedule, job: Job) -> Batch:
        """The nearest readable sample, for a rank that must yield something in this step."""
        for index in itertools.islice(schedule.substitutes(job), _MOST_SUBSTITUTE_TRIES):
            alone = Job(job.epoch, job.start, job.end, job.last, np.array([index]))
            batch = reference_batch(self._config, alone)
            if batch.report.fatal:
                raise FatalReadError(batch.report.fatal)
            if not batch.report.failures:
                return batch
        name = self._config.source.name(int(job.indices[0]))
        raise UnreadableError(
            f"Neither {name} nor any sample near it can be read; check the storage."
        )

    def close(self) -> None:
        self._close_driver()
        if self._config.cache:
            self._config.cache.close()

    def abandon_after_fork(self) -> None:
        if self._driver:
            self._driver.backend.abandon_after_fork()
        # Its destructors would stop the parent's workers, or wait for threads that are not here.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _close_driver(self) -> None:
        driver, self._driver, self._next_position, self._held = self._driver, None, None, None
        if driver:
            driver.close()


_streams: weakref.WeakSet[BatchStream] = weakref.WeakSet()


def _is_on_own_thread() -> bool:
    return threading.current_thread().name.startswith(_OWN_THREADS)


def _abandon_all() -> None:
    for stream in list(_streams):
        stream.abandon_after_fork()
    _streams.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)


def close_with(owner: object, stream: BatchStream) -> Callable[[], object]:
    """Close the stream when its owner is collected, or at exit. Returns the way to do it sooner."""

    def close() -> None:
        atexit.unregister(finalizer)
        if _is_on_own_thread():
            # The collector ran on one of the stream's own threads, which cannot wait for itself.
            threading.Thread(target=stream.close, daemon=False).start()
        else:
            stream.close()

    # multiprocessing's finalizer and not weakref's: it also runs when a child process ends, before
    # that waits for its workers, and never in a forked copy.
    finalizer = Finalize(owner, close, exitpriority=100)
    atexit.register(finalizer)  # before DALI's own exit handler
    return finalizer
