"""A batch on its way to a backend: columns of addresses, so that a JPEG need cost no Python."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..errors import Failure
from ..processes.replies import SharedBytes
from ..sources.item_labels import UNLABELLED

ROUTES = ("cache", "dali", "pillow", "workers", "array")  # how a sample becomes pixels
STAGES = ("wait", "read", "workers", "pillow", "dali", "cut", "finish")


@dataclass
class ReadReport:
    """How reading a batch went. It travels with the batch, and counts at delivery.

    Attributes:
        failures: Why a row could not be read. Its pixels are black.
        fatal: A fault that skipping must not pass over.
        labels: Each row's `label_code`.
        random: Whether a sample that was to be cached proved to be random.
        warning: What the user should hear of once, however many batches and workers meet it.
        seconds, samples: For `loader.stats()`, by stage and by route.
    """

    failures: dict[int, Failure] = field(default_factory=dict)
    fatal: str | None = None
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    random: bool = False
    warning: str | Warning | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0) + time.perf_counter() - start


class Samples:
    """A batch, each row of which is an encoded file or uint8 RGB pixels.

    The fetch stage fills it with files. The image stage then replaces with pixels all but the files
    that the backend decodes.

    Attributes:
        addresses: 0 for a row that has neither yet.
        file_bytes: A file's length, and 0 for pixels.
        sizes: (height, width), once upright. Of files, only those that DALI may decode have one.
        orientations: Such a file's EXIF orientation. Pixels are upright already.
        is_grey: Whether the sample is stored with one channel.
        labels: The `label_code` of each dataset's item.
        used_seeded_generator: Whether the user's code drew from one to make it. That is found out
            only for the rows that a cache would keep.
        routes: How each became pixels, as a position in ROUTES.
        tags: Of the disk cache's entries, which sample each holds.
        is_cropped: Whether the pixels are the plans' crops, stacked, and not the whole image.
        file_memory, pixel_memory: Whatever owns the addresses.
    """

    def __init__(self, count: int) -> None:
        self.addresses, self.file_bytes, self.tags, self.routes = np.zeros((4, count), np.int64)
        self.sizes = np.zeros((count, 2), np.int64)
        self.orientations = np.ones(count, np.int64)
        self.labels = np.full(count, UNLABELLED)
        self.is_cropped, self.is_grey, self.used_seeded_generator = np.zeros((3, count), bool)
        self.report = ReadReport()
        self.file_memory: list[object] = []
        self.pixel_memory: list[object] = []
        self._arrays: dict[int, np.ndarray] = {}  # of the rows that were given one by one

    @property
    def has_pixels(self) -> np.ndarray:
        return (self.addresses != 0) & (self.file_bytes == 0)

    def note_route(self, rows: Any, route: str) -> None:
        self.routes[rows] = ROUTES.index(route)

    def count_routes(self) -> None:
        counts = np.bincount(np.delete(self.routes, list(self.report.failures)))
        self.report.samples = dict(zip(ROUTES, counts.tolist(), strict=False))

    def put_file(self, row: int, data: bytes) -> None:
        self.file_memory.append(data)
        self.addresses[row] = np.frombuffer(data, np.uint8).ctypes.data
        self.file_bytes[row] = len(data)

    def put_headers(self, rows: Any, headers: np.ndarray) -> None:
        """Each is a height, a width, an orientation, whether the image is grey, and a tag."""
        self.sizes[rows], self.orientations[rows] = headers[..., :2], headers[..., 2]
        self.is_grey[rows], self.tags[rows] = headers[..., 3], headers[..., 4]

    def put_pixels(self, row: int, pixels: np.ndarray, is_cropped: bool = False) -> None:
        self._arrays[row] = pixels = np.ascontiguousarray(pixels)
        self.addresses[row], self.sizes[row] = pixels.ctypes.data, pixels.shape[:2]
        self.file_bytes[row], self.orientations[row], self.is_cropped[row] = 0, 1, is_cropped

    def put_images(self, rows: np.ndarray, owner: object, address: int, sizes: np.ndarray) -> None:
        """RGB images that lie one after another from `address` on."""
        lengths = 3 * sizes.prod(axis=1)
        self.addresses[rows], self.sizes[rows] = address + np.cumsum(lengths) - lengths, sizes
        self.file_bytes[rows], self.orientations[rows] = 0, 1
        self.pixel_memory.append(owner)

    def view(self, row: int) -> np.ndarray:
        """A file's bytes, or pixels as [H, W, 3]. The view keeps their memory alive."""
        if row in self._arrays:
            return self._arrays[row]
        shape = (self.file_bytes[row],) if self.file_bytes[row] else (*self.sizes[row], 3)
        owners = self.file_memory if self.file_bytes[row] else self.pixel_memory
        return np.asarray(_Borrowed(owners, int(self.addresses[row]), tuple(map(int, shape))))


class Block(NamedTuple):
    """Some rows of a batch in one piece of memory, as they leave a worker."""

    rows: np.ndarray
    columns: dict[str, np.ndarray]  # those of Samples, with addresses from the block's start
    memory: SharedBytes
    report: ReadReport

    @classmethod
    def of(cls, samples: Samples, rows: np.ndarray) -> Block:
        views = [samples.view(row) for row in rows.tolist()]
        starts = np.cumsum([0, *(view.size for view in views)], dtype=np.int64)[:-1]
        names = "file_bytes", "sizes", "is_grey", "is_cropped", "labels", "used_seeded_generator"
        columns = {name: getattr(samples, name)[rows] for name in names}
        return cls(rows, {**columns, "addresses": starts}, SharedBytes(views), samples.report)

    def put_into(self, samples: Samples) -> None:
        memory = self.memory.joined()
        for name, values in self.columns.items():
            getattr(samples, name)[self.rows] = values
        samples.addresses[self.rows] += memory.ctypes.data
        seconds = samples.report.seconds | {"workers": sum(self.report.seconds.values())}
        samples.report = replace(self.report, failures=dict(self.report.failures), seconds=seconds)
        samples.file_memory.append(memory)
        samples.pixel_memory.append(memory)


class _Borrowed:
    def __init__(self, owner: object, address: int, shape: tuple[int, ...]) -> None:
        self.owner = owner
        self.__array_interface__ = {"data": (address, False), "shape": shape, "typestr": "|u1"}
