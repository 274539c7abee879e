"""A torch DataLoader whose workers decode with Pillow and cut with the reference tiler."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from ..backend import BackendConfig, Batch, Unfinished
from ..images.resize import crop_of
from ..machine.devices import send
from ..processes.replies import SharedBytes
from ..puzzle import tiler
from ..puzzle.crops import CropBoxes, place_batch
from ..puzzle.finish import augmented
from ..puzzle.plan import Plan, Plans, with_grey_images
from ..reading.feed import Feed
from ..reading.samples import ReadReport, Samples
from ..reading.shard_window import ReadRequest
from ..reading.stage import BackendAccepts, ImageStage
from ..schedule import Job


class _Reply(NamedTuple):
    """Tiles leave a worker as uint8, a quarter of the bytes, and become floats on the device."""

    plans: Plans
    tiles: dict[str, SharedBytes]
    affines: dict[str, np.ndarray]
    report: ReadReport


def _make_tiles(config: BackendConfig, stage: ImageStage, request: ReadRequest) -> _Reply:
    plans = config.draw(request.job.epoch, request.job.keys)
    samples = stage.read(request, plans)
    plans = with_grey_images(plans, samples.is_grey)
    reply = _Reply(plans, {}, {}, samples.report)
    with samples.report.timing("cut"):
        for name, crop_boxes in place_batch(plans, samples.sizes, samples.is_cropped).items():
            tiles = _cut_tiles(samples, plans[name], crop_boxes)
            reply.tiles[name] = SharedBytes([np.ascontiguousarray(tiles.numpy())])
            affine = tiler.choose_affine(tiles, config.cuts[name].normalize)
            reply.affines[name] = affine.numpy().copy()
    return reply


def _cut_tiles(samples: Samples, plan: Plan, crop_boxes: CropBoxes) -> torch.Tensor:
    definition, images = plan.definition, plan.repeats.for_each_row(np.arange(len(samples.sizes)))
    windows = np.empty((len(plan), definition.slots, 3, *definition.window_shape), np.uint8)
    boxes, flips = zip(*(column.tolist() for column in crop_boxes[1:]), strict=True), plan.flips
    for row, (resized, corner, extent) in enumerate(boxes):
        crop = crop_of(samples.view(images[row]), resized, corner, extent, definition)
        tiler.cut_one(crop, plan.tile_corners[row], flips[row], windows[row])
    tiler.make_grey(windows, plan.grey)
    return augmented(tiler.windows_to_tiles(torch.from_numpy(windows), definition), plan)


def _shape_of(plan: Plan) -> tuple[int, ...]:
    return len(plan), plan.definition.slots, 3, *plan.definition.tile_shape


def _received(config: BackendConfig, job: Job, reply: _Reply) -> Unfinished:
    """The tiles are pinned now, which spares the training loop's thread a copy."""
    levels = {
        name: torch.from_numpy(tiles.joined()).view(_shape_of(reply.plans[name]))
        for name, tiles in reply.tiles.items()
    }
    if config.device.type == "cuda":
        levels = {name: tiles.pin_memory() for name, tiles in levels.items()}

    def finish() -> Batch:
        tiles = {}
        with reply.report.timing("finish"):
            for name, cut in config.cuts.items():
                parts = levels[name], torch.from_numpy(reply.affines[name])
                own, affine = (send(part, config.device) for part in parts)
                tiles[name] = cut.laid_out(tiler.apply_affine(own, affine, cut.dtype))
        return Batch(job, reply.plans, tiles, reply.report)

    return finish


def reference_batch(config: BackendConfig, job: Job) -> Batch:
    """One batch, made on the calling thread."""
    with contextlib.closing(config.image_stage(BackendAccepts())) as stage:
        return _received(config, job, _make_tiles(config, stage, ReadRequest(job)))()


class TorchBackend:
    def __init__(self, config: BackendConfig, on_progress: Callable[[], None]) -> None:
        self._config, self._stage = config, config.image_stage(BackendAccepts())
        work = functools.partial(_make_tiles, config, self._stage)
        all_rows = functools.partial(np.ones_like, dtype=bool)
        self._feed = Feed(config.shard_window(), work, all_rows, config.worker_options, on_progress)
        self.needs_callers_thread = config.worker_options.count == 0

    def batches(self, jobs: Iterator[Job]) -> Iterator[Unfinished]:
        replies = self._feed.replies(jobs)
        return (_received(self._config, request.job, reply) for request, reply in replies)

    def end_epoch(self) -> None:
        self._feed.end_epoch()

    def stop_reading(self) -> None:
        self._feed.close()
        self._stage.close()

    def close(self) -> None:
        """`stop_reading` has left nothing to free."""

    def abandon_after_fork(self) -> None:
        self._feed.abandon_after_fork()
