"""One part of a source: a store, and how its samples are read."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from ..errors import ItemError
from ..images.decoding import Decoding
from ..images.sample import Sample
from ..processes.workers import call_in_a_fork
from .datasets import DatasetStore
from .generators import Generators
from .item_labels import UNLABELLED
from .items import image_in_cell
from .labels import ClassTable
from .options import SourceOptions
from .snapshot import Snapshot
from .store import ScanReport, Store
from .user_calls import Probes, blaming, probe

ImageFunction = Callable[[Image.Image], Any]


@dataclass(frozen=True, eq=False)
class Watch:
    """The user's dataset that a store was opened from, and how it stood then.

    Only a store that goes past the dataset's `__getitem__` has a `snapshot`. Any other sees every
    change but that of the length.
    """

    dataset: Any
    options: SourceOptions
    length: int
    snapshot: Snapshot | None

    @property
    def has_changed(self) -> bool:
        return len(self.dataset) != self.length or bool(self.snapshot and self.snapshot.has_changed)


@dataclass(frozen=True, eq=False)
class Part:
    """A store, how to read it, what its listing showed, and its samples' output "domains".

    Attributes:
        training_store: The training split of the same shards, whose class numbers it keeps.
        maps: The functions that its images pass through, each with how its input is decoded.
            `options` then apply to the last one's result.
    """

    store: Store
    options: SourceOptions
    listing: ScanReport = field(default_factory=ScanReport)
    domain: int = 0
    training_store: Store | None = None
    maps: tuple[tuple[Decoding, ImageFunction], ...] = ()
    watch: Watch | None = None

    @property
    def class_table(self) -> ClassTable:
        table = self.store.class_table
        if self.training_store is None or table.numbered or not table.names:
            return table
        names = self.training_store.class_table.names
        return table.only(names) if set(table.names) < set(names) else table

    @property
    def runs_user_code(self) -> bool:
        return bool(self.maps) or (isinstance(self.store, DatasetStore) and self.store.is_code)

    @property
    def user_objects(self) -> list[Any]:
        """The dataset and the functions that reading a sample goes through."""
        datasets = [self.store.dataset] if isinstance(self.store, DatasetStore) else []
        return [*datasets, *(function for _, function in self.maps)]

    def probe(self) -> Probes:
        """Of a few samples, as they are now. Files need none."""
        if self.maps:
            places = range(len(self.store))[:8]  # these lie in one shard
            return call_in_a_fork(lambda: probe(self.item, places, Generators(*self.user_objects)))
        return self.store.probe() if isinstance(self.store, DatasetStore) else []

    def with_map(self, function: ImageFunction) -> Part:
        plain = dataclasses.replace(self.options, value_range=None, bands=None, draft=False)
        maps = *self.maps, (Decoding.of(self.options), function)
        return dataclasses.replace(self, options=plain, maps=maps)

    def read(self, place: int) -> Sample:
        return self.item(place)[0]

    def item(self, place: int) -> tuple[Sample, int]:
        """A sample, and the `label_code` of a dataset's item."""
        if not isinstance(self.store, DatasetStore):
            return self.mapped(self.store.read(place)), UNLABELLED
        sample, label = self.store.item(place)
        return self.mapped(sample), label

    def mapped(self, sample: Sample) -> Sample:
        for decoding, function in self.maps:
            with decoding.open(sample) as image:
                # A copy, since the function may draw on it, and a dataset may hold the original.
                result = blaming("the mapped function", function, image.copy())
            if result is None:
                raise ItemError("the mapped function returned None, and not the image")
            sample = image_in_cell(result, None, None)
        return sample
