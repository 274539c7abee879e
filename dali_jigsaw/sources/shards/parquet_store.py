"""What Parquet adds to other shards: labels in a column, and rows that name files."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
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
from ..splits import must_choose
from ..store import Identities, Role, StatFiles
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
        values: list[Any] = []
        for number in np.flatnonzero(np.diff(self._starts)).tolist():
            file = self._file(number, self._stamps[number])
            with self._format.opened(file) as (table, _):
                own = parquet.stored_column(table, file, role)
            if role == "file" and all(own):
                own = real_paths(own)
            elif role == "file":
                shard = redact(self._real_paths[number])
                own = [path or (shard, row) for row, path in enumerate(own)]
            values += own
        return values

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
                must_choose(path, parquet.stored_column(table, file, "split"), None, [])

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

    def _check_keys(self, indexes: list[ShardIndex], keys: list[str]) -> None:
        if self._options.split is None:
            must_choose(self.names[0], keys, None, [])

    @functools.cached_property
    def _packs(self) -> dict[str, dict[str, Any]]:
        return {}
