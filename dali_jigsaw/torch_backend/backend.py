"""A torch DataLoader whose workers decode with Pillow and cut with the reference tiler."""

from __future__ import annotations

import atexit
import contextlib
import functools
import multiprocessing
import traceback
import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from .._system.devices import send
from .._system.storage import temporary_folder
from ..backend import BackendConfig, Batch
from ..errors import describe
from ..images.resize import crop_of_resized
from ..puzzle import tiler
from ..puzzle.colour import apply_jitter
from ..puzzle.crops import CropBoxes, place_batch
from ..puzzle.plan import Plan, Plans, with_grey_images
from ..reading.fetcher import ReadRequest
from ..reading.samples import ReadReport, Samples
from ..reading.stage import BackendAccepts, ImageStage
from ..schedule import Job
from .workers import start_worker, usable_context

_DIED = (
    "A DataLoader worker died, perhaps killed for lack of memory; lower num_workers or batch_size."
)
_NO_START = (
    "The DataLoader's workers could not start. Unless they are forked, they import your script, so "
    'keep its work under `if __name__ == "__main__":`, or pass num_workers=0.'
)


class _Reply(NamedTuple):
    """Tiles leave a worker as uint8, a quarter of the bytes, and become floats on the device."""

    plans: Plans
    tiles: dict[str, torch.Tensor]
    affines: dict[str, np.ndarray]
    report: ReadReport


class _TileMaker(Dataset[_Reply]):
    """Makes a whole batch at a call."""

    def __init__(self, config: BackendConfig, stage: ImageStage) -> None:
        self._config, self._stage = config, stage

    def __getitem__(self, request: ReadRequest) -> _Reply:
        plans = self._config.draw(request.job.epoch, request.job.indices)
        samples = self._stage.read(request, plans)
        plans = with_grey_images(plans, samples.is_grey)
        reply = _Reply(plans, {}, {}, samples.report)
        for name, crop_boxes in place_batch(plans, samples.sizes, samples.is_cropped).items():
            tiles = reply.tiles[name] = _cut_tiles(samples, plans[name], crop_boxes)
            affine = tiler.choose_affine(tiles, self._config.cuts[name].normalize)
            reply.affines[name] = affine.numpy().copy()
        return reply


def _cut_tiles(samples: Samples, plan: Plan, crop_boxes: CropBoxes) -> torch.Tensor:
    definition, images = plan.definition, plan.repeats.for_each_row(np.arange(len(samples.sizes)))
    shape = len(plan), definition.slots, 3, definition.tile, definition.tile
    tiles = np.empty(shape, np.uint8)
    for row, out in enumerate(tiles):
        image = samples.view(images[row])
        crop = crop_of_resized(
            image, crop_boxes.corners[row], crop_boxes.extents[row], definition.crop
        )
        tiler.cut_one(crop, plan.tile_corners[row], plan.flip[row], plan.grey[row], out)
    jittered = apply_jitter(torch.from_numpy(tiles), torch.from_numpy(plan.colour), definition)
    return _shared(jittered) if get_worker_info() else jittered


def _shared(tiles: torch.Tensor) -> torch.Tensor:
    """Shared now: left to the queue's thread, a lack of room would be a silent hang."""
    try:
        return tiles.share_memory_()
    except RuntimeError as error:
        raise OSError(
            f"A worker has no shared memory for its batch ({describe(error)[-100:]}); make room in "
            "/dev/shm (docker run --shm-size), or lower num_workers or batch_size."
        ) from None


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
        return _make_batch(config, job, _TileMaker(config, stage)[stage.request(job)])


class _Requests:
    """The DataLoader's sampler, which never ends. It notes each job that it hands out."""

    def __init__(self, stage: ImageStage, for_workers: bool) -> None:
        self._stage, self._for_workers = stage, for_workers
        self.jobs: Iterator[Job] = iter(())
        self.sent: deque[Job] = deque()

    def __iter__(self) -> Iterator[ReadRequest]:
        while True:
            self.sent.append(job := next(self.jobs))
            request = self._stage.request(job)
            yield self._stage.detach(request) if self._for_workers else request


class TorchBackend:
    """One DataLoader iterator lasts for the whole run, so workers start once."""

    def __init__(self, config: BackendConfig, context: Any) -> None:
        self._config, self._stage = config, config.image_stage(BackendAccepts())
        self._requests = _Requests(self._stage, config.workers > 0)
        self._stale = 0  # how many of the jobs sent belong to work that was dropped
        self._replies: Iterator[_Reply] | None = None
        self._stop_signal = multiprocessing.Pipe(duplex=False)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # said again by iter
            self._loader = DataLoader(
                _TileMaker(config, self._stage),
                batch_size=None,
                sampler=self._requests,
                collate_fn=_unchanged,
                num_workers=config.workers,
                multiprocessing_context=usable_context(context) if config.workers else None,
                worker_init_fn=functools.partial(start_worker, self._stop_signal[0]),
                pin_memory=config.device.type == "cuda",
                generator=torch.Generator(),  # or it would draw from the global one
            )

    def start(self, jobs: Iterator[Job]) -> None:
        self._requests.jobs, self._stale = jobs, len(self._requests.sent)

    def next(self) -> Batch:
        try:
            if self._replies is None:
                self._replies = self._start_workers()
            while True:
                reply, job = next(self._replies), self._requests.sent.popleft()
                if self._stale == 0:
                    return _make_batch(self._config, job, reply)
                self._stale -= 1
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # they would keep the iterator alive
            if isinstance(error, ConnectionError | EOFError | FileNotFoundError):
                raise RuntimeError(_NO_START if self._replies is None else _DIED) from error
            raise

    def close(self) -> None:
        atexit.unregister(self.close)
        listener, sender = self._stop_signal
        if not sender.closed:
            sender.send_bytes(b"")  # for workers that are too busy to stop, or stuck in a read
        self._replies = None  # the one public way to stop a DataLoader's workers
        listener.close()
        sender.close()
        self._stage.close()

    def disown(self) -> None:
        atexit.unregister(self.close)

    def _start_workers(self) -> Iterator[_Reply]:
        if self._config.workers:  # each makes a socket there, and would fail in silence
            with temporary_folder():
                pass
        # The thread that pins memory takes the current device, which must be this rank's.
        device = self._config.device
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            replies = iter(self._loader)
        atexit.register(self.close)  # so as to run before multiprocessing waits for the workers
        return replies


def _unchanged(reply: Any) -> Any:
    return reply
