"""What the read stage gives: columns of addresses, so that a sample need cost no Python."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np


class Encoded:
    """Where some encoded files lie in memory.

    Attributes:
        addresses: 0 for a file that was not read.
        headers: Of the JPEGs that DALI may decode, the upright height and width and the EXIF
            orientation. 0 for any other file.
        memory: Whatever owns the addresses.
    """

    def __init__(self, count: int) -> None:
        self.addresses, self.lengths = np.zeros((2, count), np.int64)
        self.headers = np.zeros((count, 3), np.int64)
        self.memory: list[object] = []

    @property
    def sizes(self) -> np.ndarray:
        return self.headers[:, :2]

    def put(self, row: int, data: bytes) -> None:
        self.memory.append(data)
        self.addresses[row] = np.frombuffer(data, np.uint8).ctypes.data
        self.lengths[row] = len(data)

    def view(self, row: int) -> np.ndarray:
        return _view(self.memory, self.addresses[row], (self.lengths[row],))


@dataclass
class ReadReport:
    """What went wrong in reading a batch. It travels with the batch, and counts at delivery.

    Attributes:
        failures: Why a row could not be read. Its pixels are black.
        notes: What a row lost on its way to 8-bit RGB.
        fatal: A fault that skipping must not pass over.
        random: Whether the source proved to be a random dataset.
    """

    failures: dict[int, str] = field(default_factory=dict)
    notes: dict[int, list[str]] = field(default_factory=dict)
    fatal: str | None = None
    random: bool = False


class Samples:
    """A batch, each row of which is a JPEG or uint8 RGB pixels.

    Attributes:
        jpeg_bytes: A JPEG's length, and 0 for pixels.
        sizes: (height, width), once upright.
        orientations: A JPEG's EXIF orientation. Pixels are upright already.
        is_cropped: Whether the pixels are the plans' crops, stacked, and not the whole image.
        memory: Whatever owns the addresses.
    """

    def __init__(self, count: int) -> None:
        self.addresses, self.jpeg_bytes = np.zeros((2, count), np.int64)
        self.sizes = np.zeros((count, 2), np.int64)
        self.orientations = np.ones(count, np.int64)
        self.is_cropped = np.zeros(count, bool)
        self.report = ReadReport()
        self.memory: list[object] = []

    def put_pixels(self, row: int, pixels: np.ndarray, is_cropped: bool) -> None:
        self.memory.append(pixels := np.ascontiguousarray(pixels))
        self.addresses[row], self.sizes[row] = pixels.ctypes.data, pixels.shape[:2]
        self.is_cropped[row] = is_cropped

    def view(self, row: int) -> np.ndarray:
        """A JPEG's bytes, or pixels as [H, W, 3]."""
        shape = (self.jpeg_bytes[row],) if self.jpeg_bytes[row] else (*self.sizes[row], 3)
        return _view(self.memory, self.addresses[row], shape)


class _Borrowed:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner, self.__array_interface__ = owner, interface


def _view(owner: object, address: Any, shape: tuple[Any, ...]) -> np.ndarray:
    """An array at `address`, which keeps `owner` alive."""
    interface = {"data": (int(address), False), "shape": tuple(map(int, shape)), "typestr": "|u1"}
    return np.asarray(_Borrowed(owner, {**interface, "version": 3}))
