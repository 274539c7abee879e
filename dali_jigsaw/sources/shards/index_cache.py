"""Keep a shard's index or labels in the user's cache folder, for as long as it is unchanged."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from ...storage.locks import locked
from ...storage.urls import is_url
from ...storage.writing import cache_folder, write_atomically

Arrays = dict[str, np.ndarray]


def cached_or_made(
    path: str, what: object, stamp: np.ndarray, make: Callable[[], Arrays]
) -> Arrays:
    """`what` tells apart the things that are kept about one file, and their versions."""
    entry = (
        _folder() / f"{_digest(path)}-{hashlib.sha256(ascii(what).encode()).hexdigest()[:8]}.npz"
    )
    if (arrays := _load(entry, stamp)) is not None:
        return arrays
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            entry.parent.mkdir(parents=True, exist_ok=True)
            if is_url(path):  # ranks that start together then share one download
                stack.enter_context(locked(entry.with_suffix(".lock"), 600))
        if (arrays := _load(entry, stamp)) is None:
            arrays = {**make(), "stamp": stamp}
            with contextlib.suppress(OSError), write_atomically(entry) as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
    return arrays


def forget(path: str) -> None:
    """For a file that has changed though its stamp has not, as on a server that gives no ETag."""
    with contextlib.suppress(OSError):
        for entry in _folder().glob(f"{_digest(path)}-*.npz"):
            entry.unlink()


def _folder() -> Path:
    return cache_folder() / "indexes"


def _digest(path: str) -> str:
    """Of a whole URL, since its query may name a revision."""
    name = path if is_url(path) else os.path.realpath(path)
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


def _load(entry: Path, stamp: np.ndarray) -> Arrays | None:
    with contextlib.suppress(Exception), np.load(entry) as arrays:
        if np.array_equal(arrays["stamp"], stamp):
            return dict(arrays)
    return None
