"""A run's parts: how they are set up or restored, and how they are logged and saved."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .._system.progress import Progress
from .._system.storage import refuse_inside
from ..images.upscaling import sample_short_sides, warn_if_scaled_up
from ..loader import JigsawLoader
from ..loader.state import WINDOWED
from ..model import CFN
from ..options.training import Settings, data_name
from ..permutations import Permutations, permutations_from_flag
from ..puzzle.tiler import dtype_name
from .data import open_loaders, validate
from .distributed import DistContext
from .meter import Meter
from .run_folder import CHECKPOINT, RunFolder, default_folder
from .step import Stepper, choose_precision
from .stopping import StopRequest

_SLOW_LOADER = 0.2  # the share of time spent waiting at which the user is told
_SECONDS_BETWEEN_PICTURES = 120
_PROGRESS = (
    "loss {loss:.3f}, {images_per_s:,.0f} images/s, {puzzles_per_s:,.0f} puzzles/s, "
    "data wait {data_wait:.0%}"
)


class DivergedError(ArithmeticError):
    """The loss or the weights are no longer finite."""


class Run:
    def __init__(
        self,
        settings: Settings,
        dist: DistContext,
        folder: RunFolder,
        loaders: tuple[JigsawLoader, JigsawLoader | None],
        checkpoint: dict[str, Any] | None,
    ) -> None:
        self.settings, self.out = settings, folder.path
        self.dist, self._folder = dist, folder
        self.loader, self._val = loaders
        torch.manual_seed(settings.seed)
        arguments = (
            checkpoint["model_arguments"]
            if checkpoint
            else {
                "num_permutations": len(self.loader.permutations),
                "grid": settings.puzzle.grid,
                "tile": settings.puzzle.tile,
                "backbone": settings.backbone,
                "variant": settings.variant,
                "width": settings.width,
                "input_scale": 1.0 if settings.puzzle.normalize == "none" else None,
            }
        )
        self._model = CFN(**arguments)
        self.stepper = Stepper(self._model, settings, dist, self.loader.dtype)
        self.step, self._validated = 0, 0
        if checkpoint:
            self._restore_loader(checkpoint["loader"])
            self.stepper.load_state_dict(checkpoint)
            self.step, self._validated = checkpoint["step"], checkpoint["validated_step"]
        self._saved = self.step, self._validated
        self._loader_state = self.loader.state_dict()  # now, since it reads from the storage
        self.total = settings.steps or (settings.epochs or 0) * len(self.loader)
        self.meter = Meter(dist, checkpoint["meter"] if checkpoint else None, self.loader.repeats)
        self._slow_lines = 0
        self._drawn = time.monotonic()
        self._bar = Progress(disable=True)

    @property
    def finished(self) -> bool:
        if self.settings.steps is not None:
            return self.step >= self.settings.steps
        return self.loader.epoch >= (self.settings.epochs or 0)

    @property
    def is_unsaved(self) -> bool:
        return self._saved != (self.step, self._validated)

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        hidden = None if self.dist.is_main else True
        with Progress(
            total=self.total, initial=self.step, unit="step", disable=hidden
        ) as self._bar:
            yield

    def advance(self) -> None:
        self.step += 1
        self.note_position()
        self._bar.update()

    def note_position(self) -> None:
        """What a checkpoint holds. The loader itself may be a batch further when a stop comes."""
        self._loader_state.update(epoch=self.loader.epoch, position=self.loader.position)

    def say(self, message: str) -> None:
        if self.dist.is_main:
            Progress.write(message)
            sys.stdout.flush()

    def log(self, epoch: int) -> None:
        if not self.meter.has_steps:
            return
        line = self.meter.read()
        self._require_finite(math.isfinite(line["loss"]), "loss is")
        if self.dist.is_main:
            self._folder.log(self.step, epoch, **line)
        text = _PROGRESS.format(**line)
        self._bar.set_postfix_str(text, refresh=False)
        if self._bar.disable:
            self.say(f"step {self.step}/{self.total}: {text}")
        # Twice in a row, since the first line includes the loader's start.
        if self._slow_lines < 2:
            self._slow_lines = self._slow_lines + 1 if line["data_wait"] > _SLOW_LOADER else 0
            if self._slow_lines == 2:
                self.say(_slow_loader_advice(self.loader, self.settings, line["data_wait"]))

    def validate(self, epoch: int, stop: StopRequest) -> None:
        if self._val is None or self._validated == self.step:
            return
        with self.meter.paused():
            self._require_finite(self.stepper.is_finite(), "weights are")
            line = validate(self.stepper, self._val, self.dist, stop)
        self._validated = self.step
        if self.dist.is_main:
            self._folder.log(self.step, epoch, **line)
        self.say(
            f"step {self.step}: held-out accuracy {line['val_accuracy']:.1%} on "
            f"{line['val_samples']} puzzles (chance is {1 / len(self.loader.permutations):.1%})"
        )

    def save(self, last: bool = False) -> None:
        with self.meter.paused():
            self._require_finite(math.isfinite(self.meter.mean_loss()), "loss is")
            self._require_finite(self.stepper.is_finite(), "weights are")
            meter, self._saved = self.meter.state_dict(), (self.step, self._validated)
            if not self.dist.is_main:
                return
            self._folder.save(
                {
                    **self.stepper.state_dict(),
                    "model_arguments": self._model.arguments,
                    "puzzle": self.settings.puzzle.as_dict(),
                    "permutations": torch.from_numpy(np.asarray(self.loader.permutations)),
                    "settings": self.settings.as_dict(),
                    "loader": self._loader_state,
                    "step": self.step,
                    "validated_step": self._validated,
                    "meter": meter,
                }
            )
            if last or time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
                self._folder.draw(len(self.loader.permutations))
                self._drawn = time.monotonic()

    def _restore_loader(self, state: dict[str, Any]) -> None:
        """On more ranks than before, the rest of the epoch may not give each of them a sample."""
        loader, ranks = self.loader, self.loader.world_size
        left = len(loader.dataset) - state["position"]
        dealable = loader.drop_last or state["schedule"] == WINDOWED or not state["position"]
        spare = left % ranks if not dealable and (left < ranks or loader.batch_size == 1) else 0
        if spare and left > 0:
            moved = {"epoch": state["epoch"] + 1, "position": 0}
            state = state | (moved if spare == left else {"position": state["position"] + spare})
        loader.load_state_dict(state)
        if spare:
            self.say(
                f"The {left} sample(s) left in the epoch cannot be dealt to {ranks} ranks, so "
                f"{spare} of them wait for the next epoch."
            )

    def _require_finite(self, finite: bool, what: str) -> None:
        if self.dist.all_reduce_sum(not finite)[0]:
            kept = f"{self.out / CHECKPOINT} is the last good checkpoint"
            raise DivergedError(
                f"The {what} not finite at step {self.step}, so training has stopped; "
                f"{kept if (self.out / CHECKPOINT).exists() else 'nothing was saved'}. "
                "Start again in another --out, with a lower --lr or a longer --warmup."
            )


@contextlib.contextmanager
def open_run(
    given: dict[str, Any], out: Path | None, resume: bool, dist: DistContext
) -> Iterator[Run]:
    """Nothing is written until everything has been checked."""
    folder = RunFolder(dist.broadcast_from_main(lambda: out or default_folder(resume)))
    checkpoint = dist.broadcast_from_main(lambda: folder.read_checkpoint(resume))
    settings = Settings.resolve(given, checkpoint["settings"] if checkpoint else None)
    dist = dist.on_device(settings.device)
    permutations = _permutations(settings, given, checkpoint)
    dtype = choose_precision(settings, dist.device)
    with contextlib.ExitStack() as stack:
        loaders = stack.enter_context(open_loaders(settings, permutations, dist, dtype))
        opened = [loader for loader in loaders if loader is not None]
        for loader in opened:
            refuse_inside(folder.path, loader.dataset.scan_report().folders)
        loader = loaders[0]
        dist.say(
            f"Backend {loader.backend}, tiler {loader.tiler or 'reference'}, device "
            f"{loader.device}, {dtype_name(dtype)}, {dist.world_size} rank(s) with "
            f"{loader.num_workers} worker(s) each."
        )
        what = f"images from {data_name(settings.data)}" if settings.data else "synthetic scenes"
        dist.say(
            f"Training on {len(loader.dataset):,} {what}, "
            f"{len(permutations)} permutations, recipe {settings.recipe}, into {folder.path}"
            + (f", from step {checkpoint['step']}." if checkpoint else ".")
        )
        run = Run(settings, dist, folder, loaders, checkpoint)
        if dist.is_main:
            if settings.data:
                warn_if_scaled_up(sample_short_sides(loader.dataset), settings.puzzle.resize)
            stack.enter_context(folder.writing(settings.as_dict(), checkpoint))
        del checkpoint
        with run.showing_progress():
            yield run
        if skipped := sum(len(loader.skipped) for loader in opened):
            run.say(f"{skipped} unreadable sample(s) were skipped; `dali-jigsaw check` lists them.")


def _permutations(
    settings: Settings, given: dict[str, Any], checkpoint: dict[str, Any] | None
) -> Permutations:
    if checkpoint and "permutations" not in given:
        return Permutations(checkpoint["permutations"].numpy())
    return permutations_from_flag(settings.permutations, settings.puzzle)


def _slow_loader_advice(loader: JigsawLoader, settings: Settings, wait: float) -> str:
    remedies = {
        "--loader dali": loader.backend == "torch",
        "the native tiler (see `dali-jigsaw doctor`)": loader.tiler == "python",
        "--cache memory": settings.cache is None,
        f"--repeats {2 * loader.repeats} (more puzzles from each decoded image)": True,
        "--draft (if the JPEGs are large)": not settings.draft,
        "more --workers": True,
        "`dali-jigsaw pack --resize`": True,
    }
    tries = ", ".join(remedy for remedy, applies in remedies.items() if applies)
    return (
        f"The loader is holding training back: {wait:.0%} of the time is spent waiting "
        f"for data. Try {tries}."
    )
