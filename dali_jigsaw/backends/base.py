"""What a backend is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from .._system.options import (
    Flag,
    check_options,
    choice,
    height_by_width,
    on_or_off,
    option,
    share,
    whole,
)
from ..errors import whole_number
from ..puzzle import Definition, Normalization
from ..puzzle.plan import Planner, Plans
from ..reading import DecodeBudget, Reader, ReadReport
from ..reading.cache import MemoryCache
from ..schedule import Job
from ..sources import Source


def _size(name: str, value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{name}={value!r} must be (height, width).")
    return tuple(whole_number(name, side, 0) for side in value)


@dataclass(frozen=True, kw_only=True)
class DecoderOptions:
    """DALI's knobs. All but `prefetch` act only on a GPU.

    Attributes:
        prefetch: How many batches DALI works on ahead of the caller.
        hw_decoder_load: The share of JPEGs given to the hardware decoder, on cards with one.
        preallocate: (height, width) of the largest image expected, so that the hardware decoder
            takes its memory at the start and not in the middle of a run.
        device_memory_padding, host_memory_padding: nvJPEG's buffers for each thread, in bytes.
        fancy_upsampling: Interpolate subsampled chroma, as the CPU does. Without it, pixels are
            further from the CPU's, and the hardware decoder may be quicker.
    """

    prefetch: int = option(2, whole(1, 64), Flag("batches that DALI works ahead", int))
    hw_decoder_load: float = option(
        0.65, share, Flag("the share of JPEGs for a GPU's hardware decoder", float)
    )
    preallocate: tuple[int, int] = option(
        (0, 0),
        _size,
        Flag(
            "the largest image expected by a GPU's decoder (default: none)",
            height_by_width,
            metavar="HxW",
        ),
    )
    device_memory_padding: int = option(16 * 2**20, whole(0))
    host_memory_padding: int = option(8 * 2**20, whole(0))
    fancy_upsampling: bool = option(
        True,
        choice((True, False)),
        Flag(
            "whether a GPU's decoder interpolates chroma as the CPU does (default on)",
            on_or_off,
            metavar="on|off",
        ),
    )

    def __post_init__(self) -> None:
        check_options(self)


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
