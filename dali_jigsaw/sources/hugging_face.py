"""A `datasets.Dataset`, whose images are taken out of its Arrow table still encoded."""

from __future__ import annotations

import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..images.sample import Sample
from . import arrow
from .base import UserCode, digest_of, spread
from .cells import image_in_cell
from .columns import IMAGE_HEADINGS, split_column
from .datasets import DatasetSource
from .labels import Labels
from .options import SourceOptions
from .splits import warn_of_a_split_column

_PLACE = "the Dataset"


class HuggingFaceSource(DatasetSource):
    """One with a transform, or whose images are arrays, is called as any other dataset is."""

    def __init__(self, dataset: Any, options: SourceOptions, indices: list[int] | None) -> None:
        """`indices` are those of a Subset."""
        super().__init__(dataset := dataset if indices is None else dataset.select(indices))
        self._members = {} if indices is None else {"members": digest_of(np.array(indices))}
        self._schema = dataset.features.arrow_schema
        self._images: Any = None
        if split := split_column(self._schema.names):
            warn_of_a_split_column(_PLACE, dataset.unique(split))
        key, files = options.image_key, arrow.file_columns(self._schema)
        others = {key} if key else {*IMAGE_HEADINGS}
        if dataset.format["type"] == "custom" or others & {*self._schema.names} - {*files}:
            return
        column = arrow.image_column(_PLACE, self._schema, key)
        if not getattr(dataset.features[column], "mode", None):
            self._images = dataset.select_columns([column]).with_format("arrow")
            self.has_sample_keys = True

    def read(self, index: int) -> Sample:
        if self._images is None:
            return super().read(index)
        return image_in_cell(self._cells([index])[0], self.options.root, os.getcwd())

    def locate(self, indices: np.ndarray) -> Iterable[bytes | None]:
        if self._images is None:
            return super().locate(indices)
        # A few at a time, so that a batch of huge files can stop early.
        parts = (self._cells(indices[at : at + 32].tolist()) for at in range(0, len(indices), 32))
        cells = (cell for part in parts for cell in part)
        files = (cell["bytes"] if isinstance(cell, dict) else cell for cell in cells)
        return (file if isinstance(file, bytes) else None for file in files)

    def resume_fingerprint(self) -> dict[str, Any]:
        return super().resume_fingerprint() | self._members

    def sample_key(self, index: int) -> str | None:
        """By its content, which is at hand."""
        file: Any = self.read(index)
        return hashlib.sha256(file).hexdigest()

    @property
    def user_code(self) -> UserCode | None:
        return self if self._images is None else None

    @property
    def classes(self) -> Sequence[str]:
        return self.labels[0]

    @functools.cached_property
    def labels(self) -> Labels:
        classes, targets = self._stored_labels()
        if self._dataset.format["type"] != "custom":
            return classes, targets
        some = spread(len(self), 8)  # enough to see whether the transform makes labels of its own
        given = self._labels_of_the_items(some)
        same = given in ([targets[index] for index in some], [-1] * len(some))
        return (classes, targets) if same else self._given_labels()

    def _stored_labels(self) -> Labels:
        column = arrow.label_column(_PLACE, self._schema, self.options.label_key)
        if column is None:
            return [], np.full(len(self), -1)
        table = self._dataset.with_format("arrow").select_columns([column])[:]
        declared = arrow.class_names(self._schema).get(column)
        return arrow.classes_of(_PLACE, *arrow.label_codes(table.column(0)), declared)

    def _cells(self, indices: list[int]) -> list[Any]:
        return self._images[indices].column(0).to_pylist()
