"""Datasets whose insides we know, and so can read without calling their __getitem__."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from ..images.formats import readable_extensions
from .base import ScanReport, Source
from .datasets import DatasetSource, unwrap
from .files import FileSource
from .hugging_face import HuggingFaceSource
from .options import SourceOptions
from .packed_strings import PackedStrings

_TORCHVISION = "torchvision.datasets.folder"
_HUGGING_FACE = "datasets.arrow_dataset.Dataset"


def open_dataset(dataset: Any, options: SourceOptions) -> Source:
    inner, indices = unwrap(dataset)
    kinds = _kinds_of(type(inner))
    if "datasets.dataset_dict.DatasetDict" in kinds:
        raise TypeError(f"A DatasetDict holds the splits {', '.join(inner)}; give one of them.")
    if any(kind.startswith("pandas.") and kind.endswith(".DataFrame") for kind in kinds):
        raise TypeError(
            f"A DataFrame has the columns {', '.join(map(str, inner.columns))}; give the one with "
            'the paths, or frame.to_dict("records") to keep the labels.'
        )
    if _HUGGING_FACE in kinds:
        return HuggingFaceSource(inner, options, indices)
    if f"{_TORCHVISION}.ImageFolder" in kinds or (
        f"{_TORCHVISION}.DatasetFolder" in kinds
        and all(
            os.fspath(path).lower().endswith(readable_extensions()) for path, _ in inner.samples
        )
    ):
        return _open_image_folder(inner, indices)
    return DatasetSource(dataset)


def is_a_dataset(kind: type) -> bool:
    return issubclass(kind, Dataset) or _HUGGING_FACE in _kinds_of(kind)


def changes_its_items(dataset: Any) -> bool:
    """Whether it is an ImageFolder or the like that gives more than its files and their classes."""
    inner = unwrap(dataset)[0]
    if f"{_TORCHVISION}.DatasetFolder" not in _kinds_of(type(inner)):
        return False
    is_overridden = type(inner).__getitem__.__module__ != _TORCHVISION
    return is_overridden or inner.transform is not None or inner.target_transform is not None


def _kinds_of(kind: type) -> set[str]:
    """By name, since importing these libraries takes seconds."""
    return {f"{base.__module__}.{base.__name__}" for base in kind.__mro__}


def warn_of_a_target_transform(dataset: Any) -> None:
    if getattr(unwrap(dataset)[0], "target_transform", None) is not None:
        warnings.warn(
            'The output "targets" is taken from the dataset\'s list of targets, where it has one, '
            "and so without its target_transform. Apply that to the batch instead.",
            stacklevel=3,
        )


def _open_image_folder(folder: Any, indices: list[int] | None) -> Source:
    if folder.transform is not None:
        warnings.warn(
            "The ImageFolder's transform is ignored: its files are read by path, and the Puzzle "
            "does the resizing and augmentation. Drop the transform to silence this.",
            stacklevel=6,
        )
    if type(folder).__getitem__.__module__ != _TORCHVISION:
        warnings.warn(
            f"{type(folder).__name__}.__getitem__ is ignored, since an ImageFolder's files are "
            "read by path. If it changes the images, move that into the ImageFolder's `loader`, or "
            "wrap it in a dataset that is no ImageFolder.",
            stacklevel=6,
        )
    samples = folder.samples if indices is None else [folder.samples[i] for i in indices]
    paths = PackedStrings.pack((os.fspath(path) for path, _ in samples), os.getcwd())
    targets = np.array([target for _, target in samples], np.int32)
    files = FileSource(paths, (list(folder.classes), targets), ScanReport([os.fspath(folder.root)]))
    if getattr(folder.loader, "__module__", None) == _TORCHVISION:
        return files
    return _OwnLoaderSource(files, folder.loader)


class _OwnLoaderSource(DatasetSource):
    """An ImageFolder with a `loader` of its own, which turns a path into an image."""

    def __init__(self, files: FileSource, load: Callable[[str], Any]) -> None:
        super().__init__(_Loading(files, load))
        self._files = files

    def name(self, index: int) -> str:
        return self._files.name(index)

    def resume_fingerprint(self) -> dict[str, Any]:
        return self._files.resume_fingerprint()


class _Loading:
    def __init__(self, files: FileSource, load: Callable[[str], Any]) -> None:
        self._files, self._load = files, load
        self.classes, self.targets = files.labels

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Any:
        return self._load(self._files.name(index))
