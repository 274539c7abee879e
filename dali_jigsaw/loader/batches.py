"""The running part of a loader: its backend, cache and threads."""

from __future__ import annotations

import atexit
import dataclasses
import threading
from collections.abc import Callable, Iterator
from multiprocessing.util import Finalize

import numpy as np

from ..backends import Backend, BackendConfig, Batch, ReadRequest
from ..backends.torch_backend import TileMaker, make_batch
from ..errors import UnreadableError
from ..reading.window import ShardWindow
from ..schedule import Job, Schedule, WindowedSchedule
from ..sources import ShardSource

_MOST_STAND_IN_TRIES = 1000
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
        self._window: ShardWindow | None = None
        self._head: tuple[int, int] | None = None  # what the backend will give next
        self._held: Batch | None = None

    def take(self, epoch: int, position: int) -> Batch:
        held, self._held = self._held, None
        if held and (held.job.epoch, held.job.start) == (epoch, position):
            return held
        try:
            if self._backend is None:
                self._backend = self._make_backend(self._config)
            if self._head != (epoch, position):
                self._backend.start(self._work(epoch, position))
            batch = self._backend.next()
        except BaseException:  # it may have stopped anywhere, so the next batch starts afresh
            self._stop()
            raise
        job = batch.job
        self._head = (self._schedule.following(epoch), 0) if job.last else (epoch, job.end)
        return batch

    def put_back(self, batch: Batch) -> None:
        self._held = batch

    def stand_in(self, job: Job) -> Batch:
        """The nearest readable sample, for a rank that must yield something in this step."""
        size, maker = len(self._config.source), TileMaker(self._config)
        for step in range(1, min(size, _MOST_STAND_IN_TRIES)):
            indices = np.array([(job.indices[0] + step) % size])
            reply = maker[job.epoch, indices, None]
            if not reply.failures:
                return make_batch(self._config, dataclasses.replace(job, indices=indices), reply)
        name = self._config.source.name(int(job.indices[0]))
        raise UnreadableError(
            f"Neither {name} nor any sample near it can be read; check the storage."
        )

    def close(self) -> None:
        self._stop()
        if self._config.cache:
            self._config.cache.close()

    def _work(self, epoch: int, position: int) -> Iterator[ReadRequest]:
        jobs, source = self._schedule.jobs(epoch, position), self._config.source
        if not (isinstance(source, ShardSource) and isinstance(self._schedule, WindowedSchedule)):
            return map(ReadRequest, jobs)
        window = self._window = self._window or ShardWindow(source, self._config.workers)
        return (ReadRequest(job, window.request(job.indices, job.shards)) for job in jobs)

    def _stop(self) -> None:
        backend, window = self._backend, self._window
        self._backend = self._window = self._head = self._held = None
        if window:
            window.close()
        if backend:
            backend.close()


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
