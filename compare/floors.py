"""Parts of the loader alone, which the whole cannot beat."""

from __future__ import annotations

import contextlib
import itertools
from pathlib import Path

import numpy as np
import torch
from nvidia.dali import Pipeline, fn

from dali_jigsaw import DecoderOptions, Permutations, Puzzle, open_source
from dali_jigsaw.backend import BackendConfig
from dali_jigsaw.comparison.timing import Batches, Taken
from dali_jigsaw.pipeline.budget import accepted_by_dali
from dali_jigsaw.pipeline.native_graph import NativeGraph
from dali_jigsaw.pipeline.prefetcher import Prefetcher
from dali_jigsaw.puzzle.finish import Cut
from dali_jigsaw.puzzle.plan import TILES, Planner
from dali_jigsaw.schedule import GlobalSchedule
from dali_jigsaw.schedule.dealing import Dealing


def decode_alone(paths: list[str], batch_size: int, threads: int) -> Batches:
    """DALI's whole-image decode, of files that are already in memory."""
    files = itertools.cycle([np.fromfile(path, np.uint8) for path in paths])
    pipeline = Pipeline(batch_size, threads, None)
    with pipeline:
        jpegs = fn.external_source(lambda: list(itertools.islice(files, batch_size)), no_copy=True)
        pipeline.set_outputs(fn.decoders.image(jpegs))
    while True:
        yield Taken(len(pipeline.run()[0]))


def read_stage_alone(data: Path, batch_size: int, threads: int) -> Batches:
    """Order, plan, bytes and headers, up to the tables that external_source takes."""
    source, cpu, options = open_source(data), torch.device("cpu"), DecoderOptions()
    planner = Planner(Puzzle(), np.asarray(Permutations.generate(100)), 0)
    cuts = {TILES: Cut(planner.puzzle, "tile", torch.float32)}
    config = BackendConfig(
        source, planner.shared_resize(cuts), planner, cuts, batch_size, cpu, threads
    )
    schedule = GlobalSchedule(Dealing(len(source), batch_size, 0, 1, False), 0, True, False)
    graph = NativeGraph(cuts, cpu, options, decodes_regions=False, pixels="in place")
    accepts = accepted_by_dali(batch_size, cpu, options.prefetch, threads)
    with contextlib.closing(Prefetcher(config, accepts, graph)) as prefetcher:
        for prepared in prefetcher.prepared(schedule.jobs(0, 0)):
            yield Taken(len(prepared.plans[TILES]))
