"""What a run is asked to do. The resolved settings are saved with it."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any

from .._system.urls import shown
from ..errors import one_of, whole_number
from ..puzzle import Puzzle
from ..puzzle.overrides import overridden
from .loader import FLAGGED
from .source import SOURCE_FLAGS, SourceOptions

SETTINGS_VERSION = 1  # of settings.json; one with no "format_version" is of version 1
OPTIMIZERS = ("adamw", "sgd")
SCHEDULES = ("step", "cosine", "constant")
PRECISIONS = ("auto", "float32", "bfloat16", "float16")

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "variant": "paper",
        "optimizer": "sgd",
        "lr": 0.01,
        "weight_decay": 5e-4,
        "warmup": 0,
        "batch_size": 256,
        "steps": 350_000,
        "permutations": "1000",
    },
    # Small enough to show learning within a minute or two on two cores.
    "demo": {
        "puzzle": {"resize": 128, "crop": 126, "tile": 32},
        "width": 0.25,
        "lr": 1e-3,
        "batch_size": 32,
        "steps": 300,
        "log_every": 10,
    },
}

# These decide what is learned, so a resumed run must keep them.
FIXED_ON_RESUME = (
    *("seed", "puzzle", "backbone", "variant", "width", "optimizer", "lr", "momentum"),
    *("weight_decay", "warmup", "schedule", "decay_every", "recipe"),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """`dali-jigsaw train --help` describes each of these."""

    data: str | None = None
    val: str | None = None
    val_root: str | None = None
    reading: SourceOptions = field(default_factory=SourceOptions)  # saved among the rest
    recipe: str = "default"
    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 64
    seed: int = 0
    puzzle: Puzzle = field(default_factory=Puzzle)
    permutations: str | None = None

    backbone: str = "alexnet"
    variant: str = "default"
    width: float = 1.0
    optimizer: str = "adamw"
    lr: float | None = None
    momentum: float = 0.9
    weight_decay: float | None = None
    warmup: int = 20
    schedule: str = "step"
    decay_every: int = 100_000
    precision: str = "auto"
    compile: bool = False

    loading: dict[str, Any] = field(
        default_factory=dict
    )  # the loader's flags; saved among the rest

    log_every: int = 20
    val_every: int | None = None
    checkpoint_every: int = 1000

    def __post_init__(self) -> None:
        one_of("optimizer", self.optimizer, OPTIMIZERS)
        one_of("schedule", self.schedule, SCHEDULES)
        one_of("precision", self.precision, PRECISIONS)
        for name in ("epochs", "steps", "val_every", "batch_size", "log_every", "decay_every"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)
        whole_number("checkpoint_every", self.checkpoint_every, 0)
        whole_number("warmup", self.warmup, 0)
        sgd = self.optimizer == "sgd"
        defaults = {"lr": 0.01 if sgd else 2e-4, "weight_decay": 5e-4 if sgd else 0.05}
        if self.steps is None:
            defaults["epochs"] = 70
        for name, value in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)
        for name in ("lr", "momentum", "weight_decay"):
            if not 0 <= getattr(self, name) < math.inf:
                raise ValueError(f"{name}={getattr(self, name)} must be a number from 0 up.")

    @classmethod
    def resolve(cls, given: dict[str, Any], saved: dict[str, Any] | None = None) -> Settings:
        """What was given, over the saved run's settings or else over the recipe's."""
        recipe = given.get("recipe", "default" if given.get("data") else "demo")
        one_of("recipe", recipe, RECIPES)
        base = dict(saved or {**RECIPES[recipe], "recipe": recipe})
        if "epochs" in given or "steps" in given:
            base.update(epochs=None, steps=None)
        if not saved and given.get("optimizer", base.get("optimizer")) != base.get("optimizer"):
            base.update(lr=None, weight_decay=None)  # the recipe's were for another optimiser
        puzzle = overridden(base.get("puzzle", {}), given.get("puzzle", {}))
        values = {**base, **given, "puzzle": puzzle}
        loading = {name: values.pop(name, option.default) for name, option in FLAGGED.items()}
        reading = SourceOptions(**{name: values.pop(name) for name in SOURCE_FLAGS.keys() & values})
        settings = cls(**values, loading=loading, reading=reading)
        now = settings.as_dict()
        changed = [name for name in FIXED_ON_RESUME if saved and saved[name] != now[name]]
        if saved and changed:
            sides = "; ".join(f"{name} was {saved[name]}, is now {now[name]}" for name in changed)
            raise ValueError(
                f"The run being resumed had other settings ({sides}); leave those flags out, or "
                "start a new run in another --out."
            )
        return settings

    def as_dict(self) -> dict[str, Any]:
        """What is saved. It has no credentials, so a resumed run must be given those again."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        reading, loading = values.pop("reading"), values.pop("loading")
        values |= {
            name: getattr(reading, name) for name in SOURCE_FLAGS if name != "storage_options"
        }
        for name in ("data", "val", "root", "val_root"):
            values[name] = values[name] and shown(values[name])
        return values | loading | {"puzzle": self.puzzle.as_dict()}
