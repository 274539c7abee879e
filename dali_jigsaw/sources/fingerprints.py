"""Loader states and packs store a fingerprint of their data, and refuse data that has another.

`names` is a digest that must match. Each key that ends in `probes` has the checksums of a few
samples, of which most must match, so that mending one file does not make another data set.
Datasets, subsets and mixtures also have `members`, a digest of which samples they hold.
"""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np


def same_data(theirs: Any, ours: Mapping[str, Any]) -> bool:
    if not isinstance(theirs, Mapping):
        return False
    for key, value in ours.items():
        if key.endswith("probes"):
            checksums = list(zip(theirs.get(key, ()), value, strict=False))
            if 2 * sum(a != b for a, b in checksums) > len(checksums):
                return False
        elif theirs.get(key) != value:
            return False
    return True


def from_version_1(stored: Mapping[str, Any], ours: Mapping[str, Any]) -> Mapping[str, Any]:
    """Version 1 has today's fingerprints for files and shards. Of any other source, only the
    number of samples can be compared."""
    if is_of_one_store(stored) and "members" not in ours:
        return stored
    return {**ours, "samples": stored.get("samples")}


def is_of_one_store(version_1: Mapping[str, Any]) -> bool:
    """Whether a version 1 fingerprint is of files or shards, or of a subset of them."""
    return "probes" in version_1 and version_1.get("names") != "dataset"


def digest_of(*values: Any) -> str:
    """Of arrays of whole numbers, and of anything that has a stable `ascii`."""
    digest = hashlib.sha256()
    for value in values:
        is_array = isinstance(value, np.ndarray)
        digest.update(value.astype("<i8").tobytes() if is_array else ascii(value).encode())
    return digest.hexdigest()[:16]


def spread(size: int, count: int) -> list[int]:
    """Up to `count` indices, evenly spread."""
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64).tolist()
