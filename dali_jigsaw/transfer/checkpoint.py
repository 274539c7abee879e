"""A run's last.pt. All that is known of earlier releases' checkpoints is in `_upgraded`."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..sources.options import with_groups_of_0_2
from ..storage.torch_files import read_torch_file, write_torch_file

CHECKPOINT = "last.pt"


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The file has a key for each field.

    Attributes:
        model, optimizer, scaler, loader, meter: Their state dicts.
        settings: As in settings.json.
        step_epoch: The epoch in which the latest step began.
        validated_step, probed_step: The steps at which each was last done.
        schedule: How many steps further the learning rate's schedule is than the run, and the steps
            in an epoch. The second is None where it was not saved.
        keeps_groups_together: False for a run that was split sample by sample, and keeps those
            samples.
        rules_of_0_2: True for a run that was begun by 0.2.0 or earlier. It reads its data as then.
    """

    model: dict[str, torch.Tensor]
    model_arguments: dict[str, Any]
    optimizer: dict[str, Any]
    scaler: dict[str, Any]
    puzzle: dict[str, Any]
    permutations: torch.Tensor
    settings: dict[str, Any]
    loader: dict[str, Any]
    meter: dict[str, Any]
    step: int
    step_epoch: int
    validated_step: int
    probed_step: int
    schedule: tuple[int, float | None]
    keeps_groups_together: bool
    rules_of_0_2: bool

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """From a file, or from a run's folder."""
        file = checkpoint_file(path)
        return cls.from_content(file, read_torch_file(file, "checkpoint"))

    @classmethod
    def from_content(cls, file: Path, content: dict[str, Any]) -> Checkpoint:
        try:
            upgraded = _upgraded(content)
            return cls(**{field.name: upgraded[field.name] for field in dataclasses.fields(cls)})
        except KeyError as error:
            raise InputError(
                f"{file} lacks {error}, so it is no whole checkpoint; give the file that "
                "`dali-jigsaw train` wrote."
            ) from None

    def write(self, file: Path) -> None:
        write_torch_file(file, "checkpoint", vars(self))


def checkpoint_file(path: Path) -> Path:
    return path / CHECKPOINT if path.is_dir() else path


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Each key that an earlier release did not save gets the value that the release acted on."""
    loader, meter = content["loader"], content["meter"]
    checkpoint = {
        "step_epoch": max(0, loader["epoch"] - (loader["position"] == 0)),
        "probed_step": -1,
        "schedule": (0, None),
        "keeps_groups_together": False,
        "rules_of_0_2": True,
    }
    settings = {"split": "all", "group_key": None, "balance": False}
    settings |= {"val_fraction": None, "fraction": None}
    settings |= content["settings"]
    if "rules_of_0_2" not in content:
        settings = with_groups_of_0_2(settings)
    unknown_accuracy = math.nan if meter["steps"] else 0
    return {
        **checkpoint,
        **content,
        "settings": settings,
        "meter": {"accuracy": unknown_accuracy, **meter},
    }
