"""From a job to the images that a backend cuts: the cache, then the source, then Pillow."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._system.retries import retry_each, retrying
from .._system.threads import ReadingPool
from ..errors import FatalReadError
from ..images.decode import plain_jpeg_header
from ..images.decoding import Decoding
from ..images.depth import array_levels, as_rgb
from ..images.resize import is_strip, resize_whole, rgb_pixels, stacked_crops
from ..images.sample import Sample
from ..puzzle.plan import Plans
from ..schedule import Job
from ..sources.source import Source
from .bulk import BulkReader, NativeBulkReader, PythonBulkReader, native_library, smallest_within
from .cache import Cache
from .fetcher import Fetcher, ReadRequest
from .samples import Failure, Samples


@dataclass(frozen=True)
class BackendAccepts:
    """What a backend takes besides images that are resized already. By default, nothing.

    Attributes:
        jpeg_pixels: It decodes this many pixels of JPEGs in a batch, and gets the smallest ones.
        unresized_pixels: It resizes an image of up to this many pixels itself.
        file_bytes: How much of a batch's files is read at once.
        threads: For Pillow's work. With 0 that is done on the calling thread.
        seeds_datasets: Whether a user's dataset has the global generators to itself, so that they
            can be seeded for each sample.
        resize_jpegs: A quicker way than Pillow's to the same pixels, for filling a cache. It takes
            a batch, the rows of its JPEGs and their short side, and may raise RuntimeError.
    """

    jpeg_pixels: int = 0
    unresized_pixels: int = 0
    file_bytes: int = 2**26
    threads: int = 0
    seeds_datasets: bool = True
    resize_jpegs: Callable[[Samples, np.ndarray, int], None] | None = None


class ImageStage:
    """`resize` is the short side that all cuts share, if they do.

    A pickled copy, as in a DataLoader worker, starts its own threads.
    """

    def __init__(
        self,
        source: Source,
        resize: int | None,
        cache: Cache | None,
        accepts: BackendAccepts,
        shard_threads: int,
        seed: int,
    ) -> None:
        self._arguments = source, resize, cache, accepts, shard_threads, seed
        self._source, self._resize, self._cache, self._accepts = source, resize, cache, accepts
        self._fetcher = Fetcher(source, shard_threads, seed if accepts.seeds_datasets else None)
        self._pillow = ReadingPool(accepts.threads, "pillow")
        self._bulk = _bulk_reader(accepts)
        self.refused: set[int] = set()  # JPEGs that looked fine, but that the backend failed on

    def request(self, job: Job) -> ReadRequest:
        """Start on the shards that a job needs. Call this in the jobs' order, from one thread."""
        return self._fetcher.request(job, self._cache.holds if self._cache else None)

    def detach(self, request: ReadRequest) -> ReadRequest:
        """The request, in a form that can be sent to a copy of this stage in another process."""
        indices = request.job.indices
        if self._cache and request.shards:
            return self._fetcher.detach(request, np.flatnonzero(~self._cache.holds(indices)))
        return self._fetcher.detach(request, np.arange(len(indices)))

    def read(self, request: ReadRequest, plans: Plans, pillow_only: bool = False) -> Samples:
        samples = Samples(len(request.job.indices))
        if self._cache:
            self._cache.read(request.job.indices, samples)
        missing = np.flatnonzero(samples.addresses == 0)
        if len(missing) == 0:
            return samples
        report, indices = samples.report, request.job.indices
        # Caching a random dataset would freeze its first draw.
        report.random = bool(self._cache and self._source.is_random)
        filling = bool(self._cache and not self._cache.full and not report.random)
        retrying(self._fetcher.fetch_files, request, samples, missing, self._bulk)
        for_backend = self._for_the_backend(samples.sizes[missing], indices[missing])
        for_backend &= not pillow_only
        if filling and for_backend.any():
            for_backend &= self._resize_jpegs(samples, missing[for_backend])
        to_cache = missing[for_backend].tolist()

        def decode(row: int) -> None:
            sample: Sample
            if samples.addresses[row]:
                sample, drew = samples.view(row).data, False
            else:
                sample, drew = self._fetcher.fetch(request, row)
            report.random |= drew
            keep = filling and not drew
            decoding = Decoding.of(self._source.origin(indices[row])[0].options, self._resize)
            pixels, is_cropped, samples.is_grey[row] = self._pixels(
                sample, decoding, plans, row, keep
            )
            if keep and not is_cropped:
                to_cache.append(row)
            samples.put_pixels(row, pixels, is_cropped)

        map_rows: Any = self._pillow.map if self._accepts.threads else map
        for row, error in retry_each(decode, missing[~for_backend].tolist(), map_rows).items():
            report.failures[row] = Failure.of(error)
            black = np.zeros((1, 1, 3), np.uint8)
            samples.put_pixels(row, *self._pixels(black, Decoding(), plans, row, False)[:2])
            if isinstance(error, FatalReadError):
                report.fatal = str(error)
        if self._cache and filling:
            self._cache.put(indices, samples, to_cache)
            report.warning = self._cache.warning or report.warning
        if not samples.file_bytes.any():
            samples.file_memory = []
        return samples

    def close(self) -> None:
        self._pillow.shutdown(wait=False)
        self._fetcher.close()
        self._bulk.close()
        self._pillow.shutdown()

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageStage, self._arguments

    def _resize_jpegs(self, samples: Samples, rows: np.ndarray) -> bool:
        """Whether the backend did it. If not, Pillow will, and names any file that is bad."""
        if not (self._accepts.resize_jpegs and self._resize):
            return False
        try:
            self._accepts.resize_jpegs(samples, rows, self._resize)
        except RuntimeError as error:
            cause = re.sub(
                r" ?#\d+", "", str(error)
            )  # without the sample's number, it is said once
            samples.report.warning = (
                f"DALI failed on a batch for the cache ({cause}), so Pillow decoded it. Each such "
                "failure costs time."
            )
            return False
        return True

    def _for_the_backend(self, sizes: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Which of these files it decodes. A strip is never resized whole."""
        areas = sizes.prod(axis=1)
        for part, rows, _ in self._source.origins(indices):
            decoding = Decoding.of(part.options, self._resize)
            areas[rows] = np.where(decoding.needs_pillow(sizes[rows].T), 0, areas[rows])
        chosen = (areas > 0) & smallest_within(areas, self._accepts.jpeg_pixels)
        if self.refused:
            chosen &= ~np.isin(indices, list(self.refused.copy()))
        return chosen & ~is_strip(sizes.T)

    def _pixels(
        self,
        sample: Sample,
        decoding: Decoding,
        plans: Plans,
        row: int,
        for_cache: bool,
    ) -> tuple[np.ndarray, bool, bool]:
        """The sample's pixels, whether they are its crops already, and whether it is grey."""

        def stays_unresized(size: tuple[int, ...]) -> bool:
            is_small = size[0] * size[1] <= self._accepts.unresized_pixels
            return is_small and not for_cache and not is_strip(size)

        if isinstance(sample, np.ndarray) and stays_unresized(sample.shape):
            levels = array_levels(sample, decoding)
            return as_rgb(levels), False, levels.shape[2] == 1
        with decoding.open(sample) as image:
            is_grey = image.mode == "L"
            if stays_unresized(image.size):
                return rgb_pixels(image), False, is_grey
            own = [plan.of_images([row]) for plan in plans.values()]
            has_one_crop = sum(map(len, own)) == 1
            if is_strip(image.size) or not self._resize or (has_one_crop and not for_cache):
                return stacked_crops(image, own), True, is_grey
            return resize_whole(image, self._resize), False, is_grey


def _bulk_reader(accepts: BackendAccepts) -> BulkReader:
    if not accepts.jpeg_pixels:
        return PythonBulkReader(accepts.file_bytes, read_header=None)
    if library := native_library():
        return NativeBulkReader(library, accepts.file_bytes)
    return PythonBulkReader(accepts.file_bytes, plain_jpeg_header)
