"""Any map-style dataset, called as it is."""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Iterable, Mapping, MutableSequence, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from PIL import Image

from ..concurrency import stalls
from ..concurrency.per_process import PerProcess
from ..errors import FatalReadError
from ..images.sample import Sample
from ..processes.workers import call_in_a_fork
from ..storage.retries import retrying
from .columns import BY_FOLDER, ColumnError, group_column
from .files import folders_of, real_paths, relative_paths
from .fingerprints import spread
from .generators import FIXED_SEEDS, Generators
from .item_labels import label_code
from .items import class_table_of, image_of, label_of, number_or_text, paths_in_list
from .labels import ClassTable, key_text
from .options import SourceOptions
from .packed_strings import PackedStrings
from .split_columns import split_columns, splits_in_columns
from .splits import splits_by_folder
from .store import Identities, ImageArray, Role, StatFiles
from .user_calls import Probes, blaming, probe

_PLAIN_DATA = (list, tuple, np.ndarray, np.memmap, torch.Tensor)
_loading = PerProcess(threading.Lock)

_Value = TypeVar("_Value")


class DatasetStore:
    """A subclass says what a known kind of dataset lists about its samples.

    `array` has all its images, where indexing the dataset does nothing but take one of those.
    """

    def __init__(self, dataset: Any, options: SourceOptions, array: Any = None) -> None:
        self._dataset, self._options, self._size = dataset, options, len(dataset)
        self._array, self.has_items = array, array is None
        self.is_code = array is None and type(dataset) not in _PLAIN_DATA
        self.will_be_forked = False

    def for_forked_workers(self) -> DatasetStore:
        """A copy that looks at its dataset in a child process. A dataset may open a connection at
        first use, which forked workers must not share."""
        store = copy.copy(self)
        store.will_be_forked = True
        return store

    @property
    def dataset(self) -> Any:
        return self._dataset

    def __len__(self) -> int:
        return self._size

    def name(self, place: int) -> str:
        return f"{type(self._dataset).__name__}[{place}]"

    def read(self, place: int) -> Sample:
        return self.item(place)[0]

    def item(self, place: int) -> tuple[Sample, int]:
        """A sample, and its `label_code`."""
        with stalls.watching(lambda: [self.name(place)]):
            item = blaming("the dataset", self._dataset.__getitem__, place)
            sample = image_of(item, self._options)
            if not self.is_code and isinstance(sample, Image.Image):
                # A list's image may still have to be loaded from its file, and threads share it.
                with _loading.get():
                    sample = sample.copy()
        return sample, label_code(item, self._options.label_key)

    def label_codes(self, places: np.ndarray) -> np.ndarray:
        """Of a list, whose items are at hand."""
        items = (self._dataset[place] for place in places.tolist())
        return np.array([label_code(item, self._options.label_key) for item in items], np.int64)

    def locate(self, places: np.ndarray) -> ImageArray | Iterable[bytes | None]:
        if self._array is not None:
            return ImageArray(self._array, places)
        files = map(self._file_if_any, places.tolist())
        return files if self._file_if_any(int(places[0])) else ()

    @functools.cached_property
    def class_table(self) -> ClassTable:
        """Calling every item is slow, so the dataset's own list is used if a few items agree."""
        listed, key = self._listed_classes(), self._options.label_key
        if listed is not None and self._items_agree_with(listed):
            return listed
        labels = self._inspect(functools.partial(self._labels_of_items, range(self._size)))
        table = class_table_of(labels, is_chosen=key is not None)
        if listed is not None:
            return listed if np.array_equal(listed.targets, table.targets) else table
        is_changed = key or getattr(self._dataset, "target_transform", None)
        return table if is_changed else table.with_names(_declared_names(self._dataset))

    def fingerprint(self) -> dict[str, Any]:
        paths, checksums = self._paths(), [checksum for checksum, _ in self.probe() or []]
        return {
            "members": paths and PackedStrings.pack(paths).digest(),
            "probes": checksums if any(checksums) else [],
        }

    def column(self, role: Role) -> Sequence[Any] | None:
        """A list's items are at hand. Those of any other dataset are called only for groups."""
        items, key = self._dataset, self._options.group_key
        if role == "group" and key not in BY_FOLDER:
            return self._inspect(lambda: self._call_seeded(self._groups_of_items))
        has_dicts = isinstance(items, list) and isinstance(items[0], Mapping)
        if role == "split" and has_dicts:
            names = split_columns(list(items[0]))
            cells = {name: [key_text(item.get(name)) for item in items] for name in names}
            if splits := splits_in_columns(cells, self._options):
                return splits
        paths = self._paths()
        if role == "split":
            return splits_by_folder([PackedStrings.pack(paths or [])], self._options.split)
        if role == "file":
            return real_paths(paths) if paths else [(id(items), at) for at in range(len(self))]
        if paths is None:
            raise ColumnError(f"group_key={key!r} needs paths; give `groups` to `split` instead.")
        return folders_of(paths, key)

    def relative_paths(self, places: np.ndarray) -> list[str] | None:
        paths = relative_paths(self._path_at, len(self), places) if self._path_at(0) else [""]
        return paths if all(paths) else None

    def identify(self, places: np.ndarray, stat_files: StatFiles) -> Identities:
        """Nothing shows that a dataset gives what it gave in an earlier run."""
        return Identities.of([None] * len(places))

    def probe(self) -> Probes:
        """Of a few items, as they are now."""
        places = spread(self._size, 8)
        return self._inspect(lambda: probe(self.item, places, Generators(self._dataset)))

    def _file_if_any(self, place: int) -> bytes | None:
        try:
            sample = self.read(place)
        except Exception:  # `read` meets it again, where it is retried and reported
            return None
        return sample if isinstance(sample, bytes) else None

    def _paths(self) -> list[str] | None:
        """Each sample's file, if all are known without calling anything."""
        return paths_in_list(self._dataset, self._options)

    def _path_at(self, place: int) -> str:
        """The same for one sample, or else ""."""
        is_a_list = isinstance(self._dataset, MutableSequence | tuple)
        paths = paths_in_list([self._dataset[place]], self._options) if is_a_list else None
        return paths[0] if paths else ""

    def _groups_of_items(self) -> list[str]:
        key, groups = self._options.group_key, []
        for place in range(self._size):
            item = retrying(self._dataset.__getitem__, place)
            headings = list(item) if isinstance(item, Mapping) else []
            groups.append(key_text(item[group_column("the dataset's items", headings, key)]))
        return groups

    def _listed_classes(self) -> ClassTable | None:
        """None where it has no list of targets. Its attributes may be anything, such as a table."""
        listed: Any = getattr(self._dataset, "targets", getattr(self._dataset, "labels", None))
        try:
            targets = listed.tolist() if hasattr(listed, "tolist") else listed
            if self._options.label_key or len(targets) != len(self):
                return None
            return listed_classes([targets[at] for at in range(len(self))], self._dataset)
        except Exception:
            return None

    def _items_agree_with(self, listed: ClassTable) -> bool:
        """Of a few items. They are called in a fork, since a loader may yet fork its workers."""
        places = spread(self._size, 8)
        call = functools.partial(self._labels_of_items, places)
        labels = call_in_a_fork(call) if self.is_code else call()
        if all(label == -1 for label in labels):
            return not listed.were_text  # which may be the names of masks
        kind = type(self._dataset)
        is_inherited = any(base.__module__.startswith("torchvision.") for base in kind.__mro__)
        if is_inherited and not kind.__getitem__.__module__.startswith("torchvision."):
            return False  # the list is torchvision's, and says nothing of the subclass's items
        return all(
            label in (-1, target) or (target >= 0 and label == listed.names[target])
            for label, target in zip(labels, listed.targets[places].tolist(), strict=True)
        )

    def _labels_of_items(self, places: Sequence[int]) -> list[int | str]:
        def call_each() -> list[int | str]:
            labels: list[int | str] = [-1] * len(places)
            for at, place in enumerate(places):
                try:
                    item = retrying(self._dataset.__getitem__, place)
                except FatalReadError:
                    raise
                except Exception:  # it is reported when an epoch reaches it
                    continue
                if (label := label_of(item, self._options.label_key)) is None:
                    break  # nor will the other items have one
                labels[at] = label
            return labels

        return self._call_seeded(call_each)

    def _call_seeded(self, call: Callable[[], _Value]) -> _Value:
        return Generators(self._dataset).call(call, FIXED_SEEDS)[0]

    def _inspect(self, call: Callable[[], _Value]) -> _Value:
        return call_in_a_fork(call) if self.will_be_forked else call()


def listed_classes(targets: list[Any], dataset: Any) -> ClassTable:
    """Its `target_transform` is applied. Its class names hold only if that changes nothing."""
    labels = plain = list(map(number_or_text, targets))
    if (transform := getattr(dataset, "target_transform", None)) is not None:
        changed, _ = Generators(transform).call(lambda: list(map(transform, targets)), FIXED_SEEDS)
        labels = list(map(number_or_text, changed))
    table = class_table_of(labels, is_chosen=False)
    return table.with_names(_declared_names(dataset)) if labels == plain else table


def _declared_names(dataset: Any) -> list[str]:
    names = getattr(dataset, "classes", None)
    return list(map(str, names)) if isinstance(names, Iterable) else []
