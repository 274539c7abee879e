"""The running part of a loader: its backend, cache and threads."""

from __future__ import annotations

import atexit
import ctypes
import dataclasses
import os
import threading
import weakref
from collections.abc import Callable
from multiprocessing.util import Finalize

import numpy as np

from ..backend import Backend, BackendConfig, Batch
from ..errors import FatalReadError, UnreadableError
from ..schedule import Job, Schedule
from ..torch_backend.backend import reference_batch

_MOST_SUBSTITUTE_TRIES = 1000
_OWN_THREADS = ("dali_jigsaw", "Dummy", "QueueFeeder", "_pin_memory_loop")  # "Dummy" is DALI's


class BatchStream:
    """Gives the batch at any position. It is quick when asked for the one that comes next."""

    def __init__(
        self,
        config: BackendConfig,
        schedule: Schedule,
        make_backend: Callable[[BackendConfig], Backend],
    ) -> None:
        self._config, self._schedule, self._make_backend = config, schedule, make_backend
        self._backend: Backend | None = None
        self._head: tuple[int, int] | None = None  # what the backend will give next
        self._held: Batch | None = None
        self.device, self.ranks = (
            config.device,
            (schedule.dealing.rank, schedule.dealing.world_size),
        )
        self.inherited_by_fork = False  # if so, this process must leave it alone
        _streams.add(self)

    def take(self, epoch: int, position: int) -> Batch:
        held, self._held = self._held, None
        if held and (held.job.epoch, held.job.start) == (epoch, position):
            return held
        try:
            if self._backend is None:
                self._backend = self._make_backend(self._config)
            head, self._head = self._head, None  # so that an interruption leaves no wrong one
            if head != (epoch, position):
                self._backend.start(self._schedule.jobs(epoch, position))
            batch = self._backend.next()
        except BaseException:  # it may have stopped anywhere, so the next batch starts afresh
            self.stop_backend()
            raise
        job = batch.job
        self._head = (self._schedule.following(epoch), 0) if job.last else (epoch, job.end)
        return batch

    def put_back(self, batch: Batch) -> None:
        self._held = batch

    def substitute(self, job: Job) -> Batch:
        """The nearest readable sample, for a rank that must yield something in this step."""
        size = len(self._config.source)
        for step in range(1, min(size, _MOST_SUBSTITUTE_TRIES)):
            indices = np.array([(job.indices[0] + step) % size])
            batch = reference_batch(
                self._config, dataclasses.replace(job, indices=indices, shards=())
            )
            if batch.report.fatal:
                raise FatalReadError(batch.report.fatal)
            if not batch.report.failures:
                return batch
        name = self._config.source.name(int(job.indices[0]))
        raise UnreadableError(
            f"Neither {name} nor any sample near it can be read; check the storage."
        )

    def close(self) -> None:
        self.stop_backend()
        if self._config.cache:
            self._config.cache.close()

    def disown(self) -> None:
        self.inherited_by_fork = True
        if self._backend:
            self._backend.disown()
        # Its destructors would stop the parent's workers, or wait for threads that are not here.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def stop_backend(self) -> None:
        backend, self._backend, self._head, self._held = self._backend, None, None, None
        if backend:
            backend.close()


_streams: weakref.WeakSet[BatchStream] = weakref.WeakSet()


def _disown_all() -> None:
    for stream in list(_streams):
        stream.disown()
    _streams.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)


def close_with(owner: object, stream: BatchStream) -> Callable[[], object]:
    """Close the stream when its owner is collected, or at exit. Returns the way to do it sooner."""

    def close() -> None:
        atexit.unregister(finalizer)
        if any(name in threading.current_thread().name for name in _OWN_THREADS):
            # The collector ran on one of the stream's own threads, which cannot wait for itself.
            threading.Thread(target=stream.close).start()
        else:
            stream.close()

    # multiprocessing's finalizer and not weakref's: it also runs when a child process ends, before
    # that waits for its workers, and never in a forked copy.
    finalizer = Finalize(owner, close, exitpriority=100)
    atexit.register(finalizer)  # before DALI's own exit handler
    return finalizer
