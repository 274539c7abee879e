"""How a worker's result or exception reaches its parent.

It is written to shared memory, and the DataLoader's queue carries only a handle. That is shorter
than a pipe's atomic write, so a worker that is killed cannot leave half a message.
"""

from __future__ import annotations

import io
import mmap
import multiprocessing.reduction
import os
import pickle
import traceback
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from ..errors import OriginalTraceback, WorkerError, describe
from . import memory_files


class SharedBytes:
    """Contiguous uint8 arrays, end to end. The parent reads them where the worker wrote them."""

    def __init__(self, pieces: Sequence[np.ndarray]) -> None:
        self.pieces = pieces

    def joined(self) -> np.ndarray:
        if len(self.pieces) != 1:
            self.pieces = [np.concatenate([np.empty(0, np.uint8), *self.pieces], axis=None)]
        return self.pieces[0].ravel()


class Parcel(NamedTuple):
    """`memory` has the SharedBytes, and from `start` on the pickle of everything else."""

    memory: Any
    start: int

    @classmethod
    def of(cls, work: Callable[[], Any]) -> Parcel:
        try:
            return _packed((work(), None))
        except Exception as error:
            return _packed((_portable(error), traceback.format_exc()))

    def open(self) -> Callable[[], Any]:
        """Take the memory over from the worker. Returns a function that gives the work's result,
        or raises its exception."""
        if isinstance(self.memory, torch.Tensor):
            memory = self.memory.numpy()
        else:
            file = self.memory.detach()
            try:
                memory = np.frombuffer(mmap.mmap(file, 0), np.uint8)
            finally:
                os.close(file)
        return lambda: _unpacked(memory, self.start)


def _packed(outcome: tuple[Any, str | None]) -> Parcel:
    if not memory_files.SUPPORTED:  # macOS and Windows, where torch's shared memory has no quota
        start = _write(buffer := io.BytesIO(), outcome)
        return Parcel(
            torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8).share_memory_(), start
        )
    with open(memory_files.create("dali_jigsaw-batch"), "wb", buffering=2**18) as file:
        start = _write(file, outcome)
        file.flush()
        return Parcel(multiprocessing.reduction.DupFd(file.fileno()), start)


def _write(file: IO[bytes], outcome: Any) -> int:
    _Pickler(rest := io.BytesIO(), file).dump(outcome)
    start = file.tell()
    file.write(rest.getvalue())
    return start


def _unpacked(memory: np.ndarray, start: int) -> Any:
    result, trace = _Unpickler(memory, start).load()
    if trace is not None:
        raise result from OriginalTraceback(trace)
    return result


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes], shared: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._shared = shared

    def persistent_id(self, value: Any) -> tuple[int, int] | None:
        if not isinstance(value, SharedBytes):
            return None
        start = self._shared.tell()
        self._shared.writelines(piece.data for piece in value.pieces)
        return start, self._shared.tell()


class _Unpickler(pickle.Unpickler):
    def __init__(self, memory: np.ndarray, start: int) -> None:
        super().__init__(io.BytesIO(memory[start:].tobytes()))
        self._memory = memory

    def persistent_load(self, extent: tuple[int, int]) -> SharedBytes:
        return SharedBytes([self._memory[slice(*extent)]])


def _portable(error: Exception) -> Exception:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:  # as for a local class, or one whose constructor has other arguments
        return WorkerError(f"A worker raised {describe(error)}.")
