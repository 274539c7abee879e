"""What a backend is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from ..options.decoder import DecoderOptions as DecoderOptions
from ..puzzle import Definition, Normalization
from ..puzzle.plan import Planner, Plans
from ..reading import DecodeBudget, Reader, ReadReport
from ..reading.cache import MemoryCache
from ..schedule import Job
from ..sources import Source


@dataclass(frozen=True)
class Cut:
    """The tiles of a puzzle, or the one tile of a view, and the form that they come in."""

    definition: Definition
    normalize: Normalization
    dtype: torch.dtype


@dataclass(frozen=True)
class BackendConfig:
    """`cuts` go by the planner's names. `batch_size` counts images."""

    source: Source
    planner: Planner
    cuts: dict[str, Cut]
    batch_size: int
    device: torch.device
    workers: int
    cache: MemoryCache | None = None

    def draw(self, epoch: int | np.ndarray, indices: np.ndarray) -> Plans:
        return {name: self.planner.draw(epoch, indices, name) for name in self.cuts}

    def make_reader(self, budget: DecodeBudget | None = None) -> Reader:
        return Reader(self.source, self.planner, self.cache, self.workers, budget)


@dataclass(frozen=True)
class Batch:
    """For each cut, its plan and its [rows, slots, 3, tile, tile] tiles. The rows of the images
    that `report` lists as failed hold filler."""

    job: Job
    plans: Plans
    tiles: dict[str, torch.Tensor]
    report: ReadReport


class Backend(Protocol):
    def start(self, jobs: Iterator[Job]) -> None:
        """Drop whatever was prefetched, and take jobs from this endless iterator from now on."""

    def next(self) -> Batch: ...

    def close(self) -> None: ...

    def disown(self) -> None:
        """In a forked child: see that nothing here will ever touch what is the parent's."""
