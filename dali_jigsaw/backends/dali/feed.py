"""Turn jobs into the graph's inputs, ahead of time and off the caller's thread."""

from __future__ import annotations

import io
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from nvidia.dali.tensors import TensorCPU, TensorListCPU
from PIL import Image

from ...errors import describe
from ...puzzle.plan import Plan, crop_corners, resized_sizes
from ...reading.bulk import (
    READ_THREADS,
    NativeReader,
    PythonReader,
    native_library,
    smallest_within,
)
from ...reading.decode import decoded
from ...reading.resize import is_strip, resized_crop
from ..base import BackendConfig, ReadRequest
from ..pillow_route import PrefetchedSample, fill_cache, sample_of
from . import layout

_AHEAD = 3  # batches being read
# DALI decodes a whole batch at once, so a batch's largest images are left to Pillow, which reduces
# them one at a time, until the rest fit a budget of pixels (and of half as many bytes).
_LEAST_BUDGET = 2**27
_BUDGET_A_SAMPLE = {"cpu": 2**19, "cuda": 2**21}
_MOST_RAW_PIXELS = 2**18  # pixels up to this size are resized in the graph, larger ones by Pillow


def _blank_jpeg() -> np.ndarray:
    file = io.BytesIO()
    Image.new("RGB", (16, 16)).save(file, "JPEG")
    return np.frombuffer(file.getvalue(), np.uint8)


@dataclass(frozen=True)
class Prepared:
    work: ReadRequest
    labels: np.ndarray
    inputs: tuple[Any, ...]
    failures: dict[int, str]
    memory: object  # DALI does not copy its inputs, so this must outlive the batch


class Feed:
    """Each sample enters the graph as a JPEG or as pixels, with filler on the other input."""

    def __init__(self, config: BackendConfig, operator_resizes: bool) -> None:
        self._config, self._operator_resizes = config, operator_resizes
        self._most_pixels = max(
            _LEAST_BUDGET, config.batch_size * _BUDGET_A_SAMPLE[config.device.type]
        )
        # Threads start only when they are first needed.
        self._batches = ThreadPoolExecutor(_AHEAD, "dali_jigsaw-feed")
        self._decoders = ThreadPoolExecutor(max(1, config.workers), "dali_jigsaw-pillow")
        self._readers = ThreadPoolExecutor(READ_THREADS, "dali_jigsaw-read")
        library, capacity = native_library(), self._most_pixels // 2
        self._reader = (
            NativeReader(library, capacity) if library else PythonReader(self._readers, capacity)
        )
        self._no_jpeg = TensorCPU(_blank_jpeg())
        self._no_pixels = TensorCPU(np.zeros((1, 1, 3), np.uint8), "HWC")
        # Two threads in many small NumPy calls spend their time contending for the GIL.
        self._planning = threading.Lock()
        self._work: Iterator[ReadRequest] = iter(())
        self._coming: deque[Future[Prepared]] = deque()
        self.refused: set[int] = set()  # samples that looked fine, but that DALI failed on

    def start(self, work: Iterator[ReadRequest]) -> None:
        for future in self._coming:
            future.cancel()
        self._work = work
        self._coming = deque(self._batches.submit(self.prepare, next(work)) for _ in range(_AHEAD))

    def next(self) -> Prepared:
        prepared = self._coming.popleft().result()
        self._coming.append(self._batches.submit(self.prepare, next(self._work)))
        return prepared

    def close(self) -> None:
        pools = self._decoders, self._readers, self._batches
        for pool in pools:
            pool.shutdown(wait=False, cancel_futures=True)
        for pool in pools:
            pool.shutdown()
        self._coming.clear()

    def prepare(self, work: ReadRequest, pillow_only: bool = False) -> Prepared:
        config, indices = self._config, work.job.indices
        with self._planning:
            plan = config.planner.draw(work.job.epoch, indices)
        pixels = config.cache.get(indices) if config.cache else [None] * len(indices)
        missing = np.flatnonzero([image is None for image in pixels])
        jpegs, given, sizes = self._read(work, missing)

        areas = sizes.prod(axis=1)
        for_dali = (areas > 0) & smallest_within(areas, self._most_pixels) & ~is_strip(sizes.T)
        if pillow_only or (config.cache and not config.cache.full):
            for_dali[:] = False
        if self.refused:
            for_dali &= ~np.isin(indices, list(self.refused.copy()))

        def load(row: int) -> tuple[np.ndarray, bool] | str:
            data = jpegs[row]
            try:
                sample = given[row] if data is None else data.data
                return self._load_pixels(int(indices[row]), sample, plan.crop_random_bits[row])
            except Exception as error:
                return describe(error)

        rest = missing[~for_dali[missing]].tolist()
        failures, is_crop = {}, np.zeros(len(indices), bool)
        for row, loaded in zip(rest, self._decoders.map(load, rest), strict=True):
            if isinstance(loaded, str):
                failures[row], pixels[row] = loaded, np.zeros((1, 1, 3), np.uint8)
            else:
                pixels[row], is_crop[row] = loaded
        if not for_dali.all():
            sizes[~for_dali] = [image.shape[:2] for image in pixels if image is not None]

        chosen = zip(jpegs, for_dali.tolist(), strict=True)
        encoded = [TensorCPU(data) if use else self._no_jpeg for data, use in chosen]
        raw = [self._no_pixels if image is None else TensorCPU(image, "HWC") for image in pixels]
        inputs = (
            TensorListCPU(encoded, contiguous=False),
            TensorListCPU(raw, "HWC", contiguous=False),
            *self._arguments(plan, sizes, for_dali, is_crop),
        )
        return Prepared(work, plan.labels, inputs, failures, (jpegs, pixels))

    def _read(
        self, work: ReadRequest, rows: np.ndarray
    ) -> tuple[list[np.ndarray | None], list[PrefetchedSample], np.ndarray]:
        """For the whole batch: encoded files, other samples, and the sizes of DALI's JPEGs."""
        count = len(work.job.indices)
        files: list[np.ndarray | None] = [None] * count
        given: list[PrefetchedSample] = [None] * count
        sizes = np.zeros((count, 2), np.int64)
        if len(rows) and work.fetch:
            given = list(work.fetch())
            for row in rows.tolist():
                if isinstance(sample := given[row], bytes):
                    data = files[row] = np.frombuffer(sample, np.uint8)
                    sizes[row] = self._reader.probe(data)
        elif len(rows) and (extents := self._config.source.extents(work.job.indices[rows])):
            read, sizes[rows] = self._reader.read(extents)
            for row, file in zip(rows.tolist(), read, strict=True):
                files[row] = file
        return files, given, sizes

    def _load_pixels(
        self, index: int, given: PrefetchedSample, crop_random_bits: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Pixels for the graph, and whether they are the crop already."""
        config = self._config
        sample = sample_of(config, index, given)
        caching = config.cache is not None and not config.cache.full
        if isinstance(sample, np.ndarray) and not caching and _is_small(sample.shape[:2]):
            return sample, False
        with decoded(sample) as image:
            if (resized := fill_cache(config, index, image)) is not None:
                return resized, False
            if _is_small(image.size):
                return np.asarray(image), False
            return np.asarray(resized_crop(image, config.planner.puzzle, crop_random_bits)), True

    def _arguments(
        self, plan: Plan, sizes: np.ndarray, for_dali: np.ndarray, is_crop: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        puzzle = self._config.planner.puzzle
        resized = np.where(is_crop[:, None], sizes, resized_sizes(puzzle, sizes))
        corners = crop_corners(puzzle, plan.crop_random_bits, resized)
        rows = layout.rows_for_crops(puzzle, plan, ~for_dali)
        if not self._operator_resizes:
            return (
                rows,
                *layout.resize_arguments(puzzle, sizes, resized, corners, for_dali),
                *layout.resize_arguments(puzzle, sizes, resized, corners, ~for_dali),
            )
        layout.add_resize(rows, sizes, resized, corners)
        start, end = layout.decode_regions(puzzle, plan, sizes, resized, corners)
        start[~for_dali], end[~for_dali] = 0, 1
        rows[:, layout.ORIGIN] = start
        return rows, start, end


def _is_small(size: tuple[int, ...]) -> bool:
    return size[0] * size[1] <= _MOST_RAW_PIXELS and not is_strip(size)
