"""Check the graph once for each card and settings, before training on a GPU relies on it.

The trial has a process of its own where it can: a failed launch spoils its CUDA context for good.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import torch
from filelock import FileLock
from nvidia import dali

from .. import __version__
from .._system.machine import child_environment
from .._system.storage import cache_folder
from ..errors import OperatorError, describe
from ..operator import driver, libraries
from .graph_check import compare_with_reference
from .options import DecoderOptions

_SECONDS = 300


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
        with contextlib.suppress(OSError, NotImplementedError):
            marker.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(marker.with_suffix(".lock")))
        if passed.exists():  # another rank ran it while this one waited
            return
        # In exclusive-process mode no child can make a context once this process has one.
        if trial.device.type == "cuda" and driver.is_exclusive(trial.device.index):
            fault = _try_here(trial, marker.with_suffix(".failed"))
        else:
            fault = _try_in_a_child(trial)
        if fault:
            raise OperatorError(
                f"it failed its self-check on {card} ({fault}). `dali-jigsaw doctor` shows the "
                "versions in use"
            )
        with contextlib.suppress(OSError):
            passed.touch()


def _try_in_a_child(trial: Trial) -> str | None:
    arguments = str(trial.device), json.dumps(vars(trial.options)), str(trial.library or "")
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, *arguments],
            env=child_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_SECONDS} s"
    if done.returncode == 0:
        return None
    lines = [line for line in done.stderr.splitlines() if "error" in line.lower()]
    return lines[-1][:400] if lines else f"exit status {done.returncode}"


def _try_here(trial: Trial, failed: Path) -> str | None:
    """A failure may take this process with it, so the next start must not try again."""
    if failed.exists() and trial.library:  # the python tiler is the last resort, so always tried
        return f"in an earlier start; delete {failed} to try again"
    with contextlib.suppress(OSError):
        failed.touch()
    try:
        _try(trial)
    except Exception as error:
        return describe(error)[:400]
    except KeyboardInterrupt:
        failed.unlink(missing_ok=True)
        raise
    with contextlib.suppress(OSError):
        failed.unlink()
    return None


def _try(trial: Trial) -> None:
    if trial.library:
        libraries.load(trial.library)
    compare_with_reference(trial.device, "native" if trial.library else "python", trial.options)


if __name__ == "__main__":
    _device, _options, _library = sys.argv[1:]
    _decoder = DecoderOptions(**json.loads(_options))
    _try(Trial(torch.device(_device), _decoder, Path(_library) if _library else None))
