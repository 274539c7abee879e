"""Let torch.load(weights_only=True) rebuild NumPy arrays of numbers, and still nothing else."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ...concurrency.per_process import PerProcess


def _allowed() -> list[Any]:
    """An array of objects is not among them. NumPy 1 and 2 give their functions different names."""
    functions = np.zeros(1).__reduce__()[0], np.uint8(0).__reduce__()[0]
    modules = "numpy.core.multiarray", "numpy._core.multiarray"
    named = [(f, f"{module}.{f.__name__}") for f in functions for module in modules]  # type: ignore[union-attr]
    return [np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"}, *named]


class _Users:
    """torch's list is a global, so it is put back once the last thread is done with it."""

    def __init__(self) -> None:
        self.lock, self.count, self.undo = threading.Lock(), 0, contextlib.ExitStack()


_users = PerProcess(_Users)


@contextlib.contextmanager
def numpy_allowed() -> Iterator[None]:
    users = _users.get()
    with users.lock:
        if users.count == 0:
            there = torch.serialization.get_safe_globals()
            added = [entry for entry in _allowed() if entry not in there]
            users.undo.enter_context(torch.serialization.safe_globals(added))
        users.count += 1
    try:
        yield
    finally:
        with users.lock:
            users.count -= 1
            if users.count == 0:
                users.undo.close()
