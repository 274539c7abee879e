"""torchvision's ImageFolder, read by path, and any other map-style dataset, called as it is."""

from __future__ import annotations

import functools
import numbers
import os
import threading
import warnings
import zlib
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Subset

from .._system import stalls
from .._system.retries import retrying
from ..errors import FatalReadError
from .arrays import to_pixels
from .base import Source, spread
from .files import FileSource, read_extent
from .formats import readable_extensions
from .generators import call_seeded
from .isolation import call_in_a_fork
from .names import Names
from .sample import Sample

_IMAGE_KEYS = ("image", "img", "jpg", "jpeg", "png", "pixel_values")

_NO_TARGET = object()

_Value = TypeVar("_Value")


def open_dataset(dataset: Any) -> Source:
    inner, indices = _unwrap(dataset)
    if not _is_image_folder(inner):
        return DatasetSource(dataset)
    if inner.transform is not None:
        warnings.warn(
            "The ImageFolder's transform is ignored: its files are read by path, and the Puzzle "
            "does the resizing and augmentation. Drop the transform to silence this.",
            stacklevel=4,
        )
    samples = inner.samples if indices is None else [inner.samples[i] for i in indices]
    paths = Names.pack((os.fspath(path) for path, _ in samples), os.getcwd())
    return FileSource(paths, inner.classes, np.array([target for _, target in samples], np.int32))


def warn_of_a_target_transform(dataset: Any) -> None:
    if getattr(_unwrap(dataset)[0], "target_transform", None) is not None:
        warnings.warn(
            'The output "targets" is taken from the dataset\'s list of targets, where it has one, '
            "and so without its target_transform. Apply that to the batch instead.",
            stacklevel=3,
        )


class DatasetSource(Source):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._size = len(dataset)
        self.will_be_forked = False
        self._locks: dict[int, threading.RLock] = {}  # by process, so a forked copy has its own

    def __len__(self) -> int:
        return self._size

    def name(self, index: int) -> str:
        return f"{type(self._dataset).__name__}[{range(self._size)[index]}]"

    def read(self, index: int) -> Sample:
        with stalls.pausing(), self._lock, stalls.watching(self.name(index)):
            return _image_of(self._dataset[index])

    def read_seeded(self, index: int, seed: Callable[[], np.ndarray]) -> tuple[Sample, bool]:
        with self._lock:
            return call_seeded(lambda: self.read(index), seed())

    @property
    def is_random(self) -> bool:
        return self._checksums is None

    def resume_fingerprint(self) -> dict[str, Any]:
        return {"names": "dataset", "probes": self._checksums or []}

    def cache_key(self) -> None:
        return None

    @property
    def classes(self) -> list[str]:
        named = getattr(_unwrap(self._dataset)[0], "classes", None)
        return list(map(str, range(max(self.targets) + 1) if named is None else named))

    @functools.cached_property
    def targets(self) -> list[int]:
        inner, indices = _unwrap(self._dataset)
        listed = getattr(inner, "targets", getattr(inner, "labels", None))
        if listed is not None and len(listed) == len(inner):
            return [_whole(listed[i]) for i in (range(self._size) if indices is None else indices)]

        def from_the_items() -> list[int]:
            targets = [-1] * self._size
            for index in range(self._size):
                try:
                    target = _target_of(retrying(self._dataset.__getitem__, index))
                except FatalReadError:
                    raise
                except Exception:  # it is reported when an epoch reaches it
                    continue
                if target is _NO_TARGET:  # nor will the other items have one
                    break
                targets[index] = _whole(target)
            return targets

        return self._look(lambda: call_seeded(from_the_items, np.zeros(6))[0])

    def _look(self, look: Callable[[], _Value]) -> _Value:
        """A dataset may open its file at first use. Workers forked after that would share the
        file's offset, and read each other's samples."""
        if self.will_be_forked:
            return call_in_a_fork(look)
        with self._lock:
            return look()

    @property
    def _lock(self) -> threading.RLock:
        """Datasets are written for one caller in each process, and the read stage has threads."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    @functools.cached_property
    def _checksums(self) -> list[int] | None:
        """Of a few samples; None if one draws from a global generator, or changes by itself."""
        indices = spread(self._size, 8)
        first, second = self._look(lambda: [list(map(self._checksum, indices)) for _ in range(2)])
        repeatable = first == second and not any(drew for _, drew in first)
        return [checksum for checksum, _ in first] if repeatable else None

    def _checksum(self, index: int) -> tuple[int, bool]:
        try:
            sample, drew = retrying(self.read_seeded, index, lambda: np.zeros(6))
            return zlib.crc32(sample if isinstance(sample, bytes) else sample.tobytes()), drew
        except FatalReadError:
            raise
        except Exception:  # it is reported when an epoch reaches it
            return 0, False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_locks": {}}


def _unwrap(dataset: Any) -> tuple[Any, list[int] | None]:
    """The dataset under any number of Subsets, and which of its samples they keep."""
    indices = None
    while isinstance(dataset, Subset) and type(dataset).__getitem__ is Subset.__getitem__:
        kept = [int(index) for index in dataset.indices]
        dataset, indices = dataset.dataset, kept if indices is None else [kept[i] for i in indices]
    return dataset, indices


def _is_image_folder(dataset: Any) -> bool:
    # By name, since importing torchvision takes seconds.
    ancestors = {(kind.__module__, kind.__name__) for kind in type(dataset).__mro__}
    if ("torchvision.datasets.folder", "ImageFolder") in ancestors:
        return True
    return ("torchvision.datasets.folder", "DatasetFolder") in ancestors and all(
        os.fspath(path).lower().endswith(readable_extensions()) for path, _ in dataset.samples
    )


def _image_of(item: Any) -> Sample:
    if isinstance(item, tuple | list) and item:
        item = item[0]
    elif isinstance(item, Mapping):
        item = next((item[key] for key in _IMAGE_KEYS if key in item), item)
    if isinstance(item, np.ndarray | torch.Tensor):
        return to_pixels(item)
    if isinstance(item, Image.Image):
        item.load()  # while the lock is held: it may share a file with the dataset's other images
        return item
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, str | os.PathLike):
        return read_extent(os.fspath(item), 0, -1)
    raise ValueError(
        f"the dataset gave a {type(item).__name__}, where a PIL image, an array or a tensor is "
        "needed, bare or as (image, target)"
    )


def _target_of(item: Any) -> Any:
    if isinstance(item, Mapping):
        return item.get("label", item.get("target", _NO_TARGET))
    return item[1] if isinstance(item, tuple | list) and len(item) > 1 else _NO_TARGET


def _whole(target: Any) -> int:
    if isinstance(target, np.ndarray | torch.Tensor) and target.ndim == 0:
        target = target.item()
    return int(target) if isinstance(target, numbers.Integral) else -1
