"""Turn jobs into the graph's inputs, a few batches ahead."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import BackendConfig
from ..concurrency.threads import ThreadPool
from ..puzzle.plan import Plans, with_grey_images
from ..reading.feed import Feed
from ..reading.samples import Block, Samples
from ..reading.shard_window import ReadRequest
from ..reading.stage import BackendAccepts, ImageStage
from ..schedule import Job
from .budget import MOST_UNRESIZED_PIXELS
from .graph import Graph
from .options import BATCHES_BEING_READ

_PLANNED_AT_ONCE = 9 * 1024  # tiles, to spread NumPy's cost for a call
_FROM_USER_CODE = BackendAccepts(unresized_pixels=MOST_UNRESIZED_PIXELS, any_file=True)


@dataclass(frozen=True)
class Prepared:
    """DALI does not copy its inputs, so this must outlive the batch's way through the pipeline."""

    request: ReadRequest
    plans: Plans
    samples: Samples
    inputs: Sequence[Any]


class Prefetcher:
    """Workers make the rows that come from the user's code, and threads read all others."""

    def __init__(
        self,
        config: BackendConfig,
        accepts: BackendAccepts,
        graph: Graph,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self._config, self._graph = config, graph
        self.stage = config.image_stage(accepts)
        self._workers_stage = config.image_stage(_FROM_USER_CODE)
        work = functools.partial(_run_user_code, config, self._workers_stage)
        rows = config.source.is_made_by_user
        self._feed = Feed(config.shard_window(), work, rows, config.worker_options, on_progress)
        self._threads = ThreadPool(BATCHES_BEING_READ, "prefetch")

    def prepared(self, jobs: Iterator[Job]) -> Iterator[Prepared]:
        jobs, to_plan = itertools.tee(jobs)
        replies = zip(self._feed.replies(jobs), _plans_of(self._config, to_plan), strict=True)
        planned = ((dataclasses.replace(r, made=made), plans) for (r, made), plans in replies)
        return self._threads.map(lambda pair: self.prepare(*pair), planned, BATCHES_BEING_READ)

    def prepare(self, request: ReadRequest, plans: Plans, pillow_only: bool = False) -> Prepared:
        samples = self.stage.read(request, plans, pillow_only)
        plans = with_grey_images(plans, samples.is_grey)
        return Prepared(request, plans, samples, self._graph.inputs(plans, samples))

    def end_epoch(self) -> None:
        self._feed.end_epoch()

    def close(self) -> None:
        """From any thread. It ends the waits in `prepared`, also for a read that has stalled."""
        self._threads.cancel()
        self._feed.close()
        self._workers_stage.close()
        self.stage.close()
        self._threads.close()

    def abandon_after_fork(self) -> None:
        self._feed.abandon_after_fork()


def _run_user_code(config: BackendConfig, stage: ImageStage, request: ReadRequest) -> Block | None:
    job = request.job
    if not config.source.is_made_by_user(job.indices).any():
        return None
    return stage.run_user_code(request, config.draw(job.epoch, job.keys))


def _plans_of(config: BackendConfig, jobs: Iterator[Job]) -> Iterator[Plans]:
    batches_at_once = _PLANNED_AT_ONCE // config.tiles_of(config.batch_size)
    for first in jobs:
        group = [first, *itertools.islice(jobs, batches_at_once)]
        counts = [len(job.indices) for job in group]
        epochs = np.repeat([job.epoch for job in group], counts)[:, None]
        plans = config.draw(epochs, np.concatenate([job.keys for job in group]))
        for count, end in zip(counts, itertools.accumulate(counts), strict=True):
            images = np.arange(end - count, end)
            yield {name: plan.of_images(images) for name, plan in plans.items()}
