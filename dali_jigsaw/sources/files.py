"""Samples that are one file each."""

from __future__ import annotations

import functools
import os
import stat
import zlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..concurrency import stalls
from ..errors import FatalReadError, InputError
from ..images.sample import MAX_FILE_BYTES
from ..storage.retries import retrying
from ..storage.urls import redact, with_slashes
from .columns import ColumnError
from .fingerprints import spread
from .labels import ClassTable
from .options import SourceOptions
from .packed_strings import PackedStrings
from .splits import splits_by_folder
from .store import Extents, Identities, Role, StatFiles, Store
from .strays import under_their_folder

_Value = TypeVar("_Value")


class FileStore:
    """`columns` are those of a list file. `links` are the files and folders, among its own, that a
    listing showed to be symbolic links."""

    def __init__(
        self,
        paths: PackedStrings,
        options: SourceOptions,
        table: ClassTable | ColumnError | None = None,
        columns: Mapping[Role, Sequence[str]] | None = None,
        links: Collection[str] = (),
    ) -> None:
        self.paths, self._table, self._columns, self._links = paths, table, columns or {}, links
        self._options = options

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

    def column(self, role: Role) -> Sequence[Any] | None:
        if role in self._columns:
            return self._columns[role]
        if role == "split":
            return splits_by_folder([self.paths], self._options.split)
        if role == "group":
            return folders_of(self.paths.full(), self._options.group_key)
        return real_paths(self.paths.full(), self._links)

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        return relative_paths(self.name, len(self), places)

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        return stat_files(self.paths, places)


def real_paths(paths: list[str], links: Collection[str] = ()) -> list[str]:
    """One spelling for each file. Looking at every file would take minutes on a slow disk, so
    only their shared folder is resolved, and the `links` that a listing has shown."""
    text = "\0".join(paths)
    if "://" in text:
        return list(map(redact, paths))
    if os.sep != "/" or "./" in text or "//" in text:
        paths = [os.path.normcase(os.path.normpath(path)) for path in paths]
    if links:
        real, files = functools.cache(os.path.realpath), set(map(os.path.normpath, links))
        in_folders = zip(paths, map(os.path.split, paths), strict=True)
        return [real(p) if p in files else os.path.join(real(f), n) for p, (f, n) in in_folders]
    shared = os.path.dirname(os.path.commonprefix([min(paths), max(paths)]))  # noqa: RUF071
    real_shared = os.path.normcase(os.path.realpath(shared))
    return paths if real_shared == shared else [real_shared + p[len(shared) :] for p in paths]


def folders_of(paths: list[str], group_key: str | None) -> list[str]:
    folders = [with_slashes(path).rpartition("/")[0] for path in real_paths(paths)]
    return as_groups(folders, group_key)


def as_groups(folders: list[str], group_key: str | None) -> list[str]:
    """By "folder", a patient's folders are one group in every class and split."""
    if group_key != "folder":
        return folders
    names = {folder: FolderName.of(folder) for folder in set(folders)}
    return list(map(names.__getitem__, folders))


class FolderName(str):
    """The last name in `path`."""

    path: str

    @classmethod
    def of(cls, path: str) -> FolderName:
        name = cls(path.rpartition("/")[2])
        name.path = path
        return name


def relative_paths(path_at: Callable[[int], str], count: int, places: np.ndarray) -> list[str]:
    """Without the folders that all of a store's paths share, as far as a sample of them shows."""
    paths = list(map(path_at, [*places.tolist(), *spread(count, 64)]))
    return under_their_folder(paths)[: len(places)]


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
    changed = 0 if os.name == "nt" else status.st_ctime_ns  # there, stat and fstat give two times
    return status.st_size, status.st_mtime_ns, changed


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
