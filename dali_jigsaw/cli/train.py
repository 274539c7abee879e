"""Pretrain the Context Free Network on jigsaw puzzles.

Under torchrun it uses every process, with no further flags; under srun, pass --slurm.
"""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from .._system.urls import absolute
from ..options.loader import FLAGGED
from ..options.model import BACKBONES, TIMM_PREFIX, VARIANTS
from ..options.source import SOURCE_FLAGS
from ..options.training import OPTIMIZERS, PRECISIONS, RECIPES, SCHEDULES, Settings
from ..permutations import count_or_file
from .config import overlaid, read_config
from .flags import DATA_HELP, add_loader_flags, add_puzzle_flags, add_source_flags, given_puzzle

_SETTINGS = {*(field.name for field in dataclasses.fields(Settings)), *FLAGGED, *SOURCE_FLAGS}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    defaults = Settings()

    def add(group: Any, flag: str, text: str, **options: Any) -> None:
        # The parser holds no defaults, so that a recipe or a resumed run can supply them.
        default = getattr(defaults, flag.removeprefix("--").replace("-", "_"))
        shown = default is not None and "default" not in text and "action" not in options
        options.setdefault("metavar", {int: "N", float: "X"}.get(options.get("type", str)))
        if "action" in options:
            options = {"action": options["action"], "default": None}
        group.add_argument(flag, help=f"{text} (default {default})" if shown else text, **options)

    parser.add_argument(
        "data", nargs="?", metavar="DATA", help=f"{DATA_HELP}; by default synthetic scenes"
    )
    add(parser, "--val", "held-out images, scored on fixed puzzles", metavar="DATA")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the run's folder (default runs/1, runs/2, ...)"
    )
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="a run's settings.json, or the same keys in TOML; flags override it",
    )
    parser.add_argument(
        "--resume",
        action="store_true",
        help="continue the run in --out, or start it if there is none",
    )
    parser.add_argument(
        "--slurm", action="store_true", help="under srun, train on all its tasks together"
    )
    add(
        parser,
        "--recipe",
        "other defaults for these flags; demo is used with no DATA",
        choices=RECIPES,
    )
    length = parser.add_mutually_exclusive_group()
    add(length, "--epochs", "how long to train", type=int)
    add(length, "--steps", "how long to train, in steps", type=int)
    add(parser, "--batch-size", "for each rank", type=int)
    add(parser, "--seed", "decides the puzzles, their order and the first weights", type=int)
    add(parser, "--log-every", "steps between lines of metrics.jsonl", type=int)
    add(parser, "--val-every", "steps between validations (default: each epoch)", type=int)
    add(parser, "--checkpoint-every", "steps between checkpoints; 0 for only at the end", type=int)

    add_loader_flags(parser.add_argument_group("loader"), FLAGGED)
    add_source_flags(parser, held_out=True)
    add_puzzle_flags(parser)

    group = parser.add_argument_group("model and optimiser")
    trunks = f"the trunk: {', '.join(BACKBONES)}, or timm:NAME for any of timm's, untrained"
    add(group, "--backbone", trunks, type=_backbone, metavar="NAME")
    add(group, "--variant", "batch norm, or the paper's LRN and dropout", choices=VARIANTS)
    add(group, "--width", "scales the AlexNet and the hidden layers", type=float)
    add(group, "--optimizer", "the optimiser", choices=OPTIMIZERS)
    add(group, "--lr", "the learning rate (default 2e-4, or 0.01 for SGD)", type=float)
    add(group, "--momentum", "for SGD", type=float)
    add(group, "--weight-decay", "on weights alone (default 0.05, or 5e-4 for SGD)", type=float)
    add(group, "--warmup", "steps over which the rate rises", type=int)
    add(group, "--schedule", "step is a tenth every --decay-every steps", choices=SCHEDULES)
    add(group, "--decay-every", "for the step schedule", type=int)
    add(group, "--precision", "auto is bfloat16 where the hardware has it", choices=PRECISIONS)
    add(group, "--compile", "use torch.compile", action="store_true")
    parser.set_defaults(settings={a.dest: a for a in parser._actions if a.dest in _SETTINGS})


def _backbone(name: str) -> str:
    if name not in BACKBONES and not name.startswith(TIMM_PREFIX):
        raise argparse.ArgumentTypeError(
            f"backbone={name!r} must be one of {', '.join(BACKBONES)} or timm:NAME."
        )
    return name


def run(options: argparse.Namespace) -> int:
    from ..training import train

    given = {key: value for key in options.settings if (value := vars(options)[key]) is not None}
    given["puzzle"] = given_puzzle(options)
    if options.config:
        given = overlaid(read_config(options.config, options.settings), given)
    for name in {"data", "val", "root", "val_root"} & given.keys():
        if not given[name]:
            raise ValueError(f"The path given for {name} is empty; is a shell variable unset?")
        given[name] = absolute(given[name])  # so that the saved settings work from any folder
    if isinstance(count_or_file(given.get("permutations")), str):
        given["permutations"] = absolute(given["permutations"])
    try:
        if options.config and not options.resume:
            Settings.resolve(given)
    except TypeError as error:  # flags have their types, so it is the file's
        raise ValueError(f"{options.config}: {error}") from None
    stopped_by = train(given, options.out, options.resume, options.slurm)
    return 128 + stopped_by if stopped_by else 0
