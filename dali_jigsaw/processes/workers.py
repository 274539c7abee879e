"""Worker processes in a torch DataLoader. Both backends use them."""

from __future__ import annotations

import atexit
import contextlib
import functools
import itertools
import multiprocessing
import queue
import random
import sys
import threading
import time
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..concurrency.threads import THREAD_PREFIX
from ..concurrency.waiting import Task
from ..errors import WorkerError
from ..storage.retries import is_shortage
from ..storage.writing import temporary_folder
from .replies import Parcel
from .worker_setup import GRACE, WorkerSetup, signals_deferred, usable_context

_PREFETCH_FACTOR = 2  # DataLoader's default
_POLL = 0.1  # seconds, after which the DataLoader looks whether a worker has ended
_DIED = (
    "A DataLoader worker died, perhaps killed for lack of memory; lower num_workers or batch_size."
)
_NO_START = (
    "The DataLoader's workers could not start. Unless they are forked, they import your script, so "
    'keep its work under `if __name__ == "__main__":`, or pass num_workers=0.'
)

_Kept = TypeVar("_Kept")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class WorkerOptions:
    """DataLoader's `num_workers`, `multiprocessing_context` and the rest.

    Attributes:
        restart: Whether an epoch gets new workers. "if changed" goes by `user_objects`.
        dataset, seed_and_rank: For `get_worker_info()`.
    """

    count: int = 0
    context: Any = None
    restart: Literal["never", "always", "if changed"] = "never"
    prefetch_factor: int | None = None
    worker_init_fn: Callable[[int], object] | None = None
    user_objects: Sequence[Any] = ()
    dataset: Any = None
    seed_and_rank: tuple[int, int] = (0, 0)

    @property
    def forks(self) -> bool:
        return self.count > 0 and usable_context(self.context).get_start_method() == "fork"


class Workers(Generic[_Result]):
    """A queue of fixed length: for each request that goes in, the oldest one's reply comes out.

    With nothing to do it is filled with None, so the DataLoader never sees an epoch end. Workers
    start on the thread that makes this object, since a SQLite dataset is tied to that thread. From
    then on only a thread of ours touches the DataLoader, whose waits cannot all be ended.
    """

    def __init__(
        self,
        work: Callable[[Any], _Result],
        options: WorkerOptions,
        on_reply: Callable[[], None] = lambda: None,
        base_seed: int = 0,
    ) -> None:
        self._on_reply = on_reply
        self._length = options.count * (options.prefetch_factor or _PREFETCH_FACTOR)
        self._exchanges: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._sampler = _Sampler()
        self._replies: Any = None
        self._processes: list[Any] = []
        self._thread = threading.Thread(
            target=self._serve, name=f"{THREAD_PREFIX}-workers", daemon=True
        )
        self._has_replied = self._is_closed = False
        self._failure: Exception | None = None
        self._stop_listener, self._stop_sender = multiprocessing.Pipe(duplex=False)
        try:
            with signals_deferred():
                self._start(work, options, base_seed)
        except BaseException:
            self.close()
            raise

    def map(
        self, requests: Iterable[tuple[_Kept, Any]], base_seed: int = 0
    ) -> Iterator[tuple[_Kept, _Result]]:
        """Of each pair the second goes to a worker, and the first comes back with its result.
        Replies to an earlier `map` are dropped."""
        under_way: deque[tuple[_Kept, Any] | None] = deque([None] * self._length)
        for request in itertools.chain(requests, [None] * self._length):
            under_way.append(request and (request[0], None))
            get_result = self._exchange(request and (base_seed, request[1]))
            if oldest := under_way.popleft():
                yield oldest[0], get_result()

    def close(self) -> None:
        """From any thread. It ends `map` with CancelledError."""
        self._is_closed = True
        self._exchanges.put(None)
        if not self._stop_sender.closed:
            self._stop_sender.send_bytes(b"")
        deadline = time.monotonic() + 2 * GRACE
        for process in self._processes:
            process.join(max(0, deadline - time.monotonic()))
            process.kill()  # a worker that holds the GIL misses the stop signal
            process.join()
        self._processes = []
        if self._thread.is_alive():
            self._thread.join(GRACE)  # a killed worker may have taken a DataLoader's lock with it
        self._stop_sender.close()
        self._stop_listener.close()
        atexit.unregister(self.close)

    def abandon_after_fork(self) -> None:
        atexit.unregister(self.close)

    def _start(self, work: Callable[[Any], _Result], options: WorkerOptions, seed: int) -> None:
        with temporary_folder():  # each worker makes a socket there, and would fail in silence
            pass
        context = usable_context(options.context)
        setup = WorkerSetup(context.get_start_method(), self._stop_listener)
        dataset = _Work(work, setup, options, seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # said again by iter
            loader = DataLoader(
                dataset,
                batch_size=None,
                sampler=self._sampler,
                collate_fn=_unchanged,
                num_workers=options.count,
                multiprocessing_context=context,
                worker_init_fn=dataset.start,
                prefetch_factor=options.prefetch_factor or _PREFETCH_FACTOR,
                timeout=_POLL,
                generator=torch.Generator(),  # or it would draw from the global one
            )
        with self._blaming_workers(), setup.starting():
            self._replies = iter(loader)
            self._processes = list(self._replies._workers)
            _disarm_sigchld(self._replies)
        atexit.register(self.close)  # so as to run before multiprocessing waits for the workers
        self._thread.start()

    def _exchange(self, request: Any) -> Callable[[], _Result]:
        task: Task[Callable[[], _Result]] = Task()
        self._require_open()
        self._exchanges.put((task, request))
        get_result = task.result(self._require_open, self._require_alive)
        self._on_reply()
        return get_result

    def _require_open(self) -> None:
        if self._is_closed:
            raise CancelledError

    def _require_alive(self) -> None:
        if any(process.exitcode is not None for process in self._processes):
            raise self._lost_a_worker()

    def _lost_a_worker(self) -> WorkerError:
        return WorkerError(_DIED if self._has_replied else _NO_START)

    def _serve(self) -> None:
        while exchange := self._exchanges.get():
            exchange[0].run(functools.partial(self._send_and_receive, exchange[1]))
            del exchange  # or an idle thread would keep the last batch alive
        self._failure = None
        self._replies = None  # the one public way to stop a DataLoader's workers

    def _send_and_receive(self, request: Any) -> Callable[[], Any]:
        """After one failure all fail, since the DataLoader would go on with a reply missing."""
        if self._failure:
            raise self._failure
        self._sampler.next_request = request
        try:
            with self._blaming_workers():
                parcel = self._next_parcel()
                self._has_replied = True
                return parcel.open() if parcel else lambda: None
        except Exception as error:
            self._failure = error
            raise

    def _next_parcel(self) -> Parcel | None:
        while True:
            try:
                return next(self._replies)
            except RuntimeError as error:
                if not str(error).startswith("DataLoader timed out"):
                    raise
            self._require_open()

    @contextlib.contextmanager
    def _blaming_workers(self) -> Iterator[None]:
        """The work's own exceptions travel in parcels, so these are the DataLoader's."""
        try:
            yield
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they would keep the DataLoader alive
            is_lost = isinstance(error, ConnectionError | EOFError | FileNotFoundError)
            if is_lost or (type(error) is RuntimeError and not is_shortage(error)):
                raise self._lost_a_worker() from error
            raise


def call_in_a_fork(call: Callable[[], _Result]) -> _Result:
    """So that what the call opens is not left open in this process."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:  # it cannot fork
        return call()
    with contextlib.closing(Workers(lambda _: call(), WorkerOptions(1, "fork"))) as workers:
        ((_, result),) = workers.map([(None, "call")])
    return result


class _Sampler:
    """A DataLoader takes one request from it for each reply that it gives."""

    next_request: Any = None

    def __iter__(self) -> _Sampler:
        return self

    def __next__(self) -> Any:
        request, self.next_request = self.next_request, None
        return request


class _Work(Dataset[Any]):
    """It is pickled whole, so the work and `get_worker_info()` share one copy of the dataset."""

    def __init__(
        self, work: Callable[[Any], Any], setup: WorkerSetup, options: WorkerOptions, seed: int
    ) -> None:
        self._work, self._setup, self._base_seed = work, setup, seed
        self._worker_init_fn, self._dataset = options.worker_init_fn, options.dataset
        self._init_error: Exception | None = None

    def start(self, worker: int) -> None:
        self._setup.in_worker()
        self._describe_worker()
        try:
            if self._worker_init_fn:
                self._worker_init_fn(worker)
        except Exception as error:
            self._init_error = error

    def __getitem__(self, message: Any) -> Parcel | None:
        return None if message is None else Parcel.of(lambda: self._answer(*message))

    def _answer(self, base_seed: int, request: Any) -> Any:
        if self._init_error:
            raise self._init_error
        if base_seed != self._base_seed:
            self._base_seed = base_seed
            self._describe_worker()
        return self._work(request)

    def _describe_worker(self) -> None:
        """As a DataLoader does, since a worker_init_fn reads its seed from any of these."""
        info: Any = get_worker_info()
        seed = self._base_seed + info.id
        object.__setattr__(info, "seed", seed)
        if self._dataset is not None:
            object.__setattr__(info, "dataset", self._dataset)
        random.seed(seed)
        np.random.seed(divmod(seed, 2**32))
        torch.default_generator.manual_seed(seed)


def _disarm_sigchld(replies: Any) -> None:
    """When a worker dies, torch's signal handler raises at whatever line the main thread is on.
    That may be inside an optimiser's step, after which a run cannot be saved."""
    torch._C._remove_worker_pids(id(replies))
    replies._worker_pids_set = False


def _unchanged(reply: Any) -> Any:
    return reply
