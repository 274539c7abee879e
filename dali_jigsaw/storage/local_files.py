"""Look at and read local files, trying again after a transient error."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from collections.abc import Callable
from typing import Any

from ..concurrency import stalls
from ..errors import FatalReadError, UnreadableError, describe
from .retries import retrying
from .seekable import SeekableFile


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Use this and the next two, since os.path's answer False after a transient error."""
    return stat.S_ISDIR(_mode(path))


def is_file(path: str | os.PathLike[str]) -> bool:
    return stat.S_ISREG(_mode(path))


def exists(path: str | os.PathLike[str]) -> bool:
    return _mode(path) != 0


def open_retrying(path: str | os.PathLike[str], watched: bool = True) -> io.BufferedReader:
    """A file whose every read is retried, so that a long one need not succeed all in one go."""
    return io.BufferedReader(_RetryingFile(os.fspath(path), watched))


class _RetryingFile(SeekableFile):
    def __init__(self, path: str, watched: bool) -> None:
        self._path, self._watched = path, watched
        self._file: io.FileIO | None = None
        self.size = self._do(lambda file: os.fstat(file.fileno()).st_size)

    def readinto(self, buffer: Any) -> int:
        def read(file: io.FileIO) -> int:
            if file.seekable():  # a list may come through a pipe
                file.seek(self.position)
            return file.readinto(memoryview(buffer).cast("B")[: 2**24]) or 0

        count = self._do(read)
        self.position += count
        return count

    def close(self) -> None:
        self._forget()
        super().close()

    def _do(self, use: Callable[[io.FileIO], int]) -> int:
        def attempt() -> int:
            try:
                with stalls.watching(self._path) if self._watched else contextlib.nullcontext():
                    self._file = self._file or io.FileIO(self._path)
                    return use(self._file)
            except OSError:
                self._forget()  # a stale handle stays stale, so the next try opens the file anew
                raise

        return retrying(attempt)

    def _forget(self) -> None:
        file, self._file = self._file, None
        with contextlib.suppress(OSError):
            if file:
                file.close()


def _mode(path: str | os.PathLike[str]) -> int:
    try:
        return retrying(os.stat, path).st_mode
    except FatalReadError:
        raise
    except UnreadableError as error:
        raise UnreadableError(f"Cannot look at {path}: {describe(error)}.") from None
    except (OSError, ValueError):
        return 0
