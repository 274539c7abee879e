"""Samples that are stored many to a file."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from ...errors import FatalReadError, UnreadableError
from ...images.sample import Sample
from ...machine.resources import usable_cores
from ...storage.remote import Remote
from ...storage.urls import has_extension, is_url, parent, redact
from ..columns import ColumnError, require_group_by_folder
from ..file_names import TENSOR_EXTENSIONS
from ..files import as_groups, checksum, read_extent
from ..fingerprints import spread
from ..labels import ClassTable, renumbered
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from ..splits import is_named_for, splits_by_folder, splits_to_take
from ..store import Extents, Identities, Role, ScanReport, StatFiles
from ..strays import refuse_strays, some_neighbours
from .classes import tar_classes
from .file import ShardFile, current_stamp
from .index import LoadedShard, ShardFormat, ShardIndex
from .index_cache import forget
from .manifest import manifest_beside, missing_from_pack, recorded_index
from .members import members_at, require_keys
from .scanning import for_each_file, index_of
from .tar import TarFormat
from .tensors import TensorFormat

MOST_THREADS = 8  # that count or download shards; each holds a whole one

_Value = TypeVar("_Value")


class ShardStore:
    """Files are counted at first use, since that takes threads and making a loader starts none."""

    def __init__(self, paths: Sequence[str], options: SourceOptions) -> None:
        self._options, self._remote = options, Remote(options.storage_options)
        self._paths, self.names = PackedStrings.pack(paths), PackedStrings.pack(map(redact, paths))
        self.is_remote = any(map(is_url, paths))
        self._latest: tuple[int, LoadedShard] | None = None
        self._check_what_needs_no_counting()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def name(self, place: int) -> str:
        file, row = self._file_and_row(place)
        members = self._indexes[file].names
        return f"{self.names[file]}:{members[row] if len(members) else row}"

    def read(self, place: int) -> Sample:
        if not self.is_read_whole:
            file, _ = self._file_and_row(place)
            offset, length = self._extents[:, place].tolist()
            return self._read_if_unchanged(file, lambda f: read_extent(f.path, offset, length))
        shard, latest = int(self.shards_of(place)), self._latest
        if latest is None or latest[0] != shard:
            latest = self._latest = shard, self.load_shard(shard)
        return latest[1].read(place)

    def locate(self, places: np.ndarray) -> Extents | Iterable[bytes | None]:
        if self.is_read_whole:
            return ()
        files, (offsets, lengths) = self.shards_of(places), self._extents[:, places]
        return Extents(self._paths, files, offsets, lengths, self._stamps[files])

    @functools.cached_property
    def class_table(self) -> ClassTable:
        """Each pack numbers its classes in its own way, so they are joined by name."""
        tables = []
        for pack, run in itertools.groupby(range(len(self.names)), self._pack_of):
            files = [(self.names[file], self._indexes[file]) for file in run]
            tables.append(tar_classes(files, pack, self._options))
        return renumbered(tables, "by name")

    def fingerprint(self) -> dict[str, Any]:
        names = hashlib.sha256(self.bounds.astype("<i8").tobytes())
        for index in self._indexes:
            names.update(index.members.data)
        names.update(self.names.digest().encode())
        checksums = [
            int(self._indexes[file].checksums[0])
            if is_url(path := self._paths[file])
            else checksum(path)
            for file in spread(len(self._paths), 8)
        ]
        return {"names": names.hexdigest()[:16], "probes": checksums}

    def column(self, role: Role) -> Sequence[Any] | None:
        """A tar's members are grouped by their folders, and those with none by their tar. In a
        pack, the samples of one group count as copies of one file."""
        if role == "split":
            wanted = self._options.split
            wanted = None if all(is_named_for(name, wanted) for name in self.names) else wanted
            return splits_by_folder([index.names for index in self._indexes], wanted)
        values: list[Any] = []
        groups_in = {folder: pack.get("groups", "").split() for folder, pack in self._packs.items()}
        for name, path, index in zip(self.names, self._real_paths, self._indexes, strict=True):
            if role == "group" and parent(name) not in groups_in:
                folders = [member.rpartition("/")[0] for member in index.names.full()]
                values += [key or path for key in as_groups(folders, self._options.group_key)]
            elif groups := groups_in.get(parent(name)):
                numbers = (int(member.partition(".")[0]) for member in index.names.full())
                values += [(redact(parent(path)), groups[number]) for number in numbers]
            elif role == "group":
                raise ColumnError(f"The pack of {name} has no groups; pack it with --group-key.")
            else:
                values += zip(itertools.repeat(redact(path)), index.offsets.tolist())
        return values

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        return members_at(self._indexes, places)

    @property
    def origins_of_packs(self) -> list[dict[str, Any]]:
        """The fingerprint of the data that each of its packs was made from."""
        return [pack["source"] for pack in self._packs.values()]

    def packed_from(self, place: int) -> tuple[dict[str, Any], int] | None:
        """That of this sample's pack, and the sample's index in that data."""
        file, row = self._file_and_row(place)
        if not (pack := self._pack_of(file)):
            return None
        number = self._indexes[file].names[row].partition(".")[0]
        return (pack["source"], int(number)) if number.isdecimal() else None

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        files, own = self._starts.searchsorted(places, "right") - 1, self._identities
        return Identities(own.paths[files], places - self._starts[files], own.versions[files])

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """Shard s has the places from bounds[s] to bounds[s + 1]."""
        return np.cumsum(np.concatenate([[0], *(index.groups for index in self._indexes)]))

    @functools.cached_property
    def is_read_whole(self) -> bool:
        """A file with no samples, such as a checkpoint among the shards, decides nothing."""
        return any(index.is_read_whole and index.groups.any() for index in self._indexes)

    def shards_of(self, places: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.bounds, places, side="right") - 1

    def load_shard(self, shard: int) -> LoadedShard:
        file, group = self._file_and_group(shard)
        index, kind = self._indexes[file], self._format_of(self._paths[file])

        def load(stored: ShardFile) -> LoadedShard:
            return kind.load(stored, index, group, int(self.bounds[shard]))

        if index.checksums[1]:  # which shows a download to be unchanged, without asking the server
            return load(self._downloaded(file))
        return self._read_if_unchanged(file, load)

    def counted_with(self, options: SourceOptions) -> ShardStore:
        """Of the options that can change later, these two decide which shards are readable."""
        old, new = ((o.max_shard_bytes, bool(o.value_range)) for o in (self._options, options))
        return self if old == new else type(self)(list(self._paths), options)

    def with_damage(self, listing: ScanReport) -> ScanReport:
        """The listing's report, with what counting finds."""
        missing = dict(listing.damage)
        if listing.folders:  # a pattern or a list may choose only some of a pack
            for folder, pack in self._packs.items():
                missing |= missing_from_pack(pack, folder, {*self.names, *listing.excluded})
        damaged = {self.names[at]: index for at, index in enumerate(self._indexes) if index.damage}
        damage = missing | {name: index.failure for name, index in damaged.items()}
        lost = len(missing) + sum(not index.groups.any() for index in damaged.values())
        shards = len(self.names) + len(missing)
        return dataclasses.replace(listing, damage=damage, shards=shards, lost_shards=lost)

    def _check_what_needs_no_counting(self) -> None:
        require_group_by_folder(self._options.group_key, "Tars and tensor shards")
        if not self.is_remote:
            _ = self._packs  # of which an unfinished one is refused

    def _format_of(self, path: str) -> ShardFormat:
        return TensorFormat() if has_extension(path, TENSOR_EXTENSIONS) else TarFormat()

    def _file(self, file: int, stamp: np.ndarray) -> ShardFile:
        return ShardFile(self._paths[file], stamp.copy(), self._options, self._remote)

    def _file_and_row(self, place: int) -> tuple[int, int]:
        file = int(np.searchsorted(self._starts, place, side="right")) - 1
        return file, int(place - self._starts[file])

    def _file_and_group(self, shard: int) -> tuple[int, int]:
        file = int(np.searchsorted(self._first_shards, shard, side="right")) - 1
        return file, shard - int(self._first_shards[file])

    def _read_if_unchanged(self, file: int, read: Callable[[ShardFile], _Value]) -> _Value:
        """What `read` gives or raises, if the file is still the one that was counted."""
        faults = (ValueError, UnreadableError) if is_url(self._paths[file]) else (ValueError,)
        for _ in range(3):
            counted = self._file(file, self._stamps[file])
            try:
                value = read(counted)
            except faults:
                if self._still_has(file, counted.stamp):
                    raise
            else:
                if self._still_has(file, counted.stamp):
                    return value
        raise self._changed(file)

    def _still_has(self, file: int, stamp: np.ndarray) -> bool:
        """If not, a file that was only touched, or copied over itself, gets its new stamp."""
        if current_stamp(path := self._paths[file], self._remote) == tuple(stamp):
            return True
        index = index_of(self._file(file, stamp), self._format_of(path))
        if index.digest != self._indexes[file].digest:
            raise self._changed(file)
        self._stamps[file] = index.stamp
        return False

    def _downloaded(self, file: int) -> ShardFile:
        for _ in range(2):
            stored = self._file(file, self._stamps[file])
            try:
                if stored.checksums()[1] == self._indexes[file].checksums[1]:
                    return stored
            except UnreadableError:
                if current_stamp(stored.path, self._remote)[0] == stored.stamp[0]:
                    raise
                break
        forget(self._paths[file])
        raise self._changed(file)

    def _changed(self, file: int) -> FatalReadError:
        of_a_pack = " Its pack.json has the old one's counts, so delete that too."
        return FatalReadError(
            f"The shard {self.names[file]} has changed since it was counted, so its indices would "
            "give other images; put the old one back, or make a new loader."
            + (of_a_pack if self._pack_of(file) else "")
        )

    @functools.cached_property
    def _indexes(self) -> list[ShardIndex]:
        packs, has_keys = self._packs, self._options.image_key or self._options.label_key

        def index(file: int) -> ShardIndex:
            path, name, recorded = self._paths[file], self.names[file], None
            if is_url(path) and not has_keys:
                recorded = recorded_index(packs.get(parent(name)), name)
            return index_of(
                self._file(file, np.zeros(3, np.int64)), self._format_of(path), recorded
            )

        indexes = for_each_file(len(self._paths), index, self._threads, "Counting shards")
        self._check_indexes(indexes)
        return indexes

    def _check_indexes(self, indexes: list[ShardIndex]) -> None:
        """Where rows are chosen from it, whoever chooses them looks for strays."""
        options = self._options
        if options.split is None:
            splits = splits_by_folder([index.names for index in indexes], None)
            splits_to_take(self.names[0], splits or (), None, [])
        is_all_wanted = all(is_named_for(name, options.split) for name in self.names)
        if (options.split is None or is_all_wanted) and not options.exclude:
            some = some_neighbours(sum(int(index.groups.sum()) for index in indexes))
            refuse_strays(self.names[0], members_at(indexes, some) or [], options)
        require_keys(self.names[0], indexes, options)

    @functools.cached_property
    def _packs(self) -> dict[str, dict[str, Any]]:
        """The pack.json of each folder that has one."""
        examples = {parent(name): path for name, path in zip(self.names, self._paths, strict=True)}
        found = {folder: manifest_beside(path, self._remote) for folder, path in examples.items()}
        return {folder: pack for folder, pack in found.items() if pack}

    def _pack_of(self, file: int) -> dict[str, Any] | None:
        return self._packs.get(parent(self.names[file]))

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        """Each file's first place, and then the number of samples."""
        return self.bounds[self._first_shards]

    @functools.cached_property
    def _first_shards(self) -> np.ndarray:
        return np.cumsum([0, *(len(index.groups) for index in self._indexes)])

    @functools.cached_property
    def _stamps(self) -> np.ndarray:
        return np.stack([index.stamp for index in self._indexes])

    @functools.cached_property
    def _identities(self) -> Identities:
        """Of the files. A URL with no ETag or date has none, unless a pack has its index."""

        def key(file: int) -> tuple[str, object] | None:
            path, stamp, inode = self._real_paths[file], self._stamps[file].tolist(), 0
            recorded = (self._pack_of(file) or {}).get("indexes", ())
            if is_url(path) and not stamp[1] and os.path.basename(self.names[file]) not in recorded:
                return None
            with contextlib.suppress(OSError):
                inode = 0 if is_url(path) else os.stat(path).st_ino
            return f"{path} {self._options.image_key}", (
                stamp,
                inode,
                str(self._indexes[file].digest),
            )

        return Identities.of(list(map(key, range(len(self._paths)))))

    @functools.cached_property
    def _extents(self) -> np.ndarray:
        """Each sample's offset and length, in tars that are read in place."""
        return np.concatenate([[index.offsets, index.lengths] for index in self._indexes], axis=1)

    @functools.cached_property
    def _real_paths(self) -> list[str]:
        return [path if is_url(path) else os.path.realpath(path) for path in self._paths]

    @property
    def _threads(self) -> int:
        return MOST_THREADS if self.is_remote else min(usable_cores(), MOST_THREADS)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_latest": None}
