"""One image in the cache on disk. plugins/cache_entry.h reads and writes the same format.

bytes 0   Fletcher's two 64-bit sums of the pixels, as 32-bit words
      16  the tag: a 64-bit hash of where the sample is, and of its size, times and inode or ETag
      24  height, width, and 1 if the sample is stored grey, as uint32
      64  8-bit RGB, row by row, padded with zeros to a multiple of 64 bytes

Numbers are little-endian. Writers need no lock, since a mixture of two fails its checksum.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import struct
from typing import Any

import numpy as np

from ..sources.store import Identities

VERSION = 3  # raise it also when a sample would get other pixels
_HEADER = struct.Struct("<16sq3I28x")
HEADER_BYTES = _HEADER.size
_FLAGS = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


def entry_bytes(height: Any, width: Any) -> Any:
    return HEADER_BYTES + -(-3 * height * width // 64) * 64


def names_and_tags(samples: Identities, decoding: object) -> np.ndarray:
    """[n, 3] uint64: each entry's 128-bit name and its tag, or zeros where there is no identity.

    It is a multilinear hash, which NumPy computes for a whole batch: each 32 bits are the top half
    of a sum of the 32-bit words, each times its own fixed random number.
    """
    count, width = len(samples.paths), -(-samples.paths.itemsize // 4)
    numbers = np.column_stack([samples.versions, np.ones(count, np.int64), samples.rows])
    paths = samples.paths.astype(f"S{4 * width}").view("<u4").reshape(count, width)
    words = np.hstack([numbers.view("<u4"), paths]).astype(np.uint64)
    random = hashlib.shake_128(repr(decoding).encode()).digest(6 * 8 * words.shape[1])
    factors = np.frombuffer(random, "<u8").reshape(-1, 6).copy()
    factors[:8, :4] = 0  # the name leaves the version out, so a changed file overwrites its entry
    hashes = np.ascontiguousarray(words @ factors >> np.uint64(32), "<u4").view("<u8")
    return np.where(paths[:, :1] != 0, hashes | np.uint64(1 << 62), np.uint64(0))


def write(path: str, address: int, height: int, width: int, is_grey: int, tag: int) -> None:
    """Over any file that is there, whole or not."""
    body = ctypes.string_at(address, 3 * height * width)
    body += bytes(-len(body) % 64)
    with contextlib.suppress(FileExistsError):
        os.mkdir(os.path.dirname(path), 0o700)
    with open(os.open(path, _FLAGS, 0o600), "wb") as file:
        file.writelines([_HEADER.pack(_sums(body), tag, height, width, is_grey), body])
        file.truncate()


def check(content: bytes) -> tuple[int, ...] | None:
    """As `Samples.put_headers` takes it. Only a whole entry has a size."""
    if len(content) < HEADER_BYTES:
        return None
    sums, tag, height, width, is_grey = _HEADER.unpack_from(content)
    body = memoryview(content)[HEADER_BYTES:]
    is_whole = len(content) == entry_bytes(height, width) and sums == _sums(body)
    return (height, width, 1, is_grey, tag) if is_whole else (0, 0, 1, 0, tag)


def _sums(body: bytes | memoryview) -> bytes:
    words = np.frombuffer(body, "<u4")
    weights = np.arange(len(words), 0, -1, dtype=np.uint64)
    return np.array([words.sum(dtype=np.uint64), words @ weights], "<u8").tobytes()
