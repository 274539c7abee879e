"""A torch DataLoader whose workers decode with Pillow and cut with the reference tiler."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ..backend import BackendConfig, Batch
from ..images.resize import crop_of_resized
from ..machine.devices import send
from ..puzzle import tiler
from ..puzzle.crops import CropBoxes, place_batch
from ..puzzle.finish import augmented
from ..puzzle.plan import Plan, Plans, with_grey_images
from ..reading.fetcher import ReadRequest
from ..reading.samples import ReadReport, Samples
from ..reading.stage import BackendAccepts, ImageStage
from ..reading.workers import Workers, shared
from ..schedule import Job


class _Reply(NamedTuple):
    """Tiles leave a worker as uint8, a quarter of the bytes, and become floats on the device."""

    plans: Plans
    tiles: dict[str, torch.Tensor]
    affines: dict[str, np.ndarray]
    report: ReadReport


def _make_tiles(config: BackendConfig, stage: ImageStage, request: ReadRequest) -> _Reply:
    plans = config.draw(request.job.epoch, request.job.indices)
    samples = stage.read(request, plans)
    plans = with_grey_images(plans, samples.is_grey)
    reply = _Reply(plans, {}, {}, samples.report)
    with samples.report.timing("cut"):
        for name, crop_boxes in place_batch(plans, samples.sizes, samples.is_cropped).items():
            tiles = reply.tiles[name] = _cut_tiles(samples, plans[name], crop_boxes)
            affine = tiler.choose_affine(tiles, config.cuts[name].normalize)
            reply.affines[name] = affine.numpy().copy()
    return reply


def _cut_tiles(samples: Samples, plan: Plan, crop_boxes: CropBoxes) -> torch.Tensor:
    definition, images = plan.definition, plan.repeats.for_each_row(np.arange(len(samples.sizes)))
    shape = len(plan), definition.slots, 3, definition.tile, definition.tile
    tiles, flips = np.empty(shape, np.uint8), plan.flips
    for row, out in enumerate(tiles):
        image = samples.view(images[row])
        crop = crop_of_resized(
            image, crop_boxes.corners[row], crop_boxes.extents[row], definition.crop
        )
        tiler.cut_one(crop, plan.tile_corners[row], flips[row], plan.grey[row], out)
    return shared(augmented(torch.from_numpy(tiles), plan))


def _make_batch(config: BackendConfig, job: Job, reply: _Reply) -> Batch:
    tiles = {}
    for name, cut in config.cuts.items():
        parts = reply.tiles[name], torch.from_numpy(reply.affines[name])
        levels, affine = (send(part, config.device) for part in parts)
        tiles[name] = cut.laid_out(tiler.apply_affine(levels, affine, cut.dtype))
    return Batch(job, reply.plans, tiles, reply.report)


def reference_batch(config: BackendConfig, job: Job) -> Batch:
    """One batch, made on the calling thread."""
    with contextlib.closing(config.image_stage(BackendAccepts())) as stage:
        return _make_batch(config, job, _make_tiles(config, stage, stage.request(job)))


class TorchBackend:
    def __init__(self, config: BackendConfig) -> None:
        self._config, self._stage = config, config.image_stage(BackendAccepts())
        work = functools.partial(_make_tiles, config, self._stage)
        card = config.device if config.device.type == "cuda" else None
        self._workers = Workers(work, self._stage, config.workers, config.worker_options, card)

    def start(self, jobs: Iterator[Job]) -> None:
        self._workers.start(jobs)

    def next(self) -> Batch:
        request, reply = self._workers.next()
        with reply.report.timing("finish"):
            return _make_batch(self._config, request.job, reply)

    def close(self) -> None:
        self._workers.close()
        self._stage.close()

    def disown(self) -> None:
        self._workers.disown()
