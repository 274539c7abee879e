"""A JigsawLoader as a contender, alone or feeding the CFN."""

from __future__ import annotations

import functools
import time
from collections.abc import Iterable
from typing import Any

from ...backends import DecoderOptions
from ...loader import JigsawLoader
from ...loader.placement import default_workers, parse_device, resolve_device
from ...model import CFN
from ...training.distributed import DistContext
from ...training.meter import Meter
from ...training.settings import Settings
from ...training.step import Stepper
from .timing import Batches, Contender


def loader_contender(source: Any, *, train: bool = False, **options: Any) -> Contender:
    make = functools.partial(_training if train else _loading, source, options)
    card = resolve_device(parse_device(options.get("device"))).index
    if train:  # a step is slow, so the queue is kept full and draining it would show nothing
        return Contender(make, prefetched=0, card=card)
    if options["backend"] == "dali":
        return Contender(
            make, prefetched=options.get("decoder", DecoderOptions()).prefetch + 4, card=card
        )
    workers = max(1, options.get("num_workers") or default_workers("torch"))
    return Contender(make, prefetched=2 * workers, burst=workers, card=card)


def endless(loader: Iterable[Any], repeats: int = 1) -> Batches:
    """Epoch after epoch of anything whose batches start with their tiles."""
    start = time.perf_counter()
    while True:
        for batch in loader:
            yield len(batch[0]) // repeats, time.perf_counter() - start
            start = time.perf_counter()


def _loading(source: Any, options: dict[str, Any]) -> Batches:
    with JigsawLoader(source, **options) as loader:
        batches = endless(loader, loader.repeats)
        if options.get("cache"):
            yield next(batches)
            for _ in range(len(loader)):  # fills the cache
                next(batches)
        yield from batches


def _training(source: Any, options: dict[str, Any]) -> Batches:
    with JigsawLoader(source, **options) as loader:
        dist = DistContext(loader.device)
        model = CFN(len(loader.permutations), loader.puzzle.grid, loader.puzzle.tile)
        stepper, meter, step = Stepper(model, Settings(), dist), Meter(dist, None), 0
        while True:
            for tiles, labels in meter.timed(loader):
                stepper.step(tiles, labels, step, step + 1)
                step += 1
                yield len(labels) // loader.repeats, meter.collect_wait()
