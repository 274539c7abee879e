"""Read or look at a batch of files at once, and find those that DALI may decode."""

from __future__ import annotations

import contextlib
import ctypes
import enum
import errno
import functools
import mmap
import os
import warnings
import weakref
from collections.abc import Callable

import numpy as np

from ..concurrency import stalls
from ..concurrency.threads import ThreadPool
from ..errors import OperatorError, describe
from ..machine.resources import spare_descriptors
from ..operator import toolchain
from ..operator.build import CXX_FLAGS, LIBRARY, build_library
from ..sources.files import read_extent, stamp_of
from ..sources.packed_strings import PackedStrings
from ..sources.store import Extents, Identities
from . import cache_entry
from .samples import Samples

_MOST_THREADS = 32  # files in flight for a batch, once reads prove slow

ReadHeader = Callable[[bytes], tuple[int, ...] | None]  # as `Samples.put_headers` takes it


class Check(enum.IntEnum):
    """Which files' headers the native reader knows."""

    JPEG = 0
    PNG_TOO = 1
    CACHE_ENTRY = 2


@functools.cache
def native_library() -> ctypes.CDLL | None:
    """plugins/reader.cc, or None where it cannot be built."""
    try:
        cxx = toolchain.find_cxx()
        source = str(toolchain.plugin_folder() / "reader.cc")
        command = [*cxx.command, *CXX_FLAGS, "-shared", source, "-o", LIBRARY]
        library = ctypes.CDLL(str(build_library("file reader", command, [cxx.banner])))
    except (OperatorError, OSError) as error:
        cause = str(error) if isinstance(error, OperatorError) else describe(error)
        warnings.warn(
            f"The native file reader is not available: {cause}. Reading files in Python, which is "
            "slower and contends with the training step for the GIL.",
            stacklevel=2,
        )
        return None
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.jigsaw_check.argtypes = [pointer, pointer, number, number, pointer]
    library.jigsaw_read.argtypes = [pointer] * 3 + [number, pointer, *[number] * 3, pointer]
    library.jigsaw_stat.argtypes = [pointer] * 3 + [number] * 3 + [pointer] * 2
    library.jigsaw_write.argtypes = [pointer] * 3 + [number] * 2 + [pointer]
    return library


class NativeBulkReader:
    """One call a batch, outside the GIL, into memory that is used again."""

    def __init__(self, library: ctypes.CDLL, capacity: int, check: Check) -> None:
        self._library, self.capacity, self._check = library, capacity, check
        self._threads = thread_count()
        self._spare: list[mmap.mmap] = []

    def check_headers(self, samples: Samples, rows: np.ndarray) -> None:
        addresses, lengths = samples.addresses[rows], samples.file_bytes[rows]
        headers = np.zeros((len(rows), 5), np.int64)
        self._library.jigsaw_check(
            addresses.ctypes.data, lengths.ctypes.data, len(rows), self._check, headers.ctypes.data
        )
        samples.put_headers(rows, headers)

    def read(self, extents: Extents, samples: Samples, rows: np.ndarray) -> None:
        """Where the batch has more than `capacity` bytes, its largest files are left unread."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = mmap.mmap(-1, self.capacity, flags=mmap.MAP_PRIVATE)
            if self._check is Check.CACHE_ENTRY:  # entries are large, so page faults would count
                with contextlib.suppress(OSError):
                    memory.madvise(mmap.MADV_HUGEPAGE)
        arena = np.frombuffer(memoryview(memory), np.uint8)
        weakref.finalize(arena, self._spare.append, memory)  # once the batch is gone

        starts = extents.files.starts[extents.file_numbers]
        requests = np.full((len(starts), 6), -1, np.int64)
        requests[:, 0], requests[:, 1], requests[:, 2] = starts, extents.offsets, extents.lengths
        if extents.stamps is not None:
            requests[:, 3:] = extents.stamps
        results = self._call(extents.files, extents.file_numbers, requests, arena)
        if results[:, 1].sum() > self.capacity:
            # Which files found room depended on the threads' timing, and results must not.
            chosen = smallest_within(results[:, 1], self.capacity)
            results[:] = 0
            results[chosen] = self._call(
                extents.files, extents.file_numbers[chosen], requests[chosen], arena
            )
        samples.addresses[rows], samples.file_bytes[rows] = results[:, 0], results[:, 1]
        samples.put_headers(rows, results[:, 2:])
        samples.file_memory.append(arena)

    def stat(self, files: PackedStrings, numbers: np.ndarray) -> Identities:
        root, starts = os.fsencode(os.path.join(files.root, "")), files.starts[numbers]
        versions = np.zeros((len(numbers), 4), np.int64)
        for width in (256, 4096):  # of a real path; one that does not fit has a size of -1
            real_paths = np.zeros(len(numbers), f"S{width}")
            with stalls.watching(files.root):
                self._library.jigsaw_stat(
                    *(root, files.packed.ctypes.data, starts.ctypes.data, len(numbers)),
                    *(self._threads, width, real_paths.ctypes.data, versions.ctypes.data),
                )
            if (versions[:, 0] >= 0).all():
                break
        return Identities(real_paths, np.zeros(len(numbers), np.int64), versions)

    def write_entries(self, files: PackedStrings, images: np.ndarray) -> np.ndarray:
        """Each row of `images` is as `cache_entry.write` takes it. Returns each one's errno."""
        table, errors = np.column_stack([files.starts[:-1], images]), np.zeros(len(files), np.int64)
        self._library.jigsaw_write(
            *(os.fsencode(os.path.join(files.root, "")), files.packed.ctypes.data),
            *(table.ctypes.data, len(files), self._threads, errors.ctypes.data),
        )
        return errors

    def close(self) -> None:
        self._spare.clear()

    def _call(
        self, files: PackedStrings, numbers: np.ndarray, requests: np.ndarray, arena: np.ndarray
    ) -> np.ndarray:
        results = np.zeros((len(requests), 7), np.int64)
        with stalls.watching(lambda: [files[number] for number in numbers[results[:, 1] < 0]]):
            self._library.jigsaw_read(
                os.fsencode(os.path.join(files.root, "")),
                files.packed.ctypes.data,
                requests.ctypes.data,
                len(requests),
                arena.ctypes.data,
                len(arena),
                self._threads,
                self._check,
                results.ctypes.data,
            )
        return results


class PythonBulkReader:
    """For the torch backend and for machines with no compiler."""

    def __init__(self, capacity: int, read_header: ReadHeader | None) -> None:
        self.capacity, self._read_header = capacity, read_header
        self._pool = ThreadPool(thread_count(), "read")

    def check_headers(self, samples: Samples, rows: np.ndarray) -> None:
        for row in rows[samples.addresses[rows] != 0].tolist():
            if self._read_header and (header := self._read_header(samples.view(row).tobytes())):
                samples.put_headers(row, np.array(header))

    def read(self, extents: Extents, samples: Samples, rows: np.ndarray) -> None:
        paths = [extents.files[number] for number in extents.file_numbers]
        lengths = extents.lengths.clip(0)

        def measure(at: int) -> None:
            with contextlib.suppress(OSError), stalls.watching(paths[at]):
                lengths[at] = os.path.getsize(paths[at])

        def read_one(at: int) -> None:
            offset, length = int(extents.offsets[at]), int(extents.lengths[at])
            stamp = None if extents.stamps is None else extents.stamps[at]
            with contextlib.suppress(OSError, ValueError, MemoryError):
                if data := read_extent(paths[at], offset, length, stamp):
                    samples.put_file(rows[at], data)

        self._pool.for_each(measure, np.flatnonzero(extents.lengths < 0).tolist())
        chosen = smallest_within(lengths, self.capacity) & (lengths > 0)
        self._pool.for_each(read_one, np.flatnonzero(chosen).tolist())
        self.check_headers(samples, rows)

    def stat(self, files: PackedStrings, numbers: np.ndarray) -> Identities:
        real_paths, versions = [b""] * len(numbers), np.zeros((len(numbers), 4), np.int64)

        def stat_one(at: int) -> None:
            path = files[numbers[at]]
            with contextlib.suppress(OSError, ValueError), stalls.watching(path):
                versions[at] = *stamp_of(path), os.stat(path).st_ino % 2**63
                real_paths[at] = os.fsencode(os.path.realpath(path))

        self._pool.for_each(stat_one, range(len(numbers)))
        return Identities(np.array(real_paths, bytes), np.zeros(len(numbers), np.int64), versions)

    def write_entries(self, files: PackedStrings, images: np.ndarray) -> np.ndarray:
        errors = np.zeros(len(files), np.int64)

        def write_one(at: int) -> None:
            try:
                cache_entry.write(files[at], *images[at].tolist())
            except OSError as error:
                errors[at] = error.errno or errno.EIO

        self._pool.for_each(write_one, range(len(files)))
        return errors

    def close(self) -> None:
        self._pool.close()


BulkReader = NativeBulkReader | PythonBulkReader


def thread_count() -> int:
    """Three batches are read at once, and most descriptors are left for the rest of the program."""
    return max(1, min(_MOST_THREADS, spare_descriptors() // 12))


def smallest_within(amounts: np.ndarray, budget: int) -> np.ndarray:
    """A mask of as many of the smallest amounts as fit in the budget."""
    order = np.argsort(amounts, kind="stable")
    mask = np.empty(len(amounts), bool)
    mask[order] = np.cumsum(amounts[order]) <= budget
    return mask
