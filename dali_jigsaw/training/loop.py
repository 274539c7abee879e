"""The training loop."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from typing_extensions import Unpack

from ..errors import InputError, UnreadableError, WorkerError
from ..model.cfn import CFN
from ..sources.opening import open_source
from ..sources.source import Source
from ..storage.writing import PathLike
from .distributed import distributed_context
from .keys import checked_settings
from .keywords import TrainKeywords
from .run import Run
from .run_folder import OnLog
from .start import open_run
from .stopping import Stopped, StopRequest, in_step, stop_on_signals


def train(
    data: Any,
    *,
    out: PathLike,
    resume: bool = False,
    on_log: OnLog | None = None,
    **settings: Unpack[TrainKeywords],
) -> CFN:
    """Do what `dali-jigsaw train` does, and return the trained model, in eval mode.

    On Ctrl-C or SIGTERM it saves the run, and then passes the signal on to your own handler.

    Args:
        data: Any source of a JigsawLoader. None is the resumed run's, or else synthetic scenes.
        out: The run's folder.
        resume: Continue the run in `out`, or start it if there is none.
        on_log: Gets each line of metrics.jsonl as a dict, on the main rank.
        settings: The keys of settings.json, which are the command's flags. `puzzle` may be a
            Puzzle, and `val` and `probe` any source.
    """
    given = checked_settings("The call of train", {"data": data, **settings})
    # An explicit draft=False overrides the source's.
    if isinstance(data, Source) and given.get("draft") is False:
        given["data"] = open_source(data, draft=False)
    if "epochs" in given and "steps" in given:
        raise InputError("epochs and steps both say how long to train; give one.")
    model, stopped_by = run_training(given, Path(out), resume, on_log=on_log)
    if model is None:
        signal.raise_signal(stopped_by)
        name = signal.Signals(stopped_by).name
        raise InterruptedError(f"{name} stopped the run in {out}; continue it with resume=True.")
    return model


def run_training(
    given: dict[str, Any],
    out: Path | None,
    resume: bool,
    *,
    slurm: bool = False,
    on_log: OnLog | None = None,
    on_start: Callable[[torch.device], None] | None = None,
) -> tuple[CFN | None, int]:
    """Train with `given` laid over the recipe, or over the saved run's settings.

    `on_start` is told the device before the first step. Returns the model and 0, or None and the
    number of the signal that stopped the run early.
    """
    with contextlib.ExitStack() as stack:
        dist = stack.enter_context(distributed_context(slurm))
        stop = stack.enter_context(stop_on_signals(insist=dist.world_size == 1))
        try:
            with stop.interruptible():
                run = stack.enter_context(open_run(given, out, resume, dist, on_log))
        except Stopped:
            dist.say("Stopped before the first step.")
            return None, stop.number
        if on_start:
            on_start(run.dist.device)
        try:
            _run_to_the_end(run, stop)
        except Stopped:
            run.save(last=True)
            run.say(f"Stopped and saved at step {run.step}; continue with --resume.")
            return None, stop.number or signal.SIGTERM
        except (UnreadableError, WorkerError):
            if run.step and run.is_unsaved:
                run.save()
            raise
        run.say(f"Finished at step {run.step}. The checkpoint and the metrics are in {run.out}.")
        run.dist.broadcast_buffers(run.model)
        run.model.zero_grad()
    return run.model.eval(), 0


def _run_to_the_end(run: Run, stop: StopRequest) -> None:
    settings, loader, meter, stepper = run.settings, run.loader, run.meter, run.stepper
    # Each line waits for a GPU to finish all that is queued.
    log_every = settings.log_every or (20 if run.dist.device.type == "cpu" else 200)
    while stepper.is_mid_step or not run.finished:
        # Due here at step 0, after an epoch whose last batch was skipped, or after a stop.
        if not stepper.is_mid_step:
            _evaluate_if_due(run, stop)
        epoch = loader.epoch
        batches = in_step(meter.timed(loader), stop, run.dist, run.is_save_due)
        for (tiles, labels), all_rows, has_single_row, is_save_due in batches:
            if not stepper.is_mid_step:
                first_epoch = epoch  # a step of several batches may end in a later one
            if has_single_row:  # only then does a step read batch norm's running statistics
                run.dist.broadcast_buffers(run.model)
            meter.add(stepper.step(tiles, labels, run.step, run.total, all_rows), len(labels))
            if stepper.is_mid_step:
                continue
            run.advance(first_epoch)
            if settings.keep_every and run.step % settings.keep_every == 0:
                run.keep_trunk()
            if run.finished:
                break
            if run.step % log_every == 0:
                run.log()
            _evaluate_if_due(run, stop)
            every = settings.checkpoint_every
            if is_save_due or (every and run.step % every == 0):
                run.save()
        if not stepper.is_mid_step:
            run.note_position()

    run.log()
    run.validate(stop)
    run.probe(stop)
    if run.is_unsaved:
        run.save(last=True)


def _evaluate_if_due(run: Run, stop: StopRequest) -> None:
    def is_due(every: int | None) -> bool:
        return run.step % every == 0 if every else run.loader.epoch != run.epoch

    if is_due(run.settings.val_every):
        run.validate(stop)
    if run.step == 0 or is_due(run.settings.probe_every):
        run.probe(stop)
