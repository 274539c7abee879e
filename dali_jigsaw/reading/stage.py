"""From a request to the images that a backend cuts.

What the cache lacks takes four steps: fetch it, route it to a decoder, decode with Pillow what the
backend does not take, and keep it in the cache.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..concurrency.threads import ThreadPool
from ..errors import Failure, FatalReadError
from ..images.decode import is_plain_rgb, plain_jpeg_header
from ..images.decoding import Decoding
from ..images.depth import array_levels, as_rgb
from ..images.resize import is_strip, resize_whole, rgb_pixels, stacked_crops
from ..images.sample import Sample
from ..puzzle.plan import Plans
from ..puzzle.sizes import Resizing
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
from .fetcher import Fetcher
from .samples import Block, Samples
from .shard_window import ReadRequest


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
            a batch, the rows of its files and how to resize them, and may raise RuntimeError.
    """

    jpeg_pixels: int = 0
    unresized_pixels: int = 0
    file_bytes: int = 2**26
    threads: int = 0
    pngs: bool = False
    any_file: bool = False
    resize_jpegs: Callable[[Samples, np.ndarray, Resizing | None], None] | None = None


class ImageStage:
    """`resize` is that which all cuts share. Without one, a cache keeps images at their own size.

    A pickled copy, as in a DataLoader worker, starts its own threads.
    """

    def __init__(
        self,
        source: Source,
        resize: Resizing | None,
        cache: Cache | None,
        accepts: BackendAccepts,
        seed: int,
    ) -> None:
        self._arguments = source, resize, cache, accepts, seed
        self._source, self._resize, self._cache, self._accepts = source, resize, cache, accepts
        self._fetcher = Fetcher(source, seed)
        self._pillow = ThreadPool(accepts.threads, "pillow")
        self._bulk = _bulk_reader(accepts)
        self.refused: set[int] = set()  # JPEGs that looked fine, but that the backend failed on

    def read(self, request: ReadRequest, plans: Plans, pillow_only: bool = False) -> Samples:
        indices = request.job.indices
        samples, is_for_cache = self._read_cache(indices)
        is_cached = samples.has_pixels
        if request.made:
            request.made.put_into(samples)
            is_cached[request.made.rows] = False
            self._bulk.check_headers(samples, np.flatnonzero(samples.file_bytes))
        if len(rows := np.flatnonzero(~samples.has_pixels)):
            is_for_cache = is_for_cache & ~samples.used_seeded_generator
            undecoded = self._fetch(request, samples, rows, is_for_cache)
            if not pillow_only:
                undecoded = self._route(indices, samples, undecoded, is_for_cache)
            self._decode(request, plans, samples, undecoded, is_for_cache)
            self._keep(indices, samples, rows[is_for_cache[rows]])
        if not samples.file_bytes.any():
            samples.file_memory = []
        samples.note_route(self._source.is_made_by_user(indices), "workers")
        samples.note_route(is_cached, "cache")
        samples.count_routes()
        samples.report.labels = samples.labels
        return samples

    def run_user_code(self, request: ReadRequest, plans: Plans) -> Block:
        """Those rows alone that the user's code makes and the cache lacks."""
        indices = request.job.indices
        samples, is_for_cache = self._read_cache(indices)
        rows = np.flatnonzero(self._source.is_made_by_user(indices) & ~samples.has_pixels)
        self._decode(request, plans, samples, rows, is_for_cache)
        self._keep(indices, samples, rows[is_for_cache[rows]])
        return Block.of(samples, rows)

    def close(self) -> None:
        self._pillow.cancel()
        self._fetcher.close()
        self._bulk.close()
        self._pillow.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageStage, self._arguments

    def _read_cache(self, indices: np.ndarray) -> tuple[Samples, np.ndarray]:
        """The batch with what the cache holds, and which other rows it would keep."""
        samples = Samples(len(indices))
        if not self._cache:
            return samples, np.zeros(len(indices), bool)
        with samples.report.timing("read"):
            return samples, self._cache.read(indices, samples)

    def _fetch(
        self, request: ReadRequest, samples: Samples, rows: np.ndarray, is_for_cache: np.ndarray
    ) -> np.ndarray:
        """Read in bulk all that can be. Returns the rows that have no pixels yet."""
        most_pixels = 0 if is_for_cache[rows].any() else self._accepts.unresized_pixels
        unread = rows[samples.addresses[rows] == 0]
        with samples.report.timing("read"):
            retrying(self._fetcher.fetch_files, request, samples, unread, self._bulk, most_pixels)
        samples.note_route(rows[samples.has_pixels[rows]], "array")
        return rows[~samples.has_pixels[rows]]

    def _route(
        self, indices: np.ndarray, samples: Samples, rows: np.ndarray, is_for_cache: np.ndarray
    ) -> np.ndarray:
        """Give the backend the files that it decodes. Returns the rows that are left for Pillow."""
        for_backend = self._for_the_backend(samples.sizes[rows], indices[rows])
        if (resized := for_backend & is_for_cache[rows]).any():
            with samples.report.timing("dali"):
                for_backend[resized] = self._resize_jpegs(samples, rows[resized])
        samples.note_route(rows[for_backend], "dali")
        return rows[~for_backend]

    def _decode(
        self,
        request: ReadRequest,
        plans: Plans,
        samples: Samples,
        rows: np.ndarray,
        is_for_cache: np.ndarray,
    ) -> None:
        """One sample at a time, fetching those that bulk reads have left. A bad one turns black."""
        report, indices, accepts = samples.report, request.job.indices, self._accepts
        is_random, decodings = samples.used_seeded_generator, dict[int, Decoding]()
        for part, among, _ in self._source.origins(indices[rows]):
            decodings |= dict.fromkeys(
                rows[among].tolist(), Decoding.of(part.options, self._resize)
            )

        def decode(row: int) -> None:
            sample: Sample
            if samples.addresses[row]:
                sample = samples.view(row).data
            else:
                fetched = self._fetcher.fetch(request, row, notes_draws=is_for_cache[row])
                sample, samples.labels[row], is_random[row] = fetched
            if isinstance(sample, np.ndarray):
                samples.note_route(row, "array")
            if accepts.any_file and isinstance(sample, bytes) and sample:
                return samples.put_file(row, sample)
            pixels, is_cropped, samples.is_grey[row] = self._pixels(
                sample, decodings[row], plans, row, is_for_cache[row] and not is_random[row]
            )
            samples.put_pixels(row, pixels, is_cropped)

        samples.note_route(rows, "pillow")
        map_rows: Any = self._pillow.map if accepts.threads else map
        runs_user_code = not request.made and self._source.is_made_by_user(indices[rows]).any()
        calling = self._fetcher.calling_user_code(request.job, rows[samples.addresses[rows] == 0])
        with calling, report.timing("workers" if runs_user_code else "pillow"):
            failures = retry_each(decode, rows.tolist(), map_rows)
        for row, error in failures.items():
            report.failures[row] = Failure.of(error)
            black = np.zeros((1, 1, 3), np.uint8)
            samples.put_pixels(row, *self._pixels(black, Decoding(), plans, row, False)[:2])
            if isinstance(error, FatalReadError):
                report.fatal = str(error)
        report.random |= bool(is_random.any())

    def _keep(self, indices: np.ndarray, samples: Samples, rows: np.ndarray) -> None:
        """Cache those of these rows that are whole images, and will be the same next time."""
        if self._cache:
            is_fit = samples.has_pixels & ~samples.is_cropped & ~samples.used_seeded_generator
            is_fit[list(samples.report.failures)] = False
            with samples.report.timing("read"):
                self._cache.put(indices, samples, rows[is_fit[rows]])
            samples.report.warning = self._cache.warning or samples.report.warning

    def _resize_jpegs(self, samples: Samples, rows: np.ndarray) -> bool:
        """Whether the backend did it. If not, Pillow will, and names any file that is bad."""
        if not self._accepts.resize_jpegs:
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
        resize = self._resize

        def stays_as_it_is(height: int, width: int) -> bool:
            is_resized = (
                resize.size in (min(height, width), (height, width)) if resize else for_cache
            )
            is_small = height * width <= self._accepts.unresized_pixels and not for_cache
            return (is_small or is_resized) and not is_strip((height, width))

        if isinstance(sample, np.ndarray) and stays_as_it_is(*sample.shape[:2]):
            levels = array_levels(sample, decoding)
            # A copy, since a dataset may fill the same array for its next item.
            return as_rgb(levels).copy(), False, levels.shape[2] == 1
        if is_plain_rgb(sample) and not decoding.bands and stays_as_it_is(*sample.size[::-1]):
            return rgb_pixels(sample), False, False
        with decoding.open(sample) as image:
            is_grey = image.mode == "L"
            if stays_as_it_is(*image.size[::-1]):
                return rgb_pixels(image), False, is_grey
            own = [plan.of_images([row]) for plan in plans.values()]
            has_one_crop = sum(map(len, own)) == 1
            if is_strip(image.size) or not resize or (has_one_crop and not for_cache):
                return stacked_crops(image, own), True, is_grey
            return resize_whole(image, resize), False, is_grey


def _bulk_reader(accepts: BackendAccepts) -> BulkReader:
    if not accepts.jpeg_pixels:
        return PythonBulkReader(accepts.file_bytes, read_header=None)
    if library := native_library():
        return NativeBulkReader(
            library, accepts.file_bytes, Check.PNG_TOO if accepts.pngs else Check.JPEG
        )
    return PythonBulkReader(accepts.file_bytes, plain_jpeg_header)
