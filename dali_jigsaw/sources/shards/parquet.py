"""Parquet files, each of whose row groups is one shard."""

from __future__ import annotations

import contextlib
import warnings
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import InputError, describe
from ...images.sample import Sample
from ...storage.retries import is_shortage
from ...storage.urls import is_url, parent
from .. import arrow
from ..columns import ColumnError, group_column
from ..files import folders_of, middle_checksum
from ..items import image_in_cell, path_in_cell
from ..labels import key_text, label_codes
from ..packed_strings import PackedStrings
from ..split_columns import split_columns
from .file import ShardFile
from .index import ShardIndex, make_index
from .inflate import check_size

_ROWS_AT_ONCE = 256
_MOST_SPLITS = 20  # that an index keeps of a column, to show that a choice is needed


class DamagedError(InputError):
    pass


class ParquetFormat:
    """A file's footer is parsed once, since it grows with the number of row groups."""

    def __init__(self) -> None:
        self._footers: dict[tuple[Any, ...], Any] = {}

    def scan(self, file: ShardFile) -> ShardIndex:
        with self.opened(file) as (table, stored):
            name, footer = _image_column(table, file), table.metadata
            paths = [footer.schema.column(at).path for at in range(footer.num_columns)]
            columns = [at for at, path in enumerate(paths) if path in (name, f"{name}.bytes")]
            groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
            sizes = [sum(g.column(at).total_uncompressed_size for at in columns) for g in groups]
            splits = [
                (heading, value)
                for heading, cells in stored_split_columns(table).items()
                for value in sorted(set(cells))[:_MOST_SPLITS]
            ]
            middle, content = _checksums(stored, file)
        return make_index(
            file,
            checksum=(middle, content),
            groups=np.array([group.num_rows for group in groups], np.int64),
            keys=np.array(splits, str).reshape(-1, 2),
            checksums=[middle, 0],
            size=sum(sizes),
            memory=max(sizes, default=0),
        )

    def load(self, file: ShardFile, index: ShardIndex, group: int, first: int) -> LoadedRows:
        """The size is watched, since a file that repeats one image stores it once, and says nothing
        of what the copies take."""
        chunks, size = [], 0
        with self.opened(file) as (table, stored), _as_damage():
            columns = [_image_column(table, file)]
            for batch in table.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False):
                chunks.append(batch.column(0))
                check_size(size := size + batch.nbytes, file.options.max_shard_bytes)
        if getattr(stored, "ignores_ranges", False) and len(index.groups) > 1:
            warnings.warn(
                f"The server of {parent(file.name)} ignores range requests, so a Parquet file is "
                "downloaded whole for each of its row groups; use another server, or a local copy.",
                stacklevel=1,
            )
        if sum(map(len, chunks)) != index.groups[group]:
            raise InputError("its row group has another number of rows than the file's footer says")
        return LoadedRows(chunks, first, file.options.root, parent(file.name))

    @contextlib.contextmanager
    def opened(self, file: ShardFile) -> Iterator[tuple[Any, Any]]:
        """pyarrow's ParquetFile, and the file under it."""
        import pyarrow.parquet as pq

        key = file.path, *file.stamp.tolist()
        with file.open() as stored:
            with _as_damage():
                options = {"pre_buffer": False, "page_checksum_verification": True}
                table = pq.ParquetFile(stored, metadata=self._footers.get(key), **options)
            yield table, stored
            self._footers[key] = table.metadata

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetFormat, ()


class LoadedRows:
    """The image column of a row group, in Arrow's chunks. A row is a file or its path."""

    def __init__(self, chunks: list[Any], first: int, root: str | None, folder: str) -> None:
        import pyarrow as pa

        self._first, self._root, self._folder = first, root, folder
        self._column = pa.chunked_array(chunks)
        self._files, addresses, lengths = [], [], []
        for chunk in chunks:
            if pa.types.is_dictionary(chunk.type):
                chunk = chunk.dictionary_decode()
            if pa.types.is_struct(chunk.type):
                chunk = chunk.flatten()[chunk.type.get_field_index("bytes")]
            files = chunk if "binary" in str(chunk.type) else pa.nulls(len(chunk))
            self._files.append(files := files.cast(pa.large_binary()))  # it shares the bytes
            _, offsets, data = files.buffers()
            bounds = np.frombuffer(offsets, np.int64)[files.offset :][: len(files) + 1]
            addresses.append(bounds[:-1] + (data.address if data else 0))
            lengths.append(np.diff(bounds))
        self._addresses, self._lengths = np.concatenate(addresses), np.concatenate(lengths)

    def read(self, place: int) -> Sample:
        return image_in_cell(self._column[place - self._first].as_py(), self._root, self._folder)

    def locate(self, places: np.ndarray) -> tuple[Any, Any]:
        lengths = self._lengths[places - self._first]
        return np.where(lengths > 0, self._addresses[places - self._first], 0), lengths

    def paths(self) -> PackedStrings:
        """The file that each row names, or "" where it holds its image itself."""
        cells = (cell.as_py() for cell in self._column)
        return PackedStrings.pack(path_in_cell(cell, self._root, self._folder) for cell in cells)


def may_name_files(table: Any, file: ShardFile, group: int) -> bool:
    """False where the footer shows that each row of the group holds its image itself."""
    name, row_group = _image_column(table, file), table.metadata.row_group(group)
    columns = {c.path_in_schema: c for c in map(row_group.column, range(row_group.num_columns))}
    if f"{name}.path" not in columns:
        return name not in arrow.file_columns(table.schema_arrow)
    files = columns.get(f"{name}.bytes")
    statistics = files and files.statistics
    return not statistics or statistics.null_count != 0 or statistics.min == b""


def stored_labels(table: Any, file: ShardFile) -> dict[str, np.ndarray]:
    """No byte of an image is read."""
    name = arrow.label_column(file.name, table.schema_arrow, file.options.label_key)
    labels, codes = label_codes(_cells(table, name) if name else [""] * table.metadata.num_rows)
    declared = arrow.class_names(table.schema_arrow).get(name or "", [])
    return {"labels": np.array(labels, str), "codes": codes, "declared": np.array(declared, str)}


def stored_split_columns(table: Any) -> dict[str, list[str]]:
    names = arrow.class_names(table.schema_arrow)
    return {
        heading: [
            names[heading][cell] if heading in names and cell is not None else key_text(cell)
            for cell in _cells(table, heading)
        ]
        for heading in split_columns(table.schema_arrow.names)
    }


def stored_paths(table: Any, file: ShardFile) -> list[str]:
    """Each row's file, or "" where it holds its image itself."""
    if not any(may_name_files(table, file, group) for group in range(table.num_row_groups)):
        return [""] * table.metadata.num_rows
    cells = _cells(table, _image_column(table, file))
    return [path_in_cell(cell, file.options.root, parent(file.name)) for cell in cells]


def stored_groups(table: Any, file: ShardFile) -> list[str]:
    key = file.options.group_key
    if name := group_column(file.name, table.schema_arrow.names, key):
        return list(map(key_text, _cells(table, name)))
    if not all(paths := stored_paths(table, file)):
        raise ColumnError(f"{file.name} names no folders; give group_key one of its columns.")
    return folders_of(paths, key)


def _image_column(table: Any, file: ShardFile) -> str:
    return arrow.image_column(file.name, table.schema_arrow, file.options.image_key)


def _cells(table: Any, column: str) -> list[Any]:
    with _as_damage():
        return table.read([column], use_threads=False).column(0).to_pylist()


def _checksums(stored: Any, file: ShardFile) -> tuple[int, int]:
    """Two rows may be swapped with no trace in the footer. So a local file is known by all its
    content, and one at a URL, which is not worth a download, by its stamp."""

    def read(offset: int, length: int) -> bytes:
        stored.seek(offset)
        return stored.read(length)

    middle, content = middle_checksum(size := stored.seek(0, 2), read), 0
    if is_url(file.path):
        return middle, int(file.stamp[1])
    for offset in range(0, size, 2**24):
        content = zlib.crc32(read(offset, 2**24), content)
    return middle, content


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    """pyarrow's own errors are about the content. Those of the storage pass through it."""
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError) as error:
        is_pyarrows = isinstance(error, pa.ArrowException) or (
            type(error) is OSError and not error.errno
        )
        if is_shortage(error) or not is_pyarrows:
            raise
        raise DamagedError(f"it is damaged, or no Parquet file ({describe(error)[:120]})") from None
