"""Get samples out of a source, undecoded. All that knows how a source is stored is here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from .._system.retries import retry_each
from ..puzzle.philox import RandomStream, words
from ..schedule import Job
from ..sources import ShardSource, Source
from ..sources.sample import Sample
from ..sources.shards.source import MOST_THREADS
from .bulk import NativeBulkReader, PythonBulkReader
from .samples import Encoded
from .window import HeldShards, ShardWindow

PrefetchedSample = Sample | Exception


@dataclass(frozen=True)
class ReadRequest:
    """A job, with what reading it needs from the loader's own process.

    Attributes:
        shards: The shards that hold its samples, perhaps still being downloaded or inflated.
        samples: In their place, for a worker process: the samples taken out of them, by row.
    """

    job: Job
    shards: HeldShards = field(default_factory=dict)
    samples: dict[int, PrefetchedSample] = field(default_factory=dict)


class Fetcher:
    def __init__(self, source: Source, threads: int) -> None:
        self._source = source
        self._shards = cast(ShardSource, source)  # only for jobs that name shards
        threads = max(threads, MOST_THREADS) if source.is_remote else threads  # they mostly wait
        self._window = ShardWindow(
            lambda shard: cast(ShardSource, source).load_shard(shard), threads
        )

    def request(self, job: Job, needless: Callable[[range], bool] | None = None) -> ReadRequest:
        """Call this in the jobs' order. A shard whose samples are `needless` is not inflated."""
        if not (job.shards and self._source.windowed):
            return ReadRequest(job)
        bounds = self._shards.bounds
        wanted = [s for s in job.shards if not (needless and needless(range(*bounds[s : s + 2])))]
        return ReadRequest(job, self._window.hold(wanted))

    def request_in_order(self, index: int) -> ReadRequest:
        """For one of a run of rising indices."""
        shards: Sequence[int] = ()
        if self._source.windowed:
            shards = range(len(self._shards.bounds) - 1)[int(self._shards.shards_of(index)) :][:2]
        return self.request(Job(0, index, index + 1, False, np.array([index]), tuple(shards)))

    def detach(self, request: ReadRequest, rows: np.ndarray) -> ReadRequest:
        """The request for these rows, in a form that can be sent to another process."""
        samples: dict[int, PrefetchedSample] = {}
        failures = retry_each(
            lambda row: samples.update({row: self.fetch(request, row)}),
            rows.tolist() if request.shards else (),
        )
        return ReadRequest(request.job, samples=samples | failures)

    def fetch(self, request: ReadRequest, row: int) -> Sample:
        """One sample. This raises what is wrong with it."""
        return self.fetch_seeded(request, row, None)[0]

    def fetch_seeded(self, request: ReadRequest, row: int, seed: int | None) -> tuple[Sample, bool]:
        """Also whether a dataset drew from the global generators, which `seed` lets us lend it."""
        index = int(request.job.indices[row])
        if isinstance(sample := request.samples.get(row), Exception):
            raise sample
        if sample is not None:
            return sample, False
        if request.shards:
            return request.shards[int(self._shards.shards_of(index))].result().read(index), False
        if seed is None:
            return self._source.read(index), False
        epoch = request.job.epoch
        return self._source.read_seeded(
            index, lambda: words(seed, epoch, RandomStream.DATASET, [index], 6)
        )

    def fetch_in_bulk(
        self,
        request: ReadRequest,
        rows: np.ndarray,
        bulk: NativeBulkReader | PythonBulkReader,
        seed: int | None,
    ) -> Encoded:
        """Those of `rows` that are plain runs of bytes. Failures are left for `fetch` to name."""
        indices, files = request.job.indices[rows], Encoded(len(rows))
        if not request.shards:
            if extents := self._source.extents(indices):
                return bulk.read(extents)
            room, needs_seeding = bulk.capacity, seed is not None and self._source.runs_user_code
            for at, data in enumerate(() if needs_seeding else self._source.read_files(indices)):
                if data:
                    files.put(at, data)
                    if (room := room - len(data)) < 0:
                        break
            bulk.check_headers(files)
            return files
        homes = self._shards.shards_of(indices)
        for shard in np.unique(homes).tolist():
            if request.shards[shard].exception() is None:
                loaded, inside = request.shards[shard].result(), homes == shard
                files.addresses[inside], files.lengths[inside] = loaded.locate(indices[inside])
                files.memory.append(loaded)
        bulk.check_headers(files)
        return files

    def close(self) -> None:
        self._window.close()
