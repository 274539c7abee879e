"""What the image stage asks of a cache, and what each kind needs."""

from __future__ import annotations

import contextlib
import uuid
import warnings
from typing import Protocol

import numpy as np

from ..errors import InputError
from ..images.decoding import Decoding
from ..machine.resources import free_memory
from ..processes import memory_files
from ..puzzle.sizes import Resizing
from ..sources.files import FileStore
from ..sources.fingerprints import spread
from ..sources.part import Part
from ..sources.shards.store import ShardStore
from ..sources.source import Source
from ..sources.store import Store
from ..storage.writing import PathLike, refuse_inside
from .bulk import PythonBulkReader
from .cache_folder import CacheFolder
from .memory_cache import MemoryCache
from .samples import Samples

_A_PHOTOGRAPH = Resizing(375)  # as ImageNet's are


class Cache(Protocol):
    """Decoded images by sample index. Threads share it, and workers get a pickled or forked one."""

    @property
    def warning(self) -> str | Warning | None:
        """Why some images are not kept, where the user should know."""

    def read(self, indices: np.ndarray, samples: Samples) -> np.ndarray:
        """Give the batch's rows their pixels, where it holds them. Returns which it would keep."""

    def holds(self, indices: np.ndarray) -> np.ndarray: ...

    def put(self, indices: np.ndarray, samples: Samples, rows: np.ndarray) -> None:
        """Keep the pixels of these of the batch's rows."""

    def close(self) -> None: ...


def disk_folder(source: Source, cache_dir: PathLike | None) -> CacheFolder:
    """Where this source may be cached on disk. Nothing is read or written."""
    if source.user_objects:
        raise InputError(
            f'cache="disk" cannot tell whether the samples of {source!r} are those of an earlier '
            'run, since they come from Python objects; use cache="memory", or give the files.'
        )
    folder = CacheFolder(cache_dir)
    refuse_inside(folder.images, source.scan_report(count_shards=False).folders)
    return folder


def open_memory_cache(
    source: Source, resize: Resizing | None, budget: int | None, ranks_on_this_host: int
) -> Cache | None:
    if not memory_files.SUPPORTED:
        warnings.warn('cache="memory" needs Linux, so every epoch will decode.', stacklevel=2)
        return None
    # By store, so that subsets share one cache, and copies of a sample one entry.
    stores = {_pixels_of(part, resize): part for part in source.parts}
    keys, free = list(map(_key_of, stores.values())), free_memory()
    if None in keys:
        keys, free = [uuid.uuid4().hex], free // ranks_on_this_host
    starts = np.cumsum([0, *(len(part.store) for part in stores.values())]).tolist()
    key = repr((keys, [decoding for _, decoding, _ in stores]))
    cache = MemoryCache(key, starts[-1], free // 2 if budget is None else budget)
    if not source.is_one_store:
        start_of = dict(zip(stores, starts, strict=False))
        cache.entries = np.empty(len(source), np.int64)
        for part, rows, places in source.origins(np.arange(len(source))):
            cache.entries[rows] = start_of[_pixels_of(part, resize)] + places
    expected = len(source) * 3 * (resize or _A_PHOTOGRAPH).typical_pixels
    if budget is not None and min(budget, expected) - cache.used > free:
        warnings.warn(
            f"cache_bytes={budget:,} is more than the {free:,} bytes that are free, and this data "
            "set would fill them, so the process may be killed; lower it.",
            stacklevel=2,
        )
    return cache


def _pixels_of(part: Part, resize: Resizing | None) -> tuple[Store, Decoding, int]:
    return part.store, Decoding.of(part.options, resize), id(part.maps) if part.maps else 0


def _key_of(part: Part) -> str | None:
    """Equal for two parts on a host only if their samples are. None for a dataset or a mapped
    function, since nothing short of all its samples shows two to be the same."""
    store = part.store
    if part.maps or not isinstance(store, FileStore | ShardStore):
        return None
    with contextlib.closing(PythonBulkReader(0, None)) as files:
        some = store.identify(np.array(spread(len(store), 256), np.int64), files.stat)
    return repr((store.fingerprint(), some.digest()))
