"""Time several contenders in turns, each in a process of its own.

Separate processes keep one contender's memory, threads and warm-up out of another's figures.
Taking turns spreads a noisy machine's drift evenly, so ratios hold where absolute times do not.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch

from ..errors import describe
from ..pipeline import why_no_dali
from ..puzzle.tiler import dtype_name
from .against import arrays_in
from .usage import gpu_memory_in_use, tree_cpu, tree_memory, wait_until_idle


class Taken(NamedTuple):
    """Of one batch. `waited` is how long a training step had to wait for it."""

    images: int
    waited: float = 0.0
    batch: Any = ()


Batches = Iterator[Taken]


@dataclass(frozen=True)
class Contender:
    """A picklable call that makes endless batches.

    Attributes:
        prefetched: How many batches it may have ready when left alone.
        burst: How many it finishes at once: one for each DataLoader worker.
        card: The GPU that it runs on, if any.
        is_users: Whether it is the user's own loader, which has no repeats.
    """

    make: Callable[[], Batches]
    prefetched: int = 3
    burst: int = 1
    card: int | None = None
    is_users: bool = False


@dataclass
class Timing:
    rates: list[float] = field(default_factory=list)  # images/s, for each round
    cpu_ms: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    caller_ms: list[float] = field(default_factory=list)  # of cpu_ms, on the calling thread
    first_batch_s: float = 0.0
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    delivers: Sequence[str] = ()
    error: str | None = None

    def summary(self, repeats: int = 1) -> dict[str, Any]:
        if self.error:
            return {"error": self.error}
        return {
            "images_per_s": statistics.fmean(self.rates),
            "puzzles_per_s": statistics.fmean(self.rates) * repeats,
            "images_per_s_rounds": self.rates,
            "cpu_ms_per_image": statistics.median(self.cpu_ms),
            "data_wait": statistics.median(self.waits),
            "delivers": list(self.delivers),
            "first_batch_s": self.first_batch_s,
            "peak_memory_mb": self.peak_memory / 1e6,
            "peak_gpu_memory_mb": self.peak_gpu_memory and self.peak_gpu_memory / 1e6,
        }


def ratio(top: Timing, bottom: Timing) -> float:
    """Of the mean speeds, so that a reader who divides two of those gets the same."""
    return statistics.fmean(top.rates) / statistics.fmean(bottom.rates)


def race(
    contenders: Mapping[str, Contender],
    *,
    rounds: int,
    seconds: float,
    imports: Callable[[], object] = why_no_dali,
    on_turn: Callable[[str, Timing], object] = lambda name, timing: None,
) -> dict[str, Timing]:
    """Each process calls `imports` before its clock starts."""
    context = multiprocessing.get_context("spawn")
    timings = {name: Timing() for name in contenders}
    with contextlib.ExitStack() as stack:
        lanes = {
            name: stack.enter_context(_Lane(context, contender, imports))
            for name, contender in contenders.items()
        }
        turns = [(name, "import") for name in lanes] + [(name, "start") for name in lanes]
        for number in range(rounds):
            turns += [(name, "time") for name in list(lanes)[:: -1 if number % 2 else 1]]
        for name, what in turns:
            if not timings[name].error:
                lanes[name].take_turn(what, seconds, timings[name])
                if what != "import" or timings[name].error:
                    on_turn(name, timings[name])
    return timings


class _Lane:
    def __init__(self, context: Any, contender: Contender, imports: Callable[[], object]) -> None:
        self._pipe, other = context.Pipe()
        self._process = context.Process(target=_serve, args=(other, contender, imports))
        self._process.start()
        other.close()

    def take_turn(self, what: str, seconds: float, timing: Timing) -> None:
        try:
            self._pipe.send((what, seconds))
            # Memory is watched during the warm-up, since watching it takes time.
            while what == "start" and not self._pipe.poll(0.05):
                timing.peak_memory = max(timing.peak_memory, tree_memory(self._process.pid))
            reply = self._pipe.recv()
        except (EOFError, OSError):
            reply = {"error": "its process died"}
        timing.error = reply.get("error")
        if what == "import" or timing.error:
            return
        wait_until_idle(self._process.pid)
        timing.peak_memory = max(timing.peak_memory, tree_memory(self._process.pid))
        if what == "start":
            timing.first_batch_s, timing.peak_gpu_memory = reply["first"], reply["gpu"]
            timing.delivers = reply["delivers"]
        else:
            timing.rates.append(reply["images"] / reply["seconds"])
            timing.cpu_ms.append(1000 * reply["cpu"] / reply["images"])
            timing.caller_ms.append(1000 * reply["caller"] / reply["images"])
            timing.waits.append(reply["waited"] / reply["seconds"])

    def __enter__(self) -> _Lane:
        return self

    def __exit__(self, *exception: object) -> None:
        self._pipe.close()
        self._process.join(1 if exception[0] else 20)
        self._process.kill()
        self._process.join()


def _serve(pipe: Connection, contender: Contender, imports: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    warnings.simplefilter("ignore")  # the parent has shown them
    multiprocessing.set_start_method(None, force=True)  # the platform's own, not our spawn
    batches: Batches = iter(())
    failure = None
    try:  # now, while the other processes import too
        imports()
    except Exception as error:
        failure = describe(error)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            what, seconds = pipe.recv()
            reply: dict[str, Any] = {}
            try:
                if what == "import":
                    reply["error"] = failure
                elif what == "start":
                    if contender.card is not None:
                        torch.cuda.set_device(contender.card)
                    before, start = gpu_memory_in_use(), time.perf_counter()
                    reply["delivers"] = _shapes(next(batches := contender.make()).batch)
                    reply["first"] = time.perf_counter() - start
                    _timed(batches, seconds, contender)
                    reply["gpu"] = None if before is None else (gpu_memory_in_use() or 0) - before
                else:
                    reply = _timed(batches, seconds, contender)
            except Exception as error:
                reply = {"error": describe(error)}
            pipe.send(reply)
    del batches


def _shapes(batch: Any) -> list[str]:
    """As "float32 [64, 3, 224, 224]"."""
    return [f"{dtype_name(array.dtype)} {list(array.shape)}" for array in arrays_in(batch)]


def _timed(batches: Batches, seconds: float, contender: Contender) -> dict[str, float]:
    prefetched, workers = contender.prefetched, contender.burst

    def finish_queued_work() -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()

    # First come the batches that were prefetched during the others' turns. After those, N workers
    # finish N batches at about the same moment, so only whole sets of N are timed.
    for _ in range(prefetched + workers):
        next(batches)
    finish_queued_work()
    taken, cpu, caller, start = [], tree_cpu(), time.thread_time(), time.perf_counter()
    while time.perf_counter() - start < seconds:
        taken += [next(batches)._replace(batch=()) for _ in range(workers)]
    finish_queued_work()
    return {
        "seconds": time.perf_counter() - start,
        "caller": time.thread_time() - caller,
        "cpu": tree_cpu() - cpu,
        "images": sum(batch.images for batch in taken),
        "waited": sum(batch.waited for batch in taken),
    }
