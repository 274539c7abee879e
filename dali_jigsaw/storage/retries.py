"""Retry transient errors: a storage server's hiccup, or a moment's lack of descriptors."""

from __future__ import annotations

import errno
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..concurrency import stalls
from ..errors import FatalReadError, UnreadableError, describe

PAUSES = (0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # seconds before each further try
_MOST_RETRY_AFTER = 60  # seconds that we wait where a server asks for it

_TRANSIENT = {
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
        if not (again := [item for item, error in failures.items() if is_transient(error)]):
            break
        asked_for = max(getattr(failures[item], "retry_after", 0) for item in again)
        with stalls.pausing():
            time.sleep(max(pause, min(asked_for, _MOST_RETRY_AFTER)))
        list(map_with(attempt, again))
    return {item: _given_up(e) if is_transient(e) else e for item, e in failures.items()}


def retrying(call: Callable[..., _Result], *arguments: Any) -> _Result:
    results: list[_Result] = []
    if failures := retry_each(lambda _: results.append(call(*arguments)), [None]):
        # An error left in this frame would form a cycle, and keep every caller's locals alive.
        raise failures.pop(None)
    return results[0]


def is_transient(error: Exception) -> bool:
    return is_shortage(error) or (isinstance(error, OSError) and error.errno in _TRANSIENT)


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
