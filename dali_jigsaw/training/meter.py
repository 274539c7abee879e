"""Loss, speed and time spent waiting for data, from one logged line to the next."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from .distributed import DistContext


class Meter:
    def __init__(self, dist: DistContext, saved: dict[str, Any] | None, repeats: int = 1) -> None:
        self._dist, self._repeats = dist, repeats
        self._loss = torch.zeros((), device=dist.device)
        self._steps = 0
        if saved:  # the steps since the last line, so that a resumed run logs the same loss
            self._loss += saved["loss"]
            self._steps = saved["steps"]
        self._restart_clock()

    @property
    def has_steps(self) -> bool:
        return self._steps > 0

    def timed(
        self, batches: Iterable[tuple[torch.Tensor, ...]]
    ) -> Iterator[tuple[torch.Tensor, ...]]:
        """Yield the batches, noting how long the device stands idle for each.

        A host that runs ahead of its GPU may wait for a batch at no cost. So there the wait is
        the time between two events in the GPU's own queue.
        """
        iterator = iter(batches)
        while True:
            before = self._mark()
            if (batch := next(iterator, None)) is None:
                return
            self._waits.append((before, self._mark()))
            yield batch

    def add(self, loss: torch.Tensor | None, puzzles: int) -> None:
        """For each batch. Only one that ends a step has a loss."""
        if loss is not None:
            self._loss += loss
            self._steps += 1
        self._puzzles += puzzles

    def mean_loss(self) -> float:
        """Over all ranks. This waits for the device."""
        return (
            self._dist.all_reduce_sum(self._loss.item())[0]
            / self._dist.world_size
            / max(1, self._steps)
        )

    def collect_wait(self) -> float:
        """Seconds of waiting since the last call, as far as the device has got."""
        waited = 0.0
        while self._waits:
            before, after = self._waits[0]
            if isinstance(after, float):
                waited += after - before
            elif after.query():
                waited += before.elapsed_time(after) / 1000
            else:
                break
            self._waits.popleft()
        return waited

    def read(self) -> dict[str, float]:
        """A line for metrics.jsonl. The next one starts here."""
        loss = self.mean_loss()
        seconds = max(time.perf_counter() - self._since, 1e-9)
        waited = self.collect_wait()
        puzzles, share = self._dist.all_reduce_sum(
            self._puzzles, min(1.0, waited / seconds) / self._dist.world_size
        )
        self._loss.zero_()
        self._steps = 0
        self._restart_clock()
        return {
            "loss": loss,
            "images_per_s": round(puzzles / self._repeats / seconds, 1),
            "puzzles_per_s": round(puzzles / seconds, 1),
            "data_wait": round(share, 4),
        }

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave validating and saving out of the speed."""
        self._loss.item()  # the queued steps are not part of the pause
        start = time.perf_counter()
        yield
        self._since += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        return {
            "loss": self._dist.all_reduce_sum(self._loss.item())[0] / self._dist.world_size,
            "steps": self._steps,
        }

    def _restart_clock(self) -> None:
        self._puzzles, self._since = 0, time.perf_counter()
        self._waits: deque[tuple[Any, Any]] = deque()

    def _mark(self) -> Any:
        if self._dist.device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._dist.device))
        return event
