"""A run's state, and how it is restored, logged, evaluated and saved."""

from __future__ import annotations

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..advice.slow_loader import slow_loader_advice
from ..display.progress import Progress
from ..errors import DivergedError
from ..loader.state import WINDOWED
from ..model.cfn import CFN
from ..model.trunks import trunk_of
from ..transfer.checkpoint import CHECKPOINT, Checkpoint
from ..transfer.export import export_of_model
from ..transfer.features import OUTPUT
from .data import RunData, validate
from .distributed import DistContext
from .meter import Meter
from .run_folder import RunFolder
from .settings import Settings
from .step import Stepper
from .stopping import Stopped, StopRequest

_SLOW_LOADER = 0.2  # the share of time spent waiting at which the user is told
_SECONDS_BETWEEN_PICTURES, _SECONDS_BETWEEN_CHECKPOINTS = 120, 600
_NEIGHBOURS = 20
_PROGRESS = (
    "loss {loss:.3f}, {images_per_s:,.0f} images/s, {puzzles_per_s:,.0f} puzzles/s, "
    "data wait {data_wait:.0%}"
)


class Run:
    def __init__(
        self,
        settings: Settings,
        dist: DistContext,
        folder: RunFolder,
        model: CFN,
        data: RunData,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.settings, self.out = settings, folder.path
        self.dist, self._folder = dist, folder
        self.model, self.loader, self._val, self._probe = model, data.loader, data.val, data.probe
        self.stepper = Stepper(model, settings, dist, self.loader.dtype)
        self.step, self.epoch = 0, 0  # the latter is that in which the latest step began
        self._validated, self._probed = 0, -1  # the steps at which they were last done
        if checkpoint:
            self._restore_loader(checkpoint.loader)
            self.stepper.restore(checkpoint)
            self.step, self.epoch = checkpoint.step, checkpoint.step_epoch
            self._validated, self._probed = checkpoint.validated_step, checkpoint.probed_step
        self._saved = self._progress
        self._loader_state = self.loader.state_dict()  # now, since it reads from the storage
        self._steps_an_epoch = len(self.loader) / settings.accumulate
        batches = (settings.epochs or 0) * len(self.loader)
        self.total = settings.steps or math.ceil(batches / settings.accumulate)
        if checkpoint and settings.schedule == "cosine" and settings.steps is None:
            # With another batch size, the cosine is as far along as the epochs are.
            offset, before = checkpoint.schedule
            before = before or self._steps_an_epoch
            done = round((self.step + offset) * self._steps_an_epoch / before)
            self.stepper.schedule_offset = done - self.step
        self.meter = Meter(dist, checkpoint.meter if checkpoint else None, self.loader.repeats)
        self._keeps_groups_together = checkpoint is None or checkpoint.keeps_groups_together
        self._slow_lines, self._sizes, self._first_step = 0, data.sizes, self.step
        self._drawn = self._saved_at = time.monotonic()
        self._bar = Progress(disable=True)

    @property
    def finished(self) -> bool:
        if self.settings.steps is not None:
            return self.step >= self.settings.steps
        return self.loader.epoch >= (self.settings.epochs or 0)

    @property
    def is_unsaved(self) -> bool:
        return self._saved != self._progress

    def is_save_due(self) -> bool:
        """By this rank's clock, unless checkpoints go by steps."""
        waited = time.monotonic() - self._saved_at
        return self.settings.checkpoint_every is None and waited > _SECONDS_BETWEEN_CHECKPOINTS

    @property
    def _last_step(self) -> int:
        return self.total - self.stepper.schedule_offset

    @property
    def _progress(self) -> tuple[int, int, int]:
        return self.step, self._validated, self._probed

    @contextlib.contextmanager
    def showing_progress(self) -> Iterator[None]:
        hidden = None if self.dist.is_main else True
        with Progress(
            total=self._last_step, initial=self.step, unit="step", disable=hidden
        ) as self._bar:
            yield

    def advance(self, epoch: int) -> None:
        self.step, self.epoch = self.step + 1, epoch
        self.note_position()
        self._bar.update()

    def note_position(self) -> None:
        """What a checkpoint holds. The loader itself may be a batch further when a stop comes."""
        self._loader_state.update(epoch=self.loader.epoch, position=self.loader.position)

    def say(self, message: str) -> None:
        if self.dist.is_main:
            Progress.write(message)
            sys.stdout.flush()

    def log(self) -> None:
        if not self.meter.has_steps:
            return
        line = self.meter.read() | {"lr": self.stepper.learning_rate(self.step - 1, self.total)}
        self._require_finite(math.isfinite(line["loss"]), "loss is")
        if self.dist.is_main:
            self._folder.log(self.step, self.epoch, **line)
        text = _PROGRESS.format(**line)
        self._bar.set_postfix_str(text, refresh=False)
        if self._bar.disable:
            self.say(f"step {self.step}/{self._last_step}: {text}")
        # Twice in a row, since the first line includes the loader's start.
        if self._slow_lines < 2:
            self._slow_lines = self._slow_lines + 1 if line["data_wait"] > _SLOW_LOADER else 0
            stats = self.loader.stats()
            if self._slow_lines == 2:
                is_first_pass = self.step - self._first_step <= self._steps_an_epoch
                self.say(
                    f"The loader is holding training back: {line['data_wait']:.0%} of the time is "
                    "spent waiting for data. "
                    + slow_loader_advice(
                        self.loader, self.settings, stats, self._sizes, is_first_pass
                    )
                )

    def validate(self, stop: StopRequest) -> None:
        if self._val is None or self._validated == self.step:
            return
        with self.meter.paused():
            self._require_finite(self.stepper.is_finite(), "weights are")
            line = validate(self.stepper, self._val, self.dist, stop)
        self._validated = self.step
        if self.dist.is_main:
            self._folder.log(self.step, self.epoch, **line)
        self.say(
            f"step {self.step}: held-out accuracy {line['val_accuracy']:.1%} on "
            f"{line['val_samples']} puzzles (chance is {1 / len(self.loader.permutations):.1%})"
        )

    def probe(self, stop: StopRequest) -> None:
        """On a copy of the trunk, and on the main rank alone."""
        if self.settings.probe is None or self._probed == self.step:
            return
        with self.meter.paused():
            self._require_finite(self.stepper.is_finite(), "weights are")
            accuracy = self.dist.broadcast_from_main(lambda: self._knn_accuracy(stop))
        if accuracy is None:
            raise Stopped
        self._probed = self.step
        if self.dist.is_main:
            self._folder.log(self.step, self.epoch, knn_accuracy=accuracy)
        self.say(f"step {self.step}: nearest-neighbour accuracy {accuracy:.1%}")

    def keep_trunk(self) -> None:
        self._require_finite(self.stepper.is_finite(), "weights are")
        if self.dist.is_main:
            self._folder.keep(self._export())

    def save(self, last: bool = False) -> None:
        self.stepper.drop_partial_step()
        meter = self.meter.state_dict()
        self._require_finite(math.isfinite(meter["loss"]), "loss is")
        self._require_finite(self.stepper.is_finite(), "weights are")
        self._saved, self._saved_at = self._progress, time.monotonic()
        if not self.dist.is_main:
            return
        checkpoint = Checkpoint(
            **self.stepper.state_dict(),
            model_arguments=self.model.arguments,
            puzzle=self.settings.puzzle.as_dict(),
            permutations=torch.from_numpy(np.asarray(self.loader.permutations)),
            settings=self.settings.as_dict(),
            loader=self._loader_state,
            meter=meter,
            step=self.step,
            step_epoch=self.epoch,
            validated_step=self._validated,
            probed_step=self._probed,
            schedule=(self.stepper.schedule_offset, self._steps_an_epoch),
            keeps_groups_together=self._keeps_groups_together,
            rules_of_0_2=self.settings.rules_of_0_2,
        )
        self._folder.save(checkpoint)
        if last or time.monotonic() - self._drawn > _SECONDS_BETWEEN_PICTURES:
            self._folder.draw(len(self.loader.permutations))
            self._drawn = time.monotonic()

    def _export(self) -> dict[str, Any]:
        return export_of_model(self.model, self.settings.puzzle.normalize, self.step)

    def _knn_accuracy(self, stop: StopRequest) -> float | None:
        """None after a stop, of which the other ranks must hear."""
        assert self._probe is not None
        try:
            with stop.interruptible():
                trunk = trunk_of(self._export())
                return self._probe.accuracies(trunk, [OUTPUT], _NEIGHBOURS)[OUTPUT]
        except Stopped:
            return None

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
