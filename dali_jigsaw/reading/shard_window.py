"""The shards that are read whole. The loader's own process loads each one once, and holds it for
as long as jobs need it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from ..concurrency.threads import ThreadPool
from ..concurrency.waiting import Task
from ..images.sample import Sample
from ..schedule import Job
from ..sources.shards.index import LoadedShard
from ..sources.shards.layout import ShardLayout
from ..sources.shards.store import MOST_THREADS
from ..sources.source import Source
from ..storage.retries import retry_each, retrying
from .samples import Block

AreCached = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ReadRequest:
    """A job, with what reading it needs from the loader's own process.

    Attributes:
        shards: The shards that hold its samples, perhaps still being downloaded or inflated.
        samples: In their place, for a worker process: the samples taken out of them, by row.
        made: The rows that the user's code has made already.
    """

    job: Job
    shards: dict[int, Task[LoadedShard]] = field(default_factory=dict)
    samples: dict[int, Sample | Exception] = field(default_factory=dict)
    made: Block | None = None


class ShardLoader:
    """Downloads and inflates shards on threads."""

    def __init__(self, shards: ShardLayout | None, threads: int) -> None:
        is_remote = shards and any(store.is_remote for store in shards.stores)
        least_threads = MOST_THREADS if is_remote else 1  # downloads wait, and need no core
        self._threads = ThreadPool(max(threads, least_threads), "inflate")

    def load(
        self, shards: ShardLayout, shard: int, earlier: Task[LoadedShard] | None
    ) -> Task[LoadedShard]:
        """An earlier load is kept unless it has failed, since the fault may have passed."""
        if earlier and not earlier.has_failed:
            return earlier
        return self._threads.submit(retrying, shards.load, shard)

    def close(self) -> None:
        self._threads.close()


class ShardWindow:
    """Turns jobs into requests, in the jobs' order. A shard that is cached is never loaded."""

    def __init__(self, source: Source, threads: int, are_cached: AreCached | None = None) -> None:
        self._source, self._shards, self._are_cached = source, source.whole_shards, are_cached
        self._loader = ShardLoader(self._shards, threads)
        self._window: dict[int, Task[LoadedShard]] = {}
        self._cached_shards: set[int] = set()

    def request(self, job: Job) -> ReadRequest:
        """Start on the job's shards, and let go of all others."""
        if not self._shards:
            return ReadRequest(job)
        self._window = {
            shard: self._loader.load(self._shards, shard, self._window.get(shard))
            for shard in job.shards
            if self._is_needed(self._shards, shard)
        }
        return ReadRequest(job, self._window)

    def request_in_order(self, index: int) -> ReadRequest:
        """For one of a run of rising indices."""
        wanted: tuple[int, ...] = ()
        if self._shards and (shard := int(self._shards.holding(index))) >= 0:
            wanted = tuple(range(shard, self._shards.count)[:2])
        return self.request(Job(0, index, index + 1, False, np.array([index]), wanted))

    def for_a_worker(self, request: ReadRequest, rows: np.ndarray) -> ReadRequest:
        """With the samples of these rows in place of the shards, which stay in this process."""
        if not (self._shards and request.shards):
            return request
        indices, samples = request.job.indices, dict[int, Sample | Exception]()
        if self._are_cached:
            rows = rows[~self._are_cached(indices[rows])]
        shard_of_sample = self._shards.holding(indices).tolist()

        def take(row: int) -> None:
            _, place = self._source.origin(int(indices[row]))
            samples[row] = request.shards[shard_of_sample[row]].result().read(place)

        in_shards = [row for row in rows.tolist() if shard_of_sample[row] in request.shards]
        failures = retry_each(take, in_shards)
        return ReadRequest(request.job, samples=samples | failures)

    def close(self) -> None:
        self._window = {}
        self._loader.close()

    def _is_needed(self, shards: ShardLayout, shard: int) -> bool:
        """The cache is asked in pieces, since one sample that is missing settles it."""
        members, are_cached = shards.members(shard), self._are_cached
        if are_cached and shard not in self._cached_shards:
            pieces = (np.array(members[at : at + 64]) for at in range(0, len(members), 64))
            if all(are_cached(piece).all() for piece in pieces):
                self._cached_shards.add(shard)
        return len(members) > 0 and shard not in self._cached_shards
