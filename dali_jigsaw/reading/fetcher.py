"""Get samples out of a source, undecoded. All that knows how a source is stored is here."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..concurrency import stalls
from ..concurrency.threads import ReadingPool
from ..images.arrays import gather_rgb
from ..images.sample import Sample
from ..schedule import Job
from ..sources.part import Part
from ..sources.shards.index import LoadedShard
from ..sources.shards.layout import ShardLayout
from ..sources.shards.store import MOST_THREADS
from ..sources.source import Source
from ..sources.store import Extents, ImageArray
from ..sources.user_calls import call_seeded, seeds_for
from ..storage.retries import retry_each, retrying
from .bulk import BulkReader
from .samples import Block, Samples

_AreCached = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class ReadRequest:
    """A job, with what reading it needs from the loader's own process.

    Attributes:
        shards: The shards that hold its samples, perhaps still being downloaded or inflated.
        samples: In their place, for a worker process: the samples taken out of them, by row.
        made: The rows that the user's code has made already.
    """

    job: Job
    shards: dict[int, Future[LoadedShard]] = field(default_factory=dict)
    samples: dict[int, Sample | Exception] = field(default_factory=dict)
    made: Block | None = None


class Fetcher:
    """It keeps the shard window: threads of the loader's own process load each shard once.

    The user's code is called with the global generators set by (`seed`, epoch, index).
    """

    def __init__(self, source: Source, threads: int, seed: int = 0) -> None:
        self._source, self._shards = source, source.whole_shards
        self._seed = seed
        is_remote = self._shards and any(store.is_remote for store in self._shards.stores)
        least_threads = MOST_THREADS if is_remote else 1  # downloads wait, and need no core
        self._loading = ReadingPool(max(threads, least_threads), "inflate")
        self._window: dict[int, Future[LoadedShard]] = {}
        self._cached_shards: set[int] = set()
        self._late: dict[int, Future[LoadedShard]] = {}  # needed, though they seemed cached
        self._lock = threading.Lock()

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

    def detach(self, request: ReadRequest, rows: np.ndarray, timeout: float) -> ReadRequest:
        """The request for these rows, in a form that can be sent to another process. Raises
        TimeoutError if their shards take longer than a `timeout` that is not 0."""
        if not self._shards:
            return request
        samples: dict[int, Sample | Exception] = {}
        homes = self._shards.holding(request.job.indices[rows])
        loads = [request.shards[home] for home in request.shards.keys() & set(homes.tolist())]
        if timeout and wait(loads, timeout).not_done:
            raise TimeoutError
        failures = retry_each(
            lambda row: samples.update({row: self._stored(request, row)}),
            [int(row) for row, home in zip(rows, homes, strict=False) if home in request.shards],
        )
        return ReadRequest(request.job, samples=samples | failures)

    def fetch(self, request: ReadRequest, row: int) -> tuple[Sample, bool]:
        """One sample, and whether the user's code drew from the seeded generators to make it."""
        index = int(request.job.indices[row])
        part, _ = self._source.origin(index)
        if not part.runs_user_code:
            return self._stored(request, row), False
        seeds = _seeds_of(self._seed, request.job)[row]
        return call_seeded(lambda: part.mapped(self._stored(request, row)), seeds)

    def fetch_files(
        self,
        request: ReadRequest,
        samples: Samples,
        rows: np.ndarray,
        bulk: BulkReader,
        most_pixels: int,
    ) -> None:
        """Fill in, all at once, those of `rows` that are files, or an array's images of up to
        `most_pixels`. Failures and the user's code are left for `fetch`."""
        if request.samples:
            rows = rows[~np.isin(rows, list(request.samples))]
        for part, among, places in self._source.origins(request.job.indices[rows]):
            if part.runs_user_code or len(among) == 0:
                continue
            for at, found, owner in self._located(request, part, rows[among], places):
                if isinstance(found, Extents):
                    bulk.read(found, samples, at)
                elif isinstance(found, ImageArray):
                    _gather(found, samples, at, 0 if part.options.bands else most_pixels)
                elif owner is not None:
                    samples.addresses[at], samples.file_bytes[at] = found
                    samples.file_memory.append(owner)
                    bulk.check_headers(samples, at)
                else:
                    _put_files(found, samples, at, bulk.capacity)
                    bulk.check_headers(samples, at)

    def close(self) -> None:
        self._window, self._late = {}, {}
        self._loading.shutdown()

    def _located(
        self, request: ReadRequest, part: Part, rows: np.ndarray, places: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Any, LoadedShard | None]]:
        """Some rows, what `locate` says of them, and the shard that said it."""
        if not (self._shards and part.store in self._shards.stores):
            yield rows, part.store.locate(places), None
            return
        homes = self._shards.holding(request.job.indices[rows])
        for shard in np.unique(homes).tolist():
            load, inside = self._load(self._shards, request, shard), homes == shard
            if load.exception() is None:
                yield rows[inside], load.result().locate(places[inside]), load.result()

    def _stored(self, request: ReadRequest, row: int) -> Sample:
        if isinstance(sample := request.samples.get(row), Exception):
            raise sample
        if sample is not None:
            return sample
        part, place = self._source.origin(index := int(request.job.indices[row]))
        if self._shards and part.store in self._shards.stores:
            shard = int(self._shards.holding(index))
            return self._load(self._shards, request, shard).result().read(place)
        return part.store.read(place)

    def _load(self, shards: ShardLayout, request: ReadRequest, shard: int) -> Future[LoadedShard]:
        """A cache on disk may have a torn entry, whose shard is then loaded and kept a while."""
        if shard in request.shards:
            return request.shards[shard]
        with self._lock:
            load = self._late.pop(shard, None)
            if load is None or (load.done() and load.exception()):
                load = self._loading.submit(retrying, shards.load, shard)
            kept = list(self._late.items())[-max(1, len(request.job.shards)) :]
            self._late = dict([*kept, (shard, load)])
            return load

    def _is_needed(self, shards: ShardLayout, shard: int, are_cached: _AreCached | None) -> bool:
        """The cache is asked in pieces, since one sample that is missing settles it."""
        members = shards.members(shard)
        if are_cached and shard not in self._cached_shards:
            pieces = (np.array(members[at : at + 64]) for at in range(0, len(members), 64))
            if all(are_cached(piece).all() for piece in pieces):
                self._cached_shards.add(shard)
        return len(members) > 0 and shard not in self._cached_shards


@functools.lru_cache(maxsize=4)
def _seeds_of(seed: int, job: Job) -> np.ndarray:
    """For a whole batch, which costs little more than for one sample."""
    return seeds_for(seed, job.epoch, job.indices)


def _gather(array: ImageArray, samples: Samples, rows: np.ndarray, most_pixels: int) -> None:
    with stalls.watching("an array of images"):  # which may be mapped from a file
        found = gather_rgb(array.images, array.places, most_pixels)
    if found:
        pixels, samples.is_grey[rows] = found
        sizes = np.tile(pixels.shape[1:3], (len(rows), 1))
        samples.put_images(rows, pixels, pixels.ctypes.data, sizes)


def _put_files(
    files: Iterable[bytes | None], samples: Samples, rows: np.ndarray, room: int
) -> None:
    for row, data in zip(rows.tolist(), files, strict=False):
        if data:
            samples.put_file(row, data)
            if (room := room - len(data)) < 0:
                break
