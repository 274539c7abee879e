"""The read stage: the cache first, then the source, and Pillow for what DALI must not get."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._system.retries import retry_each, retrying
from .._system.threads import ReadingPool
from ..errors import FatalReadError, describe
from ..puzzle.plan import Plan, Planner, Plans
from ..schedule import Job
from ..sources import Source
from ..sources.depth import array_to_rgb
from ..sources.sample import Sample
from .bulk import NativeBulkReader, PythonBulkReader, native_library, smallest_within
from .cache import MemoryCache
from .decode import decoded
from .draft import drafted, is_worth_drafting
from .fetcher import Fetcher, ReadRequest
from .resize import is_strip, resize_whole, stacked_crops
from .samples import Encoded, Samples

_MOST_RAW_PIXELS = 2**18  # pixels up to this size are resized in the graph, larger ones by Pillow
_BULK_BYTES_WITHOUT_DALI = 2**26


@dataclass(frozen=True)
class DecodeBudget:
    """DALI decodes a whole batch at once, so it gets only as many of the smallest JPEGs as fit
    these totals. Pillow reduces the others one at a time."""

    pixels: int
    jpeg_bytes: int


class Reader:
    """With no `budget` there is no DALI: every row comes as resized pixels, decoded on the calling
    thread. A pickled copy, as in a DataLoader worker, starts its own threads."""

    def __init__(
        self,
        source: Source,
        planner: Planner,
        cache: MemoryCache | None,
        threads: int,
        budget: DecodeBudget | None = None,
    ) -> None:
        self._arguments = source, planner, cache, threads, budget
        self._source, self._resize, self._seed = source, planner.puzzle.resize, planner.seed
        self._cache, self._budget = cache, budget
        self._fetcher = Fetcher(source, threads)
        self._pillow = ReadingPool(threads, "pillow")
        capacity = budget.jpeg_bytes if budget else _BULK_BYTES_WITHOUT_DALI
        self._bulk = (
            NativeBulkReader(library, capacity)
            if budget and (library := native_library())
            else PythonBulkReader(capacity, for_dali=budget is not None)
        )
        self.refused: set[int] = set()  # samples that looked fine, but that DALI failed on

    def request(self, job: Job) -> ReadRequest:
        """Start on the shards that a job needs. Call this in the jobs' order, from one thread."""
        return self._fetcher.request(job, self._cache.holds_all if self._cache else None)

    def detach(self, request: ReadRequest) -> ReadRequest:
        """The request, in a form that can be sent to a copy of this reader in another process."""
        return self._fetcher.detach(request, self._from_cache(request)[1])

    def read(self, request: ReadRequest, plans: Plans, pillow_only: bool = False) -> Samples:
        samples, missing = self._from_cache(request)
        if len(missing) == 0:
            return samples
        report = samples.report
        report.random = self._cache is not None and self._source.is_random
        # Only on one thread can a dataset have the global generators to itself.
        seed = None if self._budget else self._seed
        files = retrying(self._fetcher.fetch_in_bulk, request, missing, self._bulk, seed)
        for_dali = self._choose_for_dali(files, request.job.indices[missing]) & (not pillow_only)
        if for_dali.any():
            rows = missing[for_dali]
            samples.addresses[rows] = files.addresses[for_dali]
            samples.jpeg_bytes[rows] = files.lengths[for_dali]
            samples.sizes[rows] = files.sizes[for_dali]
            samples.orientations[rows] = files.headers[for_dali, 2]
            samples.memory.append(files.memory)

        def load(at: int) -> None:
            row = int(missing[at])
            sample: Sample
            if files.addresses[at]:
                sample, drew = files.view(at).data, False
            else:
                sample, drew = self._fetcher.fetch_seeded(request, row, seed)
            report.random |= drew
            index = int(request.job.indices[row])
            own = [plan[row :: len(request.job.indices)] for plan in plans.values()]
            notes: list[str] = []
            keep = self._filling and not drew
            samples.put_pixels(row, *self._decode(index, sample, own, keep, notes))
            if notes:
                report.notes[row] = notes

        rest = np.flatnonzero(~for_dali).tolist()
        for at, error in retry_each(load, rest, self._pillow.map if self._budget else map).items():
            report.failures[int(missing[at])] = describe(error)
            samples.put_pixels(missing[at], self._black, is_cropped=False)
            if isinstance(error, FatalReadError):
                report.fatal = str(error)
        return samples

    def close(self) -> None:
        self._pillow.shutdown(wait=False, cancel_futures=True)
        self._fetcher.close()
        self._bulk.close()
        self._pillow.shutdown()

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, self._arguments

    @functools.cached_property
    def _black(self) -> np.ndarray:
        return np.zeros((self._resize, self._resize, 3), np.uint8)

    @property
    def _filling(self) -> bool:
        """A random dataset is not cached, which would freeze its first draw."""
        return self._cache is not None and not self._cache.full and not self._source.is_random

    def _from_cache(self, request: ReadRequest) -> tuple[Samples, np.ndarray]:
        """The batch with its cached rows filled in, and the other rows' numbers."""
        samples = Samples(len(request.job.indices))
        if self._cache:
            samples.addresses, samples.sizes, memory = self._cache.locate(request.job.indices)
            samples.memory.append(memory)
        return samples, np.flatnonzero(samples.addresses == 0)

    def _choose_for_dali(self, files: Encoded, indices: np.ndarray) -> np.ndarray:
        if self._budget is None or self._filling:
            return np.zeros(len(indices), bool)
        areas = files.sizes.prod(axis=1)
        if self._source.options.draft:  # which DALI's decoders cannot do
            areas[is_worth_drafting(files.sizes.T, self._resize)] = 0
        chosen = (
            (areas > 0) & smallest_within(areas, self._budget.pixels) & ~is_strip(files.sizes.T)
        )
        if self.refused:
            chosen &= ~np.isin(indices, list(self.refused.copy()))
        return chosen

    def _decode(
        self, index: int, sample: Sample, plans: list[Plan], keep: bool, notes: list[str]
    ) -> tuple[np.ndarray, bool]:
        """The sample's pixels, and whether they are its crops already."""
        options = self._source.options
        if isinstance(sample, np.ndarray) and not keep and self._stays_raw(sample.shape):
            return array_to_rgb(sample, options.value_range, notes), False
        if options.draft and (resized := drafted(sample, self._resize)) is not None:
            if self._cache and keep:
                self._cache.put(index, resized)
            return resized, False
        with decoded(sample, options.value_range, notes) as image:
            if self._cache and keep and not is_strip(image.size):
                resized = resize_whole(image, self._resize)
                self._cache.put(index, resized)
                return resized, False
            if self._stays_raw(image.size):
                return np.asarray(image), False
            if sum(map(len, plans)) > 1 and not is_strip(image.size):
                return resize_whole(image, self._resize), False
            return stacked_crops(image, plans), True

    def _stays_raw(self, size: tuple[int, ...]) -> bool:
        small = size[0] * size[1] <= _MOST_RAW_PIXELS
        return self._budget is not None and small and not is_strip(size)
