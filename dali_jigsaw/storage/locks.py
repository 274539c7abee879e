"""A lock between processes, which the system releases when its holder dies."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

if sys.platform == "win32":
    import msvcrt

    def _set_lock(file: int, is_held: bool) -> None:
        msvcrt.locking(file, msvcrt.LK_NBLCK if is_held else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(file: int, is_held: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if is_held else fcntl.LOCK_UN)


@contextlib.contextmanager
def locked(path: Path, seconds: float) -> Iterator[bool]:
    """Yields False if another process still holds the lock after that long.

    Many clusters' file systems have no locks. There it yields True at once.
    """
    file = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_NOFOLLOW", 0), 0o666)
    try:
        yield take_lock(file, seconds)
    finally:
        with contextlib.suppress(OSError):  # closing is not enough, since a fork shares the file
            _set_lock(file, False)
        os.close(file)


def take_lock(file: int, seconds: float) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while True:
        try:
            _set_lock(file, True)
            return True
        except OSError as error:
            if error.errno not in (errno.EWOULDBLOCK, errno.EACCES):
                return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause := min(0.1, 1.2 * pause))
