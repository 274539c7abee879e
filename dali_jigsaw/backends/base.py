"""What a backend is given, and what it gives back."""

from __future__ import annotations

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch

from ..errors import whole_number
from ..puzzle.plan import Planner
from ..reading.cache import MemoryCache
from ..reading.window import Fetch
from ..schedule import Job
from ..sources import Source


@dataclass(frozen=True, kw_only=True)
class DecoderOptions:
    """DALI's knobs. All but `prefetch` act only on a GPU.

    Attributes:
        prefetch: How many batches DALI works on ahead of the caller.
        hw_decoder_load: The share of JPEGs given to the hardware decoder, on cards with one.
        preallocate: (height, width) of the largest image expected, so that the hardware decoder
            takes its memory at the start and not in the middle of a run.
        device_memory_padding, host_memory_padding: nvJPEG's buffers for each thread, in bytes.
    """

    prefetch: int = 2
    hw_decoder_load: float = 0.65
    preallocate: tuple[int, int] = (0, 0)
    device_memory_padding: int = 16 * 2**20
    host_memory_padding: int = 8 * 2**20

    def __post_init__(self) -> None:
        whole_number("prefetch", self.prefetch, 1, 64)
        whole_number("device_memory_padding", self.device_memory_padding, 0)
        whole_number("host_memory_padding", self.host_memory_padding, 0)
        if not isinstance(self.preallocate, tuple | list) or len(self.preallocate) != 2:
            raise ValueError(f"preallocate={self.preallocate!r} must be (height, width).")
        for side in self.preallocate:
            whole_number("preallocate", side, 0)
        load = self.hw_decoder_load
        if not isinstance(load, numbers.Real) or not 0 <= float(load) <= 1:
            raise ValueError(f"hw_decoder_load={load!r} must be a share from 0 to 1.")


@dataclass(frozen=True)
class BackendConfig:
    source: Source
    planner: Planner
    batch_size: int
    device: torch.device
    dtype: torch.dtype
    workers: int
    cache: MemoryCache | None = None


@dataclass(frozen=True)
class ReadRequest:
    """A job and, where its samples come from compressed shards, the call that gets them."""

    job: Job
    fetch: Fetch | None = None


@dataclass(frozen=True)
class Batch:
    """One row for each of the job's indices. Rows in `failures` hold filler, and it says why."""

    job: Job
    tiles: torch.Tensor
    labels: torch.Tensor
    failures: dict[int, str]


class Backend(Protocol):
    def start(self, work: Iterator[ReadRequest]) -> None:
        """Drop whatever was prefetched, and take work from this endless iterator from now on."""

    def next(self) -> Batch: ...

    def close(self) -> None: ...
