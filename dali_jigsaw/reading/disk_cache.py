"""`cache="disk"`: resized images that outlive the run, found by what each sample is."""

from __future__ import annotations

import contextlib
import hashlib
import mmap
import os
from typing import Any

import numpy as np

from .._system import stalls
from .._system.machine import free_memory
from .._system.threads import ReadingPool
from ..errors import describe
from ..images.decoding import Decoding
from ..images.resize import MAX_ASPECT
from ..sources.files import read_extent
from ..sources.packed_strings import PackedStrings
from ..sources.source import Source
from ..sources.store import Extents
from . import cache_entry
from .bulk import NativeBulkReader, native_library, thread_count
from .cache_folder import CacheFolder, path_of, room_for
from .samples import Samples


class CacheFullWarning(UserWarning):
    pass


class DiskCache:
    """A sample is identified at its first use in a run, and an entry is checked at every read.

    With a `native_batch` size, C++ reads a batch's entries in one call.
    """

    def __init__(
        self,
        source: Source,
        resize: int,
        folder: CacheFolder,
        budget: int | None,
        native_batch: int = 0,
    ) -> None:
        self._arguments = source, resize, folder, budget
        self._source, self._resize, self._folder, self._budget = self._arguments
        # Zeros until a sample is identified. Forked workers share them.
        self._keys = np.ndarray((len(source), 2), np.uint64, mmap.mmap(-1, 16 * len(source)))
        self._pools: dict[int, ReadingPool] = {}  # by process, since no thread survives a fork
        self._library, self._native = native_library() if native_batch else None, None
        if self._library:
            most = native_batch * cache_entry.entry_bytes(resize, MAX_ASPECT * resize)
            self._native = NativeBulkReader(self._library, min(most, free_memory()), True)
        self.full = False
        self.warning: str | Warning | None = None

    def read(self, indices: np.ndarray, samples: Samples) -> None:
        rows = np.flatnonzero(self._identify(indices))
        if self._native is None:

            def read_one(row: int) -> None:
                name = self._name(indices[row])
                with contextlib.suppress(OSError, ValueError):
                    if found := cache_entry.decode(name, read_extent(self._path(name), 0, -1)):
                        samples.put_pixels(row, found[0])
                        samples.is_grey[row] = found[1]

            self._pool.for_each(read_one, rows.tolist())
        elif len(rows):
            files, numbers = Samples(len(rows)), np.arange(len(rows))
            whole_files = np.zeros_like(rows), np.full_like(rows, -1)
            extents = Extents(self._paths(indices[rows]), numbers, *whole_files)
            self._native.read(extents, files, numbers)
            is_whole = files.sizes[:, 0] > 0
            samples.addresses[rows[is_whole]] = files.addresses[is_whole] + cache_entry.HEADER_BYTES
            samples.sizes[rows], samples.is_grey[rows] = files.sizes, files.is_grey
            samples.pixel_memory += files.file_memory

    def holds(self, indices: np.ndarray) -> np.ndarray:
        held = self._identify(indices)
        held[held] = [os.path.exists(self._path(self._name(index))) for index in indices[held]]
        return held

    def put(self, indices: np.ndarray, samples: Samples, rows: list[int]) -> None:
        named = [(self._name(indices[row]), row) for row in rows if self._keys[indices[row]].all()]
        sizes = [cache_entry.entry_bytes(*samples.sizes[row].tolist()) for _, row in named]
        if not named:
            return
        unused = 0  # of the room that was set aside
        try:
            with stalls.watching(str(self._folder.images)):
                count = self._folder.reserve(sizes, self._budget)
                unused = sum(map(room_for, sizes[:count]))
                for (name, row), size in zip(named[:count], sizes, strict=False):
                    pixels, is_grey = samples.view(row), bool(samples.is_grey[row])
                    entry = cache_entry.encode(name, pixels, is_grey, self._library)
                    unused += self._folder.write(name, entry) - room_for(size)
            if count < len(named):
                self._stop_filling("has reached cache_bytes", "Raise cache_bytes")
        except (OSError, NotImplementedError) as error:  # the latter where there are no locks
            self._stop_filling(f"cannot be written ({describe(error)})", "Give another cache_dir")
        if unused:
            with contextlib.suppress(OSError):
                self._folder.release(unused)

    def close(self) -> None:
        self._pool.shutdown()
        if self._native:
            self._native.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, self._arguments

    @property
    def _pool(self) -> ReadingPool:
        if os.getpid() not in self._pools:
            self._pools.setdefault(os.getpid(), ReadingPool(thread_count(), "cache"))
        return self._pools[os.getpid()]

    def _identify(self, indices: np.ndarray) -> np.ndarray:
        """Which of these samples have a key. The key is computed before the file is read, so a file
        that changes meanwhile is not cached under it."""

        def identify(index: int) -> None:
            with contextlib.suppress(OSError, ValueError):  # reading it will report the fault
                part, place = self._source.origin(index)
                if (key := part.store.sample_key(place)) is None:
                    self.warning = self.warning or (
                        'cache="disk" does not keep images whose server gives neither an ETag nor '
                        'a date, since it could not tell when they change; use cache="memory".'
                    )
                    return
                text = f"{Decoding.of(part.options, self._resize)} {key}".encode()
                self._keys[index] = np.frombuffer(hashlib.sha256(text).digest(), np.uint64, 2)

        if len(unknown := indices[~self._keys[indices].all(axis=1)]):
            self._pool.for_each(identify, unknown.tolist())
        return self._keys[indices].all(axis=1)

    def _name(self, index: int) -> str:
        return self._keys[index].tobytes().hex()

    def _path(self, name: str) -> str:
        return os.path.join(self._folder.images, path_of(name))

    def _paths(self, indices: np.ndarray) -> PackedStrings:
        """As `_path` makes them, with no Python for each."""
        names = np.frombuffer(self._keys[indices].tobytes().hex().encode(), np.uint8).reshape(
            -1, 32
        )
        slashes, ends = (np.full((len(names), 1), byte, np.uint8) for byte in b"/\0")
        paths = np.hstack([names[:, :2], slashes, names, ends])
        return PackedStrings(paths.ravel(), str(self._folder.images))

    def _stop_filling(self, why: str, remedy: str) -> None:
        self.full = True
        self.warning = CacheFullWarning(
            f"The cache in {self._folder.root} {why}, so the images that it lacks are decoded each "
            f"time. {remedy}, or empty it with `dali-jigsaw cache --clear`."
        )
