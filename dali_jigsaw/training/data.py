"""The loaders of a run, and validation."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from ..advice.small_images import Size
from ..images.synthetic import write_scenes
from ..loader.flags import LoaderFlags
from ..loader.loader import JigsawLoader
from ..permutations import Permutations
from ..pipeline.options import DecoderOptions
from ..sources import subsets
from ..sources.held_out import share_of
from ..sources.leaks import refuse_shared_files
from ..sources.opening import open_held_out, open_with
from ..sources.read_only import refuse_outputs
from ..sources.source import Source
from ..sources.store import ScanReport
from ..storage.writing import temporary_folder
from ..transfer.checkpoint import Checkpoint
from ..transfer.probe import COPIES_LEFT_OUT, Probe, labelled_parts
from .distributed import DistContext
from .settings import Settings
from .step import Stepper
from .stopping import StopRequest, in_step

_ALSO_FOR_THE_PROBE = ("backend", "tiler", "num_workers", "on_error")


class RunData(NamedTuple):
    """`sizes` are those of a few of the training images. Only the main rank has a `probe`."""

    loader: JigsawLoader
    val: JigsawLoader | None
    probe: Probe | None
    sizes: Sequence[Size]


@contextlib.contextmanager
def open_sources(
    settings: Settings, checkpoint: Checkpoint | None
) -> Iterator[tuple[Source, Source | None]]:
    """The training data, and any that is held out."""
    if settings.data is not None:
        yield _open_sources(settings, settings.data, settings.val, checkpoint)
        return
    with temporary_folder(_write_scenes) as scenes:
        val = scenes / "val" if settings.val is None else settings.val
        yield _open_sources(settings, scenes / "train", val, checkpoint)


def make_loaders(
    settings: Settings,
    source: Source,
    held_out: Source | None,
    permutations: Permutations,
    dist: DistContext,
    dtype: torch.dtype,
) -> tuple[JigsawLoader, JigsawLoader | None]:
    common: dict[str, Any] = {
        **settings.options_of(LoaderFlags),
        "decoder": DecoderOptions(**settings.options_of(DecoderOptions)),
        "puzzle": settings.puzzle,
        "permutations": permutations,
        "seed": settings.seed,
        "device": dist.device,
        "dtype": dtype,
    }
    loader = JigsawLoader(source, batch_size=settings.batch_size, **common)
    if held_out is None:
        return loader, None
    shuffled = dataclasses.replace(settings.puzzle, unshuffled=0)  # chance is then 1 in N
    val = JigsawLoader(
        held_out,
        batch_size=max(2, settings.batch_size),  # with 1, uneven ranks cannot be dealt
        fixed=True,
        shuffle=False,
        world_size=1 if len(held_out) < dist.world_size else None,
        **{**common, "drop_last": False, "repeats": 1, "puzzle": shuffled},
    )
    len(val)  # so that a damaged shard stops the run now, not later
    return loader, val


def _open_sources(
    settings: Settings, data: Any, val: Any, checkpoint: Checkpoint | None
) -> tuple[Source, Source | None]:
    how = settings.source_arguments()
    is_grouped = checkpoint is None or checkpoint.keeps_groups_together
    source, held_out = open_with(data, how), None
    if not is_grouped:  # it began without what is missing, and its loader state checks the rest
        parts = [
            dataclasses.replace(p, listing=ScanReport(p.listing.folders)) for p in source.parts
        ]
        source = dataclasses.replace(source, parts=parts)
    if settings.val_fraction and is_grouped:
        source, held_out = source.split(settings.val_fraction)
    elif settings.val_fraction:
        table, alone = source.class_table_if_clear(), np.arange(len(source))
        source, held_out = map(source.take, subsets.split(table, alone, settings.val_fraction, 0))
        remedy = "Start a new run from its weights, with --init and another --out."
        refuse_shared_files(source, held_out, remedy, looks_for_links=False)
    elif val is not None or settings.val_split:
        given = data if val is None else val
        held_out = open_held_out(given, settings.val_root, settings.val_split, **how)
        if checkpoint is None:
            remedy = "Give separate data, or hold a share out with --val-fraction."
            refuse_shared_files(source, held_out, remedy)
    source = share_of(source, settings.fraction, None if is_grouped else np.arange(len(source)))
    return source.balanced() if settings.balance else source, held_out


def open_probe(
    settings: Settings, device: torch.device, outputs: list[Path]
) -> contextlib.closing[Probe]:
    """Its images may be the training data's, since pretraining has not seen their labels."""
    how, split = settings.source_arguments(), None
    if isinstance(settings.probe, str) and settings.probe == settings.data:
        split = settings.split
    source = open_held_out(settings.probe, settings.val_root, split, is_split_again=True, **how)
    refuse_outputs(source, *outputs)
    size = settings.probe_size or min(224, *settings.puzzle.crop_shape)
    options = {name: getattr(settings, name) for name in _ALSO_FOR_THE_PROBE}
    parts = labelled_parts(source, None)
    probe = Probe(*parts, size, settings.puzzle.normalize, device=device, **options)
    if copies := probe.counts["copies_left_out"]:
        warnings.warn(f"--probe: {COPIES_LEFT_OUT.format(copies)}", stacklevel=1)
    return contextlib.closing(probe)


@torch.no_grad()
def validate(
    stepper: Stepper, loader: JigsawLoader, dist: DistContext, stop: StopRequest
) -> dict[str, float]:
    """Loss and accuracy on fixed puzzles, counting each sample once over all ranks."""
    dist.broadcast_buffers(stepper.model)
    correct = torch.zeros((), dtype=torch.int64, device=dist.device)
    loss, seen = torch.zeros((), device=dist.device), 0
    repeated, counts = loader.repeated, dist.is_main or loader.world_size > 1
    stepper.model.eval()
    for (tiles, labels), *_ in in_step(loader, stop, dist):
        if counts and loader.repeated == repeated:  # not a substitute for unreadable samples
            with stepper.autocast():
                scores = stepper.model(tiles)
                loss += F.cross_entropy(scores, labels, reduction="sum")
            correct += (scores.argmax(1) == labels).sum()
            seen += len(labels)
        repeated = loader.repeated
    stepper.model.train()
    right, summed, total = dist.all_reduce_sum(correct.item(), loss.item(), seen)
    means = {"val_accuracy": right / max(1, total), "val_loss": summed / max(1, total)}
    return {**means, "val_samples": int(total)}


def _write_scenes(folder: Path) -> None:
    write_scenes(folder / "train", range(1600))
    write_scenes(folder / "val", range(1600, 1800))
