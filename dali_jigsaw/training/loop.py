"""The training loop."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..errors import UnreadableError
from .distributed import distributed_context
from .run import Run, open_run
from .stopping import Stopped, StopRequest, in_step, stop_on_signals


def train(
    given: dict[str, Any],
    out: Path | None,
    resume: bool,
    slurm: bool,
    on_start: Callable[[torch.device], None],
) -> int:
    """Train with `given` laid over the recipe, or over the saved run's settings.

    `on_start` is told the device before the first step. Returns the number of the signal that
    stopped the run early, or 0.
    """
    with contextlib.ExitStack() as stack:
        dist = stack.enter_context(distributed_context(slurm))
        stop = stack.enter_context(stop_on_signals(insist=dist.world_size == 1))
        try:
            with stop.interruptible():
                run = stack.enter_context(open_run(given, out, resume, dist))
        except Stopped:
            dist.say("Stopped before the first step.")
            return stop.number
        on_start(run.dist.device)
        try:
            _run_to_the_end(run, stop)
        except Stopped:
            run.save(last=True)
            run.say(f"Stopped and saved at step {run.step}; continue with --resume.")
            return stop.number or signal.SIGTERM
        except UnreadableError:
            if run.is_unsaved:
                run.save()
            raise
        run.say(f"Finished at step {run.step}. The checkpoint and the metrics are in {run.out}.")
    return 0


def _run_to_the_end(run: Run, stop: StopRequest) -> None:
    settings, loader, meter = run.settings, run.loader, run.meter
    epoch = max(0, loader.epoch - (loader.position == 0))  # that of the latest step
    while not run.finished:
        # Due here after an epoch whose last batch was skipped, or after a stop during validation.
        if run.step and _validation_is_due(run, epoch):
            run.validate(epoch, stop)
        epoch = loader.epoch
        for (tiles, labels), has_single_row in in_step(meter.timed(loader), stop, run.dist):
            if has_single_row:  # only then does a step read batch norm's running statistics
                run.dist.broadcast_buffers(run.stepper.model)
            meter.add(run.stepper.step(tiles, labels, run.step, run.total), len(labels))
            run.advance()
            if run.finished:
                break
            if run.step % settings.log_every == 0:
                run.log(epoch)
            if _validation_is_due(run, epoch):
                run.validate(epoch, stop)
            if settings.checkpoint_every and run.step % settings.checkpoint_every == 0:
                run.save()
        run.note_position()

    run.log(epoch)
    run.validate(epoch, stop)
    if run.is_unsaved:
        run.save(last=True)


def _validation_is_due(run: Run, epoch: int) -> bool:
    every = run.settings.val_every
    return run.step % every == 0 if every else run.loader.epoch != epoch
