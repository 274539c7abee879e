"""A shard's file, whether it is on disk or at a URL."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...concurrency import stalls
from ...storage.local_files import open_retrying
from ...storage.remote import Remote
from ...storage.retries import retrying
from ...storage.urls import is_url, redact
from ..files import middle_checksum, stamp_of
from ..options import SourceOptions
from .inflate import Stored, check_size


@dataclass(eq=False)
class ShardFile:
    """One use of a file that had this `stamp`: its size, and then what changes with its content."""

    path: str
    stamp: np.ndarray
    options: SourceOptions
    remote: Remote
    download: np.ndarray | None = None

    @property
    def name(self) -> str:
        return redact(self.path)

    def open(self) -> Any:
        if is_url(self.path):
            return self.remote.open(self.path, int(self.stamp[0]))
        return open_retrying(self.path)

    def stored(self) -> Stored:
        """Its path, or if it is at a URL its bytes."""
        if self.download is None and is_url(self.path):
            with self.open() as file:
                check_size(file.size, self.options.max_shard_bytes)
                content = np.empty(file.size, np.uint8)
                file.readinto(content.data)
            self.download = content
        return self.path if self.download is None else self.download

    def checksums(self) -> np.ndarray:
        """Of a downloaded file's middle, and of all of it."""
        if isinstance(stored := self.stored(), str):
            return np.zeros(2, np.int64)
        middle = middle_checksum(len(stored), lambda at, length: stored[at : at + length].data)
        return np.array([middle, zlib.crc32(stored.data)])


def current_stamp(path: str, remote: Remote) -> tuple[int, ...]:
    if is_url(path):
        return remote.stamp(path)
    with stalls.watching(path):
        return retrying(stamp_of, path)
