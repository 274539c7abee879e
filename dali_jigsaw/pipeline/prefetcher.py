"""Turn jobs into the graph's inputs, a few batches ahead."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import BackendConfig
from ..concurrency.threads import ReadingPool
from ..puzzle.plan import Plans, with_grey_images
from ..reading.fetcher import ReadRequest
from ..reading.samples import Samples
from ..reading.stage import ImageStage
from ..schedule import Job
from .budget import AHEAD
from .graph import Graph
from .user_code import UserCode

_PLANNED_AT_ONCE = 9 * 1024  # tiles, to spread NumPy's cost for a call


@dataclass(frozen=True)
class Prepared:
    """DALI does not copy its inputs, so this must outlive the batch's way through the pipeline."""

    request: ReadRequest
    plans: Plans
    samples: Samples
    inputs: Sequence[Any]


class Prefetcher:
    def __init__(self, config: BackendConfig, stage: ImageStage, graph: Graph) -> None:
        self._config, self._stage, self._graph = config, stage, graph
        self._reading = ReadingPool(AHEAD, "prefetch")
        self._jobs: Iterator[tuple[Job, Plans]] = iter(())
        self._coming: deque[Future[Prepared]] = deque()
        self.seconds_waited = 0.0  # by `next`, in all
        self.user_code = UserCode(config, stage) if config.source.runs_user_code else None

    def start(self, jobs: Iterator[Job]) -> None:
        for future in self._coming:
            future.cancel()
        if self.user_code:
            self.user_code.start(jobs)
        else:
            self._jobs = _with_plans(self._config, jobs)
        self._coming = deque(self._submit() for _ in range(AHEAD))

    def next(self) -> Prepared:
        start = time.perf_counter()
        prepared = self._coming.popleft().result()
        self._coming.append(self._submit())
        self.seconds_waited += time.perf_counter() - start
        return prepared

    def prepare(self, request: ReadRequest, plans: Plans, pillow_only: bool = False) -> Prepared:
        samples = self._stage.read(request, plans, pillow_only)
        plans = with_grey_images(plans, samples.is_grey)
        return Prepared(request, plans, samples, self._graph.inputs(plans, samples))

    def interrupt(self) -> None:
        if self.user_code:
            self.user_code.interrupt()
        self._reading.shutdown(wait=False, cancel_futures=True)
        self._stage.close()
        self._reading.shutdown()

    def close(self) -> None:
        self.interrupt()
        self._coming.clear()
        if self.user_code:
            self.user_code.close()

    def _submit(self) -> Future[Prepared]:
        if self.user_code:
            return self._reading.submit(self.prepare, *self.user_code.next_request())
        job, plans = next(self._jobs)
        return self._reading.submit(self.prepare, self._stage.request(job), plans)


def _with_plans(config: BackendConfig, jobs: Iterator[Job]) -> Iterator[tuple[Job, Plans]]:
    batches_at_once = _PLANNED_AT_ONCE // config.tiles_of(config.batch_size)
    for first in jobs:
        group = [first, *itertools.islice(jobs, batches_at_once)]
        counts = [len(job.indices) for job in group]
        epochs = np.repeat([job.epoch for job in group], counts)[:, None]
        plans = config.draw(epochs, np.concatenate([job.indices for job in group]))
        for job, end in zip(group, itertools.accumulate(counts), strict=True):
            images = np.arange(end - len(job.indices), end)
            yield job, {name: plan.of_images(images) for name, plan in plans.items()}
