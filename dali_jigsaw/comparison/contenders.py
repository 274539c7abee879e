"""The loaders that are timed: ours, the usual one and the user's, alone or feeding the CFN."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..loader.loader import JigsawLoader
from ..loader.placement import default_workers, parse_device, resolve_device
from ..model.cfn import CFN
from ..pipeline.options import DecoderOptions
from ..sources.source import Source
from ..training.distributed import DistContext
from ..training.meter import Meter
from ..training.settings import Settings
from ..training.step import Stepper, choose_precision
from ..training.tuning import tune_process
from .against import arrays_in, first_part, own_batches
from .timing import Batches, Contender, Taken


def loader_contender(source: Any, **options: Any) -> Contender:
    make = functools.partial(_loading, source, options)
    card = resolve_device(parse_device(options.get("device"))).index
    workers = max(1, options.get("num_workers") or default_workers(are_processes=True))
    if options["backend"] == "torch":
        return Contender(make, prefetched=2 * workers + 1, burst=workers, card=card)
    prefetched = options.get("decoder", DecoderOptions()).prefetch + 4
    if isinstance(source, Source) and source.runs_user_code:
        return Contender(make, prefetched + 2 * workers, burst=workers, card=card)
    return Contender(make, prefetched, card=card)


def sweep_contender(source: Any, **options: Any) -> Contender:
    """Checking each of a sweep's settings would take longer than timing it."""
    make = functools.partial(_unchecked, source, options)
    return dataclasses.replace(loader_contender(source, **options), make=make)


def first_epoch_contender(source: Any, scratch: Path, **options: Any) -> Contender:
    """Each epoch is a new loader's, with an empty cache. One on disk is kept in `scratch`."""
    if options["cache"] == "disk":
        options["cache_dir"] = scratch
    make = functools.partial(_filling, source, scratch, options)
    return dataclasses.replace(loader_contender(source, **options), make=make)


def usual_contender(like: JigsawLoader, workers: int, skip: bool) -> Contender:
    arguments = like.dataset, like.puzzle, np.asarray(like.permutations), like.repeats, skip
    arguments_and_outputs = *arguments, like.views, like.dtype, like.outputs
    make = functools.partial(_usual, arguments_and_outputs, like.batch_size, workers, like.device)
    return Contender(make, 2 * max(1, workers), max(1, workers), like.device.index)


def own_contender(like: JigsawLoader, workers: int, given: str, data: str) -> Contender:
    make = functools.partial(_own, (given, data, like.batch_size, workers), like.device)
    return Contender(make, 2 * max(1, workers), max(1, workers), like.device.index, is_users=True)


def training_contender(loading: Contender, like: JigsawLoader, backbone: str) -> Contender:
    """The same loader, with a training step after each batch."""
    settings = Settings(backbone=backbone, puzzle=like.puzzle)
    arguments = loading.make, settings, len(like.permutations), like.device
    return dataclasses.replace(loading, make=functools.partial(_training, *arguments))


def endless(loader: Iterable[Any], repeats: int = 1) -> Batches:
    """Epoch after epoch of anything whose batches start with their tiles."""
    while True:
        for batch in loader:
            yield Taken(len(batch[0]) // repeats, batch=batch)


def _usual(arguments: Any, batch_size: int, workers: int, device: torch.device) -> Batches:
    from .usual import TileByTile, usual_loader

    dataset = TileByTile(*arguments)
    # Shuffled, a plain Dataset would load a whole compressed shard for nearly every sample.
    shuffle, pin = not arguments[0].whole_shards, device.type == "cuda"
    loader = usual_loader(dataset, batch_size, workers, shuffle, pin)
    batches = (
        [part.flatten(0, 1) for part in batch] for _ in itertools.count() for batch in loader
    )
    return _delivered(batches, device, dataset.repeats)


def _own(arguments: Any, device: torch.device) -> Batches:
    return _delivered(own_batches(*arguments), device)


def _delivered(batches: Iterable[Any], device: torch.device, repeats: int = 1) -> Batches:
    """To the device, as ours are."""

    def moved(batch: Any) -> list[Any]:
        first = first_part(batch)
        parts = [first, *(array for array in arrays_in(batch) if array is not first)]
        return [p.to(device, non_blocking=True) if torch.is_tensor(p) else p for p in parts]

    return endless(map(moved, batches), repeats)


def _filling(source: Any, scratch: Path, options: dict[str, Any]) -> Batches:
    def batches() -> Iterator[Any]:
        while True:
            with JigsawLoader(source, **options) as loader:
                yield from loader
            shutil.rmtree(scratch, ignore_errors=True)

    return endless(batches(), options.get("repeats", 1))


def _loading(source: Any, options: dict[str, Any]) -> Batches:
    with JigsawLoader(source, **options) as loader:
        batches = endless(loader, loader.repeats)
        if options.get("cache"):
            yield next(batches)
            for _ in range(len(loader)):  # fills the cache
                next(batches)
        yield from batches


def _unchecked(source: Any, options: dict[str, Any]) -> Batches:
    from ..pipeline.tiler_choice import only_timed

    only_timed.add(options["decoder"])
    return _loading(source, options)


def _training(
    make: Callable[[], Batches], settings: Settings, permutations: int, device: torch.device
) -> Batches:
    puzzle, dist = settings.puzzle, DistContext(device)
    model = CFN(permutations, puzzle.grid, puzzle.tile, backbone=settings.backbone)
    stepper, meter = Stepper(model, settings, dist, choose_precision(settings, device)), Meter(dist)
    tune_process(device)
    shape = puzzle.slots, 3, *puzzle.tile_shape
    for step, taken in enumerate(meter.timed(make())):
        arrays = [torch.as_tensor(array, device=device) for array in arrays_in(taken.batch)]
        labels = [array for array in arrays if array.ndim == 1 and not array.is_floating_point()]
        tiles = [array for array in arrays if array.shape[1:] == shape]
        if not (tiles and labels):
            raise InputError(
                f"the network takes tiles of shape B×{'×'.join(map(str, shape))} and their "
                "labels, which this batch lacks; see --tile and --grid"
            )
        stepper.step(tiles[0].to(stepper.dtype), labels[0].long() % permutations, step, step + 1)
        yield Taken(taken.images, meter.collect_wait())
