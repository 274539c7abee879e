"""Visit every sample of a source once, in order, on several threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from ..concurrency.threads import ReadingPool
from ..errors import FatalReadError
from ..images.sample import Sample
from ..sources.options import SourceOptions
from ..sources.source import Source
from ..storage.retries import retrying
from .fetcher import Fetcher, ReadRequest

_Result = TypeVar("_Result")


def sweep(
    source: Source,
    indices: Sequence[int],
    visit: Callable[[Sample, SourceOptions], _Result],
    threads: int,
) -> Generator[tuple[int, _Result | Exception], None, None]:
    """Yield (index, what `visit` returned or what went wrong). It gets a sample and its options."""
    visitors = 1 if source.runs_user_code else threads  # which is written for one caller
    fetcher, pool = Fetcher(source, threads), ReadingPool(visitors, "sweep")
    pending: deque[tuple[int, Future[_Result | Exception]]] = deque()

    def attempt(request: ReadRequest) -> _Result | Exception:
        options = source.origin(request.job.indices[0])[0].options
        try:
            return retrying(lambda: visit(fetcher.fetch(request, 0)[0], options))
        except FatalReadError:
            raise
        except Exception as error:
            return error.with_traceback(None)

    def oldest() -> tuple[int, _Result | Exception]:
        index, future = pending.popleft()
        return index, future.result()

    try:
        for index in indices:
            request = fetcher.request_in_order(index)
            pending.append((index, pool.submit(attempt, request)))
            if len(pending) > 4 * threads:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(wait=False)
        fetcher.close()
        pool.shutdown()
