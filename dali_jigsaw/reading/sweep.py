"""Visit every sample of a source once, in order, on several threads."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from typing import TypeVar

from .._system.retries import retrying
from .._system.threads import ReadingPool
from ..errors import FatalReadError
from ..sources.base import Source
from ..sources.sample import Sample
from .fetcher import Fetcher, ReadRequest

_Result = TypeVar("_Result")


def sweep(
    source: Source, indices: Sequence[int], visit: Callable[[Sample], _Result], threads: int
) -> Generator[tuple[int, _Result | Exception], None, None]:
    """Yield (index, what `visit` returned or what went wrong)."""
    fetcher, pool = Fetcher(source, threads), ReadingPool(threads, "sweep")
    pending: deque[tuple[int, Future[_Result | Exception]]] = deque()

    def attempt(request: ReadRequest) -> _Result | Exception:
        try:
            return retrying(lambda: visit(fetcher.fetch(request, 0)))
        except FatalReadError:
            raise
        except Exception as error:
            return error.with_traceback(None)

    try:
        for index in indices:
            pending.append((index, pool.submit(attempt, fetcher.request_in_order(index))))
            if len(pending) > 4 * threads:
                done, future = pending.popleft()
                yield done, future.result()
        for done, future in pending:
            yield done, future.result()
    finally:
        pool.shutdown(wait=False)
        fetcher.close()
        pool.shutdown()
