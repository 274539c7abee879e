"""The public loader."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from multiprocessing.context import BaseContext
from typing import Any, Literal, NamedTuple

import torch
from PIL import Image
from torch.utils.data import DistributedSampler, Sampler

from ..backend import Batch
from ..errors import UnreadableError, whole_number
from ..permutations.table import Permutations
from ..pipeline.options import DecoderOptions
from ..puzzle import Puzzle, View
from ..puzzle.finish import Transform
from ..schedule import Schedule
from ..sources.source import Source
from ..storage.writing import PathLike
from . import placement, state
from .agreement import check_ranks_agree, describe_for_ranks
from .attributes import LoaderAttributes
from .bad_samples import BadSamples
from .batches import BatchStream, close_with
from .cursor import Cursor
from .drawing import draw_puzzles, is_readable
from .options import LoaderOptions
from .samplers import (
    DistributedEpochSampler,
    EpochSampler,
    NoBatchSampler,
    follow_sampler,
    with_sampler_applied,
)
from .setup import Resolved, Setup, open_stream
from .stats import Stats

_NO_GOOD_BATCH = (
    "No batch of this epoch has a readable sample; `dali-jigsaw check` lists the bad ones. With "
    "drop_last, the readable ones may all be in the batch that is dropped."
)
_RANDOM_WITH_A_CACHE = (
    'The dataset is random, so cache="memory" does not keep its images: every epoch would get the '
    "first one's draws. Leave augmentation to the Puzzle to have them cached."
)


class _OpenStream(NamedTuple):
    resolved: Resolved
    stream: BatchStream
    close: Callable[[], object]


class JigsawLoader(LoaderAttributes):
    """Batches of jigsaw puzzles. A puzzle is a pure function of (seed, epoch, sample index).

    By default it yields `(tiles, labels)`: [B, slots, 3, tile, tile] and [B] int64, on `device`.
    Each `iter` starts the next epoch. Making a loader starts no process, thread or CUDA context.

    Args:
        source: A folder, a list of paths, a list file, shards, Parquet, a URL, a map-style dataset,
            or what `open_source` made of one; a list of several; or a Subset or ConcatDataset.
        backend: "dali", "torch", or "auto" for DALI where it imports.
        permutations: A count, a file or a Permutations; by default 100, or all 24 of a 2×2 grid.
            "random" shuffles over all orders, and gives the output "order" in place of "labels".
        seed: The same on every rank; by default 0, or the sampler's or the generator's.
            `torch.manual_seed` has no effect.
        fixed: Replay one epoch at every `iter`, whatever `set_epoch` says: for validation.
        device: By default this rank's GPU if there is one, else the CPU.
        num_workers: DALI threads, and worker processes for the torch backend or for your own
            code; by default this rank's share of the cores.
        rank, world_size: By default from torch.distributed, or else from the launcher.
        tiler: What cuts the tiles on DALI: "native" (our C++ and CUDA operator), "python" (torch
            operations), or "auto" for native where it can be built.
        cache: Keep resized images, up to `cache_bytes` (by default half of what is free): "memory"
            once for a host, or "disk" in `cache_dir`, where later runs find them.
        on_error: "raise", or "skip" to leave unreadable samples out and list them in `skipped`.
        max_bad_share: With "skip", stop once more of an epoch than this is bad. By default a
            tenth, but a small data set may lose up to 100 samples or half of itself.
        return_indices: Add "indices" to the end of `outputs`.
        multiprocessing_context: How worker processes start, as in DataLoader.
        shard_window: How many are mixed at a time, of shards that are read whole: compressed or
            remote ones, and Parquet's row groups.
        max_shard_bytes: Such a shard is refused if it takes more memory than this.
        decoder: The settings of DALI's decoder.
        outputs: What a batch holds: any of "tiles", "labels", "indices", "targets" (classes),
            "mosaic" (the tiles as one picture), "order" (each slot's cell), "domains" (which part
            of a mixture), "uncut" (the puzzle's crop) and the views' names, in tuples and dicts
            that may nest. By default tiles, labels and each view.
        views: Uncut pictures from the same decode, as a dict of names to Views.
        repeats: Independent puzzles from each decode. B images give `repeats` × B rows, draw
            after draw. `batch_size`, `len()` and the state count images.
        transform: `transform(tiles, random)` gets and returns uint8 tiles on the device, before
            normalisation. `random(n)` gives [rows, n] in [0, 1), which replay as puzzles do.
            A dict gives one for "tiles" and for any view, by name.
        sampler: A plain RandomSampler, SequentialSampler or DistributedSampler. It sets `shuffle`,
            and the last also the seed and the ranks, and its `set_epoch` is followed.
        batch_sampler, collate_fn: Errors that show the equivalent here.
        generator, worker_init_fn, pin_memory, persistent_workers, prefetch_factor, timeout: As in
            DataLoader, where they can be honoured.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        shuffle: bool | None = True,
        *,
        backend: Literal["auto", "dali", "torch"] = "auto",
        puzzle: Puzzle | Mapping[str, Any] | None = None,
        outputs: Sequence[Any] | Mapping[Any, Any] | None = None,
        views: Mapping[str, View | Mapping[str, Any]] | None = None,
        repeats: int = 1,
        transform: Transform | Mapping[str, Transform] | None = None,
        permutations: int | PathLike | Permutations | None = None,
        seed: int | None = None,
        fixed: bool = False,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        num_workers: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        tiler: Literal["auto", "native", "python"] = "auto",
        dtype: torch.dtype | Literal["float32", "float16", "bfloat16", "uint8"] = torch.float32,
        cache: Literal["memory", "disk"] | None = None,
        cache_bytes: int | None = None,
        cache_dir: PathLike | None = None,
        on_error: Literal["raise", "skip"] = "raise",
        max_bad_share: float | None = None,
        return_indices: bool = False,
        multiprocessing_context: BaseContext | str | None = None,
        shard_window: int = 4,
        max_shard_bytes: int | None = None,
        decoder: DecoderOptions | Mapping[str, Any] | None = None,
        sampler: Sampler[int] | None = None,
        batch_sampler: None = None,
        collate_fn: None = None,
        generator: torch.Generator | None = None,
        worker_init_fn: Callable[[int], object] | None = None,
        pin_memory: bool = False,
        persistent_workers: bool = True,
        prefetch_factor: int | None = None,
        timeout: float = 0,
    ) -> None:
        arguments = {k: v for k, v in locals().items() if k not in ("self", "source")}
        options = with_sampler_applied(LoaderOptions(**arguments))
        device = placement.parse_device(device)
        rank_and_device = placement.RankAndDevice(options.rank, options.world_size, device)
        LoaderAttributes.__init__(self, Setup.of(source, options), rank_and_device)
        self.repeated = 0  # samples yielded a second time, to keep this rank in step
        self._bad = BadSamples(self.dataset, options.on_error, options.max_bad_share)
        self._cursor = Cursor(self.fixed)
        is_distributed = isinstance(sampler, DistributedSampler)
        self._sampler_class = DistributedEpochSampler if is_distributed else EpochSampler
        if sampler is not None:
            follow_sampler(sampler, len(self.dataset), self._cursor)
        self._agreed: set[str] = set()  # for which uses the other ranks were asked
        self._world_size_at_position = 1  # in which the cursor reached its position
        self._stats = Stats()
        self._warned: set[str] = set()
        self._open: _OpenStream | None = None

    @property
    def epoch(self) -> int:
        """The epoch under way; after its last batch, the next one."""
        return self._cursor.epoch

    @property
    def position(self) -> int:
        """How many of that epoch's samples have been delivered, over all ranks."""
        return self._cursor.position

    @property
    def skipped(self) -> dict[str, str]:
        """The name of each sample or shard that this rank has skipped, and the cause."""
        return dict(self._bad.skipped)

    @property
    def sampler(self) -> EpochSampler:
        """As a DataLoader's: it has `set_epoch`, and this rank's indices and their number."""
        return self._sampler_class(self._schedule, self._cursor)

    @property
    def batch_sampler(self) -> NoBatchSampler:
        """Lightning asks this of whatever has a `sampler`."""
        return NoBatchSampler()

    def __repr__(self) -> str:
        return f"JigsawLoader({self._arguments()}; at epoch {self.epoch}, position {self.position})"

    def __len__(self) -> int:
        """The batches in a whole epoch, which is the same on every rank."""
        return self._schedule().dealing.count()

    def __iter__(self) -> Iterator[Any]:
        len(self)  # an epoch that cannot be dealt is refused here, and not at the first batch
        return self._iterate()

    def set_epoch(self, epoch: int) -> None:
        """Choose the next `iter`'s epoch. That of a state just loaded keeps its position."""
        self._cursor.set_epoch(epoch)

    def peek(self) -> Any:
        """The first batch of the next `iter`, advancing nothing."""
        for epoch, position in self._upcoming_starts():
            for job in self._schedule().epoch_jobs(epoch, position):
                stream = self._running("peek")
                batch = stream.take(epoch, job.start)
                stream.put_back(batch)
                if (items := self._deliver(stream, batch, counted=False)) is not None:
                    return items
        raise UnreadableError(_NO_GOOD_BATCH)

    def preview(self, count: int = 4) -> Image.Image:
        """A picture of the next batch's first images and puzzles, which a notebook shows."""
        count, source = whole_number("count", count, 1), self.dataset
        planner = dataclasses.replace(self._setup.planner, repeats=1)
        for epoch, position in self._upcoming_starts():
            for job in self._schedule().epoch_jobs(epoch, position):
                indices = job.indices.tolist()
                if self._setup.options.on_error == "skip":
                    indices = (index for index in indices if is_readable(source, index))
                if chosen := list(itertools.islice(indices, count)):
                    transforms = self._setup.outputs.transforms
                    return draw_puzzles(
                        source, planner, epoch, chosen, transforms=transforms, device=self.device
                    )[0]
        raise UnreadableError(_NO_GOOD_BATCH)

    def stats(self) -> dict[str, Any]:
        """Since the last call: `batches`; `wait_share`, the share of your time that went to waiting
        for them; `seconds` by stage, summed over threads and workers; and `samples` by route."""
        return self._stats.take()

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered batches: JSON, the same on all ranks."""
        described = self._description(self.dataset, self._schedule())
        return {**described, "epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter` yield exactly the rest of the state's epoch."""
        setup, windows = self._setup, state.windows_plain_tars(state_dict, self.dataset)
        if windows != setup.source.windows_plain_tars:
            source = dataclasses.replace(setup.source, windows_plain_tars=windows)
            setup = dataclasses.replace(setup, source=source)
        schedule = self._schedule(setup)
        epoch, position = state.read_position(state_dict, self._description(setup.source, schedule))
        schedule.dealing.count(position)
        if setup is not self._setup:
            self.close()
            self._setup = setup
        self._cursor.move_to(epoch, position)
        self._world_size_at_position = self.world_size

    def close(self) -> None:
        """Stop all workers and threads, and leave the cache. Iterating again restarts them."""
        was_open, self._open = self._open, None
        if was_open:
            was_open.close()

    def __enter__(self) -> JigsawLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as sent to a spawned process, works out its own rank and device."""
        return {**self.__dict__, "_open": None, "_last_resolved": None}

    def _upcoming_starts(self) -> list[tuple[int, int]]:
        """The next `iter`'s (epoch, position), and the following epoch's if that is mid-epoch."""
        epoch, position = self._cursor.upcoming()
        if position == 0:
            return [(epoch, 0)]
        return [(epoch, position), (self._cursor.following(epoch), 0)]

    def _iterate(self) -> Iterator[Any]:
        iterator_id, epoch, position = self._cursor.begin()
        last = self._schedule().dealing.count(position) == 0
        if last:  # with drop_last, a state from a smaller batch size may leave no whole batch
            self._cursor.advance(iterator_id, position, last)
        if self._open:
            self._running("iterate").begin_epoch()
        needs_a_batch = position == 0  # or a loop over epochs that waits for a step would never end
        while not last:
            asked, stream = time.perf_counter(), self._running("iterate")
            if position and self.dataset.shards:
                state.require_same("world_size", self._world_size_at_position, self.world_size)
            batch, self._world_size_at_position = stream.take(epoch, position), self.world_size
            received, items = time.perf_counter(), self._deliver(stream, batch, counted=True)
            self._stats.add(batch.report, asked, received)
            position, last = batch.job.end, batch.job.last
            self._cursor.advance(iterator_id, position, last)
            del batch
            if items is not None:
                needs_a_batch = False
                yield items
        if needs_a_batch:
            raise UnreadableError(_NO_GOOD_BATCH)

    def _deliver(self, stream: BatchStream, batch: Batch, counted: bool) -> Any:
        """The batch without its bad samples; None if it has no others and can be passed over."""
        if batch.report.random and self._setup.options.cache:
            self._warn_once(_RANDOM_WITH_A_CACHE)
        if batch.report.warning:
            self._warn_once(batch.report.warning)
        if batch.report.failures:
            self._bad.check(batch, self.world_size)
        if len(batch.report.failures) == len(batch.job.indices):
            if self.world_size == 1:
                return None
            batch = stream.substitute(batch.job)  # or the other ranks would wait for good
            self.repeated += counted
        return self._setup.outputs.make(batch, self.device, copy=not counted)

    def _schedule(self, setup: Setup | None = None) -> Schedule:
        self._bad.check_shards()
        return (setup or self._setup).schedule(self.rank, self.world_size)

    @functools.cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return self.dataset.fingerprint()

    def _description(self, source: Source, schedule: Schedule) -> dict[str, Any]:
        return state.describe_run(source, self._fingerprint, self._setup.planner, schedule)

    def _running(self, use: str) -> BatchStream:
        """The stream, started anew in a forked child and after a process group has appeared."""
        if self._rank_and_device.settle():
            self._agreed = set()
        ranks = self._rank_and_device.ranks
        if use not in self._agreed:  # peek() has its own check, since often only rank 0 calls it
            kind = f"{use}-{self.fixed}-{self.shuffle}"
            check_ranks_agree(
                ranks, kind, functools.partial(describe_for_ranks, self.dataset, self._schedule())
            )
            self._agreed.add(use)
        resolved = self._resolved()
        if self._open is None or self._open.resolved is not resolved:
            self.close()
            stream = open_stream(self._setup, resolved)
            self._open = _OpenStream(resolved, stream, close_with(self, stream))
        return self._open.stream

    def _warn_once(self, message: str | Warning) -> None:
        if str(message) not in self._warned:
            self._warned.add(str(message))
            warnings.warn(message, stacklevel=2)
