"""Samples that are stored many to a file."""

from __future__ import annotations

import functools
import hashlib
import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from ..._system.machine import usable_cores
from ..._system.urls import has_extension, is_url, redact
from ...errors import FatalReadError, InputError, UnreadableError
from ...images.sample import Sample
from ..base import Extents, LoadedShard, ScanReport, Shards, Source, spread
from ..columns import ColumnError
from ..file_names import TENSOR_EXTENSIONS
from ..files import checksum, read_extent
from ..labels import Labels, number_classes
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from . import inflate, tensors
from .classes import classes_from_names
from .index import ShardIndex, index_shard, within_limit
from .index_cache import forget
from .loaded import LoadedTar, LoadedTensors
from .manifest import manifest_beside, missing_from_pack, recorded_index
from .store import Store
from .table import ShardTable, for_each_file, merge_indexes

MOST_THREADS = 8  # that count or download shards; each holds a whole one

_Value = TypeVar("_Value")


class ShardSource(Source):
    """Shards are counted at first use, since that takes threads and making a loader starts none."""

    def __init__(
        self,
        paths: Sequence[str],
        options: SourceOptions,
        folders: Sequence[str] = (),
        damage: Mapping[str, str] | None = None,
    ) -> None:
        self.options, self._store = options, Store(options)
        self._paths, self._names = PackedStrings.pack(paths), PackedStrings.pack(map(redact, paths))
        self._folders, self._unlisted = folders, dict(damage or {})
        self._is_remote = any(map(is_url, paths))
        self._latest: tuple[int, LoadedShard] | None = None
        if not self._is_remote:
            _ = self._manifest  # an unfinished pack is refused now

    def uncounted_copy(self) -> ShardSource:
        copy = type(self)(list(self._paths), self.options, self._folders, self._unlisted)
        copy.part_starts = self.part_starts
        return copy

    def __repr__(self) -> str:
        samples = f"{len(self):,} samples in " if "_table" in vars(self) else ""
        return f"<{samples}{len(self._paths):,} shard file(s), from {self._names[0]}>"

    def __len__(self) -> int:
        return int(self._table.bounds[-1])

    @property
    def bounds(self) -> np.ndarray:
        return self._table.bounds

    @property
    def shards(self) -> Shards:
        least_threads = MOST_THREADS if self._is_remote else 1
        return Shards(self.bounds, self.load_shard, self._table.windowed, least_threads)

    def name(self, index: int) -> str:
        index = range(len(self))[index]
        return f"{self._names[int(self.shards.holding(index))]}:{self._table.members[index]}"

    def domains(self, indices: np.ndarray) -> np.ndarray:
        """Its `part_starts` count files."""
        return super().domains(np.searchsorted(self._table.bounds, indices, side="right") - 1)

    def read(self, index: int) -> Sample:
        shard, table = int(self.shards.holding(index)), self._table
        if not self._table.windowed:
            offset, length = int(table.offsets[index]), int(table.lengths[index])
            return self._as_counted(shard, lambda: read_extent(self._paths[shard], offset, length))
        latest = self._latest
        if latest is None or latest[0] != shard:
            latest = self._latest = shard, self.load_shard(shard)
        return latest[1].read(index)

    def locate(self, indices: np.ndarray) -> Extents | Iterable[bytes | None]:
        if self._table.windowed:
            return ()
        offsets, lengths = self._table.offsets[indices], self._table.lengths[indices]
        shards = self.shards.holding(indices)
        return Extents(self._paths, shards, offsets, lengths, self._table.stamps[shards])

    def load_shard(self, shard: int) -> LoadedShard:
        if is_url(path := self._paths[shard]):
            return self._load(shard, self._download(shard))
        return self._as_counted(shard, lambda: self._load(shard, path))

    def resume_fingerprint(self) -> dict[str, Any]:
        names = hashlib.sha256(self.bounds.astype("<i8").tobytes())
        names.update(self._table.members.packed.data)
        names.update(self._names.digest().encode())
        checksums = [
            int(self._table.checksums[file, 0])
            if is_url(path := self._paths[file])
            else checksum(path)
            for file in spread(len(self._paths), 8)
        ]
        return {"names": names.hexdigest()[:16], "probes": checksums}

    def cache_key(self) -> str:
        names = [name if is_url(name) else os.path.realpath(name) for name in self._paths]
        table = self._table
        return repr((names, table.stamps.tolist(), table.digests, self.options.image_key))

    def sample_key(self, index: int) -> str | None:
        table = self._table
        file = int(np.searchsorted(table.bounds, index, side="right")) - 1
        path, stamp = self._paths[file], table.stamps[file].tolist()
        in_manifest = os.path.basename(self._names[file]) in (self._manifest or {}).get(
            "indexes", ()
        )
        if is_url(path) and not (stamp[1] or in_manifest):  # a kept index may then be stale
            return None
        place = path if is_url(path) else self._real_paths[file]
        row = int(index - table.bounds[file])
        return ascii((place, stamp, table.digests[file], self.options.image_key, row))

    def scan_report(self, count_shards: bool = True) -> ScanReport:
        folders = [folder for folder in self._folders if not is_url(folder)]
        if not count_shards:
            return ScanReport(folders, self._unlisted)
        table, missing = self._table, self._unlisted
        if self._manifest and self._folders:  # a pattern or a list may choose only some
            missing = missing | missing_from_pack(self._manifest, list(self._names))
        empty = np.flatnonzero(np.diff(table.bounds) == 0).tolist()
        lost = len(missing) + sum(self._names[file] in table.damage for file in empty)
        return ScanReport(
            folders, missing | table.damage, (), len(self._paths) + len(missing), lost
        )

    def _as_counted(self, file: int, read: Callable[[], _Value]) -> _Value:
        """What `read` gives or raises, if the file is still the one that was counted."""
        faults = (ValueError, UnreadableError) if is_url(self._paths[file]) else (ValueError,)
        for _ in range(3):
            counted = tuple(self._table.stamps[file])
            try:
                value = read()
            except faults:
                if self._has_stamp(file, counted):
                    raise
            else:
                if self._has_stamp(file, counted):
                    return value
        raise self._changed(file)

    def _has_stamp(self, file: int, stamp: tuple[int, ...]) -> bool:
        """If not, a file that was only touched, or copied over itself, gets its new stamp."""
        if self._store.stamp(path := self._paths[file]) == stamp:
            return True
        index = index_shard(path, self.options, self._store)
        if str(index.digest) != self._table.digests[file]:
            raise self._changed(file)
        self._table.stamps[file] = index.stamp
        return False

    def _changed(self, file: int) -> FatalReadError:
        of_a_pack = " Its pack.json has the old one's counts, so delete that too."
        return FatalReadError(
            f"The shard {self._names[file]} has changed since it was counted, so its indices would "
            "give other images; put the old one back, or make a new loader."
            + (of_a_pack if self._manifest else "")
        )

    def _download(self, file: int) -> np.ndarray:
        """Its checksum shows that it is whole and unchanged, which saves asking the server."""
        path, size = self._paths[file], int(self._table.stamps[file, 0])
        for _ in range(2):
            try:
                stored = self._store.download(path, size, self.options.max_shard_bytes)
            except UnreadableError:
                if self._store.stamp(path)[0] == size:
                    raise
                break
            if zlib.crc32(stored.data) == self._table.checksums[file, 1]:
                return stored
        forget(path)
        raise self._changed(file)

    def _load(self, file: int, stored: inflate.Stored) -> LoadedShard:
        name, table = self._names[file], self._table
        content, damage = inflate.load(stored, self.options.max_shard_bytes, table.sizes[file])
        if damage and name not in table.damage:
            raise InputError(f"its shard cannot be read: {damage}")
        if has_extension(name, TENSOR_EXTENSIONS):
            return LoadedTensors(tensors.unpack(content, self.options, name)[0], table.offsets)
        return LoadedTar(content, table.offsets, table.lengths)

    @functools.cached_property
    def _real_paths(self) -> list[str]:
        return list(map(os.path.realpath, self._paths))

    @functools.cached_property
    def _manifest(self) -> dict[str, Any] | None:
        return manifest_beside(list(self._paths), self._store.remote)

    @functools.cached_property
    def labels(self) -> Labels:
        """From label members, or else from names."""
        table = self._table
        if any(table.label_names) or self._manifest:
            classes, targets = number_classes(table.label_names, self._names[0])
            named = self._manifest["classes"] if self._manifest else None
            return named or classes, targets[table.label_codes]
        return classes_from_names(table.members, self._names, table.bounds)

    @functools.cached_property
    def _table(self) -> ShardTable:
        manifest, options = self._manifest, self.options

        def index(file: int) -> ShardIndex:
            path, has_keys = self._paths[file], options.image_key or options.label_key
            if is_url(path) and not has_keys and (known := recorded_index(manifest, redact(path))):
                return within_limit(known, options.max_shard_bytes)
            return index_shard(path, options, self._store)

        indexes = for_each_file(len(self._paths), index, self._threads, "Counting shards")
        table = merge_indexes(self._names, indexes)
        self._check_keys(table)
        return table

    def _check_keys(self, table: ShardTable) -> None:
        image_key, label_key = self.options.image_key, self.options.label_key
        ends = f"its members end in {', '.join(table.keys[:20])}"
        if table.keys and table.bounds[-1] == 0 and not (image_key or table.damage):
            raise ColumnError(
                f"No member of {self._names[0]} has an image's extension; {ends}. Name the images' "
                "with image_key (--image-key)."
            )
        for option, key, found in (
            ("image_key", image_key, table.bounds[-1]),
            ("label_key", label_key, any(table.label_names)),
        ):
            if key and table.keys and not found:
                raise ColumnError(
                    f"{option}={key!r} is the extension of no member of {self._names[0]}; {ends}."
                )

    @property
    def _threads(self) -> int:
        return MOST_THREADS if self._is_remote else min(usable_cores(), MOST_THREADS)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}
