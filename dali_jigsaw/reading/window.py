"""Keep in memory the compressed shards that the schedule needs now and next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from ..sources.sample import Sample
from ..sources.shards import OpenShard, ShardSource

Fetch = Callable[[], list[Sample | Exception]]


class ShardWindow:
    """Threads of the loader's own process inflate each shard once, whatever the worker count."""

    def __init__(self, source: ShardSource, threads: int) -> None:
        self._source = source
        self._pool = ThreadPoolExecutor(max(1, threads), "dali_jigsaw-inflate")
        self._held: dict[int, Future[OpenShard]] = {}

    def request(self, indices: np.ndarray, shards: Sequence[int]) -> Fetch:
        """Start on `shards` and let go of all others. The result waits for the samples."""
        self._held = {
            shard: self._held.get(shard) or self._pool.submit(self._source.open_shard, shard)
            for shard in shards
        }
        homes = [self._held[shard] for shard in self._source.shards_of(indices).tolist()]
        return lambda: list(map(_take, homes, indices.tolist()))

    def close(self) -> None:
        self._held = {}
        self._pool.shutdown(cancel_futures=True)


def _take(home: Future[OpenShard], index: int) -> Sample | Exception:
    try:
        return home.result()(index)
    except Exception as error:
        return error.with_traceback(None)
