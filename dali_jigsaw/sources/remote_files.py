"""Samples that are one object each, at a URL. Every one costs a request, so shards are quicker."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..concurrency.threads import ThreadPool
from ..errors import UnreadableError
from ..storage.remote import RefusedError, Remote
from ..storage.urls import is_url, redact
from .columns import ColumnError, require_group_by_folder
from .files import FileStore, middle_checksum, read_extent
from .fingerprints import spread
from .labels import ClassTable
from .options import SourceOptions
from .packed_strings import PackedStrings
from .store import Identities, Role, StatFiles

_REQUESTS_AT_ONCE = 16


def file_store(
    paths: PackedStrings,
    options: SourceOptions,
    table: ClassTable | ColumnError | None = None,
    columns: Mapping[Role, Sequence[str]] | None = None,
    links: Collection[str] = (),
) -> FileStore:
    if "group" not in (columns or {}):
        require_group_by_folder(options.group_key, "Image files")
    if not (is_url(paths.root) or paths.has_urls):
        return FileStore(paths, options, table, columns, links)
    store = RemoteFileStore(paths, options, table, columns)
    store.remote = Remote(options.storage_options)
    return store


class RemoteFileStore(FileStore):
    remote: Remote

    def name(self, place: int) -> str:
        return redact(self.paths[place])

    def read(self, place: int) -> bytes:
        *likelier, path = self.paths.readings(place)
        if not is_url(path):
            return read_extent(path, 0, -1)
        for url in likelier:
            # S3 answers 403 for a missing key.
            with contextlib.suppress(FileNotFoundError, RefusedError):
                return self.remote.read(url)
        try:
            return self.remote.read(path)
        except RefusedError as error:  # the limit on bad samples catches expired credentials
            raise UnreadableError(f"the server answers {error.status}") from None

    def locate(self, places: np.ndarray) -> Iterator[bytes | None]:
        pool = ThreadPool(_REQUESTS_AT_ONCE, "download")
        try:
            yield from pool.map(self._read_if_possible, places.tolist())
        finally:
            pool.cancel()

    def fingerprint(self) -> dict[str, Any]:
        files = self.locate(np.array(spread(len(self), 8)))
        return {"names": self._digest, "probes": list(map(_checksum, files))}

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        is_local = np.array([not is_url(self.paths[place]) for place in places], bool)
        with contextlib.closing(ThreadPool(_REQUESTS_AT_ONCE, "identify")) as pool:
            found = Identities.of(list(pool.map(self._url_and_mark, places.tolist())))
        return found.replaced(is_local, stat_files(self.paths, places[is_local]))

    def _url_and_mark(self, place: int) -> tuple[str, object] | None:
        *likelier, url = self.paths.readings(place)
        with contextlib.suppress(OSError, ValueError):  # reading it will report the fault
            if is_url(url):
                url = next(filter(self.remote.is_there, likelier), url)
                size, mark, _ = self.remote.stamp(url)
                return (url, (size, mark)) if mark else None
        return None

    @functools.cached_property
    def _digest(self) -> str:
        return PackedStrings.pack(map(self.name, range(len(self)))).digest()

    def _read_if_possible(self, place: int) -> bytes | None:
        with contextlib.suppress(OSError, ValueError):
            return self.read(place)
        return None


def _checksum(data: bytes | None) -> int:
    return middle_checksum(len(data), lambda at, length: data[at : at + length]) if data else 0
