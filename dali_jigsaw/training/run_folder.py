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

from ..errors import InputError, describe
from ..sources.files import stamp_of
from ..storage.local_files import exists
from ..storage.retries import retrying
from ..storage.torch_files import DamagedFileError, write_torch_file
from ..storage.writing import only_writer, partial_of, replace, write_atomically
from ..transfer.checkpoint import CHECKPOINT, Checkpoint
from .curves import draw_curves
from .settings import SETTINGS_VERSION

METRICS, SETTINGS, CURVES = "metrics.jsonl", "settings.json", "curves.png"
PREVIOUS, DAMAGED = "previous.pt", "last.pt.damaged"
_ONE_IN_EACH_LINE = {"images_per_s", "val_samples", "knn_accuracy"}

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
        self._stamps_when_read: list[object] = []

    @property
    def outputs(self) -> list[Path]:
        names = CHECKPOINT, PREVIOUS, "trunk-0.pt", METRICS, SETTINGS, CURVES
        return [self.path / name for name in names]

    def read_checkpoint(self, resume: bool) -> Checkpoint | None:
        self._stamps_when_read, metrics = self._stamps(), self.path / METRICS
        has_checkpoint = any(exists(self.path / name) for name in (CHECKPOINT, PREVIOUS))
        if foreign := self._foreign_files(has_checkpoint):
            raise FileExistsError(
                f"{foreign[0]} belongs to no run of ours, and would be overwritten; move it, or "
                "use another --out."
            )
        if not resume and (has_checkpoint or (metrics.exists() and metrics.stat().st_size)):
            raise FileExistsError(
                f"{self.path} already holds a run; pass --resume to continue it, or another --out."
            )
        if not has_checkpoint and exists(self.path / CURVES):  # which comes after a checkpoint
            raise FileExistsError(
                f"{self.path} holds a run whose {CHECKPOINT} is gone; put it back, or use another "
                "--out."
            )
        return self._newest_sound_checkpoint() if has_checkpoint else None

    @contextlib.contextmanager
    def writing(self, settings: dict[str, Any], checkpoint: Checkpoint | None) -> Iterator[None]:
        """Take the folder, and drop the metrics of steps that the checkpoint does not hold."""
        with only_writer(self.path), contextlib.ExitStack() as stack:
            if self._stamps() != self._stamps_when_read:  # opening the data can take minutes
                raise FileExistsError(
                    f"Another job has written in {self.path} since this one started. Run again "
                    "with --resume to continue from there, or use another --out."
                )
            with self._explained():
                if self._last_is_damaged and exists(self.path / CHECKPOINT):
                    replace(self.path / CHECKPOINT, self.path / DAMAGED)
                    self._link(PREVIOUS, CHECKPOINT)  # whose permissions later ones inherit
                lines = self._metrics_held_by(checkpoint) if checkpoint else []
                with write_atomically(self.path / METRICS) as file:
                    file.writelines(json.dumps(line).encode() + b"\n" for line in lines)
                saved = {"format_version": SETTINGS_VERSION, **settings}
                with write_atomically(self.path / SETTINGS) as file:
                    file.write(json.dumps(saved, indent=1).encode())
            with contextlib.suppress(ImportError):
                from torch.utils.tensorboard import SummaryWriter

                first = checkpoint.step + 1 if checkpoint else 0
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

    def save(self, checkpoint: Checkpoint) -> None:
        with self._explained():
            with open(self.path / METRICS, "ab") as file:
                os.fsync(file.fileno())
            if exists(self.path / CHECKPOINT):
                self._link(CHECKPOINT, PREVIOUS)
            checkpoint.write(self.path / CHECKPOINT)

    def draw(self, labels: int) -> None:
        # On Windows a viewer may hold the picture open, and the next save draws it again.
        with self._explained(), contextlib.suppress(PermissionError):
            draw_curves(self._metrics(), labels, self.path / CURVES)

    def _stamps(self) -> list[object]:
        paths = self.path / CHECKPOINT, self.path / METRICS, self.path / SETTINGS
        return [exists(path) and retrying(stamp_of, str(path)) for path in paths]

    def _foreign_files(self, has_checkpoint: bool) -> list[Path]:
        """Those with the names that a run writes. Its first act is to write these two files."""
        metrics, settings, has_settings = self.path / METRICS, self.path / SETTINGS, False
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError, AttributeError):
            has_settings = {"recipe", "puzzle"} <= json.loads(retrying(settings.read_bytes)).keys()
        foreign = [settings] if exists(settings) and not has_settings else []
        if not all("step" in line and line.keys() & _ONE_IN_EACH_LINE for line in self._metrics()):
            foreign.append(metrics)
        if not (has_checkpoint or (has_settings and exists(metrics))):
            names = METRICS, SETTINGS, CURVES, "trunk-*.pt", "tensorboard/*"
            found = (path for name in names for path in self.path.glob(name))
            foreign += [path for path in found if path.stat().st_size]
        return foreign

    def _newest_sound_checkpoint(self) -> Checkpoint:
        last, previous = self.path / CHECKPOINT, self.path / PREVIOUS
        try:
            return Checkpoint.read(last)
        except (DamagedFileError, FileNotFoundError) as error:
            fault = f"{last} is {'missing' if isinstance(error, OSError) else 'damaged'}"
        try:
            checkpoint = Checkpoint.read(previous)
        except (DamagedFileError, FileNotFoundError):
            raise InputError(
                f"{fault}, and there is no sound {PREVIOUS} to fall back on; restore it from a "
                "copy, or start again in another --out."
            ) from None
        self._last_is_damaged = True
        warnings.warn(
            f"{fault}, so the run falls back on {previous}, from step {checkpoint.step}.",
            stacklevel=2,
        )
        return checkpoint

    def _link(self, source: str, target: str) -> None:
        """By a link or a copy, so that both files are there at every moment."""
        partial = partial_of(self.path / target)
        try:
            try:
                os.link(self.path / source, partial)
            except OSError:  # a file system without hard links
                shutil.copy(self.path / source, partial)
            replace(partial, self.path / target)
        finally:
            partial.unlink(missing_ok=True)

    def _metrics_held_by(self, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        """By step and not by the file's length, which torn lines would throw off."""
        step = checkpoint.step
        is_held = {
            "loss": checkpoint.meter["steps"] == 0,
            "val_accuracy": checkpoint.validated_step == step,
            "knn_accuracy": checkpoint.probed_step == step,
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
            with contextlib.suppress(ValueError, TypeError):
                lines.append({**json.loads(text)})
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
