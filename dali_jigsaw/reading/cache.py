"""What the image stage asks of a cache, and what each kind needs."""

from __future__ import annotations

import functools
import uuid
import warnings
from typing import Protocol

import numpy as np

from .._system.machine import free_memory
from .._system.storage import PathLike, refuse_inside
from .._system.threads import ReadingPool
from ..errors import InputError
from ..images.decoding import Decoding
from ..sources.files import FileStore
from ..sources.fingerprints import spread
from ..sources.shards.store import ShardStore
from ..sources.source import Source
from ..sources.store import Store, key_if_readable
from .cache_folder import CacheFolder
from .memory_cache import SUPPORTED, MemoryCache
from .samples import Samples


class Cache(Protocol):
    """Resized images by sample index. Threads share it, and workers get a pickled or forked one."""

    @property
    def full(self) -> bool: ...

    @property
    def warning(self) -> str | Warning | None:
        """Why some images are not kept, where the user should know."""

    def read(self, indices: np.ndarray, samples: Samples) -> None:
        """Give the batch's rows their pixels, where it holds them."""

    def holds(self, indices: np.ndarray) -> np.ndarray: ...

    def put(self, indices: np.ndarray, samples: Samples, rows: list[int]) -> None:
        """Keep the pixels of these of the batch's rows."""

    def close(self) -> None: ...


def disk_folder(source: Source, cache_dir: PathLike | None) -> CacheFolder:
    """Where this source may be cached on disk. Nothing is read or written."""
    if source.datasets:
        raise InputError(
            f'cache="disk" cannot tell whether the samples of {source!r} are those of an earlier '
            'run, since your own code makes them; use cache="memory", or give the files themselves.'
        )
    folder = CacheFolder(cache_dir)
    refuse_inside(folder.images, source.scan_report(count_shards=False).folders)
    return folder


def open_memory_cache(
    source: Source, resize: int, budget: int | None, ranks_on_this_host: int
) -> Cache | None:
    if not SUPPORTED:
        warnings.warn('cache="memory" needs Linux, so every epoch will decode.', stacklevel=2)
        return None
    # By store, so that subsets share one cache, and copies of a sample one entry.
    stores = dict.fromkeys((part.store, Decoding.of(part.options, resize)) for part in source.parts)
    keys, free = [_key_of(store) for store, _ in stores], free_memory()
    if None in keys:
        keys, free = [uuid.uuid4().hex], free // ranks_on_this_host
    starts = np.cumsum([0, *(len(store) for store, _ in stores)]).tolist()
    key = repr((keys, [decoding for _, decoding in stores]))
    cache = MemoryCache(key, starts[-1], free // 2 if budget is None else budget)
    if not source.is_one_store:
        start_of = dict(zip(stores, starts, strict=False))
        cache.entries = np.empty(len(source), np.int64)
        for part, rows, places in source.origins(np.arange(len(source))):
            cache.entries[rows] = start_of[part.store, Decoding.of(part.options, resize)] + places
    expected = len(source) * 4 * resize**2  # RGB at 4:3
    if budget is not None and min(budget, expected) - cache.used > free:
        warnings.warn(
            f"cache_bytes={budget:,} is more than the {free:,} bytes that are free, and this data "
            "set would fill them, so the process may be killed; lower it.",
            stacklevel=2,
        )
    return cache


def _key_of(store: Store) -> str | None:
    """Equal for two stores on a host only if their samples are. None for a dataset, since nothing
    short of all its samples shows two to be the same."""
    if not isinstance(store, FileStore | ShardStore):
        return None
    with ReadingPool(16, "keys") as pool:
        keys = pool.map(functools.partial(key_if_readable, store), spread(len(store), 256))
        return repr((store.fingerprint(), list(keys)))
