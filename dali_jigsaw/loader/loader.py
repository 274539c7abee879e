"""The public loader."""

from __future__ import annotations

import functools
import os
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from .._system.devices import send
from .._system.machine import free_memory
from .._system.options import takes_fields_of
from ..backends import GET_DALI, Backend, BackendConfig, Batch, DecoderOptions, why_no_dali
from ..backends.torch_backend import TorchBackend
from ..errors import whole_number
from ..permutations import resolve_permutations
from ..puzzle import Puzzle
from ..puzzle.philox import MAX_EPOCH
from ..puzzle.plan import Planner
from ..reading import cache as memory_cache
from ..schedule import GlobalSchedule, Schedule, WindowedSchedule
from ..schedule.dealing import Dealing
from ..sources import ShardSource, open_source
from . import placement, state
from .bad_samples import BadSamples
from .batches import BatchStream, close_with
from .cursor import Cursor
from .options import BACKENDS, TILERS, LoaderOptions

__all__ = ["BACKENDS", "TILERS", "JigsawLoader"]


class JigsawLoader:
    """Batches of jigsaw puzzles. A puzzle is a pure function of (seed, epoch, sample index).

    Yields `(tiles, labels)`: [B, slots, 3, tile, tile] and [B] int64, on `device`. Each `iter`
    starts the next epoch. Making a loader starts no process, thread or CUDA context.

    Args:
        source: A folder, a list of paths, a list file, shards, or a map-style dataset.
        backend: "dali", "torch", or "auto" for DALI where it imports.
        permutations: A count, a file or a Permutations; by default 100, or all 24 of a 2×2 grid.
        seed: The same on every rank. `torch.manual_seed` has no effect.
        fixed: Replay one epoch at every `iter`, whatever `set_epoch` says: for validation.
        device: By default this rank's GPU if there is one, else the CPU.
        num_workers: DALI threads or DataLoader workers; by default this rank's share of the cores.
        rank, world_size: By default from torch.distributed or torchrun, at first use.
        tiler: For DALI: "native", "python", or "auto" for native where it can be built.
        cache: "memory" keeps resized images, once for a host, up to `cache_bytes` (by default
            half of the free memory).
        on_error: "raise", or "skip" to leave unreadable samples out and list them in `skipped`.
        max_bad_share: With "skip", stop once more of an epoch than this is bad. By default a
            tenth, but a small data set may lose up to 100 samples or half of itself.
        return_indices: Yield `(tiles, labels, indices)`.
        multiprocessing_context: For the torch backend, as in DataLoader.
        shard_window: How many compressed shards are mixed at a time.
        max_shard_bytes: A compressed shard that inflates past this is refused.
        decoder: DALI's knobs.
    """

    @takes_fields_of(LoaderOptions)
    def __init__(self, source: Any, **arguments: Any) -> None:
        # Without the source, which may be a long list that every worker would get a copy of.
        self._options = options = LoaderOptions(None, **arguments)
        self.puzzle = options.puzzle or Puzzle()
        self.batch_size, self.seed, self.dtype = options.batch_size, options.seed, options.dtype
        self.fixed, self.shuffle, self.drop_last = options.fixed, options.shuffle, options.drop_last
        self.return_indices = options.return_indices
        self.repeated = 0  # samples yielded a second time, to keep this rank in step

        self._device = placement.parse_device(options.device)
        self._given_ranks = options.rank, options.world_size
        if None not in self._given_ranks:
            placement.resolve_ranks(*self._given_ranks)
        self.backend = _choose_backend(options.backend, self._device)
        self.dataset = open_source(source, options.max_shard_bytes)
        self.permutations = resolve_permutations(options.permutations, self.puzzle.grid)
        self._planner = Planner(self.puzzle, np.asarray(self.permutations), self.seed)
        self._bad = BadSamples(self.dataset, options.on_error, options.max_bad_share)
        self._cursor = Cursor(self.fixed)
        self._ranks: tuple[int, int] | None = None
        self._stream: BatchStream | None = None
        self._close: Callable[[], object] | None = None

    @property
    def epoch(self) -> int:
        """The epoch under way; after its last batch, the next one."""
        return self._cursor.epoch

    @property
    def rank(self) -> int:
        return (self._ranks or placement.resolve_ranks(*self._given_ranks))[0]

    @property
    def world_size(self) -> int:
        return (self._ranks or placement.resolve_ranks(*self._given_ranks))[1]

    @functools.cached_property
    def device(self) -> torch.device:
        return placement.resolve_device(self._device)

    @functools.cached_property
    def tiler(self) -> str | None:
        """The tiler in use, or None on the torch backend. Asking may compile the operator."""
        if self.backend == "torch":
            return None
        from ..backends.dali.tiler_choice import choose_tiler

        return choose_tiler(self._options.tiler, self.device)

    @property
    def num_workers(self) -> int:
        given = self._options.num_workers
        return placement.default_workers(self.backend) if given is None else given

    @property
    def skipped(self) -> dict[str, str]:
        """The name of each sample or shard that this rank has skipped, and the cause."""
        return dict(self._bad.skipped)

    @property
    def sampler(self) -> JigsawLoader:
        """For scripts that call `loader.sampler.set_epoch(n)`."""
        return self

    @property
    def batch_sampler(self) -> None:
        """Lightning asks this of whatever has a `sampler`."""
        return None

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        return self._schedule().dealing.count()

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        len(self)  # an epoch that cannot be dealt is refused here, and not at the first batch
        return self._iterate()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next `iter`'s epoch. That of a state just loaded keeps its position."""
        self._cursor.set_epoch(whole_number("epoch", epoch, 0, MAX_EPOCH))

    def peek(self) -> tuple[torch.Tensor, ...]:
        """The first batch of the next `iter`, advancing nothing."""
        epoch, position = self._cursor.upcoming()
        if self._schedule().dealing.count(position) == 0:
            epoch, position = self._cursor.following(epoch), 0
        while True:
            stream = self._running()
            batch = stream.take(epoch, position)
            stream.put_back(batch)
            if (items := self._deliver(batch, counted=False)) is not None:
                return tuple(item.clone() for item in items)
            position = batch.job.end
            if batch.job.last:
                epoch, position = self._cursor.following(epoch), 0

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered batches: JSON, the same on all ranks."""
        return {**self._description(), "epoch": self.epoch, "position": self._cursor.position}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter` yield exactly the rest of the state's epoch."""
        epoch, position = state.read_position(state_dict, self._description())
        self._schedule().dealing.count(position)
        self._cursor.move_to(epoch, position)

    def close(self) -> None:
        """Stop all workers and threads, and leave the cache. Iterating again restarts them."""
        close, self._close, self._stream = self._close, None, None
        if close:
            close()

    def __enter__(self) -> JigsawLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as sent to a spawned process, works out its own rank and device."""
        kept = {k: v for k, v in self.__dict__.items() if k not in ("device", "tiler")}
        return {**kept, "_ranks": None, "_stream": None, "_close": None}

    def _iterate(self) -> Iterator[tuple[torch.Tensor, ...]]:
        iterator_id, epoch, position = self._cursor.begin()
        last = self._schedule().dealing.count(position) == 0
        if last:  # with drop_last, a state from a smaller batch size may leave no whole batch
            self._cursor.advance(iterator_id, position, last)
        while not last:
            batch = self._running().take(epoch, position)
            items = self._deliver(batch, counted=True)
            position, last = batch.job.end, batch.job.last
            self._cursor.advance(iterator_id, position, last)
            del batch
            if items is not None:
                yield items

    def _deliver(self, batch: Batch, counted: bool) -> tuple[torch.Tensor, ...] | None:
        """The batch without its bad samples; None if it has no others and can be passed over."""
        if batch.failures:
            self._bad.check(batch, self.world_size)
        if len(batch.failures) == len(batch.labels):
            if self.world_size == 1:
                return None
            batch = self._running().stand_in(batch.job)  # or the other ranks would wait for good
            self.repeated += counted
        items = [batch.tiles, batch.labels]
        if self.return_indices:
            items.append(torch.tensor(batch.job.indices, dtype=torch.int64))
        if batch.failures:
            good = [row for row in range(len(batch.labels)) if row not in batch.failures]
            items = [item[good] for item in items]
        return tuple(send(item, self.device) for item in items)

    def _schedule(self) -> Schedule:
        self._bad.check_shards()
        source = self.dataset
        dealing = Dealing(len(source), self.batch_size, self.rank, self.world_size, self.drop_last)
        common = dealing, self.seed, self.shuffle, self.fixed
        if isinstance(source, ShardSource) and source.windowed:
            return WindowedSchedule(*common, source.bounds, self._options.shard_window)
        return GlobalSchedule(*common)

    @functools.cached_property
    def _resume_fingerprint(self) -> dict[str, Any]:
        return self.dataset.resume_fingerprint()

    def _description(self) -> dict[str, Any]:
        return state.describe_run(self._resume_fingerprint, self._planner, self._schedule())

    def _running(self) -> BatchStream:
        if self._stream is not None:
            return self._stream
        if self._ranks is None:
            ranks = placement.resolve_ranks(*self._given_ranks)
            placement.check_seeds_agree(*ranks, self.seed, f"{len(self.dataset)}-{self.fixed}")
            self._ranks = ranks
        make_backend: Callable[[BackendConfig], Backend]
        if self.tiler is None:
            make_backend = functools.partial(
                TorchBackend, multiprocessing_context=self._options.multiprocessing_context
            )
        else:
            from ..backends.dali.backend import DaliBackend

            make_backend = functools.partial(
                DaliBackend, tiler=self.tiler, options=self._options.decoder or DecoderOptions()
            )
        config = BackendConfig(
            source=self.dataset,
            planner=self._planner,
            batch_size=self.batch_size,
            device=self.device,
            dtype=self.dtype,
            workers=self.num_workers,
            cache=self._open_cache(),
        )
        self._stream = BatchStream(config, self._schedule(), make_backend)
        self._close = close_with(self, self._stream)
        return self._stream

    def _open_cache(self) -> memory_cache.MemoryCache | None:
        if self._options.cache is None:
            return None
        if not memory_cache.SUPPORTED:
            warnings.warn('cache="memory" needs Linux, so every epoch will decode.', stacklevel=2)
            return None
        key = self.dataset.cache_key()
        if key is None:  # only the ranks of one job are known to have the same dataset
            key = uuid.uuid4().hex
            if self.world_size > 1 and self._resume_fingerprint["probes"]:
                key = repr((os.environ.get("MASTER_PORT"), os.getppid(), self._resume_fingerprint))
        given = self._options.cache_bytes
        budget = free_memory() // 2 if given is None else given
        return memory_cache.MemoryCache(f"{self.puzzle.resize} {key}", len(self.dataset), budget)


def _choose_backend(asked: str, device: torch.device | None) -> str:
    if asked == "torch":
        return asked
    obstacle = why_no_dali()
    if obstacle and asked == "dali":
        raise ImportError(
            f'backend="dali" needs NVIDIA DALI, which does not import ({obstacle}); {GET_DALI}, '
            'or pass backend="torch".'
        )
    elsewhere = device is not None and device.type not in ("cpu", "cuda")
    if elsewhere and asked == "dali":
        raise ValueError(f'DALI cannot deliver to {device}; pass backend="torch".')
    return "torch" if obstacle or elsewhere else "dali"
