"""Loss, accuracy, speed and time spent waiting for data, from one logged line to the next."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch

from .distributed import DistContext

_Batch = TypeVar("_Batch")


class Meter:
    def __init__(
        self, dist: DistContext, saved: dict[str, Any] | None = None, repeats: int = 1
    ) -> None:
        self._dist, self._repeats = dist, repeats
        # Of the steps since the last line, so that a resumed run logs the same.
        saved = saved or {"loss": 0, "accuracy": 0, "steps": 0}
        sums = [saved["loss"], saved["accuracy"]]
        self._sums = torch.tensor(sums, dtype=torch.float32, device=dist.device)
        self._steps = saved["steps"]
        self._restart_clock()

    @property
    def has_steps(self) -> bool:
        return self._steps > 0

    def timed(self, batches: Iterable[_Batch]) -> Iterator[_Batch]:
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

    def add(self, result: torch.Tensor | None, puzzles: int) -> None:
        """For each batch. Only one that ends a step has a result: the loss and the accuracy."""
        if result is not None:
            self._sums += result
            self._steps += 1
        self._puzzles += puzzles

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
        sums = self.state_dict()
        means = {name: sums[name] / max(1, self._steps) for name in ("loss", "accuracy")}
        if math.isnan(means["accuracy"]):  # an upgraded checkpoint has none
            del means["accuracy"]
        seconds = max(time.perf_counter() - self._since, 1e-9)
        waited = self.collect_wait()
        puzzles, share = self._dist.all_reduce_sum(
            self._puzzles, min(1.0, waited / seconds) / self._dist.world_size
        )
        self._sums.zero_()
        self._steps = 0
        self._restart_clock()
        return {
            **means,
            "images_per_s": round(puzzles / self._repeats / seconds, 1),
            "puzzles_per_s": round(puzzles / seconds, 1),
            "data_wait": round(share, 4),
        }

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Leave validating and probing out of the speed."""
        self._sums.tolist()  # the queued steps are not part of the pause
        start = time.perf_counter()
        yield
        self._since += time.perf_counter() - start

    def state_dict(self) -> dict[str, Any]:
        """The sums, averaged over all ranks. This waits for the device."""
        sums = self._dist.all_reduce_sum(*self._sums.tolist())
        loss, accuracy = (total / self._dist.world_size for total in sums)
        return {"loss": loss, "accuracy": accuracy, "steps": self._steps}

    def _restart_clock(self) -> None:
        self._puzzles, self._since = 0, time.perf_counter()
        self._waits: deque[tuple[Any, Any]] = deque()

    def _mark(self) -> Any:
        if self._dist.device.type != "cuda":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._dist.device))
        return event
