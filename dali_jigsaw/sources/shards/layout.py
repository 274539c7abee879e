"""A source's shards, numbered over all its stores, for the shard window."""

from __future__ import annotations

import functools
from dataclasses import dataclass, field

import numpy as np

from ...schedule.grouping import group_by_shard
from ..store import Store
from .index import LoadedShard
from .store import ShardStore


@dataclass(frozen=True, eq=False)
class ShardLayout:
    """`shard_of_sample` is -1 for a sample that is in no shard. It is None where the source
    is one whole store."""

    stores: list[ShardStore]
    shard_of_sample: np.ndarray | None = None
    _grouped: dict[bool, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @property
    def count(self) -> int:
        return int(self._firsts[-1])

    def holding(self, indices: np.ndarray | int) -> np.ndarray:
        return (
            self.stores[0].shards_of(indices)
            if self.shard_of_sample is None
            else self.shard_of_sample[indices]
        )

    def shards_of(self, store: Store, places: np.ndarray) -> np.ndarray:
        at = self.stores.index(store)  # type: ignore[arg-type]
        return self._firsts[at] + self.stores[at].shards_of(places)

    def members(self, shard: int) -> np.ndarray | range:
        if self.shard_of_sample is None:
            return range(*self.stores[0].bounds[shard : shard + 2])
        order, bounds = self._by_shard
        return order[bounds[shard] : bounds[shard + 1]]

    def grouped(self, shuffle: bool) -> tuple[np.ndarray, np.ndarray | None]:
        """The `bounds` and `order` of a windowed schedule."""
        if self.shard_of_sample is None:
            return self.stores[0].bounds, None
        if shuffle not in self._grouped:
            self._grouped[shuffle] = group_by_shard(self.shard_of_sample, self.count, shuffle)
        return self._grouped[shuffle]

    def load(self, shard: int) -> LoadedShard:
        at = int(np.searchsorted(self._firsts, shard, side="right")) - 1
        return self.stores[at].load_shard(shard - int(self._firsts[at]))

    @functools.cached_property
    def _firsts(self) -> np.ndarray:
        return np.cumsum([0, *(len(store.bounds) - 1 for store in self.stores)])

    @functools.cached_property
    def _by_shard(self) -> tuple[np.ndarray, np.ndarray]:
        assert self.shard_of_sample is not None
        order = np.argsort(self.shard_of_sample, kind="stable")
        return order, np.searchsorted(self.shard_of_sample[order], np.arange(self.count + 1))
