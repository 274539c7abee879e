"""What a loader's arguments come to, and the stream of batches that is opened from that."""

from __future__ import annotations

import dataclasses
import multiprocessing
import warnings
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch

from ..backend import BackendConfig
from ..permutations import Permutations, means_random, resolve_permutations
from ..pipeline.options import GraphChoice
from ..processes.worker_setup import chosen_start_method
from ..processes.workers import WorkerOptions
from ..puzzle import Puzzle, View
from ..puzzle.plan import Planner
from ..puzzle.sizes import Resizing
from ..reading.cache import Cache, disk_folder, open_memory_cache
from ..reading.disk_cache import DiskCache
from ..schedule import GlobalSchedule, Schedule, WindowedSchedule
from ..schedule.dealing import Dealing
from ..sources.composing import for_forked_workers
from ..sources.opening import open_source
from ..sources.refreshing import refreshed, unwatched
from ..sources.source import Source
from . import placement
from .backend_choice import backend_maker, choose_backend
from .batches import BatchStream
from .listing import listed_schedule
from .options import LoaderOptions
from .outputs import Outputs
from .samplers import with_sampler_applied
from .sharing import doubt_about_sharing


@dataclass(frozen=True, eq=False)
class Setup:
    """All that follows from the arguments alone. Making it starts no thread or CUDA context.

    Attributes:
        permutations: None where they are random.
        resize: That which all outputs share, if they do.
        backend: The one to try. On a GPU, "dali" has yet to pass its self-check.
        shares_unasked: Whether several ranks get a share each, though the script has not said so.
        doubt: An error's text, if it has to say so.
    """

    options: LoaderOptions
    source: Source
    permutations: Permutations | None
    planner: Planner
    outputs: Outputs
    resize: Resizing | None
    backend: str
    shares_unasked: bool
    doubt: str | None

    @classmethod
    def of(cls, data: Any, given: LoaderOptions) -> Setup:
        backend = choose_backend(given.backend, placement.parse_device(given.device))
        source = refreshed(open_source(data, max_shard_bytes=given.max_shard_bytes))
        options = with_sampler_applied(given, source)
        source = _ready_for_use(source, options, backend)
        if options.cache != "disk" and options.cache_dir is not None:
            warnings.warn('cache_dir is ignored without cache="disk".', stacklevel=3)
        puzzle, permutations = cast(Puzzle, options.puzzle or Puzzle()), None
        if not means_random(options.permutations):
            permutations = resolve_permutations(options.permutations, puzzle.grid)
        table = None if permutations is None else np.asarray(permutations)
        views = cast(dict[str, View], dict(options.views or {}))
        planner = Planner(puzzle, table, options.seed or 0, views, options.repeats)
        outputs = Outputs(options, cast(torch.dtype, options.dtype), planner, source)
        drafts = any(part.options.draft for part in source.parts)
        resize = outputs.shared_resize(drafts)
        shares_unasked = options.world_size is None and options.sampler is None
        doubt = doubt_about_sharing(given, options.shuffle, outputs.names)
        sharing = shares_unasked, doubt if shares_unasked else None
        return cls(options, source, permutations, planner, outputs, resize, backend, *sharing)

    def refreshed(self) -> Setup:
        """With the user's datasets as they now stand. The same object if nothing has changed."""
        if (source := refreshed(self.source)) is self.source:
            return self
        source = _ready_for_use(source, self.options, self.backend)
        return dataclasses.replace(self, source=source, outputs=self.outputs.of_source(source))

    def epoch_schedule(self, rank: int, world_size: int, epoch: int, advances: bool) -> Schedule:
        """This lists any sampler, and moves it on if the epoch `advances`."""
        if self.options.sampler is None:
            return self.schedule(rank, world_size)
        samples, seed = len(self.source), self.planner.seed
        return listed_schedule(self.options, samples, seed, epoch, rank, advances)

    def schedule(self, rank: int, world_size: int) -> Schedule:
        """Of a sampler that has to be listed, it has only the length."""
        options, source = self.options, self.source
        if options.sampler is not None:
            dealing = Dealing(len(options.sampler), options.batch_size, 0, 1, options.drop_last)
            return GlobalSchedule(dealing, self.planner.seed, options.shuffle, options.fixed)
        dealing = Dealing(len(source), options.batch_size, rank, world_size, options.drop_last)
        common = dealing, self.planner.seed, options.shuffle, options.fixed
        if source.shards is None:
            return GlobalSchedule(*common)
        bounds, order = source.shards.grouped(options.shuffle)
        return WindowedSchedule(*common, bounds, options.shard_window, order)


@dataclass(frozen=True, eq=False)
class Resolved:
    """Where and how a loader runs. `graph` is None on the torch backend."""

    ranks: tuple[int, int]
    device: torch.device
    process: int
    graph: GraphChoice | None

    @property
    def backend(self) -> str:
        return "torch" if self.graph is None else "dali"


def open_stream(setup: Setup, resolved: Resolved, may_cache: bool) -> BatchStream:
    options, source, backend = setup.options, unwatched(setup.source), resolved.backend
    # DALI's queue is on the card, with one batch on its way out and one in the training loop.
    graph = resolved.graph if resolved.device.type == "cuda" else None
    batches = graph.options.prefetch + 2 if graph else 1
    setup.outputs.require_room(min(options.batch_size, len(source)), resolved.device, batches)
    setup.outputs.read_targets()
    workers = dataclasses.replace(
        worker_options(options, source, backend),
        dataset=_dataset_for_workers(setup),
        seed_and_rank=(setup.planner.seed, resolved.ranks[0]),
    )
    # Prefetching must not read a dataset, or list a sampler, before the script has had its turn.
    has_own_copy = workers.count > 0 and workers.restart == "never"
    stops = options.sampler is not None or (bool(source.user_objects) and not has_own_copy)
    config = BackendConfig(
        source=source,
        resize=setup.resize,
        planner=setup.planner,
        cuts=setup.outputs.cuts,
        batch_size=options.batch_size,
        device=resolved.device,
        workers=worker_count(options, source, backend),
        cache=_open_cache(setup, source, backend) if may_cache else None,
        worker_options=workers,
    )
    return BatchStream(config, backend_maker(resolved.graph), options.timeout, stops)


def worker_count(options: LoaderOptions, source: Source, backend: str) -> int:
    """Of threads, and of processes where there are any."""
    if options.num_workers is not None:
        return options.num_workers
    return placement.default_workers(are_processes=backend == "torch" or source.runs_user_code)


def worker_options(options: LoaderOptions, source: Source, backend: str) -> WorkerOptions:
    count, context = worker_count(options, source, backend), options.multiprocessing_context
    if backend == "dali":
        may_have_children = not multiprocessing.current_process().daemon
        count = count if source.runs_user_code and may_have_children else 0
        context = context or chosen_start_method() or "fork"  # so a dataset need not be picklable
    workers = WorkerOptions(
        count, context, "never", options.prefetch_factor, options.worker_init_fn
    )
    if options.persistent_workers or not source.user_objects:
        return workers
    if options.persistent_workers is False or workers.forks:
        return dataclasses.replace(workers, restart="always")
    # A spawned worker imports the script, which takes seconds.
    return dataclasses.replace(workers, restart="if changed", user_objects=source.user_objects)


def _ready_for_use(source: Source, options: LoaderOptions, backend: str) -> Source:
    if options.cache == "disk":
        disk_folder(source, options.cache_dir)
    return for_forked_workers(source) if worker_options(options, source, backend).forks else source


def _dataset_for_workers(setup: Setup) -> Any:
    """None where no code of the user's could ask, which spares spawned workers a copy."""
    source = setup.source
    if not (source.runs_user_code or setup.options.worker_init_fn):
        return None
    return next(x for x in (source.as_given, source.only_dataset, source) if x is not None)


def _open_cache(setup: Setup, source: Source, backend: str) -> Cache | None:
    options, resize = setup.options, setup.resize
    if options.cache is None:
        return None
    if options.cache == "memory":
        ranks = placement.ranks_on_this_host()
        return open_memory_cache(source, resize, options.cache_bytes, ranks)
    folder = disk_folder(source, options.cache_dir)
    native_batch = options.batch_size if backend == "dali" else 0
    return DiskCache(source, resize, folder, options.cache_bytes, native_batch)
