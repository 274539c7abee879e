"""Read a Parquet file's footer, one of its row groups, or its labels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._system.retries import is_shortage
from ...errors import InputError, describe
from .. import arrow
from ..columns import split_column
from .inflate import check_size

_ROWS_AT_ONCE = 256


class DamagedError(InputError):
    pass


def open_file(file: Any, footer: Any = None) -> Any:
    import pyarrow.parquet as pq

    with _as_damage():
        return pq.ParquetFile(
            file, metadata=footer, pre_buffer=False, page_checksum_verification=True
        )


def survey(file: Any, place: str, key: str | None) -> tuple[list[int], list[int], list[str]]:
    """Each row group's rows and bytes of images, and the values in any column of splits."""
    table = open_file(file)
    name, footer = arrow.image_column(place, table.schema_arrow, key), table.metadata
    paths = [footer.schema.column(at).path for at in range(footer.num_columns)]
    columns = [at for at, path in enumerate(paths) if path in (name, f"{name}.bytes")]
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    sizes = [sum(group.column(at).total_uncompressed_size for at in columns) for group in groups]
    splits = []
    if split := split_column(table.schema_arrow.names):
        with _as_damage():
            splits = table.read([split], use_threads=False).column(0).to_pylist()
    return [group.num_rows for group in groups], sizes, sorted(set(map(str, splits)))[:20]


def read_images(table: Any, place: str, key: str | None, group: int, limit: int) -> list[Any]:
    """The group's image column, in chunks. Its size is watched, since a file that repeats one image
    stores it once, and says nothing of what the copies take."""
    name, chunks, size = arrow.image_column(place, table.schema_arrow, key), list[Any](), 0
    batches = table.iter_batches(_ROWS_AT_ONCE, [group], [name], use_threads=False)
    while True:
        with _as_damage():
            batch = next(batches, None)
        if batch is None:
            return chunks
        chunks.append(batch.column(0))
        check_size(size := size + batch.nbytes, limit)


def may_name_files(table: Any, place: str, key: str | None, group: int) -> bool:
    """False where the footer shows that each row of the group holds its image itself."""
    name, row_group = (
        arrow.image_column(place, table.schema_arrow, key),
        table.metadata.row_group(group),
    )
    columns = {
        column.path_in_schema: column
        for column in map(row_group.column, range(row_group.num_columns))
    }
    if f"{name}.path" not in columns:
        return name not in arrow.file_columns(table.schema_arrow)
    files = columns.get(f"{name}.bytes")
    statistics = files and files.statistics
    return not statistics or statistics.null_count != 0 or statistics.min == b""


def read_labels(table: Any, place: str, key: str | None) -> dict[str, np.ndarray]:
    """No byte of an image is read."""
    name = arrow.label_column(place, table.schema_arrow, key)
    if name is None:
        labels, codes = np.array([""]), np.zeros(table.metadata.num_rows, np.int32)
    else:
        with _as_damage():
            column = table.read([name], use_threads=False).column(0)
        labels, codes = arrow.label_codes(column)
    declared = arrow.class_names(table.schema_arrow).get(name or "", [])
    return {"labels": labels, "codes": codes, "declared": np.array(declared, str)}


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
