"""Keep in memory the shards that are read whole, for as long as the schedule needs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future

from .._system.retries import retrying
from .._system.threads import ReadingPool
from ..sources import LoadedShard

HeldShards = dict[int, Future[LoadedShard]]


class ShardWindow:
    """Threads of the loader's own process load each shard once, whatever the worker count."""

    def __init__(self, load: Callable[[int], LoadedShard], threads: int) -> None:
        self._load = load
        self._pool = ReadingPool(threads, "inflate")
        self._held: HeldShards = {}

    def hold(self, shards: Iterable[int]) -> HeldShards:
        """Start on `shards`, and let go of all others."""
        self._held = {
            s: self._held.get(s) or self._pool.submit(retrying, self._load, s) for s in shards
        }
        return self._held

    def close(self) -> None:
        self._held = {}
        self._pool.shutdown(cancel_futures=True)
