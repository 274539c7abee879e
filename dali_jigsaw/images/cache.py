"""What the image stage asks of a cache, and which one a loader gets."""

from __future__ import annotations

import uuid
import warnings
from typing import Protocol

import numpy as np

from .._system.machine import free_memory
from ..sources import Source
from .decoding import Decoding
from .memory_cache import SUPPORTED, MemoryCache


class Cache(Protocol):
    """Resized images by sample index. Threads share it, and workers get a pickled or forked one."""

    @property
    def full(self) -> bool: ...

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, object]:
        """Each image's address (0 if it is not held) and its size, and what owns the addresses."""

    def holds_all(self, indices: range) -> bool: ...

    def put(self, index: int, pixels: np.ndarray) -> None: ...

    def close(self) -> None: ...


def open_cache(
    source: Source, decoding: Decoding, budget: int | None, ranks_on_this_host: int
) -> Cache | None:
    if not SUPPORTED:
        warnings.warn('cache="memory" needs Linux, so every epoch will decode.', stacklevel=2)
        return None
    key, free = source.cache_key(), free_memory()
    if key is None:  # nothing short of all its samples shows two datasets to be the same
        key, free = uuid.uuid4().hex, free // ranks_on_this_host
    cache = MemoryCache(f"{decoding} {key}", len(source), free // 2 if budget is None else budget)
    expected = len(source) * 4 * (decoding.resize or 0) ** 2  # RGB at 4:3
    if budget is not None and min(budget, expected) - cache.used > free:
        warnings.warn(
            f"cache_bytes={budget:,} is more than the {free:,} bytes that are free, and this data "
            "set would fill them, so the process may be killed; lower it.",
            stacklevel=2,
        )
    return cache
