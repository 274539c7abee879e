"""The start of both backends: jobs become requests, and each gets a reply from the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numpy as np

from ..processes.workers import WorkerOptions, Workers
from ..schedule import Job
from .shard_window import ReadRequest, ShardWindow

_Reply = TypeVar("_Reply")


class Feed(Generic[_Reply]):
    """With no workers, `work` is done on the thread that iterates.

    `is_read_by_work` takes a job's indices, and says which rows `work` reads.
    """

    def __init__(
        self,
        window: ShardWindow,
        work: Callable[[ReadRequest], _Reply],
        is_read_by_work: Callable[[np.ndarray], np.ndarray],
        options: WorkerOptions,
        on_reply: Callable[[], None],
    ) -> None:
        self._window, self._work, self._is_read_by_work = window, work, is_read_by_work
        self._options, self._on_reply = options, on_reply
        self._workers: Workers[_Reply] | None = None

    def replies(self, jobs: Iterator[Job]) -> Iterator[tuple[ReadRequest, _Reply]]:
        """Workers start in this call. It takes the place of what an earlier call returned."""
        requests = map(self._window.request, jobs)
        if self._options.count == 0:
            return ((request, self._work(request)) for request in requests)
        if self._workers and not self._options.are_persistent:
            self._workers.close()
            self._workers = None
        if self._workers is None:
            self._workers = Workers(self._work, self._options, self._on_reply)
        return self._workers.map(map(self._parts_for_parent_and_worker, requests))

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        self._window.close()

    def abandon_after_fork(self) -> None:
        if self._workers:
            self._workers.abandon_after_fork()

    def _parts_for_parent_and_worker(self, request: ReadRequest) -> tuple[ReadRequest, ReadRequest]:
        """The parent's part keeps the shards in memory only if it has rows to read from them."""
        is_workers = self._is_read_by_work(request.job.indices)
        for_parent = ReadRequest(request.job) if is_workers.all() else request
        return for_parent, self._window.for_a_worker(request, np.flatnonzero(is_workers))
