"""Parquet files, each of whose row groups is one shard to the window."""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..._system.local_files import is_folder
from ..._system.urls import is_url, parent, redact
from ...errors import InputError, describe
from .. import arrow
from ..columns import ColumnError
from ..files import file_key, whole_checksums
from ..labels import Labels
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from ..splits import warn_of_a_split_column
from . import parquet
from .index_cache import Arrays, cached_or_made
from .loaded import LoadedRows
from .source import ShardSource
from .table import ShardTable, for_each_file, merge_labels

_LABELS_VERSION = 2
_MOST_PATH_BYTES = 1024


def delta_table(folder: object) -> InputError:
    return InputError(
        f"{folder} is a Delta table, whose Parquet files also hold its deleted rows; export it as "
        "plain Parquet first."
    )


class ParquetSource(ShardSource):
    def __init__(
        self,
        paths: Sequence[str],
        options: SourceOptions,
        folders: Sequence[str] = (),
        damage: Mapping[str, str] | None = None,
    ) -> None:
        arrow.require_pyarrow(redact(paths[0]))
        super().__init__(paths, options, folders, damage)
        self._footers: dict[int, tuple[tuple[int, ...], Any]] = {}
        self._named_files: dict[int, PackedStrings | None] = {}  # by row group
        if not is_url(paths[0]):
            self._look_at_the_first_file()

    def _look_at_the_first_file(self) -> None:
        """So that an unclear column is an error at once."""
        path, options = self._paths[0], self.options
        for folder in Path(path).parents:
            if is_folder(folder / "_delta_log"):
                raise delta_table(folder)
        with contextlib.suppress(parquet.DamagedError), self._store.open(path, 0) as file:
            table = parquet.open_file(file)
            arrow.image_column(path, table.schema_arrow, options.image_key)
            if options.label_key:
                arrow.label_column(path, table.schema_arrow, options.label_key)

    def resume_fingerprint(self) -> dict[str, Any]:
        return super().resume_fingerprint() | self._named_images()

    def cache_key(self) -> str:
        roots = {os.path.realpath(self.options.root or parent(name)) for name in self._names}
        return repr((super().cache_key(), sorted(roots), self._named_images()))

    def sample_key(self, index: int) -> str | None:
        """A row that names a file is known by that file."""
        shard = int(self.shards.holding(index))
        if shard not in self._named_files:
            file, group = self._place_of(shard)
            with self._opened(file) as table:
                is_unclear = parquet.may_name_files(
                    table, self._names[file], self.options.image_key, group
                )
            self._named_files[shard] = self.load_shard(shard).paths() if is_unclear else None
        paths = self._named_files[shard]
        path = paths[index - self.bounds[shard]] if paths else ""
        return file_key(path) if path else super().sample_key(index)

    def _named_images(self) -> dict[str, list[int]]:
        """Where rows are so small that they may be paths, the table says nothing of the images."""
        rows, files = np.diff(self._table.bounds), np.flatnonzero(np.diff(self._table.bounds))
        if len(files) == 0 or self._table.sizes[files[0]] > _MOST_PATH_BYTES * rows[files[0]]:
            return {}
        return {"image_probes": whole_checksums(self, int(self.bounds[self.bounds > 0][0]))}

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        return np.cumsum(np.concatenate([[0], *self._table.groups]))

    def name(self, index: int) -> str:
        index, starts = range(len(self))[index], self._table.bounds
        file = int(np.searchsorted(starts, index, side="right")) - 1
        return f"{self._names[file]}:{index - starts[file]}"

    def load_shard(self, shard: int) -> LoadedRows:
        file, group = self._place_of(shard)
        name, options = self._names[file], self.options

        def read() -> list[Any]:
            with self._opened(file) as table:
                return parquet.read_images(
                    table, name, options.image_key, group, options.max_shard_bytes
                )

        chunks = self._as_counted(file, read)
        if sum(map(len, chunks)) != self.bounds[shard + 1] - self.bounds[shard]:
            raise InputError("its row group has another number of rows than the file's footer says")
        return LoadedRows(chunks, int(self.bounds[shard]), options.root, parent(name))

    def _place_of(self, shard: int) -> tuple[int, int]:
        """Its file, and its number among that file's row groups."""
        file = int(np.searchsorted(self._first_groups, shard, side="right")) - 1
        return file, shard - int(self._first_groups[file])

    @functools.cached_property
    def _first_groups(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self._table.groups)])

    @contextlib.contextmanager
    def _opened(self, file: int) -> Iterator[Any]:
        """A file's footer is parsed once, since it grows with the number of row groups."""
        stamp = tuple(self._table.stamps[file].tolist())
        known, footer = self._footers.get(file, (None, None))
        with self._store.open(self._paths[file], stamp[0]) as stored:
            table = parquet.open_file(stored, footer if known == stamp else None)
            self._footers[file] = stamp, table.metadata
            yield table
            if getattr(stored, "ignores_ranges", False) and table.metadata.num_row_groups > 1:
                warnings.warn(
                    f"The server of {parent(self._names[file])} ignores range requests, so a "
                    "Parquet file is downloaded whole for each of its row groups; use another "
                    "server, or a local copy.",
                    stacklevel=1,
                )

    def _check_keys(self, table: ShardTable) -> None:
        warn_of_a_split_column(self._names[0], table.keys)

    @functools.cached_property
    def _manifest(self) -> None:
        return None

    @functools.cached_property
    def labels(self) -> Labels:
        files = np.flatnonzero(np.diff(self._table.bounds)).tolist()
        if not files:
            return [], np.zeros(0, np.int32)
        parts = for_each_file(
            len(files), lambda at: self._labels_in(files[at]), self._threads, "Labels"
        )
        declared = parts[0]["declared"].tolist()
        for file, part in zip(files, parts, strict=True):
            if part["declared"].tolist() != declared:
                raise ColumnError(
                    f"{self._names[files[0]]} and {self._names[file]} name different classes, so "
                    "their labels cannot be mixed; give the files of one data set."
                )
        merged = merge_labels([(part["labels"], part["codes"]) for part in parts])
        return arrow.classes_of(self._names[files[0]], *merged, declared or None)

    def _labels_in(self, file: int) -> Arrays:
        name, key = self._names[file], self.options.label_key

        def read() -> Arrays:
            with self._opened(file) as table:
                return parquet.read_labels(table, name, key)

        what, stamp = ("labels", _LABELS_VERSION, key), self._table.stamps[file]
        try:
            return cached_or_made(
                self._paths[file], what, stamp, lambda: self._as_counted(file, read)
            )
        except parquet.DamagedError as error:
            raise InputError(f"Cannot read the labels of {name}: {describe(error)}.") from None

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_footers": {}}
