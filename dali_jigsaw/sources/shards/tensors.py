"""Shards saved with torch.save: uint8 images, as one tensor or a list."""

from __future__ import annotations

import io
import pickle
import zipfile
from collections.abc import Sequence
from typing import IO, Any, cast

import numpy as np
import torch

from ..._system.retries import is_shortage
from ...errors import describe
from ..arrays import channels_first
from .inflate import BufferFile, check_size

_IMAGE_KEYS = ("images", "image", "data", "x")
_LABEL_KEYS = ("labels", "label", "targets", "y")


def unpack(content: np.ndarray, limit: int) -> tuple[Sequence[torch.Tensor], list[str]]:
    """The shard's images, and a label ("" for none) for each."""
    check_size(records_size(content), limit)
    try:
        file = cast(IO[bytes], io.BufferedReader(BufferFile(content)))
        stored = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            "it holds more than tensors, or is no torch file, and loading it could run code; "
            "save plain uint8 tensors with torch.save"
        ) from None
    except Exception as error:
        if is_shortage(error):
            raise
        raise ValueError(f"torch cannot load it ({describe(error)[:120]})") from None

    images, labels = _images_and_labels(stored)
    for image in [images] if isinstance(images, torch.Tensor) else images:
        axes = getattr(image, "ndim", 0) - (image is images)
        if not isinstance(image, torch.Tensor) or image.dtype != torch.uint8 or axes not in (2, 3):
            found = type(image).__name__
            if isinstance(image, torch.Tensor):
                found = f"{image.dtype} tensor of shape {tuple(image.shape)}"
            raise ValueError(
                f"it holds a {found}; a shard must be uint8 images, as one NHWC or NCHW tensor "
                "or as a list"
            )
        if axes == 3:
            channels_first(tuple(image.shape[-3:]), by_default=True)
    if isinstance(labels, torch.Tensor):
        labels = labels.flatten().tolist()
    if not isinstance(labels, list | tuple) or len(labels) != len(images):
        labels = [None] * len(images)
    return images, [_label_text(label) for label in labels]


def records_size(content: np.ndarray) -> int:
    """A torch file is a zip archive, whose records may themselves be compressed."""
    if content[:2].tobytes() != b"PK":
        return len(content)
    try:
        with zipfile.ZipFile(cast(IO[bytes], BufferFile(content))) as archive:
            return sum(record.file_size for record in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise ValueError(f"it is cut short or damaged ({error})") from None


def _images_and_labels(stored: Any) -> tuple[Any, Any]:
    labels = None
    if isinstance(stored, dict):
        labels = next((stored[key] for key in _LABEL_KEYS if key in stored), None)
        stored = next((stored[key] for key in _IMAGE_KEYS if key in stored), stored)
    if isinstance(stored, list | tuple):
        if len(stored) == 2 and _is_labels(stored[1]) and len(stored[1]) == _count(stored[0]):
            return stored[0], stored[1]
        if stored and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in stored):
            return [image for image, _ in stored], [label for _, label in stored]
        return stored, labels
    return stored if isinstance(stored, torch.Tensor) else [stored], labels


def _count(images: Any) -> int | None:
    is_many = isinstance(images, list | tuple) or getattr(images, "ndim", 0) >= 3
    return len(images) if is_many else None


def _is_labels(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.ndim in (1, 2) and value.numel() == len(value)
    return isinstance(value, list | tuple) and all(getattr(x, "ndim", 0) == 0 for x in value)


def _label_text(label: Any) -> str:
    if isinstance(label, torch.Tensor) and label.ndim == 0:
        label = label.item()
    return str(label) if isinstance(label, int | str) else ""
