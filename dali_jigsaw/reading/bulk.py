"""Read a batch of files, and find the JPEGs among them that DALI may decode."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from concurrent.futures import Executor

import numpy as np

from ..errors import OperatorError
from ..native import toolchain
from ..native.build import CXX_FLAGS, LIBRARY, build
from ..sources import Extents
from ..sources.files import read_extent
from .decode import open_image, orientation

READ_THREADS = 32  # files in flight for a batch, once reads prove slow

# Each file's bytes (None if it was not read) and its (height, width), which are 0 for Pillow's.
Files = tuple[list[np.ndarray | None], np.ndarray]


@functools.cache
def native_library() -> ctypes.CDLL | None:
    """plugins/reader.cc, or None where it cannot be built."""
    try:
        cxx = toolchain.find_cxx()
        source = str(toolchain.plugin_folder() / "reader.cc")
        command = [*cxx.command, *CXX_FLAGS, "-shared", source, "-o", LIBRARY]
        library = ctypes.CDLL(str(build("file reader", [command], [cxx.banner])))
    except (OperatorError, OSError):
        return None
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    library.jigsaw_probe.argtypes = [pointer, number, pointer]
    library.jigsaw_read.argtypes = [
        ctypes.c_char_p,
        pointer,
        pointer,
        number,
        pointer,
        number,
        number,
        pointer,
    ]
    library.jigsaw_probe.restype = library.jigsaw_read.restype = None
    return library


class NativeReader:
    """One call a batch, outside the GIL, into memory that is used again."""

    def __init__(self, library: ctypes.CDLL, capacity: int) -> None:
        self._library, self._capacity = library, capacity
        self._spare: list[mmap.mmap] = []

    def probe(self, data: np.ndarray) -> tuple[int, int]:
        size = (ctypes.c_int64 * 2)()
        self._library.jigsaw_probe(data.ctypes.data, len(data), size)
        return size[0], size[1]

    def read(self, extents: Extents) -> Files:
        """Where the batch has more than `capacity` bytes, its largest files are left unread."""
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = mmap.mmap(-1, self._capacity, flags=mmap.MAP_PRIVATE)
        arena = np.frombuffer(memoryview(memory), np.uint8)
        weakref.finalize(arena, self._spare.append, memory)  # once its last slice is gone

        starts = extents.files.starts[extents.file_numbers]
        requests = np.stack([starts, extents.offsets, extents.lengths], axis=1).astype(np.int64)
        results = self._call(extents, requests, arena)
        if results[:, 1].sum() > self._capacity:
            # Which files found room depended on the threads' timing, and results must not.
            chosen = smallest_within(results[:, 1], self._capacity)
            results[:] = -1, 0, 0, 0
            results[chosen] = self._call(extents, requests[chosen], arena)
        places = results[:, :2].tolist()
        return [arena[at : at + size] if at >= 0 else None for at, size in places], results[:, 2:]

    def _call(self, extents: Extents, requests: np.ndarray, arena: np.ndarray) -> np.ndarray:
        results = np.empty((len(requests), 4), np.int64)
        self._library.jigsaw_read(
            os.fsencode(os.path.join(extents.files.root, "")),
            extents.files.packed.ctypes.data,
            requests.ctypes.data,
            len(requests),
            arena.ctypes.data,
            len(arena),
            READ_THREADS,
            results.ctypes.data,
        )
        return results


class PythonReader:
    """For machines with no compiler: a thread a file, and Pillow for the headers."""

    def __init__(self, pool: Executor, capacity: int) -> None:
        self._pool, self._capacity = pool, capacity

    def probe(self, data: np.ndarray) -> tuple[int, int]:
        content = data.tobytes()
        if content.startswith(b"\xff\xd8") and content.endswith(b"\xff\xd9"):
            with contextlib.suppress(Exception):
                image = open_image(content)
                if image.mode in ("L", "RGB") and orientation(image) == 1:
                    return image.height, image.width
        return 0, 0

    def read(self, extents: Extents) -> Files:
        paths = [extents.files[number] for number in extents.file_numbers]
        lengths = np.array(list(self._pool.map(_length, paths, extents.lengths.tolist())))
        chosen = smallest_within(lengths, self._capacity) & (lengths > 0)

        def read_one(row: int) -> np.ndarray | None:
            with contextlib.suppress(OSError, ValueError):
                if chosen[row]:
                    data = read_extent(paths[row], int(extents.offsets[row]), int(lengths[row]))
                    return np.frombuffer(data, np.uint8)
            return None

        files = list(self._pool.map(read_one, range(len(paths))))
        return files, np.array([(0, 0) if data is None else self.probe(data) for data in files])


def smallest_within(amounts: np.ndarray, budget: int) -> np.ndarray:
    """A mask of as many of the smallest amounts as fit in the budget."""
    order = np.argsort(amounts, kind="stable")
    mask = np.empty(len(amounts), bool)
    mask[order] = np.cumsum(amounts[order]) <= budget
    return mask


def _length(path: str, length: int) -> int:
    with contextlib.suppress(OSError):
        return length if length >= 0 else os.path.getsize(path)
    return 0
