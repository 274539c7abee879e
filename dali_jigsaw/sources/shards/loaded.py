"""A shard that has been brought into memory whole. Samples are asked for by their global index."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import to_pixels
from ..sample import Sample


@dataclass(frozen=True, eq=False)
class LoadedTar:
    content: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray

    def read(self, index: int) -> Sample:
        data = self.content[self.offsets[index] :][: self.lengths[index]]
        if len(data) < self.lengths[index]:
            raise ValueError("its shard ends before this sample does")
        return data.tobytes()

    def locate(self, indices: np.ndarray) -> tuple[Any, Any]:
        """The address and the length of each sample's file; the address is 0 if it is not whole."""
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


LoadedShard = LoadedTar | LoadedTensors
