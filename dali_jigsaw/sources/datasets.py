"""Any map-style dataset, called as it is."""

from __future__ import annotations

import functools
import numbers
import os
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Subset

from .._system import stalls
from .._system.retries import retrying
from .._system.urls import shown
from ..errors import FatalReadError
from ..options.source import SourceOptions
from .arrays import to_pixels
from .base import Source, UserCode, spread
from .columns import IMAGE_NAMES, LABEL_NAMES, image_column, label_column
from .depth import array_to_rgb
from .files import read_extent
from .formats import EXTENSIONS
from .labels import Labels, label_text, number_classes
from .lists.finder import PathFinder
from .sample import Sample
from .user_calls import call_in_a_fork, call_seeded, dataset_lock

_NO_TARGET = object()

_Value = TypeVar("_Value")


class _Name(str):
    """A class's name under a dict's label key. Text in a tuple may as well be a caption."""


class DatasetSource(Source):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._size = len(dataset)
        self.will_be_forked = False

    def __len__(self) -> int:
        return self._size

    def name(self, index: int) -> str:
        return f"{type(self._dataset).__name__}[{range(self._size)[index]}]"

    def read(self, index: int) -> Sample:
        return self._call(index)

    def _call(self, index: int) -> Sample:
        with stalls.pausing(), dataset_lock(), stalls.watching(self.name(index)):
            return image_of(self._dataset[index], self.options)

    def locate(self, indices: np.ndarray) -> Iterable[bytes | None]:
        for index in indices.tolist() if self._probes and self._probes[1] else ():
            try:
                sample = self.read(index)
            except Exception:  # `read` meets it again, where it is retried and reported
                sample = b""
            yield sample if isinstance(sample, bytes) else None

    @property
    def user_code(self) -> UserCode | None:
        return self

    @property
    def is_random(self) -> bool:
        return self._probes is None

    def resume_fingerprint(self) -> dict[str, Any]:
        return {"names": "dataset", "probes": self._probes[0] if self._probes else []}

    def cache_key(self) -> None:
        return None

    @property
    def classes(self) -> list[str]:
        named = (
            None if self.options.label_key else getattr(unwrap(self._dataset)[0], "classes", None)
        )
        return list(map(str, self.labels[0] if named is None else named))

    @functools.cached_property
    def labels(self) -> Labels:
        return self._given_labels()

    def _given_labels(self) -> Labels:
        (inner, indices), key = unwrap(self._dataset), self.options.label_key
        listed = None if key else getattr(inner, "targets", getattr(inner, "labels", None))
        if listed is not None and len(listed) == len(inner):
            labels = [listed[i] for i in (range(self._size) if indices is None else indices)]
        else:
            labels = self._look(
                lambda: call_seeded(
                    lambda: self._labels_of_the_items(range(self._size)), np.zeros(6)
                )[0]
            )
        if key or any(isinstance(label, _Name) for label in labels):
            return number_classes(list(map(_text, labels)), "the dataset")
        whole = list(map(_whole, labels))
        return list(map(str, range(max(whole) + 1))), np.array(whole)

    def _labels_of_the_items(self, indices: Sequence[int]) -> list[Any]:
        labels: list[Any] = [-1] * len(indices)
        for at, index in enumerate(indices):
            try:
                item = retrying(self._dataset.__getitem__, index)
            except FatalReadError:
                raise
            except Exception:  # it is reported when an epoch reaches it
                continue
            if (label := _label_of(item, self.options.label_key)) is _NO_TARGET:
                break  # nor will the other items have one
            is_name = isinstance(item, Mapping) and isinstance(label, str)
            labels[at] = (
                _Name(label)
                if is_name
                else label_text(label)
                if self.options.label_key
                else _whole(label)
            )
        return labels

    def _look(self, look: Callable[[], _Value]) -> _Value:
        """A dataset may open its file at first use. Workers forked after that would share the
        file's offset, and read each other's samples."""
        if self.will_be_forked:
            return call_in_a_fork(look)
        with dataset_lock():
            return look()

    @functools.cached_property
    def _probes(self) -> tuple[list[int], bool] | None:
        """A few samples' checksums, and whether they are files that are still encoded.

        None if one draws from a global generator, or changes by itself.
        """
        indices = spread(self._size, 8)
        first, second = self._look(lambda: [list(map(self._probe, indices)) for _ in range(2)])
        checksums, drew, encoded = zip(*first, strict=True)
        return (list(checksums), any(encoded)) if first == second and not any(drew) else None

    def _probe(self, index: int) -> tuple[int, bool, bool]:
        try:
            sample, drew = retrying(call_seeded, lambda: self._call(index), np.zeros(6))
            if isinstance(sample, np.ndarray):
                sample = array_to_rgb(sample, self.options.value_range, [])
            content = sample if isinstance(sample, bytes) else sample.tobytes()
            return zlib.crc32(content), drew, isinstance(sample, bytes)
        except FatalReadError:
            raise
        except Exception:  # it is reported when an epoch reaches it
            return 0, False, False


def unwrap(dataset: Any) -> tuple[Any, list[int] | None]:
    """The dataset under any number of Subsets, and which of its samples they keep."""
    indices = None
    while isinstance(dataset, Subset) and type(dataset).__getitem__ is Subset.__getitem__:
        kept = [int(index) for index in dataset.indices]
        dataset, indices = dataset.dataset, kept if indices is None else [kept[i] for i in indices]
    return dataset, indices


def image_of(item: Any, options: SourceOptions) -> Sample:
    if isinstance(item, tuple | list) and item:
        item = item[0]
    if isinstance(item, Mapping) and (options.image_key or not _is_file_cell(item)):
        item = item[_image_key(item, options.image_key)]
    return image_in_cell(item, options)


def image_in_cell(item: Any, options: SourceOptions) -> Sample:
    if _is_file_cell(item):
        item = item["bytes"] or item.get("path")
    if isinstance(item, np.ndarray | torch.Tensor):
        return to_pixels(item)
    if isinstance(item, Image.Image):
        item.load()  # while the lock is held: it may share a file with the dataset's other images
        return item
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if isinstance(item, str | os.PathLike):
        finder = PathFinder(options.root or os.getcwd(), options.root is not None)
        path = finder.full(os.fspath(item)) if options.root else os.fspath(item)
        try:
            return read_extent(path, 0, -1)
        except FileNotFoundError:
            raise ValueError(f"there is no {shown(path)}. {finder.advice()}") from None
    raise ValueError(
        f"the dataset gave a {type(item).__name__}, where a PIL image, an array or a tensor is "
        "needed, bare or as (image, target)"
    )


def _is_file_cell(item: Any) -> bool:
    """{"bytes": ..., "path": ...}, as the datasets library stores an image."""
    return isinstance(item, Mapping) and "bytes" in item and not item.keys() & IMAGE_NAMES


def _image_key(row: Mapping[str, Any], key: str | None) -> str:
    if key is None and (usual := [name for name in IMAGE_NAMES if name in row]):
        return usual[0]

    def is_image(cell: Any) -> bool:
        if isinstance(cell, str | os.PathLike):
            return os.fspath(cell).lower().endswith(EXTENSIONS)
        is_array = isinstance(cell, np.ndarray | torch.Tensor) and cell.ndim >= 2
        return is_array or isinstance(cell, bytes | Image.Image) or _is_file_cell(cell)

    likely = [name for name, cell in row.items() if key or is_image(cell)]
    return image_column("the dataset's dict", list(row), likely, key)


def _label_of(item: Any, key: str | None) -> Any:
    if isinstance(item, Mapping) and key:
        return item[label_column("the dataset's dict", list(item), list(item), key)]
    if isinstance(item, Mapping):
        return next(
            (item[name] for name in ("label", "target", *LABEL_NAMES) if name in item), _NO_TARGET
        )
    return item[1] if isinstance(item, tuple | list) and len(item) > 1 else _NO_TARGET


def _text(label: Any) -> str:
    return "" if label == -1 else label_text(label)


def _whole(target: Any) -> int:
    if isinstance(target, np.ndarray | torch.Tensor) and target.ndim == 0:
        target = target.item()
    return int(target) if isinstance(target, numbers.Integral) else -1
