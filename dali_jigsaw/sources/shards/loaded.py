"""Each kind of shard, once it has been brought into memory whole."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import InputError
from ...images.arrays import to_pixels
from ...images.sample import Sample
from ..cells import image_in_cell, path_in_cell
from ..packed_strings import PackedStrings


@dataclass(frozen=True, eq=False)
class LoadedTar:
    content: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray

    def read(self, index: int) -> Sample:
        data = self.content[self.offsets[index] :][: self.lengths[index]]
        if len(data) < self.lengths[index]:
            raise InputError("its shard ends before this sample does")
        return data.tobytes()

    def locate(self, indices: np.ndarray) -> tuple[Any, Any]:
        offsets, lengths = self.offsets[indices], self.lengths[indices]
        whole = (lengths > 0) & (offsets + lengths <= len(self.content))
        return np.where(whole, offsets + self.content.ctypes.data, 0), lengths


@dataclass(frozen=True, eq=False)
class LoadedTensors:
    images: Any
    rows: np.ndarray

    def read(self, index: int) -> Sample:
        return to_pixels(self.images[self.rows[index]])

    def locate(self, indices: np.ndarray) -> tuple[Any, Any]:
        """Its samples are no files."""
        return 0, 0


class LoadedRows:
    """The image column of a Parquet row group, in Arrow's chunks. A row is a file or its path."""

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

    def read(self, index: int) -> Sample:
        return image_in_cell(self._column[index - self._first].as_py(), self._root, self._folder)

    def paths(self) -> PackedStrings:
        """The file that each row names, or "" where it holds its image itself."""
        cells = (cell.as_py() for cell in self._column)
        return PackedStrings.pack(path_in_cell(cell, self._root, self._folder) for cell in cells)

    def locate(self, indices: np.ndarray) -> tuple[Any, Any]:
        lengths = self._lengths[indices - self._first]
        return np.where(lengths > 0, self._addresses[indices - self._first], 0), lengths
