"""Check the graph once for each card and settings, before training on a GPU relies on it.

The trial has a process of its own where it can: a failed launch spoils its CUDA context for good.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
from pathlib import Path

import torch
from nvidia import dali

from .. import __version__
from ..errors import OperatorError, describe
from ..operator import driver, libraries
from ..processes.child import call_in_a_child
from ..storage.locks import locked
from ..storage.writing import cache_folder
from .graph import cause_of
from .graph_check import compare_with_reference
from .options import DecoderOptions

_SECONDS = 300


class SelfCheckError(OperatorError):
    """The graph could be built, so other settings of the decoder may pass."""


@dataclasses.dataclass(frozen=True)
class Trial:
    """With no `library` of native operators, it is the python tiler that is tried."""

    device: torch.device
    options: DecoderOptions
    library: Path | None


def require_pass(trial: Trial, card: str, kernels: str = "") -> None:
    """A pass is remembered in the cache folder, for all that could change the outcome."""
    library = trial.library and trial.library.name
    facts = library, kernels, trial.options, card, driver.version(), dali.__version__, __version__
    marker = cache_folder() / "checks" / hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
    passed = marker.with_suffix(".passed")
    if passed.exists():
        return
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked(marker.with_suffix(".lock"), _SECONDS))
        if passed.exists():  # another rank ran it while this one waited
            return
        try:
            # In exclusive-process mode no child can make a context once this process has one.
            if trial.device.type == "cuda" and driver.is_exclusive(trial.device.index):
                _try_here(trial, marker.with_suffix(".failed"))
            else:
                call_in_a_child(_SECONDS, _try, trial, log=marker.with_suffix(".log"))
        except OperatorError as error:
            raise SelfCheckError(
                f"it failed its self-check on {card} ({error}). `dali-jigsaw doctor` shows the "
                "versions in use"
            ) from None
        with contextlib.suppress(OSError):
            passed.touch()


def _try_here(trial: Trial, failed: Path) -> None:
    """A failure may take this process with it, so the next start must not try again."""
    if failed.exists() and trial.library:  # the python tiler is the last resort, so always tried
        raise OperatorError(f"in an earlier start; delete {failed} to try again")
    with contextlib.suppress(OSError):
        failed.touch()
    try:
        _try(trial)
    except Exception as error:
        cause = str(error) if isinstance(error, OperatorError) else describe(error)
        raise OperatorError(cause[:400]) from error
    except KeyboardInterrupt:
        failed.unlink(missing_ok=True)
        raise
    with contextlib.suppress(OSError):
        failed.unlink()


def _try(trial: Trial) -> None:
    if trial.library:
        libraries.load(trial.library)
    try:
        compare_with_reference(trial.device, "native" if trial.library else "python", trial.options)
    except RuntimeError as error:
        raise OperatorError(cause_of(error)) from error
