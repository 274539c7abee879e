"""The training loop."""

from __future__ import annotations

import contextlib
import signal
from pathlib import Path
from typing import Any

from .distributed import distributed_context
from .run import Run, open_run
from .stopping import stop_on_signals


def train(given: dict[str, Any], out: Path | None = None, resume: bool = False) -> int:
    """Train with `given` laid over the recipe, or over the saved run's settings.

    Returns the number of the signal that stopped the run early, or 0.
    """
    with contextlib.ExitStack() as stack:
        dist = stack.enter_context(distributed_context(given.get("device")))
        stop = stack.enter_context(stop_on_signals(insist=dist.world_size == 1))
        run = stack.enter_context(open_run(given, out, resume, dist))
        settings, loader, meter = run.settings, run.loader, run.meter
        # Ranks must stop at the same step. Agreeing takes a moment, which a GPU step cannot spare.
        agree_every = 10 if dist.world_size > 1 and dist.device.type == "cuda" else 1

        epoch, first = max(0, loader.epoch - 1), run.step
        while not run.finished:
            epoch = loader.epoch
            for tiles, labels in meter.timed(loader):
                meter.add(run.stepper.step(tiles, labels, run.step, run.total), len(labels))
                run.advance()
                if run.finished:
                    break
                if run.step % settings.log_every == 0:
                    run.log(epoch)
                if _validation_is_due(run, epoch):
                    run.validate(epoch)
                if run.step % agree_every == 0 and dist.all_reduce_sum(stop.number)[0]:
                    run.save(last=True)
                    run.say(f"Stopped and saved at step {run.step}; continue with --resume.")
                    return stop.number or signal.SIGTERM
                if settings.checkpoint_every and run.step % settings.checkpoint_every == 0:
                    run.save()
            if not run.finished and _validation_is_due(run, epoch):  # its last batch was skipped
                run.validate(epoch)

        run.log(epoch)
        if run.validate(epoch) or run.step > first:
            run.save(last=True)
        run.say(f"Finished at step {run.step}. The checkpoint and the metrics are in {run.out}.")
    return 0


def _validation_is_due(run: Run, epoch: int) -> bool:
    every = run.settings.val_every
    return run.step % every == 0 if every else run.loader.epoch != epoch
