"""Open the cache that a loader's options ask for."""

from __future__ import annotations

import uuid
import warnings

from .._system.machine import free_memory
from ..reading.cache import SUPPORTED, MemoryCache
from ..sources import Source
from .placement import ranks_on_this_host


def open_cache(source: Source, resize: int, budget: int | None) -> MemoryCache | None:
    if not SUPPORTED:
        warnings.warn('cache="memory" needs Linux, so every epoch will decode.', stacklevel=2)
        return None
    key, free = source.cache_key(), free_memory()
    if key is None:  # nothing short of all its samples shows two datasets to be the same
        key, free = uuid.uuid4().hex, free // ranks_on_this_host()
    key = f"{resize} {source.options.of_pixels()} {key}"
    cache = MemoryCache(key, len(source), free // 2 if budget is None else budget)
    expected = len(source) * 4 * resize**2  # RGB at 4:3
    if budget is not None and min(budget, expected) - cache.used > free:
        warnings.warn(
            f"cache_bytes={budget:,} is more than the {free:,} bytes that are free, and this data "
            "set would fill them, so the process may be killed; lower it.",
            stacklevel=2,
        )
    return cache
