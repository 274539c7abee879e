"""Samples that are one file each."""

from __future__ import annotations

import functools
import os
import stat
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from .._system import stalls
from .._system.retries import retrying
from ..errors import FatalReadError, InputError
from ..images.sample import MAX_FILE_BYTES
from .columns import ColumnError
from .fingerprints import spread
from .labels import ClassTable
from .packed_strings import PackedStrings
from .store import Extents, Store

_Value = TypeVar("_Value")


class FileStore:
    def __init__(self, paths: PackedStrings, table: ClassTable | ColumnError | None = None) -> None:
        self.paths, self._table = paths, table

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, place: int) -> str:
        return self.paths[place]

    def read(self, place: int) -> bytes:
        return read_extent(self.paths[place], 0, -1)

    def locate(self, places: np.ndarray) -> Extents | Iterable[bytes | None]:
        return Extents(self.paths, places, np.zeros_like(places), np.full_like(places, -1))

    @property
    def class_table(self) -> ClassTable:
        if isinstance(self._table, ColumnError):
            raise self._table
        return self._table or ClassTable.unlabelled(len(self))

    def fingerprint(self) -> dict[str, Any]:
        checksums = [checksum(self.paths[place]) for place in spread(len(self), 8)]
        return {"names": self.paths.digest(), "probes": checksums}

    def cache_key(self) -> str:
        paths = [self.paths[place] for place in spread(len(self), 256)]
        keys = [_unless_unreadable(functools.partial(file_key, p), p, None) for p in paths]
        return repr((self.paths.digest(), keys))

    def sample_key(self, place: int) -> str | None:
        return file_key(self.paths[place])


def whole_checksums(store: Store, among: int) -> list[int]:
    """Of a few files among the first samples; 0 for one that cannot be read."""

    def crc(place: int) -> int:
        file: Any = store.read(place)
        return zlib.crc32(file)

    return [
        _unless_unreadable(functools.partial(crc, place), store.name(place), 0)
        for place in spread(among, 8)
    ]


def checksum(path: str) -> int:
    """Of a file's size and a piece from its middle; 0 if it cannot be read."""

    def read() -> int:
        return middle_checksum(os.path.getsize(path), functools.partial(read_extent, path))

    return _unless_unreadable(read, path, 0)


def middle_checksum(size: int, read: Callable[[int, int], Any]) -> int:
    """`read` takes an offset and a length."""
    length = min(size, 2**16)
    return zlib.crc32(read((size - length) // 2, length), size & 0xFFFFFFFF)


def stamp_of(file: str | int) -> tuple[int, ...]:
    """What changes when a file is rewritten or replaced."""
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_key(path: str) -> str:
    """The same by whichever links the file is reached."""
    with stalls.watching(path):
        return ascii((os.path.realpath(path), stamp_of(path)))


def read_extent(path: str, offset: int, length: int, stamp: Sequence[int] | None = None) -> bytes:
    """`length` bytes from `offset`, or with a length of -1 the whole file."""

    def without_waiting(name: str, flags: int) -> int:  # opening a pipe would hang
        return os.open(name, flags | getattr(os, "O_NONBLOCK", 0))

    with stalls.watching(path), open(path, "rb", opener=without_waiting) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise InputError("it is not a regular file")
        length = status.st_size if length < 0 else length
        if length > MAX_FILE_BYTES:
            raise InputError(f"it has {length:,} bytes, past the limit of {MAX_FILE_BYTES:,}")
        file.seek(offset)
        data = file.read(length)
        if stamp is not None and stamp_of(file.fileno()) != tuple(stamp):
            raise InputError("the file has changed")
    if len(data) < length:
        raise InputError(f"the file ends {length - len(data):,} bytes before this sample does")
    return data


def _unless_unreadable(read: Callable[[], _Value], path: str, otherwise: _Value) -> _Value:
    """An unreadable file is reported when an epoch reaches it."""
    try:
        with stalls.watching(path):
            return retrying(read)
    except FatalReadError:
        raise
    except (OSError, ValueError):
        return otherwise
