"""The files of a run. Only the main rank opens the folder."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._system.storage import only_writer, write_atomically
from .._system.torch_files import read_torch_file, write_torch_file
from ..errors import describe
from .curves import draw_curves

CHECKPOINT, METRICS, SETTINGS, CURVES = "last.pt", "metrics.jsonl", "settings.json", "curves.png"


def default_folder(resume: bool) -> Path:
    """runs/1, runs/2, ...: the next, or for `resume` the latest."""
    taken = [int(path.name) for path in Path("runs").glob("*") if path.name.isdecimal()]
    return Path("runs", str(max(taken) if resume and taken else max(taken, default=0) + 1))


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._events: Any = None

    def read_checkpoint(self, resume: bool) -> dict[str, Any] | None:
        metrics = self.path / METRICS
        has_checkpoint = (self.path / CHECKPOINT).exists()
        if not resume and (has_checkpoint or (metrics.exists() and metrics.stat().st_size)):
            raise FileExistsError(
                f"{self.path} already holds a run; pass --resume to continue it, or another --out."
            )
        if (self.path / SETTINGS).exists() and not (has_checkpoint or metrics.exists()):
            raise FileExistsError(
                f"{self.path / SETTINGS} belongs to no run of ours; use another --out."
            )
        return read_torch_file(self.path / CHECKPOINT, "checkpoint") if has_checkpoint else None

    @contextlib.contextmanager
    def writing(
        self, settings: dict[str, Any], checkpoint: dict[str, Any] | None
    ) -> Iterator[None]:
        """Take the folder, and drop the metrics of steps that the checkpoint does not hold."""
        with only_writer(self.path), contextlib.ExitStack() as stack:
            with self._explained():
                with open(self.path / METRICS, "ab") as file:
                    file.truncate(
                        min(file.tell(), checkpoint["metrics_bytes"] if checkpoint else 0)
                    )
                with write_atomically(self.path / SETTINGS) as file:
                    file.write(json.dumps(settings, indent=1).encode())
            with contextlib.suppress(ImportError):
                from torch.utils.tensorboard import SummaryWriter

                first = checkpoint["step"] + 1 if checkpoint else 0
                writer = SummaryWriter(str(self.path / "tensorboard"), purge_step=first)
                self._events = stack.enter_context(writer)
            yield

    def log(self, step: int, epoch: int, **values: float) -> None:
        with self._explained(), open(self.path / METRICS, "a") as file:
            file.write(json.dumps({"step": step, "epoch": epoch, **values}) + "\n")
            for name, value in values.items() if self._events else ():
                self._events.add_scalar(name, value, step)

    def save(self, checkpoint: dict[str, Any]) -> None:
        with self._explained():
            with open(self.path / METRICS, "ab") as file:
                os.fsync(file.fileno())
                checkpoint = {**checkpoint, "metrics_bytes": file.tell()}
            write_torch_file(self.path / CHECKPOINT, "checkpoint", checkpoint)

    def draw(self, labels: int) -> None:
        with self._explained():
            lines = (self.path / METRICS).read_text().splitlines()
            draw_curves([json.loads(line) for line in lines], labels, self.path / CURVES)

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
            raise OSError(
                f"Cannot write in {self.path}: {describe(error)}. {kept}; make room on the disk "
                "and run again with --resume."
            ) from error
