"""A torch DataLoader whose workers decode with Pillow and cut with the reference tiler."""

from __future__ import annotations

import atexit
import contextlib
import math
import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, Dataset, get_worker_info

from ..errors import describe
from ..puzzle import tiler
from ..reading.resize import crop_of_resized
from ..schedule import Job
from .base import BackendConfig, Batch, ReadRequest
from .pillow_route import PrefetchedSample, load_crop

_Request = tuple[int, np.ndarray, Sequence[PrefetchedSample] | None]  # epoch, indices, samples
_GROUP = 16  # crops cut at a time, so that they are still in the processor's cache


class _Reply(NamedTuple):
    """Tiles leave a worker as uint8, a quarter of the bytes, and become floats on the device."""

    tiles: torch.Tensor
    affine: np.ndarray
    labels: np.ndarray
    failures: dict[int, str]


class TileMaker(Dataset[_Reply]):
    """Makes a whole batch at a call."""

    def __init__(self, config: BackendConfig) -> None:
        self._config = config

    def __getitem__(self, request: Any) -> _Reply:
        epoch, indices, samples = request
        config, puzzle = self._config, self._config.planner.puzzle
        plan = config.planner.draw(epoch, indices)
        cached = config.cache.get(indices) if config.cache else [None] * len(indices)
        tile_corners, flip, grey = map(torch.from_numpy, (plan.tile_corners, plan.flip, plan.grey))
        tiles = _new_tiles((len(indices), puzzle.slots, 3, puzzle.tile, puzzle.tile))
        planes = np.zeros((_GROUP, 3, puzzle.crop, puzzle.crop), np.uint8)
        failures = {}
        for first in range(0, len(indices), _GROUP):
            rows = slice(first, min(first + _GROUP, len(indices)))
            crops = planes[: rows.stop - first].transpose(0, 2, 3, 1)
            for row, crop in enumerate(crops, first):
                words, given = plan.crop_random_bits[row], samples[row] if samples else None
                try:
                    if (resized := cached[row]) is not None:
                        crop[:] = crop_of_resized(resized, puzzle, words)
                    else:
                        crop[:] = load_crop(config, int(indices[row]), given, words)
                except Exception as error:
                    failures[row] = describe(error)
            pixels = torch.from_numpy(crops)
            tiles[rows] = tiler.cut(pixels, tile_corners[rows], flip[rows], grey[rows], puzzle.tile)
        affine = tiler.choose_affine(tiles, puzzle.normalize).contiguous().numpy()
        return _Reply(tiles, affine, plan.labels, failures)


def make_batch(config: BackendConfig, job: Job, reply: _Reply) -> Batch:
    tiles, affine = reply.tiles, torch.from_numpy(reply.affine)
    if config.device.type == "cuda":
        tiles, affine = (
            part.pin_memory().to(config.device, non_blocking=True) for part in (tiles, affine)
        )
    tiles = tiler.apply_affine(tiles, affine, config.dtype)
    return Batch(job, tiles, torch.from_numpy(reply.labels), reply.failures)


def _new_tiles(shape: tuple[int, ...]) -> torch.Tensor:
    """In a worker they start out in shared memory, which saves a copy, as in default_collate."""
    if get_worker_info() is None:
        return torch.empty(shape, dtype=torch.uint8, device="cpu")
    storage = torch.UntypedStorage._new_shared(math.prod(shape))
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).view(shape)


class _Requests:
    """The DataLoader's sampler. It notes each job that it hands out."""

    def __init__(self) -> None:
        self.work: Iterator[ReadRequest] = iter(())
        self.sent: deque[Job] = deque()

    def __iter__(self) -> Iterator[_Request]:
        for work in self.work:
            self.sent.append(work.job)
            yield work.job.epoch, work.job.indices, work.fetch() if work.fetch else None


class TorchBackend:
    def __init__(self, config: BackendConfig, multiprocessing_context: Any) -> None:
        self._config = config
        self._requests = _Requests()
        self._replies: Any = None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This DataLoader will create")  # said again by iter
            self._loader = DataLoader(
                TileMaker(config),
                batch_size=None,
                sampler=self._requests,
                collate_fn=_unchanged,
                num_workers=config.workers,
                persistent_workers=config.workers > 0,
                multiprocessing_context=multiprocessing_context if config.workers else None,
                worker_init_fn=_follow_the_parent,
                pin_memory=config.device.type == "cuda",
                generator=torch.Generator(),  # or it would draw from the global one
            )

    def start(self, work: Iterator[ReadRequest]) -> None:
        self._requests.work = work
        self._requests.sent.clear()
        # The thread that pins memory takes the current device, which must be this rank's.
        device = self._config.device
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            first, self._replies = self._replies is None, iter(self._loader)
        if first:  # after DataLoader's exit handlers, so as to run before they wait for the workers
            atexit.register(self.close)

    def next(self) -> Batch:
        try:
            reply = next(self._replies)
        except (ConnectionError, EOFError, FileNotFoundError) as error:  # while taking its batch
            raise RuntimeError(
                "A DataLoader worker died, perhaps killed for lack of memory; lower num_workers "
                "or batch_size."
            ) from error
        return make_batch(self._config, self._requests.sent.popleft(), reply)

    def close(self) -> None:
        atexit.unregister(self.close)
        # DataLoader has no public way to stop its workers, short of being garbage collected.
        replies, self._replies = self._replies, None
        self._loader._iterator = None
        self._requests.work = iter(())
        if not hasattr(replies, "_shutdown_workers"):
            return
        with contextlib.suppress(RuntimeError):  # the report of a dead worker, already made
            replies._shutdown_workers()
        for worker, queue in zip(replies._workers, replies._index_queues, strict=True):
            if worker.is_alive():
                worker.kill()
            worker.join()
            _stop_feeding(queue)


def _stop_feeding(queue: Any) -> None:
    """A queue's thread blocks for good on a full pipe whose worker has died, so empty the pipe."""
    feeder: threading.Thread | None = queue._thread
    queue.close()
    deadline = time.monotonic() + 10
    while feeder and feeder.is_alive() and time.monotonic() < deadline:
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            if queue._reader.poll():
                queue._reader._read(queue._reader.fileno(), 2**20)
        feeder.join(0.001)


def _unchanged(reply: Any) -> Any:
    return reply


def _follow_the_parent(worker: int) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach every process of a job, and the parent has yet to
    save. So a worker ends only when its parent closes the loader, or is gone."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # DataLoader's own check is never reached by a worker that waits for the rest of a request.
    threading.Thread(target=_exit_with_the_parent, daemon=True).start()


def _exit_with_the_parent() -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        parent = psutil.Process(getattr(multiprocessing.parent_process(), "pid", None))
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(1)
    os._exit(1)
