"""Worker processes that each do a batch's work, in a torch DataLoader. Both backends use them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import multiprocessing
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..errors import WorkerError, describe
from ..processes.open_files import readable_files
from ..schedule import Job
from ..storage.writing import temporary_folder
from .fetcher import ReadRequest
from .stage import ImageStage
from .worker_process import forks_workers, start_worker, usable_context

_POLL = 0.2  # seconds, after which a wait looks whether it has been interrupted
_DIED = (
    "A DataLoader worker died, perhaps killed for lack of memory; lower num_workers or batch_size."
)
_NO_START = (
    "The DataLoader's workers could not start. Unless they are forked, they import your script, so "
    'keep its work under `if __name__ == "__main__":`, or pass num_workers=0.'
)

_Reply = TypeVar("_Reply")


def shared(tensor: torch.Tensor) -> torch.Tensor:
    """In a worker, shared now: left to the queue's thread, a lack of room would be a hang."""
    try:
        return tensor.share_memory_() if get_worker_info() else tensor
    except RuntimeError as error:
        raise OSError(
            f"A worker has no shared memory for its batch ({describe(error)[-100:]}); make room in "
            "/dev/shm (docker run --shm-size), or lower num_workers or batch_size."
        ) from None


@dataclass(frozen=True)
class WorkerOptions:
    """DataLoader's arguments. `context` is its `multiprocessing_context`."""

    context: Any = None
    prefetch_factor: int | None = None
    timeout: float = 0
    worker_init_fn: Callable[[int], object] | None = None

    def timed_out(self) -> WorkerError:
        return WorkerError(
            f"The loader timed out after {self.timeout:g} seconds without a batch; check the "
            "storage and your dataset's code, or raise timeout."
        )


class _Work(Dataset[Any]):
    def __init__(self, work: Callable[[ReadRequest], Any]) -> None:
        self._work = work

    def __getitem__(self, request: ReadRequest) -> Any:
        return self._work(request)


class _Requests:
    """The DataLoader's sampler, which never ends. It notes each request that it hands out."""

    def __init__(self, stage: ImageStage, for_workers: bool, options: WorkerOptions) -> None:
        self._stage, self._for_workers, self._options = stage, for_workers, options
        self.jobs: Iterator[Job] = iter(())
        self.sent: deque[ReadRequest] = deque()

    def __iter__(self) -> Iterator[ReadRequest]:
        while True:
            request = self._stage.request(next(self.jobs))
            self.sent.append(self._stage.left_to_the_loader(request))
            if self._for_workers:
                try:
                    request = self._stage.detach(request, self._options.timeout)
                except TimeoutError:
                    raise self._options.timed_out() from None
            yield request


class Workers(Generic[_Reply]):
    """One DataLoader iterator lasts for the whole run, so workers start once. With a `count` of 0
    the work is done on the thread that calls `next`."""

    def __init__(
        self,
        work: Callable[[ReadRequest], _Reply],
        stage: ImageStage,
        count: int,
        options: WorkerOptions,
        pin_for: torch.device | None = None,
    ) -> None:
        self._work, self._count, self._options, self._pin_for = work, count, options, pin_for
        self._requests = _Requests(stage, count > 0, options)
        self._stale = 0  # how many of the requests sent belong to work that was dropped
        self._replies: Iterator[_Reply] | None = None
        self._stop_signal = multiprocessing.Pipe(duplex=False)
        self._is_interrupted = False

    def start(self, jobs: Iterator[Job]) -> None:
        self._requests.jobs, self._stale = jobs, len(self._requests.sent)

    def next(self) -> tuple[ReadRequest, _Reply]:
        try:
            if self._replies is None:
                self._replies = self._start_workers()
            while True:
                reply, request = self._next_reply(self._replies), self._requests.sent.popleft()
                if self._stale == 0:
                    return request, reply
                self._stale -= 1
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they would keep the iterator alive
            if isinstance(error, ConnectionError | EOFError | FileNotFoundError):
                raise WorkerError(_NO_START if self._replies is None else _DIED) from error
            if type(error) is RuntimeError:
                raise WorkerError(str(error)) from error
            raise

    def interrupt(self) -> None:
        """From any thread: make `next` raise."""
        self._is_interrupted = True

    def close(self) -> None:
        atexit.unregister(self.close)
        self.interrupt()
        listener, sender = self._stop_signal
        if not sender.closed:
            sender.send_bytes(b"")  # for workers that are too busy to stop, or stuck in a read
        processes = getattr(self._replies, "_workers", ())
        self._replies = None  # the one public way to stop a DataLoader's workers
        for process in processes:  # one that is stuck with the GIL has not heard
            process.join(1)
            process.kill()
            process.join()
        listener.close()
        sender.close()

    def disown(self) -> None:
        atexit.unregister(self.close)

    def _next_reply(self, replies: Iterator[_Reply]) -> _Reply:
        start = time.monotonic()
        while not self._is_interrupted:
            try:
                return next(replies)
            except RuntimeError as error:
                if not str(error).startswith("DataLoader timed out"):
                    raise
            if 0 < self._options.timeout < time.monotonic() - start:
                raise self._options.timed_out()
        raise CancelledError

    def _start_workers(self) -> Iterator[_Reply]:
        count, card, options = self._count, self._pin_for, self._options
        if count:  # each makes a socket there, and would fail in silence
            with temporary_folder():
                pass
        inherited = readable_files() if forks_workers(count, options.context) else {}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # said again by iter
            loader = DataLoader(
                _Work(self._work),
                batch_size=None,
                sampler=self._requests,
                collate_fn=_unchanged,
                num_workers=count,
                multiprocessing_context=usable_context(options.context) if count else None,
                worker_init_fn=functools.partial(
                    start_worker, self._stop_signal[0], inherited, options.worker_init_fn
                ),
                prefetch_factor=options.prefetch_factor if count else None,
                pin_memory=card is not None,
                timeout=_POLL if count else 0,
                generator=torch.Generator(),  # or it would draw from the global one
            )
        # The thread that pins memory takes the current device, which must be this rank's.
        with contextlib.nullcontext() if card is None else torch.cuda.device(card):
            replies = iter(loader)
        atexit.register(self.close)  # so as to run before multiprocessing waits for the workers
        return replies


def _unchanged(reply: Any) -> Any:
    return reply
