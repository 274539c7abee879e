"""The public loader."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.context import BaseContext
from typing import Any, Literal

import torch
from PIL import Image
from torch.utils.data import DistributedSampler

from ..errors import UnreadableError, whole_number
from ..permutations.table import Permutations
from ..pipeline.options import DecoderOptions
from ..puzzle import Puzzle, View
from ..puzzle.finish import Transform
from ..storage.writing import PathLike
from . import placement, state
from .drawing import draw_puzzles, is_readable
from .epochs import NO_GOOD_BATCH, EpochIterator, LoaderEpochs
from .options import SHUFFLE_BY_DEFAULT, LoaderOptions
from .samplers import DistributedEpochSampler, EpochSampler, NoBatchSampler, follow_epochs
from .setup import Setup


class JigsawLoader(LoaderEpochs):
    """Batches of jigsaw puzzles. A puzzle is a pure function of (seed, epoch, sample index).

    By default it yields `(tiles, labels)`: [B, slots, 3, height, width] and [B], on `device`.
    Each `iter` starts the next epoch. Making a loader starts no process, thread or CUDA context.

    Args:
        source: A folder, a list of paths, a list file, shards, Parquet, a URL, a map-style dataset,
            or what `open_source` made of one; a list of several; or a Subset or ConcatDataset.
        backend: "dali", "torch", or "auto" for DALI where it imports.
        permutations: A count, a file or a Permutations; by default 100, or all of a small grid's.
            "random" shuffles over all orders, and gives the output "order" in place of "labels".
        seed: The same on every rank; by default 0, or the sampler's or the generator's.
            `torch.manual_seed` has no effect.
        fixed: Replay one epoch at every `iter`, whatever `set_epoch` says: for validation.
        device: By default this rank's GPU if there is one, else the CPU.
        num_workers: DALI threads, and worker processes for the torch backend or for your own
            code; by default this rank's share of the cores.
        rank, world_size: By default from torch.distributed, or else from the launcher. "auto" says
            that each epoch is to be shared out, and 1 gives every rank all of it.
        tiler: What cuts the tiles on DALI: "native" (our C++ and CUDA operator), "python" (torch
            operations), or "auto" for native where it can be built.
        cache: Keep decoded images, up to `cache_bytes` (by default half of what is free): "memory"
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
            of a mixture), "uncut" (the puzzle's crop), "boxes" (the windows in that), the views'
            names and a transform's labels, in tuples and dicts that may nest. By default
            tiles, labels and each view.
        views: Uncut pictures from the same decode, as a dict of names to Views.
        repeats: Independent puzzles from each decode. B images give `repeats` × B rows, draw
            after draw. `batch_size`, `len()` and the state count images.
        transform: `transform(tiles, random)` gets and returns uint8 tiles on the device, before
            normalisation. `random(n)` gives [rows, n] in [0, 1), which replay as puzzles do.
            It may return `(tiles, {name: labels})`. A dict gives one for "tiles" and for any view.
        sampler: A plain RandomSampler, SequentialSampler or DistributedSampler. It sets `shuffle`,
            and the last also the seed and the ranks. Any other gives this rank's indices in order.
        batch_sampler, collate_fn: Errors that show the equivalent here.
        generator, worker_init_fn, pin_memory, persistent_workers, prefetch_factor, timeout: As in
            DataLoader, where they can be honoured.
    """

    def __init__(
        self,
        source: Any,
        batch_size: int,
        shuffle: bool | None = SHUFFLE_BY_DEFAULT,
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
        world_size: int | Literal["auto"] | None = None,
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
        sampler: Iterable[int] | None = None,
        batch_sampler: None = None,
        collate_fn: None = None,
        generator: torch.Generator | None = None,
        worker_init_fn: Callable[[int], object] | None = None,
        pin_memory: bool = False,
        persistent_workers: bool | None = None,
        prefetch_factor: int | None = None,
        timeout: float = 0,
    ) -> None:
        arguments = {k: v for k, v in locals().items() if k not in ("self", "source")}
        setup = Setup.of(source, LoaderOptions(**arguments))
        options = setup.options
        ranks = options.rank, None if options.world_size == "auto" else options.world_size
        rank_and_device = placement.RankAndDevice(*ranks, placement.parse_device(device))
        LoaderEpochs.__init__(self, setup, rank_and_device)
        self._sampler = sampler
        follow_epochs(sampler, self._cursor)

    @property
    def sampler(self) -> Any:
        """As a DataLoader's: it has `set_epoch`, and this rank's indices and their number. A
        sampler that is listed is that sampler itself."""
        if self._setup.options.sampler is not None:
            return self._sampler
        is_distributed = isinstance(self._sampler, DistributedSampler)
        kind = DistributedEpochSampler if is_distributed else EpochSampler
        return kind(self._schedule, self._cursor, self._sampler)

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
        # An epoch that cannot be dealt is refused here, by len, and not at the first batch.
        return EpochIterator(self._iterate(), len(self))

    def set_epoch(self, epoch: int) -> None:
        """Choose the next `iter`'s epoch. That of a state just loaded keeps its position."""
        self._cursor.set_epoch(epoch)
        if not self.fixed and hasattr(listed := self._setup.options.sampler, "set_epoch"):
            listed.set_epoch(epoch)

    def peek(self) -> Any:
        """The first batch of the next `iter`, advancing nothing."""
        for epoch, job in self._upcoming_jobs():
            stream = self._running(epoch, "peek")
            try:
                batch = stream.take(epoch.schedule, job.epoch, job.start)
                stream.put_back(batch)
                if (items := self._deliver(epoch, stream, batch, counted=False)) is not None:
                    return items
            finally:
                stream.end_epoch(epoch.schedule)
        raise UnreadableError(NO_GOOD_BATCH)

    def preview(self, count: int = 4) -> Image.Image:
        """A picture of the next batch's first images and puzzles, which a notebook shows."""
        count = whole_number("count", count, 1)
        for (setup, _, _), job in self._upcoming_jobs():
            source, rows = setup.source, iter(range(len(job.indices)))
            if setup.options.on_error == "skip":
                rows = (row for row in rows if is_readable(source, job.indices[row]))
            if chosen := list(itertools.islice(rows, count)):
                planner = dataclasses.replace(setup.planner, repeats=1)
                indices, keys = job.indices[chosen].tolist(), job.keys[chosen].tolist()
                how = None, setup.outputs.transforms, self.device, keys
                return draw_puzzles(source, planner, job.epoch, indices, *how)[0]
        raise UnreadableError(NO_GOOD_BATCH)

    def stats(self) -> dict[str, Any]:
        """Since the last call: `batches`; `wait_share`, the share of your time that went to waiting
        for them; `seconds` by stage, summed over threads and workers; and `samples` by route."""
        return self._stats.take()

    def state_dict(self) -> dict[str, Any]:
        """Where the loader stands, counting delivered batches: JSON, the same on all ranks."""
        described = state.describe_run(self._setup, self._first_data, self._schedule())
        if self.position and self._this_epoch:
            described["this_epoch"] = dict(self._this_epoch)
        return {**described, "epoch": self.epoch, "position": self.position}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next `iter` yield exactly the rest of the state's epoch."""
        setup = self._up_to_date(thoroughly=False)
        windows = state.windows_plain_tars(state_dict, setup.source)
        if windows != setup.source.windows_plain_tars:
            source = dataclasses.replace(setup.source, windows_plain_tars=windows)
            setup = dataclasses.replace(setup, source=source)
        schedule = self._schedule(setup)
        own = state.describe_run(setup, self._first_data, schedule)
        epoch, position = state.read_position(state_dict, own)
        if not (this_epoch := state.this_epoch(state_dict)):
            schedule.dealing.count(position)
        self._setup, self._this_epoch = setup, this_epoch
        self._cursor.move_to(epoch, position)
        self._world_size_at_position = self.world_size

    def close(self) -> None:
        """Stop all workers and threads, and leave the cache. Iterating again restarts them."""
        was_open, self._open, self._is_frozen = self._open, None, False
        if was_open:
            was_open.close()

    def __enter__(self) -> JigsawLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as sent to a spawned process, works out its own rank and device."""
        return {**self.__dict__, "_open": None, "_last_resolved": None, "_is_frozen": False}
