"""What a backend is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np
import torch

from .machine.devices import copy_rows
from .puzzle.finish import Cut
from .puzzle.plan import Planner, Plans
from .reading.cache import Cache
from .reading.samples import ReadReport
from .reading.stage import BackendAccepts, ImageStage
from .reading.workers import WorkerOptions
from .schedule import Job
from .sources.source import Source


@dataclass(frozen=True)
class BackendConfig:
    """`cuts` go by the planner's names. `batch_size` counts images. `resize` is the
    short side that all cuts share, if they do."""

    source: Source
    resize: int | None
    planner: Planner
    cuts: dict[str, Cut]
    batch_size: int
    device: torch.device
    workers: int
    cache: Cache | None = None
    worker_options: WorkerOptions = field(default_factory=WorkerOptions)

    def draw(self, epoch: int | np.ndarray, indices: np.ndarray) -> Plans:
        return {name: self.planner.draw(epoch, indices, name) for name in self.cuts}

    def tiles_of(self, images: int) -> int:
        return images * self.planner.repeats * sum(c.definition.slots for c in self.cuts.values())

    def image_stage(self, accepts: BackendAccepts) -> ImageStage:
        seed = self.planner.seed
        return ImageStage(self.source, self.resize, self.cache, accepts, self.workers, seed)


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
            replace(self.job, indices=self.job.indices[good]),
            {name: plan.of_images(good) for name, plan in self.plans.items()},
            {
                name: copy_rows(self.tiles[name], self.plans[name].rows_of(good))
                for name in self.tiles
            },
            ReadReport(),
        )


class Backend(Protocol):
    def start(self, jobs: Iterator[Job]) -> None:
        """Drop whatever was prefetched, and take jobs from this endless iterator from now on."""

    def next(self) -> Batch: ...

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child: see that nothing here will ever touch what is the parent's."""
