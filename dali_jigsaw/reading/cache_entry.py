"""One image in the cache on disk. plugins/cache_entry.h reads the same format.

bytes 0   Fletcher's two 64-bit sums of the pixels, as 32-bit words
      16  the file's own name: 32 hexadecimal digits
      48  height, width, and 1 if the sample is stored grey, as uint32
      64  8-bit RGB, row by row, padded with zeros to a multiple of 64 bytes

Numbers are little-endian. An image's file always has the same bytes, so writers need no lock.
"""

from __future__ import annotations

import ctypes
import struct

import numpy as np

VERSION = 2  # raise it also when a sample would get other pixels
_HEADER = struct.Struct("<16s32s3I4x")
HEADER_BYTES = _HEADER.size


def entry_bytes(height: int, width: int) -> int:
    return HEADER_BYTES + -(-3 * height * width // 64) * 64


def encode(
    name: str, pixels: np.ndarray, is_grey: bool, library: ctypes.CDLL | None
) -> tuple[bytes, memoryview]:
    """The file's two parts. The native file reader, if given, makes the sums sooner."""
    body = pixels.ravel()
    if len(body) % 64:
        body = np.pad(body, (0, -len(body) % 64))
    return _HEADER.pack(_sums(body, library), name.encode(), *pixels.shape[:2], is_grey), body.data


def decode(name: str, content: bytes) -> tuple[np.ndarray, bool] | None:
    """The pixels and `is_grey`. None unless the file is whole, and is the one of this name."""
    if len(content) <= HEADER_BYTES:
        return None
    sums, own_name, height, width, is_grey = _HEADER.unpack_from(content)
    body = np.frombuffer(content, np.uint8, offset=HEADER_BYTES)
    is_right_one = own_name == name.encode() and len(content) == entry_bytes(height, width)
    if not is_right_one or sums != _sums(body):
        return None
    return body[: 3 * height * width].reshape(height, width, 3), bool(is_grey)


def _sums(body: np.ndarray, library: ctypes.CDLL | None = None) -> bytes:
    sums, words = np.empty(2, "<u8"), body.view("<u4")
    if library:
        library.jigsaw_sum(words.ctypes.data, len(words), sums.ctypes.data)
    else:
        sums[:] = words.sum(dtype=np.uint64), words @ np.arange(len(words), 0, -1, dtype=np.uint64)
    return sums.tobytes()
