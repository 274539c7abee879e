"""One part of a source: a store, and how its samples are read."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from ..errors import ItemError
from ..images.decoding import Decoding
from ..images.sample import Sample
from ..processes.workers import call_in_a_fork
from .datasets import DatasetStore
from .items import image_in_cell
from .labels import ClassTable
from .options import SourceOptions
from .store import ScanReport, Store
from .user_calls import blaming, checksums_unless_random

ImageFunction = Callable[[Image.Image], Any]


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

    @functools.cached_property
    def is_random(self) -> bool:
        """Whether a place may give other pixels next time. Asking reads a few samples."""
        if self.maps:
            places = range(len(self.store))[:8]  # which lie in one shard
            return call_in_a_fork(lambda: checksums_unless_random(self.read, places)) is None
        return isinstance(self.store, DatasetStore) and self.store.is_random

    def with_map(self, function: ImageFunction) -> Part:
        plain = dataclasses.replace(self.options, value_range=None, bands=None, draft=False)
        maps = *self.maps, (Decoding.of(self.options), function)
        return dataclasses.replace(self, options=plain, maps=maps)

    def read(self, place: int) -> Sample:
        return self.mapped(self.store.read(place))

    def mapped(self, sample: Sample) -> Sample:
        for decoding, function in self.maps:
            with decoding.open(sample) as image:
                # A copy, since the function may draw on it, and a dataset may hold the original.
                result = blaming("the mapped function", functools.partial(function, image.copy()))
            if result is None:
                raise ItemError("the mapped function returned None, and not the image")
            sample = image_in_cell(result, None, "")
        return sample
