"""All the shards' indexes as one."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ..._system.progress import Progress
from ..._system.threads import ReadingPool
from ..packed_strings import PackedStrings
from .index import ShardIndex

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class ShardTable:
    """File f holds the samples from bounds[f] to bounds[f + 1]."""

    bounds: np.ndarray
    members: PackedStrings
    offsets: np.ndarray
    lengths: np.ndarray
    label_names: list[str]
    label_codes: np.ndarray
    keys: list[str]
    groups: list[np.ndarray]
    stamps: np.ndarray
    digests: list[str]
    checksums: np.ndarray
    sizes: list[int]
    windowed: bool
    damage: dict[str, str]


def merge_indexes(names: PackedStrings, indexes: list[ShardIndex]) -> ShardTable:
    counts = [len(index.offsets) or int(index.groups.sum()) for index in indexes]
    labels, codes = merge_labels([(index.label_names, index.label_codes) for index in indexes])
    return ShardTable(
        bounds=np.cumsum([0, *counts]),
        members=PackedStrings(np.concatenate([index.members for index in indexes])),
        offsets=np.concatenate([index.offsets for index in indexes]),
        lengths=np.concatenate([index.lengths for index in indexes]),
        label_names=labels.tolist(),
        label_codes=codes,
        keys=sorted({key for index in indexes for key in index.keys.tolist()}),
        groups=[index.groups for index in indexes],
        stamps=np.stack([index.stamp for index in indexes]),
        digests=[str(index.digest) for index in indexes],
        checksums=np.stack([index.checksums for index in indexes]),
        sizes=[int(index.size) for index in indexes],
        # A file with no samples, such as a checkpoint among the shards, decides nothing.
        windowed=any(i.is_read_whole and count for i, count in zip(indexes, counts, strict=True)),
        damage={names[at]: str(i.damage) for at, i in enumerate(indexes) if str(i.damage)},
    )


def merge_labels(parts: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """Each part is its different labels, and which of them each sample has. So is the result."""
    names, merged = np.unique(np.concatenate([labels for labels, _ in parts]), return_inverse=True)
    starts = np.cumsum([0] + [len(labels) for labels, _ in parts]).tolist()
    codes = np.concatenate(
        [codes + start for (_, codes), start in zip(parts, starts, strict=False)]
    )
    return names, merged.astype(np.int32)[codes]


def for_each_file(
    count: int, work: Callable[[int], _Value], threads: int, title: str
) -> list[_Value]:
    # Processes that start together begin at different files, and find each other's results.
    first = int.from_bytes(os.urandom(4), "little") % count
    order = [(first + step) % count for step in range(count)]
    pool = ReadingPool(threads, "index")
    try:
        with Progress(pool.map(work, order), title, count, leave=False, delay=2) as shown:
            results = dict(zip(order, shown, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    return [results[file] for file in range(count)]
