"""`cache="memory"`: resized images in one block of memory that a host's processes share."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import mmap
import os
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..concurrency.per_process import PerProcess
from ..errors import InputError, describe
from ..machine.resources import free_memory
from ..processes import memory_files
from ..storage.locks import take_lock
from ..storage.writing import explaining_temporary_files
from .samples import Samples

if sys.platform != "win32":
    import fcntl

_USED, _FULL, _HEADER = 0, 1, 2  # int64 words, before the table
_COLUMNS = 5  # offset, height, width, grey, label code


class _FileLock:
    """Among threads and processes. The file is opened anew, since a forked worker would otherwise
    share its parent's lock."""

    def __init__(self, file: int) -> None:
        self._file, self._threads = io.FileIO(f"/proc/self/fd/{file}"), threading.Lock()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._threads:
            fcntl.flock(self._file, fcntl.LOCK_EX)  # flock always works on a memfd
            try:
                yield
            finally:
                fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        with self._threads:
            self._file.close()


class MemoryCache:
    """Images are added until the budget is spent and never replaced, so a view stays valid.

    The memory is a memfd, which other processes reach through /proc, from the holders' entries in a
    small roster file.
    """

    warning = None
    entries: np.ndarray | None = None  # each index's row of the table, where it is not the same
    _file: int
    _address: str
    _lock: PerProcess[_FileLock]
    _memory: mmap.mmap
    _words: np.ndarray
    _table: np.ndarray

    def __init__(self, key: str, samples: int, budget: int) -> None:
        digest = hashlib.sha256(os.fsencode(f"3 {socket.gethostname()} {samples} {key}"))
        self._name = f"dali_jigsaw-{os.getuid()}-{digest.hexdigest()[:24]}"
        self._samples = samples
        self._start = 8 * (_HEADER + _COLUMNS * samples)
        with explaining_temporary_files(), self._roster() as holders:
            found = (file for holder in holders if (file := self._open(holder)) is not None)
            file = next(found, None)
            if file is not None:
                self._attach(file)
            else:
                self._create(budget)
            holders.append(self._address)

    @property
    def full(self) -> bool:
        return bool(self._words[_FULL])

    @property
    def used(self) -> int:
        return int(self._words[_USED])

    def read(self, indices: np.ndarray, samples: Samples) -> np.ndarray:
        with self._lock.get().held():
            rows, words = self._table[self._rows(indices)], self._words
        samples.addresses = np.where(rows[:, 0], rows[:, 0] + words.ctypes.data, 0)
        samples.sizes, samples.is_grey = rows[:, 1:3], rows[:, 3] != 0
        samples.labels = np.where(rows[:, 0], rows[:, 4], samples.labels)
        samples.pixel_memory.append(words)
        return (rows[:, 0] == 0) & (not self.full)

    def holds(self, indices: np.ndarray) -> np.ndarray:
        with self._lock.get().held():
            return self._table[self._rows(indices), 0] != 0

    def put(self, indices: np.ndarray, samples: Samples, rows: np.ndarray) -> None:
        for row in rows.tolist():
            pixels = samples.view(row)
            self._put(self._rows(indices[row]), pixels, samples.is_grey[row], samples.labels[row])

    def _rows(self, indices: Any) -> Any:
        return indices if self.entries is None else self.entries[indices]

    def _put(self, index: int, pixels: np.ndarray, is_grey: bool, label: int) -> None:
        with self._lock.get().held():
            offset = self._start + self.used
            if self._table[index, 0]:
                return
            if offset + pixels.nbytes > len(self._memory):
                self._words[_FULL] = 1
                return
            # In this order, so that a writer killed half-way leaves no entry.
            self._words[_USED] += pixels.nbytes
            written = 0
            with contextlib.suppress(OSError):
                written = os.pwrite(self._file, np.ascontiguousarray(pixels).data, offset)
            if written < pixels.nbytes:  # the host has less memory than the budget
                self._words[_FULL] = 1
                return
            self._table[index, 1:] = *pixels.shape[:2], is_grey, label
            self._table[index, 0] = offset

    def close(self) -> None:
        self._lock.get().close()  # a thread that was left behind in a read can then put nothing
        os.close(self._file)
        del self._words, self._table, self._memory  # the mapping goes with its last view
        with contextlib.suppress(OSError), self._roster() as holders:
            holders[:] = [holder for holder in holders if self._holds(holder)]

    def _create(self, budget: int) -> None:
        file = memory_files.create(self._name)
        try:
            os.ftruncate(file, self._start + budget)
            self._attach(file)
        except (OSError, OverflowError) as error:
            os.close(file)
            raise InputError(
                f"cache_bytes={budget:,} is more than this process can map ({describe(error)}), "
                f"and {free_memory():,} bytes are free; lower it, or leave it out."
            ) from None

    def _attach(self, file: int) -> None:
        self._file, self._lock = file, PerProcess(functools.partial(_FileLock, file))
        self._lock.get()  # now, so that closing needs no spare descriptor
        self._address = f"{os.getpid()}/fd/{file}"
        self._memory = mmap.mmap(file, 0)
        self._words = np.ndarray(_HEADER, np.int64, self._memory)
        self._table = np.ndarray((self._samples, _COLUMNS), np.int64, self._memory, 8 * _HEADER)

    def _holds(self, address: str) -> bool:
        with contextlib.suppress(OSError, ValueError):
            return os.readlink(f"/proc/{address}") == f"/memfd:{self._name} (deleted)"
        return False

    def _open(self, address: str) -> int | None:
        with contextlib.suppress(OSError):
            return os.open(f"/proc/{address}", os.O_RDWR) if self._holds(address) else None
        return None

    @contextlib.contextmanager
    def _roster(self) -> Iterator[list[str]]:
        """The holders' addresses, under a lock; the last holder to leave removes the file."""
        path = Path(tempfile.gettempdir(), self._name)
        while True:
            with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+") as file:
                take_lock(file.fileno(), 60)  # without it, two processes may each make a cache
                if os.fstat(file.fileno()).st_nlink == 0:  # removed while we waited
                    continue
                if os.fstat(file.fileno()).st_uid != os.getuid():
                    raise PermissionError(f"{path} belongs to another user; set TMPDIR elsewhere.")
                holders = file.read().split()
                yield holders
                file.seek(0)
                file.truncate()
                file.write("\n".join(holders))
                if not holders:
                    path.unlink()
                return

    def __getstate__(self) -> tuple[Any, ...]:
        return self._name, self._samples, self._start, self.entries, self._address

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._name, self._samples, self._start, self.entries, address = state
        self._attach(os.open(f"/proc/{address}", os.O_RDWR))
