"""Pretrain the Context Free Network on jigsaw puzzles.

Under torchrun it uses every process, with no further flags; under srun, pass --slurm.
"""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from .._system.urls import absolute
from ..loader.options import FLAGGED
from ..model import BACKBONES
from ..model.cfn import check_backbone
from ..model.trunks import VARIANTS
from ..sources.options import SOURCE_FLAGS
from ..training import Settings, train
from ..training.settings import OPTIMIZERS, PRECISIONS, RECIPES, SCHEDULES
from .flags import DATA_HELP, add_loader_flags, add_puzzle_flags, add_source_flags, given_puzzle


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


def _backbone(name: str) -> str:
    try:
        check_backbone(name)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return name


def run(options: argparse.Namespace) -> int:
    names = [*(field.name for field in dataclasses.fields(Settings)), *FLAGGED, *SOURCE_FLAGS]
    given = {name: value for name in names if (value := getattr(options, name, None)) is not None}
    for name in {
        "data",
        "val",
        "root",
        "val_root",
    } & given.keys():  # so that --resume works from any folder
        if not given[name]:
            raise ValueError(f"The path given for {name} is empty; is a shell variable unset?")
        given[name] = absolute(given[name])
    stopped_by = train(
        {**given, "puzzle": given_puzzle(options)}, options.out, options.resume, options.slurm
    )
    return 128 + stopped_by if stopped_by else 0
