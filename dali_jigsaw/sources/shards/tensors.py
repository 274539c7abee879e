"""Shards saved with torch.save: uint8 images, as tensors or NumPy arrays."""

from __future__ import annotations

import pickle
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import IO, Any, cast

import numpy as np
import torch

from ...errors import Fault, InputError, OptionNeededError, describe
from ...images.arrays import channels_first, to_pixels
from ...images.sample import Sample
from ...storage.retries import is_shortage
from ..columns import ColumnError, image_column, label_column
from ..labels import SEVERAL, label_text
from ..options import SourceOptions
from ..store import ImageArray
from . import inflate
from .file import ShardFile
from .index import Member, ShardIndex, make_index
from .inflate import BufferFile, TooLargeError, as_file, check_size
from .numpy_globals import numpy_allowed

_IMAGE_KEYS = ("images", "image", "data", "x", "frames")
_LABEL_KEYS = ("labels", "label", "targets", "y")
_Array = np.ndarray | torch.Tensor


class TensorFormat:
    def scan(self, file: ShardFile) -> ShardIndex:
        content, damage = inflate.load(file.stored(), file.options.max_shard_bytes)
        labels, memory, fault = list[str](), len(content), Fault.FILE
        try:
            if not damage:
                memory = max(memory, _records_size(content))
                labels = _unpack(content, file.options, file.name)[1]
        except (TooLargeError, ColumnError):
            raise
        except InputError as error:
            damage, fault = str(error), error.fault
        members = [Member(str(at), at, 0, label) for at, label in enumerate(labels)]
        sizes = {"size": len(content), "memory": memory, "checksums": file.checksums()}
        checksum = zlib.crc32(content.data)
        return make_index(file, members, checksum, damage=damage, fault=fault.name, **sizes)

    def load(self, file: ShardFile, index: ShardIndex, group: int, first: int) -> _LoadedTensors:
        limit = file.options.max_shard_bytes
        content = inflate.load_as_scanned(file.stored(), limit, int(index.size), False)
        return _LoadedTensors(_unpack(content, file.options, file.name)[0], first)


@dataclass(frozen=True, eq=False)
class _LoadedTensors:
    images: Any
    first: int

    def read(self, place: int) -> Sample:
        return to_pixels(self.images[place - self.first])

    def locate(self, places: np.ndarray) -> ImageArray:
        return ImageArray(self.images, places - self.first)


def _unpack(
    content: np.ndarray, options: SourceOptions, place: str
) -> tuple[Sequence[Any], list[str]]:
    """The shard's images, and a label ("" for none) for each. A scene gives each of its views."""
    check_size(_records_size(content), options.max_shard_bytes)
    try:
        with numpy_allowed():
            stored = torch.load(as_file(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            "it holds more than tensors and arrays of numbers, or is no torch file, and loading it "
            "could run code; save plain uint8 tensors with torch.save"
        ) from None
    except Exception as error:
        if is_shortage(error):
            raise
        raise InputError(f"torch cannot load it ({describe(error)[:120]})") from None

    items, labels = _items_and_labels(stored, options, place)
    if isinstance(labels, _Array):
        labels = labels.flatten().tolist()
    if not isinstance(labels, list | tuple) or len(labels) != _count(items):
        labels = [None] * (_count(items) or 0)
    texts = ["" if text == SEVERAL else text for text in map(label_text, labels)]  # such as poses
    if isinstance(items, _Array):
        _check(items, items.ndim - 1, options)
        if isinstance(items, torch.Tensor):  # an array's rows are several times quicker to take
            items = (items.float() if items.dtype == torch.bfloat16 else items).detach().numpy()
        if items.ndim < 5:
            return cast(Any, items), texts
    images, by_image = [], []
    for item, text in zip(items, texts, strict=True):
        _check(item, getattr(item, "ndim", 0), options)
        images += (views := list(item) if item.ndim == 4 else [item])
        by_image += [text] * len(views)
    return images, by_image


def _records_size(content: np.ndarray) -> int:
    """A torch file is a zip archive, whose records may themselves be compressed."""
    if content[:2].tobytes() != b"PK":
        return len(content)
    try:
        with zipfile.ZipFile(cast(IO[bytes], BufferFile(content))) as archive:
            return sum(record.file_size for record in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(f"it is cut short or damaged ({error})") from None


def _check(item: Any, axes: int, options: SourceOptions) -> None:
    if not isinstance(item, _Array) or axes not in (2, 3, 4):
        found = (
            f"array of shape {tuple(item.shape)}"
            if isinstance(item, _Array)
            else type(item).__name__
        )
        raise InputError(
            f"it holds a {found}; a shard must be uint8 images, as one NHWC or NCHW tensor or as "
            "a list"
        )
    if "uint8" not in str(item.dtype) and not options.value_range:
        raise OptionNeededError(
            f"it holds {item.dtype} of shape {tuple(item.shape)}; images in a shard must be uint8, "
            "unless value_range is given"
        )
    if axes > 2:
        channels_first(tuple(item.shape[-3:]), by_default=True)


def _items_and_labels(stored: Any, options: SourceOptions, place: str) -> tuple[Any, Any]:
    """Each item is an image, or a scene's views. What stands beside it may be a label or poses."""
    labels = None
    if isinstance(stored, dict):
        stored, labels = _from_dict(stored, options, place)
    if not isinstance(stored, list | tuple):
        return stored if isinstance(stored, _Array) else [stored], labels
    if len(stored) == 2 and _goes_with(*stored):
        return stored[0], stored[1] if _is_labels(stored[1]) else None
    if stored and all(isinstance(item, dict) for item in stored):
        stored = [_from_dict(item, options, place) for item in stored]
    if stored and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in stored):
        return [image for image, _ in stored], [label for _, label in stored]
    return stored, labels


def _from_dict(stored: dict[str, Any], options: SourceOptions, place: str) -> tuple[Any, Any]:
    keys = list(stored)
    images = next((stored[key] for key in _IMAGE_KEYS if key in stored), stored)
    labels = next((stored[key] for key in _LABEL_KEYS if key in stored), None)
    if options.image_key:
        images = stored[image_column(place, keys, options.image_key, keys)]
    if options.label_key:
        labels = stored[label_column(place, keys, options.label_key, keys) or ""]
    return images, labels


def _goes_with(images: Any, other: Any) -> bool:
    """Whether a pair is many images with their labels or poses, and not just two images."""
    if _is_labels(other):
        is_one_image = isinstance(images, _Array) and images.ndim < 3
        return len(other) == _count(images) and not is_one_image
    are_arrays = isinstance(images, _Array) and isinstance(other, _Array) and images.ndim >= 4
    return are_arrays and len(other) == len(images) and other.ndim <= images.ndim - 2


def _count(images: Any) -> int | None:
    is_many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) > 0
    return len(images) if is_many else None


def _is_labels(value: Any) -> bool:
    if isinstance(value, _Array):
        return value.ndim in (1, 2) and np.prod(value.shape) == len(value)
    return isinstance(value, list | tuple) and all(getattr(x, "ndim", 0) == 0 for x in value)
