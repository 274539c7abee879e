"""Samples that are stored many to a file."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ..._system import stalls
from ..._system.machine import usable_cores
from ..._system.progress import Progress
from ..._system.threads import ReadingPool
from ...errors import FatalReadError
from ..base import Extents, Source, number_classes, spread
from ..files import checksum, read_extent, stamp_of
from ..names import Names
from ..sample import Sample
from . import inflate, tensors
from .classes import classes_from_names
from .index import ShardIndex, holds_tensors, index_shard
from .loaded import LoadedShard, LoadedTar, LoadedTensors
from .manifest import read_manifest

_MOST_INDEXING_THREADS = 8  # each holds a whole shard

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class _Table:
    """All the shards' indexes as one. Shard s holds samples bounds[s] to bounds[s + 1]."""

    bounds: np.ndarray
    members: Names
    offsets: np.ndarray
    lengths: np.ndarray
    label_names: list[str]
    label_codes: np.ndarray
    stamps: np.ndarray
    digests: list[str]
    sizes: list[int]
    windowed: bool
    damage: dict[str, str]


class ShardSource(Source):
    """Shards are counted at first use, since that takes threads and making a loader starts none."""

    def __init__(
        self,
        paths: Sequence[str],
        limit: int,
        folder: str | None = None,
        damage: Mapping[str, str] | None = None,
    ) -> None:
        self._paths = Names.pack(paths)
        self._limit = limit
        self._folder = folder
        self._latest: tuple[int, LoadedShard] | None = None
        homes = {Path(path).parent for path in paths}
        self._manifest = read_manifest(*homes) if len(homes) == 1 else None
        if self._manifest and not self._manifest["complete"]:
            raise ValueError(
                f"The pack in {homes.pop()} is unfinished, so samples would be missing; "
                "run the same `dali-jigsaw pack` command again to complete it."
            )
        self._missing = dict(damage or {})
        if self._manifest and folder:  # a pattern or a list may choose only some
            expected = {
                os.path.join(os.path.dirname(paths[0]), name) for name in self._manifest["shards"]
            }
            self._missing |= dict.fromkeys(
                sorted(expected - set(paths)), "it is missing from the pack"
            )

    def __len__(self) -> int:
        return int(self.bounds[-1])

    @property
    def bounds(self) -> np.ndarray:
        return self._table.bounds

    @property
    def windowed(self) -> bool:
        return self._table.windowed

    def shards_of(self, indices: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.bounds, indices, side="right") - 1

    def name(self, index: int) -> str:
        index = range(len(self))[index]
        return f"{self._paths[int(self.shards_of(index))]}:{self._table.members[index]}"

    def read(self, index: int) -> Sample:
        shard, table = int(self.shards_of(index)), self._table
        if not self.windowed:
            offset, length = int(table.offsets[index]), int(table.lengths[index])
            return self._as_counted(shard, lambda: read_extent(self._paths[shard], offset, length))
        latest = self._latest
        if latest is None or latest[0] != shard:
            latest = self._latest = shard, self.load_shard(shard)
        return latest[1].read(index)

    def extents(self, indices: np.ndarray) -> Extents | None:
        if self.windowed:
            return None
        offsets, lengths = self._table.offsets[indices], self._table.lengths[indices]
        shards = self.shards_of(indices)
        return Extents(self._paths, shards, offsets, lengths, self._table.stamps[shards])

    def load_shard(self, shard: int) -> LoadedShard:
        return self._as_counted(shard, lambda: self._load(shard))

    def _as_counted(self, shard: int, read: Callable[[], _Value]) -> _Value:
        """What `read` gives or raises, if the shard is still the one that was counted."""
        for _ in range(3):
            counted = tuple(self._table.stamps[shard])
            try:
                value = read()
            except ValueError:
                if self._has_stamp(shard, counted):
                    raise
            else:
                if self._has_stamp(shard, counted):
                    return value
        raise self._changed(shard)

    def _has_stamp(self, shard: int, stamp: tuple[int, ...]) -> bool:
        """If not, a file that was only touched, or copied over itself, gets its new stamp."""
        path = self._paths[shard]
        with stalls.watching(path):
            if stamp_of(path) == stamp:
                return True
        index = index_shard(path, self._limit)
        if str(index.digest) != self._table.digests[shard]:
            raise self._changed(shard)
        self._table.stamps[shard] = index.stamp
        return False

    def _changed(self, shard: int) -> FatalReadError:
        return FatalReadError(
            f"The shard {self._paths[shard]} has changed since the loader counted it, so its "
            "indices would give other images; put the old one back, or make a new loader."
        )

    def _load(self, shard: int) -> LoadedShard:
        path, table = self._paths[shard], self._table
        content, damage = inflate.load(path, self._limit, table.sizes[shard])
        if damage and path not in table.damage:
            raise ValueError(f"its shard cannot be read: {damage}")
        if holds_tensors(path):
            images: Any = tensors.unpack(content, self._limit)[0]
            if not isinstance(images, list | tuple):
                images = images.numpy()  # whose rows are several times quicker to take
            return LoadedTensors(images, table.offsets)
        return LoadedTar(content, table.offsets, table.lengths)

    def resume_fingerprint(self) -> dict[str, Any]:
        names = hashlib.sha256(self.bounds.astype("<i8").tobytes())
        names.update(self._table.members.packed.data)
        names.update(self._paths.digest().encode())
        checksums = [checksum(self._paths[shard]) for shard in spread(len(self._paths), 8)]
        return {"names": names.hexdigest()[:16], "probes": checksums}

    def cache_key(self) -> str:
        paths = [os.path.realpath(self._paths[shard]) for shard in range(len(self._paths))]
        return repr((paths, self._table.stamps.tolist(), len(self)))

    @property
    def classes(self) -> list[str]:
        return self._labels[0]

    @functools.cached_property
    def targets(self) -> list[int]:
        return self._labels[1].tolist()

    @property
    def folder(self) -> str | None:
        return self._folder

    @property
    def damage(self) -> dict[str, str]:
        return self._missing | self._table.damage

    @property
    def lost_shards(self) -> tuple[int, int]:
        empty = np.flatnonzero(np.diff(self.bounds) == 0).tolist()
        lost = sum(self._paths[shard] in self._table.damage for shard in empty)
        return lost + len(self._missing), len(self._paths) + len(self._missing)

    @functools.cached_property
    def _labels(self) -> tuple[list[str], np.ndarray]:
        """From .cls members, or else from names."""
        table = self._table
        if any(table.label_names) or self._manifest:
            classes, targets = number_classes(table.label_names)
            return self._manifest["classes"] if self._manifest else classes, targets[
                table.label_codes
            ]
        return classes_from_names(table.members, self._paths, table.bounds)

    @functools.cached_property
    def _table(self) -> _Table:
        indexes = self._index_all()
        label_starts = np.cumsum([0] + [len(index.label_names) for index in indexes])
        codes = [
            i.label_codes + int(start) for i, start in zip(indexes, label_starts, strict=False)
        ]
        return _Table(
            bounds=np.cumsum([0] + [len(index.offsets) for index in indexes]),
            members=Names(np.concatenate([index.members for index in indexes])),
            offsets=np.concatenate([index.offsets for index in indexes]),
            lengths=np.concatenate([index.lengths for index in indexes]),
            **_merge_labels(indexes, np.concatenate(codes)),
            stamps=np.stack([index.stamp for index in indexes]),
            digests=[str(index.digest) for index in indexes],
            sizes=[int(index.size) for index in indexes],
            windowed=any(index.compressed for index in indexes),
            damage={self._paths[s]: str(i.damage) for s, i in enumerate(indexes) if str(i.damage)},
        )

    def _index_all(self) -> list[ShardIndex]:
        count = len(self._paths)
        # Processes that start together begin at different shards, and find each other's indexes.
        first = int.from_bytes(os.urandom(4), "little") % count
        order = [(first + step) % count for step in range(count)]
        pool = ReadingPool(min(usable_cores(), _MOST_INDEXING_THREADS), "index")
        try:
            found = pool.map(lambda shard: index_shard(self._paths[shard], self._limit), order)
            with Progress(found, "Counting shards", count, leave=False, delay=2) as shown:
                indexes = dict(zip(order, shown, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        return [indexes[shard] for shard in range(count)]

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}


def _merge_labels(indexes: list[ShardIndex], codes: np.ndarray) -> dict[str, Any]:
    every = np.concatenate([index.label_names for index in indexes])
    names, merged = np.unique(every, return_inverse=True)
    return {"label_names": names.tolist(), "label_codes": merged.astype(np.int32)[codes]}
