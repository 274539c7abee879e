"""A `datasets.Dataset`, whose images are taken out of its Arrow table still encoded."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..images.sample import Sample
from . import arrow
from .columns import ColumnError, group_column, is_image_heading, named_by
from .datasets import DatasetStore
from .files import real_paths, whole_checksums
from .fingerprints import spread
from .items import image_in_cell, path_in_cell
from .labels import ClassTable, key_text, label_codes
from .options import SourceOptions
from .packed_strings import PackedStrings
from .split_columns import split_columns, splits_in_columns
from .splits import splits_by_folder
from .store import Identities, Role, StatFiles, Store
from .strays import under_their_folder

_PLACE = "the Dataset"


def hugging_face_store(dataset: Any, options: SourceOptions) -> Store:
    """One with a transform, or whose images are arrays, is called as any other dataset is."""
    schema, key = dataset.features.arrow_schema, options.image_key
    if options.group_key and not group_column(_PLACE, schema.names, options.group_key):
        raise ColumnError(f"A Dataset has no folders; give group_key one of {schema.names}.")
    are_arrays = set(named_by(key, schema.names) if key else filter(is_image_heading, schema.names))
    are_arrays -= {*arrow.file_columns(schema)}
    if dataset.format["type"] != "custom" and not are_arrays:
        column = arrow.image_column(_PLACE, schema, key)
        if not getattr(dataset.features[column], "mode", None):
            return _ArrowStore(dataset, column, options)
    return _CalledStore(dataset, options)


class _ArrowStore:
    def __init__(self, dataset: Any, column: str, options: SourceOptions) -> None:
        self._dataset, self._options = dataset, options
        self._images = dataset.select_columns([column]).with_format("arrow")

    def __len__(self) -> int:
        return len(self._images)

    def name(self, place: int) -> str:
        return f"Dataset[{place}]"

    def read(self, place: int) -> Sample:
        return image_in_cell(self._cells([place])[0], self._options.root, os.getcwd())

    def locate(self, places: np.ndarray) -> Iterable[bytes | None]:
        # A few at a time, so that a batch of huge files can stop early.
        for at in range(0, len(places), 32):
            for cell in self._cells(places[at : at + 32].tolist()):
                file = cell["bytes"] if isinstance(cell, dict) else cell
                yield file if isinstance(file, bytes) else None

    @functools.cached_property
    def class_table(self) -> ClassTable:
        return _stored_classes(self._dataset, self._options.label_key)

    def fingerprint(self) -> dict[str, Any]:
        return {"members": None, "probes": whole_checksums(self, len(self))}

    def column(self, role: Role) -> Sequence[Any] | None:
        return _stored_column(self._dataset, role, self._options)

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        return _relative_paths(self._dataset, places, self._options)

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        """By their content, which is at hand."""
        keys: list[Any] = [None] * len(places)
        for at, place in enumerate(places.tolist()):
            with contextlib.suppress(OSError, ValueError):  # reading it will report the fault
                file: Any = self.read(place)
                keys[at] = hashlib.sha256(file).hexdigest(), None
        return Identities.of(keys)

    def _cells(self, places: list[int]) -> list[Any]:
        return self._images[places].column(0).to_pylist()


class _CalledStore(DatasetStore):
    def _listed_classes(self) -> ClassTable:
        return _stored_classes(self._dataset, self._options.label_key)._replace(were_text=False)

    def column(self, role: Role) -> Sequence[Any] | None:
        return _stored_column(self._dataset, role, self._options)

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        return _relative_paths(self._dataset, places, self._options)


def _relative_paths(dataset: Any, places: np.ndarray, options: SourceOptions) -> list[str] | None:
    rows = dataset.select([*places.tolist(), *spread(len(dataset), 64)], keep_in_memory=True)
    paths = _paths_in(rows, options)
    return under_their_folder(paths)[: len(places)] if paths else None


def _stored_column(dataset: Any, role: Role, options: SourceOptions) -> Sequence[Any] | None:
    if role == "file":
        paths = _paths_in(dataset, options)
        return real_paths(paths) if paths else [(id(dataset), at) for at in range(len(dataset))]
    headings = dataset.column_names
    if role == "group" and (name := group_column(_PLACE, headings, options.group_key)):
        return _keys_in(dataset, name)
    cells = {name: _keys_in(dataset, name) for name in split_columns(headings)}
    return splits_in_columns(cells, options) or splits_by_folder(
        [PackedStrings.pack(_paths_in(dataset, options))], options.split
    )


def _keys_in(dataset: Any, column: str) -> list[str]:
    names = arrow.class_names(dataset.features.arrow_schema).get(column)
    return [names[cell] if names else key_text(cell) for cell in _cells_of(dataset, column)]


def _paths_in(dataset: Any, options: SourceOptions) -> list[str]:
    """Each row's file. There are none where the table holds the images itself."""
    try:
        column = arrow.image_column(_PLACE, dataset.features.arrow_schema, options.image_key)
    except ColumnError:  # its transform makes the images
        return []
    path_of = functools.partial(path_in_cell, root=options.root, folder=os.getcwd())
    if not path_of(_cells_of(dataset, column, 1)[0]):
        return []
    paths = list(map(path_of, _cells_of(dataset, column)))
    return paths if all(paths) else []


def _cells_of(dataset: Any, column: str, count: int | None = None) -> list[Any]:
    return dataset.with_format("arrow").select_columns([column])[:count].column(0).to_pylist()


def _stored_classes(dataset: Any, key: str | None) -> ClassTable:
    schema = dataset.features.arrow_schema
    if (column := arrow.label_column(_PLACE, schema, key)) is None:
        return ClassTable.unlabelled(len(dataset))
    declared = arrow.class_names(schema).get(column, [])
    table = arrow.class_table(*label_codes(_cells_of(dataset, column)), declared, _PLACE, key)
    return table._replace(were_text=not (declared or table.numbered))
