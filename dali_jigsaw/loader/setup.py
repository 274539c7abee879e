"""What a loader's arguments come to, and the stream of batches that is opened from that."""

from __future__ import annotations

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
from ..reading.cache import Cache, disk_folder, open_memory_cache
from ..reading.disk_cache import DiskCache
from ..schedule import GlobalSchedule, Schedule, WindowedSchedule
from ..schedule.dealing import Dealing
from ..sources.opening import open_source
from ..sources.source import Source, for_forked_workers
from . import placement
from .backend_choice import backend_maker, choose_backend
from .batches import BatchStream
from .options import LoaderOptions
from .outputs import Outputs


@dataclass(frozen=True)
class Setup:
    """All that follows from the arguments alone. Making it starts no thread or CUDA context.

    Attributes:
        permutations: None where they are random.
        resize: The short side that all outputs share, if they do.
        backend: The one to try. On a GPU, "dali" has yet to pass its self-check.
    """

    options: LoaderOptions
    source: Source
    permutations: Permutations | None
    planner: Planner
    outputs: Outputs
    resize: int | None
    backend: str

    @classmethod
    def of(cls, given: Any, options: LoaderOptions) -> Setup:
        backend = choose_backend(options.backend, placement.parse_device(options.device))
        source = open_source(given, max_shard_bytes=options.max_shard_bytes)
        if worker_options(options, source, backend).forks:
            source = for_forked_workers(source)
        if options.cache == "disk":
            disk_folder(source, options.cache_dir)
        elif options.cache_dir is not None:
            warnings.warn('cache_dir is ignored without cache="disk".', stacklevel=3)
        puzzle, permutations = cast(Puzzle, options.puzzle or Puzzle()), None
        if not means_random(options.permutations):
            permutations = resolve_permutations(options.permutations, puzzle.grid)
        table = None if permutations is None else np.asarray(permutations)
        views = cast(dict[str, View], dict(options.views or {}))
        planner = Planner(puzzle, table, cast(int, options.seed), views, options.repeats)
        outputs = Outputs(options, cast(torch.dtype, options.dtype), planner, source)
        drafts = any(part.options.draft for part in source.parts)
        resize = outputs.shared_resize("A cache" if options.cache else "draft" if drafts else None)
        return cls(options, source, permutations, planner, outputs, resize, backend)

    def schedule(self, rank: int, world_size: int) -> Schedule:
        options, source = self.options, self.source
        dealing = Dealing(len(source), options.batch_size, rank, world_size, options.drop_last)
        common = dealing, self.planner.seed, options.shuffle, options.fixed
        if source.shards is None:
            return GlobalSchedule(*common)
        bounds, order = source.shards.grouped(options.shuffle)
        return WindowedSchedule(*common, bounds, options.shard_window, order)


@dataclass(frozen=True)
class Resolved:
    """Where and how a loader runs. `graph` is None on the torch backend."""

    ranks: tuple[int, int]
    device: torch.device
    process: int
    graph: GraphChoice | None

    @property
    def backend(self) -> str:
        return "torch" if self.graph is None else "dali"


def open_stream(setup: Setup, resolved: Resolved) -> BatchStream:
    options, source, backend = setup.options, setup.source, resolved.backend
    # DALI's queue is on the card, with one batch on its way out and one in the training loop.
    graph = resolved.graph if resolved.device.type == "cuda" else None
    batches = graph.options.prefetch + 2 if graph else 1
    setup.outputs.require_room(min(options.batch_size, len(source)), resolved.device, batches)
    setup.outputs.read_targets()
    schedule = setup.schedule(*resolved.ranks)
    config = BackendConfig(
        source=source,
        resize=setup.resize,
        planner=setup.planner,
        cuts=setup.outputs.cuts,
        batch_size=options.batch_size,
        device=resolved.device,
        workers=worker_count(options, source, backend),
        cache=_open_cache(setup, backend),
        worker_options=worker_options(options, source, backend),
    )
    return BatchStream(config, schedule, backend_maker(resolved.graph), options.timeout)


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
    return WorkerOptions(
        count, context, options.persistent_workers, options.prefetch_factor, options.worker_init_fn
    )


def _open_cache(setup: Setup, backend: str) -> Cache | None:
    options, source, resize = setup.options, setup.source, setup.resize
    if options.cache is None or resize is None:
        return None
    if options.cache == "memory":
        ranks = placement.ranks_on_this_host()
        return open_memory_cache(source, resize, options.cache_bytes, ranks)
    folder = disk_folder(source, options.cache_dir)
    native_batch = options.batch_size if backend == "dali" else 0
    return DiskCache(source, resize, folder, options.cache_bytes, native_batch)
