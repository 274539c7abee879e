"""Choose a dataset's store. One whose insides we know is read without calling its __getitem__."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, TensorDataset

from ..errors import InputError
from ..images.formats import readable_extensions
from .datasets import DatasetStore, listed_classes
from .generators import FIXED_SEEDS, Generators
from .hugging_face import hugging_face_store
from .labels import ClassTable
from .options import SourceOptions
from .packed_strings import PackedStrings
from .part import Part, Watch
from .remote_files import file_store
from .snapshot import Snapshot
from .splits import splits_of_paths
from .store import ScanReport

_TORCHVISION = "torchvision.datasets.folder"
_OF_ARRAYS = {f"torchvision.datasets.{name}" for name in ("cifar", "mnist", "stl10", "svhn")}


def open_dataset(dataset: Any, options: SourceOptions) -> Part:
    part = _open(dataset, options)
    has_items = isinstance(part.store, DatasetStore) and part.store.has_items
    watch = Watch(dataset, options, len(dataset), None if has_items else Snapshot(dataset))
    return dataclasses.replace(part, watch=watch)


def _open(dataset: Any, options: SourceOptions) -> Part:
    # By name, since importing these libraries takes seconds.
    kinds = {f"{base.__module__}.{base.__name__}" for base in type(dataset).__mro__}
    if isinstance(dataset, IterableDataset) or not is_map_style(dataset):
        raise TypeError(
            f"A {type(dataset).__name__} cannot be read by index, which shuffling and resuming "
            "need; give a path, a list of paths, or a dataset with __len__ and __getitem__."
        )
    if len(dataset) == 0:
        raise InputError(f"The {type(dataset).__name__} given as the source is empty.")
    if "datasets.dataset_dict.DatasetDict" in kinds:
        raise TypeError(f"A DatasetDict holds the splits {', '.join(dataset)}; give one of them.")
    if any(kind.startswith("pandas.") and kind.endswith(".DataFrame") for kind in kinds):
        raise TypeError(
            f"A DataFrame has the columns {', '.join(map(str, dataset.columns))}; give the one "
            'with the paths, or frame.to_dict("records") to keep the labels.'
        )
    if "datasets.arrow_dataset.Dataset" in kinds:
        return Part(hugging_face_store(dataset, options), options)
    if f"{_TORCHVISION}.DatasetFolder" not in kinds:
        return Part(DatasetStore(dataset, options, _array_in(dataset)), options)
    listing = ScanReport([os.fspath(dataset.root)])
    if options.split != "all" and (splits := splits_of_paths(dataset.classes)):
        raise InputError(
            f"The ImageFolder's classes are the splits {', '.join(map(repr, splits))}. Make it "
            "from one of those subfolders, or give open_source its root with split."
        )
    if not _gives_its_files(dataset, is_image_folder=f"{_TORCHVISION}.ImageFolder" in kinds):
        return Part(_CalledFolderStore(dataset, options), options, listing)
    paths = PackedStrings.pack((os.fspath(path) for path, _ in dataset.samples), os.getcwd())
    return Part(file_store(paths, options, _folder_classes(dataset)), options, listing)


def is_map_style(value: Any) -> bool:
    return hasattr(value, "__len__") and hasattr(value, "__getitem__")


def _array_in(dataset: Any) -> Any:
    """Its images, if it is an array or one of the datasets that only index an array."""
    if type(dataset) in (np.ndarray, np.memmap, torch.Tensor):
        return dataset if dataset.dtype != object else None
    if type(dataset) is TensorDataset:
        return dataset.tensors[0]
    modules = {_module_of(type(dataset).__getitem__), _module_of(type(dataset).__len__)}
    if not modules <= _OF_ARRAYS or dataset.transform is not None:
        return None
    targets = getattr(dataset, "targets", getattr(dataset, "labels", None))
    return None if _draws_targets(dataset, [] if targets is None else targets) else dataset.data


def _draws_targets(dataset: Any, targets: Iterable[Any]) -> bool:
    """Whether its `target_transform` is random, as label noise is, so that no list can hold."""
    if (transform := dataset.target_transform) is None:
        return False
    different = set(targets.tolist() if hasattr(targets, "tolist") else targets)
    return Generators(transform).call(lambda: list(map(transform, different)), FIXED_SEEDS)[1]


def _gives_its_files(folder: Any, is_image_folder: bool) -> bool:
    functions = type(folder).__getitem__, type(folder).__len__, folder.loader
    if folder.transform is not None or {*map(_module_of, functions)} != {_TORCHVISION}:
        return False
    if _draws_targets(folder, (target for _, target in folder.samples)):
        return False
    extensions = readable_extensions()
    return is_image_folder or all(str(p).lower().endswith(extensions) for p, _ in folder.samples)


def _module_of(function: Any) -> str | None:
    return getattr(function, "__module__", None)


def _folder_classes(folder: Any) -> ClassTable:
    table = listed_classes([target for _, target in folder.samples], folder)
    is_by_folder = table.names == list(folder.classes)
    return table._replace(numbered=0) if is_by_folder else table


class _CalledFolderStore(DatasetStore):
    """An ImageFolder with a `transform`, a `loader` or a `__getitem__` of its own."""

    def name(self, place: int) -> str:
        if _module_of(type(self._dataset).__getitem__) != _TORCHVISION:
            return super().name(place)
        return os.fspath(self._dataset.samples[place][0])

    def _paths(self) -> list[str] | None:
        paths = [os.path.abspath(path) for path, _ in self._dataset.samples]
        return paths if len(paths) == len(self) else None

    def _path_at(self, place: int) -> str:
        samples = self._dataset.samples
        return os.path.abspath(samples[place][0]) if len(samples) == len(self) else ""

    def _listed_classes(self) -> ClassTable | None:
        return _folder_classes(self._dataset) if len(self._dataset.samples) == len(self) else None
