"""Get samples out of a source, undecoded. All that knows how a source is stored is here."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

import numpy as np

from .._system.retries import retry_each, retrying
from .._system.threads import ReadingPool
from ..images.sample import Sample
from ..puzzle.philox import RandomStream, words
from ..schedule import Job
from ..sources.datasets import DatasetStore
from ..sources.shards.index import LoadedShard
from ..sources.shards.layout import ShardLayout
from ..sources.shards.store import MOST_THREADS
from ..sources.source import Source
from ..sources.store import Extents
from ..sources.user_calls import call_seeded
from .bulk import BulkReader
from .samples import Samples

_AreCached = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ReadRequest:
    """A job, with what reading it needs from the loader's own process.

    Attributes:
        shards: The shards that hold its samples, perhaps still being downloaded or inflated.
        samples: In their place, for a worker process: the samples taken out of them, by row.
    """

    job: Job
    shards: dict[int, Future[LoadedShard]] = field(default_factory=dict)
    samples: dict[int, Sample | Exception] = field(default_factory=dict)


class Fetcher:
    """It keeps the shard window: threads of the loader's own process load each shard once.

    With a `seed`, a user's dataset is called with the global generators set by it.
    """

    def __init__(self, source: Source, threads: int, seed: int | None = None) -> None:
        self._source, self._shards = source, source.whole_shards
        self._seed = seed
        is_remote = self._shards and any(store.is_remote for store in self._shards.stores)
        least_threads = MOST_THREADS if is_remote else 1  # downloads wait, and need no core
        self._loading = ReadingPool(max(threads, least_threads), "inflate")
        self._window: dict[int, Future[LoadedShard]] = {}
        self._cached_shards: set[int] = set()

    def request(self, job: Job, are_cached: _AreCached | None = None) -> ReadRequest:
        """Start on the job's shards, and let go of all others. Call this in the jobs' order."""
        if not self._shards:
            return ReadRequest(job)
        held, self._window = self._window, {}
        for shard in job.shards:
            if self._is_needed(self._shards, shard, are_cached):
                load = held.get(shard)
                if load is None or (load.done() and load.exception()):  # the fault may have passed
                    load = self._loading.submit(retrying, self._shards.load, shard)
                self._window[shard] = load
        return ReadRequest(job, self._window)

    def request_in_order(self, index: int) -> ReadRequest:
        """For one of a run of rising indices."""
        wanted: tuple[int, ...] = ()
        if self._shards and (shard := int(self._shards.holding(index))) >= 0:
            wanted = tuple(range(shard, self._shards.count)[:2])
        return self.request(Job(0, index, index + 1, False, np.array([index]), wanted))

    def detach(self, request: ReadRequest, rows: np.ndarray) -> ReadRequest:
        """The request for these rows, in a form that can be sent to another process."""
        if not self._shards:
            return request
        samples: dict[int, Sample | Exception] = {}
        homes = self._shards.holding(request.job.indices[rows])
        failures = retry_each(
            lambda row: samples.update({row: self.fetch(request, row)[0]}),
            [int(row) for row, home in zip(rows, homes, strict=False) if home in request.shards],
        )
        return ReadRequest(request.job, samples=samples | failures)

    def fetch(self, request: ReadRequest, row: int) -> tuple[Sample, bool]:
        """One sample, and whether a dataset drew from the seeded generators to make it."""
        index = int(request.job.indices[row])
        if isinstance(sample := request.samples.get(row), Exception):
            raise sample
        if sample is not None:
            return sample, False
        part, place = self._source.origin(index)
        if self._shards:
            if load := request.shards.get(shard := int(self._shards.holding(index))):
                return load.result().read(place), False
            self._cached_shards.discard(shard)  # a cache on disk may lose an image
        if self._seed is None or not isinstance(part.store, DatasetStore):
            return part.store.read(place), False
        seeds = words(self._seed, request.job.epoch, RandomStream.DATASET, [index], 6)
        return call_seeded(lambda: part.store.read(place), seeds)

    def fetch_files(
        self, request: ReadRequest, samples: Samples, rows: np.ndarray, bulk: BulkReader
    ) -> None:
        """Fill in those of `rows` that are files, all at once. Failures are left for `fetch`."""
        for part, among, places in self._source.origins(request.job.indices[rows]):
            own_rows = rows[among]
            if self._shards and part.store in self._shards.stores:
                homes = self._shards.holding(request.job.indices[own_rows])
                for shard in request.shards.keys() & homes.tolist():
                    if request.shards[shard].exception() is None:
                        loaded, inside = request.shards[shard].result(), homes == shard
                        found, at = loaded.locate(places[inside]), own_rows[inside]
                        samples.addresses[at], samples.file_bytes[at] = found
                        samples.file_memory.append(loaded)
            elif self._seed is None or not isinstance(part.store, DatasetStore):  # or one by one
                files, room = part.store.locate(places), bulk.capacity
                if isinstance(files, Extents):
                    bulk.read(files, samples, own_rows)
                    continue
                for row, data in zip(own_rows.tolist(), files, strict=False):
                    if data:
                        samples.put_file(row, data)
                        if (room := room - len(data)) < 0:
                            break
            bulk.check_headers(samples, own_rows)

    def close(self) -> None:
        self._window = {}
        self._loading.shutdown()

    def _is_needed(self, shards: ShardLayout, shard: int, are_cached: _AreCached | None) -> bool:
        """The cache is asked in pieces, since one sample that is missing settles it."""
        members = shards.members(shard)
        if are_cached and shard not in self._cached_shards:
            pieces = (np.array(members[at : at + 64]) for at in range(0, len(members), 64))
            if all(are_cached(piece).all() for piece in pieces):
                self._cached_shards.add(shard)
        return len(members) > 0 and shard not in self._cached_shards
