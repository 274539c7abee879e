"""The files of a run. Only the main rank opens the folder."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from .._system.local_files import exists
from .._system.retries import retrying
from .._system.storage import only_writer, replace, write_atomically
from .._system.torch_files import DamagedFileError, read_torch_file, write_torch_file
from ..errors import InputError, describe
from ..transfer.export import CHECKPOINT
from .curves import draw_curves
from .settings import SETTINGS_VERSION

METRICS, SETTINGS, CURVES = "metrics.jsonl", "settings.json", "curves.png"
PREVIOUS, DAMAGED = "previous.pt", "last.pt.damaged"

OnLog = Callable[[dict[str, Any]], object]


def default_folder(resume: bool) -> Path:
    """runs/1, runs/2, ...: the next, or for `resume` the latest."""
    taken = [int(path.name) for path in Path("runs").glob("*") if path.name.isdecimal()]
    return Path("runs", str(max(taken) if resume and taken else max(taken, default=0) + 1))


class RunFolder:
    def __init__(self, path: Path, on_log: OnLog | None = None) -> None:
        self.path, self._on_log = path, on_log
        self._events: Any = None
        self._last_is_damaged = False

    def read_checkpoint(self, resume: bool) -> dict[str, Any] | None:
        metrics = self.path / METRICS
        has_checkpoint = any(exists(self.path / name) for name in (CHECKPOINT, PREVIOUS))
        if not resume and (has_checkpoint or (metrics.exists() and metrics.stat().st_size)):
            raise FileExistsError(
                f"{self.path} already holds a run; pass --resume to continue it, or another --out."
            )
        if (self.path / SETTINGS).exists() and not (has_checkpoint or metrics.exists()):
            raise FileExistsError(
                f"{self.path / SETTINGS} belongs to no run of ours; use another --out."
            )
        return self._newest_sound_checkpoint() if has_checkpoint else None

    @contextlib.contextmanager
    def writing(
        self, settings: dict[str, Any], checkpoint: dict[str, Any] | None
    ) -> Iterator[None]:
        """Take the folder, and drop the metrics of steps that the checkpoint does not hold."""
        with only_writer(self.path), contextlib.ExitStack() as stack:
            with self._explained():
                if self._last_is_damaged and exists(self.path / CHECKPOINT):
                    replace(self.path / CHECKPOINT, self.path / DAMAGED)
                lines = self._metrics_held_by(checkpoint) if checkpoint else []
                with write_atomically(self.path / METRICS) as file:
                    file.writelines(json.dumps(line).encode() + b"\n" for line in lines)
                saved = {"format_version": SETTINGS_VERSION, **settings}
                with write_atomically(self.path / SETTINGS) as file:
                    file.write(json.dumps(saved, indent=1).encode())
            with contextlib.suppress(ImportError):
                from torch.utils.tensorboard import SummaryWriter

                first = checkpoint["step"] + 1 if checkpoint else 0
                writer = SummaryWriter(str(self.path / "tensorboard"), purge_step=first)
                self._events = stack.enter_context(writer)
            yield

    def log(self, step: int, epoch: int, **values: float) -> None:
        line = {"step": step, "epoch": epoch, **values}
        with self._explained(), open(self.path / METRICS, "a") as file:
            file.write(json.dumps(line) + "\n")
            if self._events:
                for name, value in values.items():
                    self._events.add_scalar(name, value, step)
        if self._on_log:
            self._on_log(line)

    def keep(self, export: dict[str, Any]) -> None:
        with self._explained():
            write_torch_file(self.path / f"trunk-{export['step']}.pt", "export", export)

    def save(self, checkpoint: dict[str, Any]) -> None:
        with self._explained():
            with open(self.path / METRICS, "ab") as file:
                os.fsync(file.fileno())
            self._keep_as_previous()
            write_torch_file(self.path / CHECKPOINT, "checkpoint", checkpoint)

    def draw(self, labels: int) -> None:
        # On Windows a viewer may hold the picture open, and the next save draws it again.
        with self._explained(), contextlib.suppress(PermissionError):
            draw_curves(self._metrics(), labels, self.path / CURVES)

    def _newest_sound_checkpoint(self) -> dict[str, Any]:
        last, previous = self.path / CHECKPOINT, self.path / PREVIOUS
        try:
            return read_torch_file(last, "checkpoint")
        except (DamagedFileError, FileNotFoundError) as error:
            fault = f"{last} is {'missing' if isinstance(error, OSError) else 'damaged'}"
        try:
            checkpoint = read_torch_file(previous, "checkpoint")
        except (DamagedFileError, FileNotFoundError):
            raise InputError(
                f"{fault}, and there is no sound {PREVIOUS} to fall back on; restore it from a "
                "copy, or start again in another --out."
            ) from None
        self._last_is_damaged = True
        warnings.warn(
            f"{fault}, so the run falls back on {previous}, from step {checkpoint['step']}.",
            stacklevel=2,
        )
        return checkpoint

    def _keep_as_previous(self) -> None:
        """By a link or a copy, so that there is a last.pt at every moment."""
        last, partial = self.path / CHECKPOINT, self.path / f".{PREVIOUS}.partial"
        if not exists(last):
            return
        try:
            try:
                os.link(last, partial)
            except OSError:  # a file system without hard links
                shutil.copyfile(last, partial)
            replace(partial, self.path / PREVIOUS)
        finally:
            partial.unlink(missing_ok=True)

    def _metrics_held_by(self, checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
        """By step and not by the file's length, which torn lines would throw off."""
        step = checkpoint["step"]
        is_held = {
            "loss": checkpoint["meter"]["steps"] == 0,
            "val_accuracy": checkpoint["validated_step"] == step,
            "knn_accuracy": checkpoint.get("probed_step") == step,
        }
        return [
            line
            for line in self._metrics()
            if line["step"] < step or (line["step"] == step and any(map(is_held.get, line)))
        ]

    def _metrics(self) -> list[dict[str, Any]]:
        """Without the lines that a crash has torn or zeroed."""
        path, lines = self.path / METRICS, []
        for text in (
            retrying(path.read_bytes).replace(b"\0", b"\n").splitlines() if exists(path) else ()
        ):
            with contextlib.suppress(ValueError, TypeError, KeyError):
                line = json.loads(text)
                lines.append({**line, "step": int(line["step"])})
        return lines

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            kept = (
                "The last checkpoint is intact"
                if (self.path / CHECKPOINT).exists()
                else "There is no checkpoint yet"
            )
            remedy = "make room on the disk"
            if isinstance(error, PermissionError):
                remedy = "check its permissions, close any program that has its files open,"
            raise OSError(
                f"Cannot write in {self.path}: {describe(error)}. {kept}; {remedy} and run again "
                "with --resume."
            ) from error
