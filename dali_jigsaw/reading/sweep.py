"""Visit every sample of a source once, in order, on several threads."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import TypeVar

import numpy as np

from ..concurrency.threads import ThreadPool
from ..errors import FatalReadError
from ..images.sample import Sample
from ..sources.options import SourceOptions
from ..sources.source import Source
from ..storage.retries import retrying
from .fetcher import Fetcher
from .shard_window import ReadRequest, ShardWindow

_Result = TypeVar("_Result")


def sweep(
    source: Source,
    indices: Sequence[int],
    visit: Callable[[Sample, SourceOptions], _Result],
    threads: int,
) -> Generator[tuple[int, _Result | Exception], None, None]:
    """Yield (index, what `visit` returned or what went wrong). It gets a sample and its options."""
    visitors = 1 if source.runs_user_code else threads  # user code may not be thread-safe
    window, fetcher = ShardWindow(source, threads), Fetcher(source)
    pool = ThreadPool(visitors, "sweep")

    def attempt(request: ReadRequest) -> tuple[int, _Result | Exception]:
        index = int(request.job.indices[0])
        options = source.origin(index)[0].options
        try:
            with fetcher.calling_user_code(request.job, np.arange(1)):
                return index, retrying(lambda: visit(fetcher.fetch(request, 0).sample, options))
        except FatalReadError:
            raise
        except Exception as error:
            return index, error.with_traceback(None)

    try:
        yield from pool.map(attempt, map(window.request_in_order, indices), ahead=4 * threads)
    finally:
        pool.cancel()
        window.close()
        fetcher.close()
        pool.close()
