"""The start of both backends: jobs become requests, and each gets a reply from the workers."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import pickle
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

import numpy as np

from ..processes.workers import WorkerOptions, Workers
from ..puzzle.philox import RandomStream, words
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
        self._workers_copy: bytes | None = None  # a digest of the user's objects that they got

    def replies(self, jobs: Iterator[Job]) -> Iterator[tuple[ReadRequest, _Reply]]:
        """Workers start in this call. It takes the place of what an earlier call returned."""
        if self._options.count == 0:
            return ((request, self._work(request)) for request in map(self._window.request, jobs))
        first, options = next(jobs), self._options
        requests = map(self._window.request, itertools.chain([first], jobs))
        seed, rank = options.seed_and_rank
        low, high = words(seed, first.epoch, RandomStream.WORKERS, [rank], 2)[0].tolist()
        base_seed = high >> 2 << 32 | low
        if self._workers and not self._may_keep_workers():
            self._close_workers()
        if self._workers is None:
            self._workers = Workers(self._work, options, self._on_reply, base_seed)
            if options.restart == "if changed":
                self._workers_copy = _pickle_digest(options.user_objects)
        return self._workers.map(map(self._parts_for_parent_and_worker, requests), base_seed)

    def end_epoch(self) -> None:
        """LMDB frees the reader slots of ended workers only once no process has it open."""
        if self._options.restart == "always":
            self._close_workers()

    def close(self) -> None:
        if self._workers:
            self._workers.close()
        self._window.close()

    def abandon_after_fork(self) -> None:
        if self._workers:
            self._workers.abandon_after_fork()

    def _may_keep_workers(self) -> bool:
        if self._options.restart != "if changed":
            return self._options.restart == "never"
        copy = self._workers_copy
        return copy is not None and copy == _pickle_digest(self._options.user_objects)

    def _close_workers(self) -> None:
        workers, self._workers = self._workers, None
        if workers:
            workers.close()

    def _parts_for_parent_and_worker(self, request: ReadRequest) -> tuple[ReadRequest, ReadRequest]:
        """The parent's part keeps the shards in memory only if it has rows to read from them."""
        is_workers = self._is_read_by_work(request.job.indices)
        for_parent = ReadRequest(request.job) if is_workers.all() else request
        return for_parent, self._window.for_a_worker(request, np.flatnonzero(is_workers))


def _pickle_digest(objects: Any) -> bytes | None:
    """None where they pickle only while a process is being spawned, as a shared lock does."""
    digest = hashlib.sha256()
    with contextlib.suppress(Exception):
        pickle.dump(objects, SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
        return digest.digest()
    return None
