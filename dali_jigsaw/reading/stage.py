"""From a job to the images that a backend cuts: the cache, then the source, then Pillow."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..concurrency.threads import ReadingPool
from ..errors import FatalReadError
from ..images.decode import plain_jpeg_header
from ..images.decoding import Decoding
from ..images.depth import array_levels, as_rgb
from ..images.resize import is_strip, resize_whole, rgb_pixels, stacked_crops
from ..images.sample import Sample
from ..puzzle.plan import Plans
from ..schedule import Job
from ..sources.source import Source
from ..storage.retries import retry_each, retrying
from .bulk import (
    BulkReader,
    Check,
    NativeBulkReader,
    PythonBulkReader,
    native_library,
    smallest_within,
)
from .cache import Cache
from .fetcher import Fetcher, ReadRequest
from .samples import Failure, Samples


@dataclass(frozen=True)
class BackendAccepts:
    """What a backend takes besides images that are resized already. By default, nothing.

    Attributes:
        jpeg_pixels: It decodes this many pixels of files in a batch, and gets the smallest ones.
        unresized_pixels: It resizes an image of up to this many pixels itself.
        file_bytes: How much of a batch's files is read at once.
        threads: For Pillow's work. With 0 that is done on the calling thread.
        pngs: Whether it decodes 8-bit PNGs as well as JPEGs.
        any_file: Whether files are left as they are, for another stage to look at.
        resize_jpegs: A quicker way than Pillow's to the same pixels, for filling a cache. It takes
            a batch, the rows of its files and their short side, and may raise RuntimeError.
    """

    jpeg_pixels: int = 0
    unresized_pixels: int = 0
    file_bytes: int = 2**26
    threads: int = 0
    pngs: bool = False
    any_file: bool = False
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
        self._fetcher = Fetcher(source, shard_threads, seed)
        self._pillow = ReadingPool(accepts.threads, "pillow")
        self._bulk = _bulk_reader(accepts)
        self.refused: set[int] = set()  # JPEGs that looked fine, but that the backend failed on

    def request(self, job: Job) -> ReadRequest:
        """Start on the shards that a job needs. Call this in the jobs' order, from one thread."""
        return self._fetcher.request(job, self._cache.holds if self._cache else None)

    def detach(self, request: ReadRequest, timeout: float) -> ReadRequest:
        """The request, in a form that can be sent to a stage in a worker process."""
        indices = request.job.indices
        is_theirs = self._made_by_user(indices) if self._accepts.jpeg_pixels else indices >= 0
        if self._cache and request.shards:
            is_theirs &= ~self._cache.holds(indices)
        return self._fetcher.detach(request, np.flatnonzero(is_theirs), timeout)

    def left_to_the_loader(self, request: ReadRequest) -> ReadRequest:
        """Without its shards, if the workers do all the reading."""
        return request if self._accepts.jpeg_pixels else ReadRequest(request.job)

    def read(self, request: ReadRequest, plans: Plans, pillow_only: bool = False) -> Samples:
        samples, to_keep = self._read_cache(request.job.indices)
        is_cached = samples.has_pixels
        if request.made:
            request.made.put_into(samples)
            is_cached[request.made.rows] = False
            self._bulk.check_headers(samples, np.flatnonzero(samples.file_bytes))
        if len(rows := np.flatnonzero(~samples.has_pixels)):
            self._fill(request, plans, samples, rows, to_keep & ~samples.drew, pillow_only)
        samples.note_route(self._made_by_user(request.job.indices), "workers")
        samples.note_route(is_cached, "cache")
        samples.count_routes()
        return samples

    def run_user_code(self, request: ReadRequest, plans: Plans) -> tuple[Samples, np.ndarray]:
        """The batch with those rows alone that the user's code makes and the cache lacks."""
        samples, to_keep = self._read_cache(request.job.indices)
        rows = np.flatnonzero(self._made_by_user(request.job.indices) & ~samples.has_pixels)
        if len(rows):
            self._fill(request, plans, samples, rows, to_keep, pillow_only=True)
        return samples, rows

    def close(self) -> None:
        self._pillow.shutdown(wait=False)
        self._fetcher.close()
        self._bulk.close()
        self._pillow.shutdown()

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageStage, self._arguments

    def _made_by_user(self, indices: np.ndarray) -> np.ndarray:
        mask = np.zeros(len(indices), bool)
        for part, rows, _ in self._source.origins(indices):
            mask[rows] = part.runs_user_code
        return mask

    def _read_cache(self, indices: np.ndarray) -> tuple[Samples, np.ndarray]:
        """The batch with what the cache holds, and which other rows it would keep."""
        samples = Samples(len(indices))
        if not self._cache:
            return samples, np.zeros(len(indices), bool)
        with samples.report.timing("read"):
            to_keep = self._cache.read(indices, samples)
        # Caching a random dataset would freeze its first draw.
        samples.report.random = not samples.has_pixels.all() and self._source.is_random
        return samples, to_keep & (not samples.report.random)

    def _fill(
        self,
        request: ReadRequest,
        plans: Plans,
        samples: Samples,
        rows: np.ndarray,
        to_keep: np.ndarray,
        pillow_only: bool,
    ) -> None:
        """Give these rows pixels, or files that the backend decodes."""
        report, indices, accepts = samples.report, request.job.indices, self._accepts
        most_pixels = 0 if to_keep[rows].any() else accepts.unresized_pixels
        unread = rows[samples.addresses[rows] == 0]
        with report.timing("read"):
            retrying(self._fetcher.fetch_files, request, samples, unread, self._bulk, most_pixels)
        samples.note_route(rows, "array")  # unless it is left for a decoder
        rows = rows[~samples.has_pixels[rows]]
        for_backend = self._for_the_backend(samples.sizes[rows], indices[rows]) & (not pillow_only)
        if (resized := for_backend & to_keep[rows]).any():
            with report.timing("dali"):
                for_backend[resized] = self._resize_jpegs(samples, rows[resized])
        samples.note_route(rows, "pillow")
        samples.note_route(rows[for_backend], "dali")

        def decode(row: int) -> None:
            sample: Sample
            if samples.addresses[row]:
                sample = samples.view(row).data
            else:
                sample, samples.drew[row] = self._fetcher.fetch(request, row)
            if isinstance(sample, np.ndarray):
                samples.note_route(row, "array")
            if accepts.any_file and isinstance(sample, bytes) and sample:
                return samples.put_file(row, sample)
            decoding = Decoding.of(self._source.origin(indices[row])[0].options, self._resize)
            pixels, is_cropped, samples.is_grey[row] = self._pixels(
                sample, decoding, plans, row, to_keep[row] and not samples.drew[row]
            )
            samples.put_pixels(row, pixels, is_cropped)

        map_rows: Any = self._pillow.map if accepts.threads else map
        runs_user_code = not request.made and self._made_by_user(indices[rows]).any()
        with report.timing("workers" if runs_user_code else "pillow"):
            failures = retry_each(decode, rows[~for_backend].tolist(), map_rows)
        for row, error in failures.items():
            report.failures[row], to_keep[row] = Failure.of(error), False
            black = np.zeros((1, 1, 3), np.uint8)
            samples.put_pixels(row, *self._pixels(black, Decoding(), plans, row, False)[:2])
            if isinstance(error, FatalReadError):
                report.fatal = str(error)
        report.random |= bool(samples.drew.any())
        if self._cache:
            to_keep &= samples.has_pixels & ~samples.is_cropped & ~samples.drew
            with report.timing("read"):
                self._cache.put(indices, samples, rows[to_keep[rows]])
            report.warning = self._cache.warning or report.warning
        if not samples.file_bytes.any():
            samples.file_memory = []

    def _resize_jpegs(self, samples: Samples, rows: np.ndarray) -> bool:
        """Whether the backend did it. If not, Pillow will, and names any file that is bad."""
        if not (self._accepts.resize_jpegs and self._resize):
            return False
        try:
            self._accepts.resize_jpegs(samples, rows, self._resize)
        except RuntimeError as error:
            cause = re.sub(r" ?#\d+", "", str(error))  # so that it is said once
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
            # A copy, since a dataset may fill the same array for its next item.
            return as_rgb(levels).copy(), False, levels.shape[2] == 1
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
        return NativeBulkReader(
            library, accepts.file_bytes, Check.PNG_TOO if accepts.pngs else Check.JPEG
        )
    return PythonBulkReader(accepts.file_bytes, plain_jpeg_header)
