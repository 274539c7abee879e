"""Get samples out of a source, undecoded. All that knows how a source is stored is here."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..concurrency import stalls
from ..concurrency.waiting import Task
from ..images.arrays import gather_rgb
from ..images.sample import Sample
from ..schedule import Job
from ..sources.generators import Generators, seeds_for
from ..sources.item_labels import UNLABELLED
from ..sources.part import Part
from ..sources.shards.index import LoadedShard
from ..sources.shards.layout import ShardLayout
from ..sources.source import Source
from ..sources.store import Extents, ImageArray
from .bulk import BulkReader
from .samples import Samples
from .shard_window import ReadRequest, ShardLoader


class Fetched(NamedTuple):
    sample: Sample
    label: int = UNLABELLED
    used_seeded_generator: bool = False


class Fetcher:
    """The user's code is called with its generators seeded by (`seed`, epoch, index)."""

    def __init__(self, source: Source, seed: int = 0) -> None:
        self._source, self._shards = source, source.whole_shards
        self._seed = seed
        self._loader = ShardLoader(self._shards, 1)
        self._late: dict[int, Task[LoadedShard]] = {}  # needed, though they seemed cached
        self._lock = threading.Lock()
        self._generators: dict[Part, Generators] = {}
        self._epoch = -1  # in which they were searched for

    @contextlib.contextmanager
    def calling_user_code(self, job: Job, rows: np.ndarray) -> Iterator[None]:
        """Around `fetch` for these rows. It leaves the caller's generators as they were."""
        if job.epoch != self._epoch or job.start == 0:  # the script may have changed its dataset
            self._generators, self._epoch = {}, job.epoch
        with contextlib.ExitStack() as undo:
            for part, among, _ in self._source.origins(job.indices[rows]):
                if part.runs_user_code and len(among):
                    if part not in self._generators:
                        self._generators[part] = Generators(*part.user_objects)
                    undo.enter_context(self._generators[part].restored_afterwards())
            yield

    def fetch(self, request: ReadRequest, row: int, notes_draws: bool = False) -> Fetched:
        """One sample. Noting whether the user's code draws takes longer than the seeding."""
        part, place = self._source.origin(int(request.job.indices[row]))
        if not part.runs_user_code:
            return Fetched(*self._item(request, row, part, place))
        generators = self._generators[part]
        generators.seed(_seeds_of(self._seed, request.job)[row])
        seeded = notes_draws and generators.states()
        sample, label = self._item(request, row, part, place)
        return Fetched(sample, label, notes_draws and generators.states() != seeded)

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
        self._late = {}
        self._loader.close()

    def _located(
        self, request: ReadRequest, part: Part, rows: np.ndarray, places: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Any, LoadedShard | None]]:
        """Some rows, what `locate` says of them, and the shard that said it."""
        if not (self._shards and part.store in self._shards.stores):
            yield rows, part.store.locate(places), None
            return
        shard_of_sample = self._shards.holding(request.job.indices[rows])
        for shard in np.unique(shard_of_sample).tolist():
            load, inside = self._load(self._shards, request, shard), shard_of_sample == shard
            load.wait()
            if not load.has_failed:
                yield rows[inside], load.result().locate(places[inside]), load.result()

    def _item(self, request: ReadRequest, row: int, part: Part, place: int) -> tuple[Sample, int]:
        if isinstance(sample := request.samples.get(row), Exception):
            raise sample
        if sample is None and self._shards and part.store in self._shards.stores:
            shard = int(self._shards.holding(int(request.job.indices[row])))
            sample = self._load(self._shards, request, shard).result().read(place)
        return part.item(place) if sample is None else (part.mapped(sample), UNLABELLED)

    def _load(self, shards: ShardLayout, request: ReadRequest, shard: int) -> Task[LoadedShard]:
        """A cache on disk may have a torn entry, whose shard is then loaded and kept a while."""
        if shard in request.shards:
            return request.shards[shard]
        with self._lock:
            load = self._loader.load(shards, shard, self._late.pop(shard, None))
            kept = list(self._late.items())[-max(1, len(request.job.shards)) :]
            self._late = dict([*kept, (shard, load)])
            return load


@functools.lru_cache(maxsize=4)
def _seeds_of(seed: int, job: Job) -> list[list[int]]:
    """For a whole batch, which costs little more than for one sample."""
    return seeds_for(seed, job.epoch, job.keys)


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
