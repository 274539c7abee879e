"""Visit every sample of a source once, in order, on several threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from ..sources.base import Source
from ..sources.sample import Sample
from ..sources.shards import ShardSource
from .window import ShardWindow

_Result = TypeVar("_Result")


def sweep(
    source: Source, indices: Sequence[int], visit: Callable[[Sample], _Result], threads: int
) -> Generator[tuple[int, _Result | Exception], None, None]:
    """Yield (index, what `visit` returned or what went wrong)."""
    shards = source if isinstance(source, ShardSource) and source.windowed else None
    window = ShardWindow(shards, threads) if shards else None
    pool = ThreadPoolExecutor(threads)
    pending: deque[tuple[int, Future[_Result | Exception]]] = deque()

    def attempt(read: Callable[[], Sample | Exception]) -> _Result | Exception:
        try:
            sample = read()
            return sample if isinstance(sample, Exception) else visit(sample)
        except Exception as error:
            return error.with_traceback(None)

    def reader(index: int) -> Callable[[], Sample | Exception]:
        if not (shards and window):
            return lambda: source.read(index)
        first = int(shards.shards_of(index))
        fetch = window.request(
            np.array([index]), range(first, min(first + 2, len(shards.bounds) - 1))
        )
        return lambda: fetch()[0]

    try:
        for index in indices:
            pending.append((index, pool.submit(attempt, reader(index))))
            if len(pending) > 4 * threads:
                done, future = pending.popleft()
                yield done, future.result()
        for done, future in pending:
            yield done, future.result()
    finally:
        pool.shutdown(cancel_futures=True)
        if window:
            window.close()
