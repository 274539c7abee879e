"""What Parquet adds to other shards: labels in a column, and rows that name files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError
from ...storage.local_files import is_folder
from ...storage.urls import is_url, redact
from .. import arrow
from ..columns import ColumnError, group_column
from ..files import real_paths, whole_checksums
from ..labels import ClassTable, joined_codes
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from ..split_columns import splits_in_columns
from ..splits import splits_by_folder, splits_to_take
from ..store import Identities, Role, StatFiles
from ..strays import under_their_folder
from . import parquet
from .file import ShardFile
from .index import ShardFormat, ShardIndex
from .index_cache import Arrays, cached_or_made
from .scanning import for_each_file
from .store import ShardStore

_LABELS_VERSION = 3
_MOST_PATH_BYTES = 1024


def delta_table(folder: object) -> InputError:
    return InputError(
        f"{folder} is a Delta table, whose Parquet files also hold its deleted rows; export it as "
        "plain Parquet first."
    )


class ParquetStore(ShardStore):
    def __init__(self, paths: Sequence[str], options: SourceOptions) -> None:
        arrow.require_pyarrow(redact(paths[0]))
        self._format = parquet.ParquetFormat()
        self._named_files: dict[int, PackedStrings | None] = {}  # by row group
        super().__init__(paths, options)

    @functools.cached_property
    def class_table(self) -> ClassTable:
        files = np.flatnonzero(np.diff(self._starts)).tolist()
        if not files:
            return ClassTable.unlabelled(0)
        parts = for_each_file(
            len(files), lambda at: self._labels_in(files[at]), self._threads, "Labels"
        )
        first, declared = self.names[files[0]], parts[0]["declared"].tolist()
        for file, part in zip(files, parts, strict=True):
            if part["declared"].tolist() != declared:
                raise ColumnError(
                    f"{first} and {self.names[file]} name different classes, so their labels "
                    "cannot be mixed; give the files of one data set."
                )
        labels, codes = joined_codes((part["labels"], part["codes"]) for part in parts)
        return arrow.class_table(labels, codes, declared, first, self._options.label_key)

    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint() | self._named_images()

    def column(self, role: Role) -> Sequence[Any] | None:
        if role == "split":
            return self._splits()
        values: list[Any] = []
        read = parquet.stored_groups if role == "group" else parquet.stored_paths
        for number, own in self._of_each_file(read):
            if role == "file" and all(own):
                own = real_paths(own)
            elif role == "file":
                shard = redact(self._real_paths[number])
                own = [path or (shard, row) for row, path in enumerate(own)]
            values += own
        return values

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        if not all(paths := self._all_paths()):
            return None
        return list(map(under_their_folder(paths).__getitem__, places.tolist()))

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        """A row that names a file is known by that file."""
        found, shards = super().identify(places, stat_files), self.shards_of(places)
        for shard in np.unique(shards).tolist():
            if (paths := self._files_named_in(shard)) is not None:
                rows = np.flatnonzero(shards == shard)
                numbers = places[rows] - self.bounds[shard]
                is_named = np.diff(paths.starts)[numbers] > 1
                found = found.replaced(rows[is_named], stat_files(paths, numbers[is_named]))
        return found

    def _splits(self) -> Sequence[str] | None:
        columns: dict[str, list[str]] = {}
        for number, own in self._of_each_file(lambda table, _: parquet.stored_split_columns(table)):
            for heading, cells in own.items():
                rows = slice(*self._starts[number : number + 2])
                columns.setdefault(heading, [""] * len(self))[rows] = cells
        return splits_in_columns(columns, self._options) or splits_by_folder(
            [PackedStrings.pack(self._all_paths())], self._options.split
        )

    def _all_paths(self) -> list[str]:
        return [path for _, own in self._of_each_file(parquet.stored_paths) for path in own]

    def _of_each_file(self, read: Callable[[Any, ShardFile], Any]) -> Iterator[tuple[int, Any]]:
        for number in np.flatnonzero(np.diff(self._starts)).tolist():
            file = self._file(number, self._stamps[number])
            with self._format.opened(file) as (table, _):
                yield number, read(table, file)

    def _files_named_in(self, shard: int) -> PackedStrings | None:
        if shard not in self._named_files:
            number, group = self._file_and_group(shard)
            file = self._file(number, self._stamps[number])
            with self._format.opened(file) as (table, _):
                rows: Any = parquet.may_name_files(table, file, group) and self.load_shard(shard)
            self._named_files[shard] = rows.paths() if rows else None
        return self._named_files[shard]

    def _named_images(self) -> dict[str, list[int]]:
        """Where rows are so small that they may be paths, the table says nothing of the images."""
        first = next((index for index in self._indexes if index.groups.any()), None)
        if first is None or first.size > _MOST_PATH_BYTES * first.groups.sum():
            return {}
        return {"image_probes": whole_checksums(self, int(self.bounds[self.bounds > 0][0]))}

    def _check_what_needs_no_counting(self) -> None:
        path, options = self._paths[0], self._options
        if is_url(path):
            return
        for folder in Path(path).parents:
            if is_folder(folder / "_delta_log"):
                raise delta_table(folder)
        opened = self._format.opened(file := self._file(0, np.zeros(3, np.int64)))
        with contextlib.suppress(parquet.DamagedError), opened as (table, _):
            arrow.image_column(path, table.schema_arrow, options.image_key)
            if options.label_key:
                arrow.label_column(path, table.schema_arrow, options.label_key)
            group_column(path, table.schema_arrow.names, options.group_key)
            if options.split is None:
                splits = splits_in_columns(parquet.stored_split_columns(table), options)
                paths = PackedStrings.pack([] if splits else parquet.stored_paths(table, file))
                splits_to_take(path, splits or splits_by_folder([paths], None) or (), None, [])

    def _labels_in(self, number: int) -> Arrays:
        def read(file: ShardFile) -> Arrays:
            with self._format.opened(file) as (table, _):
                return parquet.stored_labels(table, file)

        what = "labels", _LABELS_VERSION, self._options.label_key
        make = functools.partial(self._read_if_unchanged, number, read)
        try:
            return cached_or_made(self._paths[number], what, self._stamps[number], make)
        except parquet.DamagedError as error:
            raise InputError(f"Cannot read the labels of {self.names[number]}: {error}.") from None

    def _format_of(self, path: str) -> ShardFormat:
        return self._format

    def _check_indexes(self, indexes: list[ShardIndex]) -> None:
        """Each file may hold one split, so the values of all are taken together."""
        values: dict[str, list[str]] = {}
        for index in indexes if self._options.split is None else ():
            for heading, value in index.keys.reshape(-1, 2).tolist():
                values.setdefault(heading, []).append(value)
        for heading, cells in values.items():
            splits = splits_in_columns({heading: cells}, self._options)
            splits_to_take(self.names[0], splits or (), None, [])
            if self._options.rules_of_0_2:
                break

    @functools.cached_property
    def _packs(self) -> dict[str, dict[str, Any]]:
        return {}
