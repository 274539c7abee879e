"""The loaders of a run, and validation."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ..errors import UnreadableError
from ..loader import JigsawLoader
from ..loader.options import from_flags
from ..permutations import Permutations
from ..sources import DEFAULT_SHARD_BYTES, open_source
from ..sources.synthetic import write_scenes
from .distributed import DistContext
from .settings import Settings
from .step import Stepper


@contextlib.contextmanager
def open_loaders(
    settings: Settings, permutations: Permutations, dist: DistContext, dtype: torch.dtype
) -> Iterator[tuple[JigsawLoader, JigsawLoader | None]]:
    """The training loader, and the validation loader if there is data for one."""
    common: dict[str, Any] = {
        **from_flags(settings.loading),
        "puzzle": settings.puzzle,
        "permutations": permutations,
        "seed": settings.seed,
        "device": dist.device,
        "dtype": dtype,
    }
    limit = common.get("max_shard_bytes", DEFAULT_SHARD_BYTES)
    with contextlib.ExitStack() as stack:
        data: Any = settings.data
        held_out: Any = settings.val
        if data is None:
            scenes = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dali_jigsaw-")))
            data = write_scenes(scenes / "train", range(1600))
            held_out = held_out or write_scenes(scenes / "val", range(1600, 1800))
        source = open_source(data, limit)
        loader = stack.enter_context(JigsawLoader(source, batch_size=settings.batch_size, **common))
        val = None
        if held_out is not None:
            source = open_source(held_out, limit)
            val = JigsawLoader(
                source,
                batch_size=max(2, settings.batch_size),  # with 1, uneven ranks cannot be dealt
                fixed=True,
                shuffle=False,
                world_size=1 if len(source) < dist.world_size else None,
                **common,
            )
            len(stack.enter_context(val))  # so that a damaged shard stops the run now, not later
        yield loader, val


@torch.no_grad()
def validate(stepper: Stepper, loader: JigsawLoader, dist: DistContext) -> dict[str, float]:
    """Accuracy on fixed puzzles, counting each sample once over all ranks."""
    dist.broadcast_buffers(stepper.model)
    stepper.model.eval()
    correct, seen = torch.zeros((), dtype=torch.int64, device=dist.device), 0
    repeated = loader.repeated
    fault = None
    try:
        for tiles, labels in loader if dist.is_main or loader.world_size > 1 else ():
            if loader.repeated > repeated:  # a stand-in for a batch of unreadable samples
                repeated = loader.repeated
                continue
            with stepper.autocast():
                correct += (stepper.model(tiles).argmax(1) == labels).sum()
            seen += len(labels)
    except UnreadableError as error:
        fault = error
    stepper.model.train()
    right, total, faults = dist.all_reduce_sum(correct.item(), seen, fault is not None)
    if faults:  # on every rank, so that they can save together
        raise fault or UnreadableError("Another rank could not read its held-out samples.")
    return {"val_accuracy": right / max(1, total), "val_samples": int(total)}
