"""What a run is asked to do. The flags, a config file's keys and settings.json follow from it."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError, one_of
from ..loader.flags import LoaderFlags
from ..model.names import BACKBONES, TIMM_PREFIX, VARIANTS, backbone_name
from ..options import (
    Flag,
    NotGiven,
    absolute_path,
    arguments_for,
    flagged,
    int_in_range,
    not_negative,
    option,
    positive_fraction,
)
from ..permutations import count_or_file, means_random
from ..pipeline.options import DecoderOptions
from ..puzzle import Puzzle
from ..puzzle.philox import MAX_SEED
from ..sources.options import SourceOptions, split_name
from ..storage.urls import redact
from .data_paths import DATA_OR_SCENES, NO_PATH, has_a_path, is_saved_list, path_or_source

SETTINGS_VERSION = 2  # of settings.json. A config file with no "format_version" has the newest.
_DATA_KEYS = ("data", "val", "probe")

RECIPES: dict[str, dict[str, Any]] = {
    "default": {},
    "paper": {
        "variant": "paper",
        "optimizer": "sgd",
        "lr": 0.01,
        "weight_decay": 5e-4,
        "warmup": 0,
        "schedule": "step",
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

_SET_BY_IMAGE_SIZE = ("resize", "crop", "tile", "channel_shift", "window")
_Fixed = functools.partial(Flag, fixed_on_resume=True)


def _count_or_path(name: str, value: Any) -> str:
    value = str(value) if type(value) is int else value
    is_count = isinstance(value, str) and not isinstance(count_or_file(value), str)
    return value if is_count or means_random(value) else absolute_path(name, value)


def _file_or_timm(name: str, value: Any) -> str:
    is_timm = isinstance(value, str) and value.startswith(TIMM_PREFIX)
    return value if is_timm and not os.path.exists(value) else absolute_path(name, value)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    data: Any = option(None, path_or_source, Flag(DATA_OR_SCENES))
    val: Any = option(
        None, path_or_source, Flag("held-out images, scored on fixed puzzles", metavar="DATA")
    )
    val_root: str | None = option(
        None,
        absolute_path,
        Flag("as --root, for --val and --probe (default: --root)", metavar="DIR"),
    )
    val_split: str | None = option(
        None, split_name, Flag("hold out this split of --val, or else of DATA", metavar="NAME")
    )
    val_fraction: float | None = option(
        None,
        positive_fraction,
        _Fixed("hold out this share of each class, in place of --val", float),
    )
    fraction: float | None = option(
        None, positive_fraction, _Fixed("train on this share of each class, of what is left", float)
    )
    balance: bool = option(False, flag=_Fixed("then repeat each class up to the largest", bool))
    recipe: str = option(
        "default",
        flag=_Fixed("other defaults for these flags; demo is used with no DATA", choices=RECIPES),
    )
    epochs: int | None = option(None, int_in_range(1), Flag("how long to train (default 70)", int))
    steps: int | None = option(None, int_in_range(1), Flag("how long to train, in steps", int))
    batch_size: int = option(64, int_in_range(1), Flag("for each rank", int))
    accumulate: int = option(1, int_in_range(1), Flag("batches for each optimiser step", int))
    seed: int = option(
        0,
        int_in_range(0, MAX_SEED),
        _Fixed("decides the puzzles, their order and the first weights", int),
    )
    permutations: str | None = option(
        None, _count_or_path, Flag("a count or a file (default 100)", metavar="N|FILE")
    )
    log_every: int | None = option(
        None,
        int_in_range(1),
        Flag("steps between lines of metrics.jsonl (default 20, or 200 on a GPU)", int),
    )
    val_every: int | None = option(
        None, int_in_range(1), Flag("steps between validations (default: each epoch)", int)
    )
    checkpoint_every: int | None = option(
        None,
        int_in_range(0),
        Flag("steps between checkpoints; 0 for only at the end (default: ten minutes)", int),
    )
    keep_every: int | None = option(
        None, int_in_range(1), Flag("steps between exports of the trunk, as trunk-STEP.pt", int)
    )
    probe: Any = option(
        None,
        path_or_source,
        Flag("labelled images, to log nearest-neighbour accuracy on", metavar="DATA"),
    )
    probe_every: int | None = option(
        None, int_in_range(1), Flag("steps between probes (default: each epoch)", int)
    )
    probe_size: int | None = option(
        None,
        int_in_range(8, 2048),
        Flag("the side of their crops (default: --crop, up to 224)", int),
    )


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    backbone: str = option(
        "alexnet",
        backbone_name,
        _Fixed(f"the trunk: {', '.join(BACKBONES)}, or timm:NAME, untrained", metavar="NAME"),
    )
    init: str | None = option(
        None,
        _file_or_timm,
        Flag(
            "start the trunk from an export, anyone's checkpoint, or timm's published weights",
            metavar="FILE|timm:NAME",
        ),
    )
    weights_key: str | None = option(
        None,
        flag=Flag(
            "where the trunk lies in a file that has several, such as teacher", metavar="KEY"
        ),
    )
    variant: str = option(
        "default", flag=_Fixed("batch norm, or the paper's LRN and dropout", choices=VARIANTS)
    )
    width: float = option(
        1.0, not_negative, _Fixed("scales the AlexNet and the hidden layers", float)
    )
    optimizer: str = option("adamw", flag=_Fixed("the optimiser", choices=("adamw", "sgd")))
    lr: float | None = option(
        None, not_negative, _Fixed("the learning rate (default 2e-4, or 0.01 for SGD)", float)
    )
    momentum: float = option(0.9, not_negative, _Fixed("for SGD", float))
    weight_decay: float | None = option(
        None, not_negative, _Fixed("on weights alone (default 0.05, or 5e-4 for SGD)", float)
    )
    warmup: int = option(20, int_in_range(0), _Fixed("steps over which the rate rises", int))
    schedule: str = option(
        "cosine",
        flag=_Fixed(
            "cosine falls to 0 at the run's end, and step tenfold every --decay-every steps",
            choices=("step", "cosine", "constant"),
        ),
    )
    decay_every: int = option(100_000, int_in_range(1), _Fixed("for the step schedule", int))
    precision: str = option(
        "auto",
        flag=Flag(
            "auto is bfloat16 where the hardware has it",
            choices=("auto", "float32", "bfloat16", "float16"),
        ),
    )
    compile: bool = option(False, flag=Flag("use torch.compile", bool))


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings(ModelOptions, DecoderOptions, LoaderFlags, SourceOptions, RunOptions):
    """Every option of `dali-jigsaw train`."""

    puzzle: Puzzle = field(default_factory=Puzzle)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.val_fraction is not None and (self.val is not None or self.val_split):
            other = "--val" if self.val is not None else "--val-split"
            raise InputError(
                f"{other} and --val-fraction both choose the held-out images; give one."
            )
        if self.val_fraction == 1:
            raise InputError("--val-fraction 1 leaves nothing to train on; lower it.")
        for name in _DATA_KEYS:
            value = getattr(self, name)
            if isinstance(value, str) and value == NO_PATH:
                flag = "DATA" if name == "data" else f"--{name}"
                raise InputError(
                    f"That run's {name} was given in Python, and has no path to save; give it "
                    f"again, to dali_jigsaw.train or as {flag}."
                )
            if is_saved_list(value) and self.root is None:  # else its items are under the root
                object.__setattr__(self, name, [absolute_path(name, path) for path in value])
        sgd = self.optimizer == "sgd"
        defaults = {"lr": 0.01 if sgd else 2e-4, "weight_decay": 5e-4 if sgd else 0.05}
        if self.steps is None:
            defaults["epochs"] = 70
        for name, value in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, value)

    @classmethod
    def resolve(cls, given: dict[str, Any], saved: dict[str, Any] | None = None) -> Settings:
        """What was given, over the saved run's settings or else over the recipe's."""
        recipe = given.get("recipe", "demo" if given.get("data") is None else "default")
        one_of("recipe", recipe, RECIPES)
        base = dict(saved or {**RECIPES[recipe], "recipe": recipe})
        if not saved and given.get("optimizer", base.get("optimizer")) != base.get("optimizer"):
            base.update(lr=None, weight_decay=None)  # the recipe's were for another optimiser
        values = overlaid(base, given)
        settings = cls(**arguments_for(cls, values), puzzle=puzzle_of(values))
        if saved:
            _require_same_learning(saved, settings.as_dict())
        return settings

    def options_of(self, kind: type) -> dict[str, Any]:
        """As the arguments of one of the classes that this one is made of."""
        return {item.name: getattr(self, item.name) for item in flagged(kind).values()}

    def source_arguments(self) -> dict[str, Any]:
        """For `open_with`. A default is left out, so that an open source keeps its own value."""
        values = (self.options_of(SourceOptions) | {"rules_of_0_2": self.rules_of_0_2}).items()
        return {name: value for name, value in values if value != getattr(SourceOptions, name)}

    def as_dict(self) -> dict[str, Any]:
        """What is saved. It has no credentials, so a resumed run must be given those again."""
        saved: dict[str, Any] = {"puzzle": self.puzzle.as_dict()}
        for name, item in FLAGS.items():
            value = getattr(self, item.name)
            value = None if isinstance(value, NotGiven) else value
            if name in _DATA_KEYS and not (value is None or has_a_path(value)):
                value = NO_PATH
            elif name == "device" and not isinstance(value, int | None):
                value = str(value)
            saved[name] = _without_credentials(value)
        del saved["storage_options"]
        return saved


FLAGS = flagged(Settings)


def overlaid(base: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """What was given wins, also over keys that say the same in another way."""
    lengths = {"epochs", "steps"} if {"epochs", "steps"} & given.keys() else ()
    sizes = _SET_BY_IMAGE_SIZE if "image_size" in given.get("puzzle", {}) else ()
    kept = {key: value for key, value in base.items() if key not in lengths}
    puzzle = {key: value for key, value in base.get("puzzle", {}).items() if key not in sizes}
    return {**kept, **given, "puzzle": puzzle | given.get("puzzle", {})}


def puzzle_of(values: Mapping[str, Any]) -> Puzzle:
    """Their "puzzle" holds Puzzle's fields, and perhaps `image_size` for `Puzzle.for_size`."""
    fields = dict(values["puzzle"])
    side = fields.pop("image_size", None)
    return Puzzle(**fields) if side is None else Puzzle.for_size(side, **fields)


def _without_credentials(value: Any) -> Any:
    if isinstance(value, list):
        return [redact(os.fspath(path)) for path in value]
    return redact(value) if isinstance(value, str) else value


def _require_same_learning(saved: dict[str, Any], now: dict[str, Any]) -> None:
    fixed = [name for name, item in FLAGS.items() if item.metadata["flag"].fixed_on_resume]
    if changed := [name for name in (*fixed, "puzzle") if saved[name] != now[name]]:
        sides = "; ".join(f"{name} was {saved[name]}, is now {now[name]}" for name in changed)
        raise InputError(
            f"The run being resumed had other settings ({sides}); leave those flags out, or "
            "start a new run in another --out."
        )
