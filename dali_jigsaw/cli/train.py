"""Pretrain the Context Free Network on jigsaw puzzles.

Under torchrun it uses every process, with no further flags; under srun, pass --slurm. To turn off
what a config file or a resumed run has on, put --no- before the flag's name, as in --no-cache.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ..loader.flags import LoaderFlags
from ..options import absolute_path, flagged
from ..pipeline.options import DecoderOptions
from ..training.data_paths import DATA_OR_SCENES
from ..training.settings import ModelOptions, RunOptions, overlaid
from .config import read_config
from .flags import add_data_argument, add_flags, add_puzzle_flags, add_source_flags, given_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_argument(parser, DATA_OR_SCENES, "*", default=argparse.SUPPRESS)
    add("--out", type=Path, metavar="DIR", help="the run's folder (default runs/1, runs/2, ...)")
    add(
        "--config",
        type=Path,
        metavar="FILE",
        help="a run's settings.json, or the same keys in TOML; flags override it",
    )
    add("--resume", action="store_true", help="continue the run in --out, or start it if need be")
    add("--slurm", action="store_true", help="under srun, train on all its tasks together")
    add_flags(parser.add_mutually_exclusive_group(), ["epochs", "steps"])
    elsewhere = "data", "epochs", "steps", "permutations"
    add_flags(parser, [name for name in flagged(RunOptions) if name not in elsewhere])
    add_flags(parser.add_argument_group("loader"), flagged(LoaderFlags) | flagged(DecoderOptions))
    add_source_flags(parser)
    add_puzzle_flags(parser)
    add_flags(parser.add_argument_group("model and optimiser"), flagged(ModelOptions))


def run(options: argparse.Namespace) -> int:
    from ..sources.paths import Kind, kind_of
    from ..training.loop import run_training
    from ..training.tuning import tune_process

    given = given_settings(options)
    if isinstance(paths := given.get("data"), list):  # --root is for what a list file names
        given["data"] = [absolute_path("DATA", p) if kind_of(p) is Kind.LIST else p for p in paths]
    if options.config:
        given = overlaid(read_config(options.config), given)
    _, stopped_by = run_training(
        given, options.out, options.resume, slurm=options.slurm, on_start=tune_process
    )
    return 128 + stopped_by if stopped_by else 0
