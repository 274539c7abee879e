"""torch's Subset and ConcatDataset, over our own sources and over datasets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset

from .base import Source
from .datasets import DatasetSource, unwrap
from .derived import Concatenation, SubsetSource
from .files import FileSource
from .known_datasets import changes_its_items
from .labels import Labels, numbered_classes
from .options import SourceOptions


def is_an_index_map(dataset: Any) -> bool:
    """A Subset of a single dataset is left to `open_dataset`."""
    inner = unwrap(dataset)[0]
    return isinstance(inner, Source) or _is_concatenation(inner)


def open_index_map(
    dataset: Any, options: SourceOptions, open_part: Callable[[Any], Source]
) -> Source:
    inner, indices = unwrap(dataset)
    if isinstance(inner, Source):
        opened = open_part(inner)
    else:
        parts = [
            _called(part, options) if _must_be_called(part) else open_part(part)
            for part in inner.datasets
        ]
        whole = None if _holds_a_source(inner) else _called(inner, options)
        opened = Concatenation(parts, functools.partial(_own_class_numbers, whole))
        opened.as_a_dataset, opened.options = whole, options
    if indices is None:
        return opened
    subset = SubsetSource(opened, np.array(indices, np.int64))
    subset.as_a_dataset = None if _holds_a_source(inner) else _called(dataset, options)
    return subset


def _is_concatenation(dataset: Any) -> bool:
    return getattr(type(dataset), "__getitem__", None) is ConcatDataset.__getitem__


def _holds_a_source(dataset: Any) -> bool:
    inner = unwrap(dataset)[0]
    if _is_concatenation(inner):
        return any(map(_holds_a_source, inner.datasets))
    return isinstance(inner, Source)


def _must_be_called(part: Any) -> bool:
    return len(part) == 0 or isinstance(part, list | tuple | np.ndarray) or changes_its_items(part)


def _called(dataset: Any, options: SourceOptions) -> Source:
    source = DatasetSource(dataset)
    source.options = options
    return source


def _own_class_numbers(whole: Source | None, parts: list[Source]) -> Labels:
    """As the ConcatDataset's items have them. The classes have names only if all parts agree."""
    stored = [source for part in parts for source in part.stored_sources]
    if whole is not None and any(source.user_code for source in stored):
        return whole.labels
    classes = parts[0].classes
    if any(part.classes != classes for part in parts):
        if whole is not None and not all(isinstance(source, FileSource) for source in stored):
            return whole.labels  # which numbers labels that are text over all the parts
        classes = numbered_classes(max(len(part.classes) for part in parts))
    return classes, np.concatenate([part.labels[1] for part in parts])
