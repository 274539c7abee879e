"""`cache="disk"`: resized images that outlive the run, found by where each sample is."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import shlex
from typing import Any

import numpy as np

from ..concurrency import stalls
from ..concurrency.per_process import PerProcess
from ..errors import describe
from ..images.decoding import Decoding
from ..images.resize import MAX_ASPECT
from ..machine.resources import free_memory
from ..puzzle.sizes import Resizing, pair
from ..sources.packed_strings import PackedStrings
from ..sources.source import Source
from ..sources.store import Extents
from ..storage.urls import is_url
from . import cache_entry
from .bulk import BulkReader, Check, NativeBulkReader, PythonBulkReader, native_library
from .cache_folder import CacheFolder, room_for
from .samples import Samples

_NO_MARK = (
    'cache="disk" does not keep images whose server gives neither an ETag nor a date, since it '
    'could not tell when they change; use cache="memory".'
)
_LARGE_ORIGINAL = 2048  # for the room that a batch is read into, which is used only as needed
_AT_ITS_LIMIT = "has reached cache_bytes, or half of the free inodes"


class CacheFullWarning(UserWarning):
    pass


class DiskCache:
    """A sample is identified at its first use in a run, and an entry is checked at every read.

    With a `native_batch` size, C++ identifies, reads and writes a batch in one call each.
    """

    def __init__(
        self,
        source: Source,
        resize: Resizing | None,
        folder: CacheFolder,
        budget: int | None,
        native_batch: int = 0,
    ) -> None:
        self._arguments = source, resize, folder, budget
        self._source, self._resize, self._folder, self._budget = self._arguments
        # Each one's name and tag, or zeros until it is identified. Forked workers share them.
        self._keys = np.ndarray((len(source), 3), np.uint64, mmap.mmap(-1, 24 * len(source)))
        self._readers = PerProcess(functools.partial(_entry_reader, resize, native_batch))
        self._is_full, self._is_usable, self._is_writable = False, True, True
        self.warning: str | Warning | None = None
        try:
            folder.make_private()
        except OSError as error:
            self._is_usable = False
            self._stop_filling(f"cannot be used ({describe(error)})", "Give another cache_dir")

    def read(self, indices: np.ndarray, samples: Samples) -> np.ndarray:
        rows = np.flatnonzero(to_keep := self._identify(indices))
        entries, is_current = self._read_entries(indices[rows], -1)
        is_hit = is_current & (entries.sizes[:, 0] > 0)
        hits = rows[is_hit]
        samples.addresses[hits] = entries.addresses[is_hit] + cache_entry.HEADER_BYTES
        samples.sizes[hits], samples.is_grey[hits] = entries.sizes[is_hit], entries.is_grey[is_hit]
        samples.pixel_memory += entries.file_memory
        to_keep[hits] = False
        if self._is_full and to_keep.any():  # a torn or outdated entry is still mended
            to_keep[to_keep] = self._stat(indices[to_keep])[0]
        return to_keep & self._is_writable

    def holds(self, indices: np.ndarray) -> np.ndarray:
        """By the entries' headers alone."""
        held = self._identify(indices)
        held[held] = self._read_entries(indices[held], cache_entry.HEADER_BYTES)[1]
        return held

    def put(self, indices: np.ndarray, samples: Samples, rows: np.ndarray) -> None:
        if len(rows) == 0:
            return
        rows = rows[np.unique(self._keys[indices[rows], 0], return_index=True)[1]]  # no copies
        indices, sizes = indices[rows], samples.sizes[rows]
        tags = self._keys[indices, 2].view(np.int64)
        images = np.column_stack([samples.addresses[rows], sizes, samples.is_grey[rows], tags])
        errors = np.zeros(len(rows), np.int64)

        def write(fits: np.ndarray) -> np.ndarray:
            errors[fits] = self._reader.write_entries(self._paths(indices[fits]), images[fits])
            return fits & (errors == 0)

        try:
            with stalls.watching(str(self._folder.images)):
                exists, before = self._stat(indices)
                growth = room_for(cache_entry.entry_bytes(*sizes.T)) - room_for(before)
                if not self._folder.add(np.column_stack([growth, ~exists]), self._budget, write):
                    self._stop_filling(_AT_ITS_LIMIT, "Raise cache_bytes")
            if errors.any():
                raise OSError(int(errors.max()), os.strerror(errors.max()))
        except OSError as error:
            self._is_writable = False
            self._stop_filling(f"cannot be written ({describe(error)})", "Give another cache_dir")

    def close(self) -> None:
        self._reader.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return DiskCache, self._arguments

    @property
    def _reader(self) -> BulkReader:
        return self._readers.get()

    def _identify(self, indices: np.ndarray) -> np.ndarray:
        """Which of these samples have a key. The key is computed before the file is read, so a file
        that changes meanwhile is not cached under it."""
        unknown = indices[~self._keys[indices].all(axis=1)]
        for part, rows, places in self._source.origins(unknown) if self._is_usable else ():
            if len(rows):
                with contextlib.suppress(OSError, ValueError):  # reading will report the fault
                    found = part.store.identify(places, self._reader.stat)
                    decoding = Decoding.of(part.options, self._resize)
                    self._keys[unknown[rows]] = keys = cache_entry.names_and_tags(found, decoding)
                    if not keys.any() and is_url(part.store.name(places[0])):
                        self.warning = self.warning or _NO_MARK
        return self._keys[indices].all(axis=1)

    def _read_entries(self, indices: np.ndarray, length: int) -> tuple[Samples, np.ndarray]:
        """Their first bytes, or with -1 all; and which are of the samples as they are now."""
        entries, numbers = Samples(len(indices)), np.arange(len(indices))
        if len(indices):
            ranges = np.zeros_like(numbers), np.full_like(numbers, length)
            self._reader.read(Extents(self._paths(indices), numbers, *ranges), entries, numbers)
        return entries, entries.tags == self._keys[indices, 2].view(np.int64)

    def _stat(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which have an entry of any kind, and its size."""
        found = self._reader.stat(self._paths(indices), np.arange(len(indices)))
        return found.paths != b"", found.versions[:, 0]

    def _paths(self, indices: np.ndarray) -> PackedStrings:
        digits = self._keys[indices, :2].tobytes().hex().encode()
        names = np.frombuffer(digits, np.uint8).reshape(-1, 32)
        slashes, ends = (np.full((len(names), 1), byte, np.uint8) for byte in b"/\0")
        paths = np.hstack([names[:, :2], slashes, names, ends])
        return PackedStrings(paths.ravel(), str(self._folder.images))

    def _stop_filling(self, why: str, remedy: str) -> None:
        self._is_full, root = True, str(self._folder.root)
        clear = f"dali-jigsaw cache --clear --cache-dir {shlex.quote(root)}"
        self.warning = CacheFullWarning(
            f"The cache in {root} {why}, so the images that it lacks are decoded each time. "
            f"{remedy}, or empty it with `{clear}`."
        )


def _entry_reader(resize: Resizing | None, native_batch: int) -> BulkReader:
    if not (native_batch and (library := native_library())):
        return PythonBulkReader(2**62, cache_entry.check)
    height, width = pair(resize.size if resize else _LARGE_ORIGINAL)
    largest = cache_entry.entry_bytes(height, MAX_ASPECT * width)
    capacity = min(native_batch * largest, free_memory())
    return NativeBulkReader(library, max(2**20, capacity), Check.CACHE_ENTRY)
