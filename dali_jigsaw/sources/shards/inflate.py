"""Bring a shard into memory, in a way that several threads can do at once."""

from __future__ import annotations

import io
import os
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import InputError, OptionNeededError
from ...storage.local_files import open_retrying
from ...storage.seekable import SeekableFile

# gzip.open works in 8 KiB steps and so spends its time contending for the GIL.
_STEP_IN, _STEP_OUT = 2**22, 2**24

Stored = str | np.ndarray  # a path, or a file's bytes


class TooLargeError(OptionNeededError):
    pass


def is_gzip(stored: Stored) -> bool:
    with _open(stored) as file:
        return file.read(2) == b"\x1f\x8b"


def load(stored: Stored, limit: int, size: int | None = None) -> tuple[np.ndarray, str]:
    """The shard's content, inflated if it is gzip, and what is wrong with it ("" if nothing).

    Of a damaged shard this is as much as could be read. `size` is the content's, where known.
    """
    if not is_gzip(stored):
        if isinstance(stored, np.ndarray):
            return stored, ""
        with _open(stored) as file:  # np.fromfile would take a failed read for the end
            check_size(size := file.seek(0, os.SEEK_END), limit)
            content = np.empty(size, np.uint8)
            file.seek(0)
            return content[: file.readinto(content.data)], ""
    if size is None:
        # The trailer gives the size unless the file is cut short, has several parts or is a bomb.
        with _open(stored) as file:
            file.seek(-4, os.SEEK_END)
            claimed = int.from_bytes(file.read(), "little")
        try:
            return _inflate(stored, claimed if claimed <= limit else 0)
        except TooLargeError:
            size = _measure(stored, limit)
    check_size(size, limit)
    return _inflate(stored, size)


def load_as_scanned(stored: Stored, limit: int, size: int, was_damaged: bool) -> np.ndarray:
    content, damage = load(stored, limit, size)
    if damage and not was_damaged:
        raise InputError(f"its shard cannot be read: {damage}")
    return content


class BufferFile(SeekableFile):
    """An array as a file. BytesIO would copy it, and holds the GIL while it is read."""

    def __init__(self, content: np.ndarray) -> None:
        self._content, self.size = content, len(content)

    def readinto(self, buffer: Any) -> int:
        part = self._content[self.position : self.position + len(buffer)]
        np.frombuffer(buffer, np.uint8)[: len(part)] = part
        self.position += len(part)
        return len(part)


def as_file(content: np.ndarray) -> io.BufferedReader:
    return io.BufferedReader(BufferFile(content))


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(
            f"it takes more than {limit:,} bytes in memory; split it, unpack it to a plain tar, "
            "or raise max_shard_bytes"
        )


def _open(stored: Stored) -> io.BufferedReader:
    return open_retrying(stored) if isinstance(stored, str) else as_file(stored)


def _inflate(stored: Stored, size: int) -> tuple[np.ndarray, str]:
    content, filled = np.empty(size, np.uint8), 0
    try:
        for chunk in _chunks(stored):
            if filled + len(chunk) > size:
                raise TooLargeError("it has grown since it was counted")
            content[filled : filled + len(chunk)] = np.frombuffer(chunk, np.uint8)
            filled += len(chunk)
    except zlib.error as error:
        return content[:filled], f"its gzip stream is damaged after {filled:,} bytes ({error})"
    return content[:filled], ""


def _measure(stored: Stored, limit: int) -> int:
    size = 0
    try:
        for chunk in _chunks(stored):
            size += len(chunk)
            check_size(size, limit)
    except zlib.error:
        pass  # _inflate meets the same fault, and reports it
    return size


def _chunks(stored: Stored) -> Iterator[bytes]:
    inflater = zlib.decompressobj(wbits=31)
    with _open(stored) as file:
        while data := file.read(_STEP_IN):
            while data:
                if inflater.eof:  # another part may follow, perhaps after padding
                    if not (data := data.lstrip(b"\0")):
                        break
                    inflater = zlib.decompressobj(wbits=31)
                before = inflater.copy()
                try:
                    yield inflater.decompress(data, _STEP_OUT)
                except zlib.error:  # the failed call's output is lost, so creep up to the fault
                    yield from (before.decompress(data[at : at + 1]) for at in range(len(data)))
                    raise
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
    yield inflater.flush()
    if not inflater.eof:
        raise zlib.error("the file is cut short")
