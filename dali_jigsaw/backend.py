"""What a backend is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch

from .machine.devices import copy_rows
from .processes.workers import WorkerOptions
from .puzzle.finish import Cut
from .puzzle.plan import Planner, Plans
from .puzzle.sizes import Resizing
from .reading.cache import Cache
from .reading.samples import ReadReport
from .reading.shard_window import ShardWindow
from .reading.stage import BackendAccepts, ImageStage
from .schedule import Job
from .sources.source import Source


@dataclass(frozen=True)
class BackendConfig:
    """`cuts` go by the planner's names. `batch_size` counts images. `resize` is
    that which all cuts share, if they do. `workers` counts threads."""

    source: Source
    resize: Resizing | None
    planner: Planner
    cuts: dict[str, Cut]
    batch_size: int
    device: torch.device
    workers: int
    cache: Cache | None = None
    worker_options: WorkerOptions = field(default_factory=WorkerOptions)

    def draw(self, epoch: int | np.ndarray, keys: np.ndarray) -> Plans:
        return {name: self.planner.draw(epoch, keys, name) for name in self.cuts}

    def tiles_of(self, images: int) -> int:
        return images * self.planner.repeats * sum(c.definition.slots for c in self.cuts.values())

    def image_stage(self, accepts: BackendAccepts) -> ImageStage:
        return ImageStage(self.source, self.resize, self.cache, accepts, self.planner.seed)

    def shard_window(self) -> ShardWindow:
        return ShardWindow(self.source, self.workers, self.cache.holds if self.cache else None)


@dataclass(frozen=True)
class Batch:
    """For each cut, its plan and its tiles. The rows of the images that `report` lists as
    failed hold filler."""

    job: Job
    plans: Plans
    tiles: dict[str, torch.Tensor]
    report: ReadReport

    def without_failures(self) -> Batch:
        """A copy, with the good images' rows alone."""
        good = np.delete(np.arange(len(self.job.indices)), list(self.report.failures))
        return Batch(
            self.job.only(good),
            {name: plan.of_images(good) for name, plan in self.plans.items()},
            {
                name: copy_rows(self.tiles[name], self.plans[name].rows_of(good))
                for name in self.tiles
            },
            ReadReport(labels=self.report.labels[good]),
        )


# Calling it takes a batch's last steps, which belong on the training loop's thread and CUDA stream.
Unfinished = Callable[[], Batch]


class Backend(Protocol):
    @property
    def needs_callers_thread(self) -> bool:
        """Whether `batches` does the workers' part itself. That seeds the global generators."""

    def batches(self, jobs: Iterator[Job]) -> Iterator[Unfinished]:
        """One for each job, in place of those of an earlier call. Workers start in this call."""

    def end_epoch(self) -> None:
        """Stop the workers, if the next epoch is to have new ones."""

    def stop_reading(self) -> None:
        """From any thread: end every wait in `batches`, and stop all workers and readers."""

    def close(self) -> None:
        """Free the rest, once no thread is inside `batches`."""

    def abandon_after_fork(self) -> None:
        """In a forked child: see that nothing here will ever touch what is the parent's."""


# The function that a backend is given is called whenever one of its stages finishes a batch.
MakeBackend = Callable[[BackendConfig, Callable[[], None]], Backend]
