"""Outlast the errors that pass: a storage server's hiccup, or a moment's lack of descriptors."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import stat
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..errors import FatalReadError, UnreadableError, describe
from . import stalls

PAUSES = (0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # seconds before each further try

_PASSING = {
    getattr(errno, name, -1)
    for name in (
        *("EIO", "ESTALE", "ETIMEDOUT", "EAGAIN", "EINTR", "EBUSY", "EREMOTEIO", "ESHUTDOWN"),
        *("ENOTCONN", "ECONNRESET", "ECONNABORTED", "EHOSTDOWN", "EHOSTUNREACH", "ENETDOWN"),
        "ENETUNREACH",
    )
}
_NO_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_NO_MEMORY = ("allocate memory", "out of memory", "start new thread")  # libc, torch, Pillow, Python

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def is_shortage(error: BaseException) -> bool:
    """Whether this process lacks descriptors or memory, which says nothing about the data."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in _NO_DESCRIPTORS:
        return True
    text = (getattr(error, "strerror", None) or str(error)).lower()
    return type(error) in (OSError, RuntimeError) and any(words in text for words in _NO_MEMORY)


def retry_each(
    work: Callable[[_Item], object], items: Iterable[_Item], map_with: Callable[..., Any] = map
) -> dict[_Item, Exception]:
    """Do `work` on each item, and return what failed for good. The items share the pauses.

    An error that outlasts them comes back as an UnreadableError, or for a shortage as a
    FatalReadError. Neither is tried again further out.
    """
    failures: dict[_Item, Exception] = {}

    def attempt(item: _Item) -> None:
        try:
            work(item)
            failures.pop(item, None)
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # they may hold a whole image or shard
            failures[item] = error.with_traceback(None)

    list(map_with(attempt, items))
    for pause in PAUSES:
        if not (again := [item for item, error in failures.items() if _may_pass(error)]):
            break
        with stalls.pausing():
            time.sleep(pause)
        list(map_with(attempt, again))
    return {item: _given_up(e) if _may_pass(e) else e for item, e in failures.items()}


def retrying(call: Callable[..., _Result], *arguments: Any) -> _Result:
    results: list[_Result] = []
    if failures := retry_each(lambda _: results.append(call(*arguments)), [None]):
        # An error left in this frame would form a cycle, and keep every caller's locals alive.
        raise failures.pop(None)
    return results[0]


def is_folder(path: str | os.PathLike[str]) -> bool:
    """As os.path.isdir, which also says no after a passing error. So do its kin."""
    return stat.S_ISDIR(_mode(path))


def is_file(path: str | os.PathLike[str]) -> bool:
    return stat.S_ISREG(_mode(path))


def exists(path: str | os.PathLike[str]) -> bool:
    return _mode(path) != 0


def open_retrying(path: str | os.PathLike[str], watched: bool = True) -> io.BufferedReader:
    """A file whose every read is retried, so that a long one need not succeed all in one go."""
    return io.BufferedReader(_RetryingFile(os.fspath(path), watched))


class _RetryingFile(io.RawIOBase):
    def __init__(self, path: str, watched: bool) -> None:
        self._path, self._watched, self._at = path, watched, 0
        self._file: io.FileIO | None = None
        self._size = self._do(lambda file: os.fstat(file.fileno()).st_size)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = max(0, offset + (0, self._at, self._size)[whence])
        return self._at

    def readinto(self, buffer: Any) -> int:
        def read(file: io.FileIO) -> int:
            if file.seekable():  # a list may come through a pipe
                file.seek(self._at)
            return file.readinto(memoryview(buffer).cast("B")[: 2**24]) or 0

        count = self._do(read)
        self._at += count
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


def _may_pass(error: Exception) -> bool:
    return is_shortage(error) or (isinstance(error, OSError) and error.errno in _PASSING)


def _given_up(error: Exception) -> UnreadableError:
    if not is_shortage(error):
        return UnreadableError(f"{describe(error)}, in {len(PAUSES) + 1} tries")
    if getattr(error, "errno", None) in _NO_DESCRIPTORS:
        return FatalReadError(
            f"This process has run out of file descriptors ({describe(error)}); raise `ulimit -n`."
        )
    return FatalReadError(
        f"This process has run out of memory ({describe(error)[:120]}); lower batch_size, "
        "num_workers, shard_window or cache_bytes, or ask for more memory."
    )
