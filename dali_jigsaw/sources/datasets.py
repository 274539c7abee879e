"""Any map-style dataset, called as it is."""

from __future__ import annotations

import functools
import math
import numbers
import os
import traceback
import zlib
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image
from torch.utils.data import Subset

from .._system import stalls
from .._system.retries import retrying
from ..errors import FatalReadError, InputError, describe
from ..images.depth import array_to_rgb
from ..images.sample import Sample
from .base import Source, UserCode, digest_of, spread
from .cells import OF_THE_DATASET, image_in_cell, is_file_cell
from .columns import IMAGE_HEADINGS, image_column, label_column
from .file_names import names_a_file
from .labels import Labels, are_numbered, label_text, number_classes, numbered_classes, plain_label
from .options import SourceOptions
from .packed_strings import PackedStrings
from .user_calls import call_in_a_fork, call_seeded, dataset_lock

_DICT = "the dataset's dict"
_NO_TARGET = object()
_MISTAKES_IN_CODE = (TypeError, AttributeError, NameError, LookupError, AssertionError)

_Value = TypeVar("_Value")


class IndexOutOfRangeError(InputError, IndexError):
    pass


class DatasetSource(Source):
    has_sample_keys = False

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._size = len(dataset)
        self._will_be_forked = False

    def __len__(self) -> int:
        return self._size

    def name(self, index: int) -> str:
        return f"{type(self._dataset).__name__}[{range(self._size)[index]}]"

    def read(self, index: int) -> Sample:
        return self._call(index)

    def _call(self, index: int) -> Sample:
        with stalls.pausing(), dataset_lock(), stalls.watching(self.name(index)):
            try:
                item = self._dataset[index]
            except _MISTAKES_IN_CODE as error:
                line = traceback.extract_tb(error.__traceback__)[-1]
                raise InputError(
                    f"{OF_THE_DATASET} raised {describe(error)}, at {line.filename}:{line.lineno}"
                ) from error
            return _image_of(item, self.options)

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

    def expect_forks(self) -> None:
        self._will_be_forked = True

    @property
    def is_random(self) -> bool:
        return self._probes is None

    def resume_fingerprint(self) -> dict[str, Any]:
        (inner, indices), probes = unwrap(self._dataset), self._probes[0] if self._probes else []
        members = digest_of(indices if indices is None else np.array(indices), _paths_in(inner))
        return {"names": "dataset", "probes": probes, "members": members}

    @property
    def classes(self) -> Sequence[str]:
        return self._declared_classes() or self.labels[0]

    @functools.cached_property
    def labels(self) -> Labels:
        (classes, targets), declared = self._given_labels(), self._declared_classes()
        places = {name: at for at, name in enumerate(declared)}
        if are_numbered(classes):
            return declared if len(declared) >= len(classes) else classes, targets
        if places.keys() >= set(classes):  # its labels are the names themselves
            return declared, np.array([*map(places.get, classes), -1])[targets]
        return classes, targets

    def _declared_classes(self) -> list[str]:
        named = getattr(unwrap(self._dataset)[0], "classes", None)
        return [] if named is None or self.options.label_key else list(map(str, named))

    def _given_labels(self) -> Labels:
        (inner, indices), key = unwrap(self._dataset), self.options.label_key
        listed = None if key else getattr(inner, "targets", getattr(inner, "labels", None))
        labels: list[Any]
        if listed is not None and len(listed) == len(inner):
            labels = [
                _number(listed[i]) for i in (range(self._size) if indices is None else indices)
            ]
        else:
            labels = self._labels_of_the_items(range(self._size))
        if any(isinstance(label, str) for label in labels):
            return number_classes(["" if x == -1 else str(x) for x in labels], "the dataset")
        return numbered_classes(int(max(labels)) + 1), np.array(labels)

    def _labels_of_the_items(self, indices: Sequence[int]) -> list[int | str]:
        def call_each() -> list[int | str]:
            labels: list[int | str] = [-1] * len(indices)
            for at, index in enumerate(indices):
                try:
                    item = retrying(self._dataset.__getitem__, index)
                except FatalReadError:
                    raise
                except Exception:  # it is reported when an epoch reaches it
                    continue
                if (label := _label_of(item, self.options.label_key)) is _NO_TARGET:
                    break  # nor will the other items have one
                labels[at] = label
            return labels

        return self._look(lambda: call_seeded(call_each, np.zeros(6))[0])

    def _look(self, look: Callable[[], _Value]) -> _Value:
        """A dataset may open its file at first use. Workers forked after that would share the
        file's offset, and read each other's samples."""
        if self._will_be_forked:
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
                sample = array_to_rgb(sample, self.options, [])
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
        if len(dataset.indices) and type(plain_label(dataset.indices[0])) is bool:
            raise InputError("The Subset has a mask for its indices; give np.flatnonzero(mask).")
        size, kept = len(dataset.dataset), [int(index) for index in dataset.indices]  # type: ignore[arg-type]
        if kept and not -size <= min(kept) <= max(kept) < size:
            stray = max(kept) if max(kept) >= size else min(kept)
            raise IndexOutOfRangeError(
                f"The Subset has the index {stray}, but its data set has only {size:,} samples."
            )
        kept = [index % size for index in kept]
        dataset, indices = dataset.dataset, kept if indices is None else [kept[i] for i in indices]
    return dataset, indices


def _paths_in(dataset: Any) -> str | None:
    """A digest of them, where it is a list of pairs or of dicts that name files."""
    items = dataset if isinstance(dataset, MutableSequence | tuple) else ()
    cells = (
        item.values() if isinstance(item, Mapping) else item
        for item in items
        if isinstance(item, Mapping | MutableSequence | tuple)
    )
    texts = (
        os.fspath(cell) for row in cells for cell in row if isinstance(cell, str | os.PathLike)
    )
    paths = PackedStrings.pack(text for text in texts if "\0" not in text and names_a_file(text))
    return paths.digest() if len(paths) else None


def _image_of(item: Any, options: SourceOptions) -> Sample:
    if _is_a_pair(item):
        item = item[0]
    if isinstance(item, Mapping) and (options.image_key or not is_file_cell(item)):
        key = options.image_key
        files = [
            name for name, cell in item.items() if key or _is_image(cell) or name in IMAGE_HEADINGS
        ]
        paths = [
            name
            for name, cell in item.items()
            if isinstance(cell, str | os.PathLike) and names_a_file(os.fspath(cell))
        ]
        item = item[image_column(_DICT, list(item), key, files, paths)]
    return image_in_cell(item, options.root, os.getcwd())


def _is_a_pair(item: Any) -> bool:
    """As (image, target), or with fewer or more parts."""
    is_a_file = isinstance(item, str | bytes | bytearray | memoryview)
    return isinstance(item, Sequence) and not is_a_file and len(item) > 0


def _is_image(cell: Any) -> bool:
    is_array = isinstance(cell, np.ndarray | torch.Tensor) and cell.ndim >= 2
    return is_array or isinstance(cell, bytes | Image.Image) or is_file_cell(cell)


def _label_of(item: Any, key: str | None) -> Any:
    """Text in a tuple may as well be a caption, so there only a number is a label."""
    if isinstance(item, Mapping):
        candidates = [name for name, cell in item.items() if key or not _is_image(cell)]
        name = label_column(_DICT, list(item), key, candidates)
        return _NO_TARGET if name is None else _number_or_text(item[name])
    return _number(item[1]) if _is_a_pair(item) and len(item) > 1 else _NO_TARGET


def _number_or_text(label: Any) -> int | str:
    return (
        _number(label)
        if isinstance(plain_label(label), numbers.Integral)
        else label_text(label) or -1
    )


def _number(label: Any) -> int:
    """-1 for anything but a whole number, such as a mask or a box."""
    is_many = isinstance(label, np.ndarray | torch.Tensor) and math.prod(label.shape) != 1
    label = None if is_many else plain_label(label)
    return int(label) if isinstance(label, numbers.Integral) else -1
