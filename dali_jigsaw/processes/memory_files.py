"""Linux's memfd: a file in memory with no name in any file system. The kernel frees it with its
last holder, even after `kill -9`, and a container's small /dev/shm does not limit it."""

from __future__ import annotations

import ctypes
import os
import sys

SUPPORTED = sys.platform == "linux" and hasattr(ctypes.CDLL(None), "memfd_create")
_CLOSE_ON_EXEC = 1


def create(name: str) -> int:
    """Through libc, since the Python that conda builds has no os.memfd_create."""
    file = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _CLOSE_ON_EXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file
