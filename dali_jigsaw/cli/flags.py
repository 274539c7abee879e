"""Flags that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

from .._system.machine import usable_cores
from .._system.storage import temporary_folder
from ..loader.options import FLAGGED
from ..puzzle import NORMALIZATIONS, Puzzle
from ..sources import DEFAULT_SHARD_BYTES, Source, open_source
from ..sources.synthetic import write_scenes

DATA_HELP = "a folder of images, a list file, or shards (a folder or a quoted pattern)"

_PUZZLE_HELP = {
    "grid": "cells along a side",
    "resize": "the short side after resizing",
    "crop": "the side of the random crop",
    "tile": "the side of a tile",
    "channel_shift": "how far each colour channel may move",
    "grayscale": "the probability of a grey puzzle",
    "flip": "the probability of mirroring",
    "normalize": "how tiles are normalised",
}


def add_puzzle_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("puzzle")
    for field in dataclasses.fields(Puzzle):
        group.add_argument(
            f"--{field.name.replace('_', '-')}",
            type=type(field.default),
            choices=NORMALIZATIONS if field.name == "normalize" else None,
            metavar={int: "N", float: "P"}.get(type(field.default)),
            help=f"{_PUZZLE_HELP[field.name]} (default {field.default})",
        )
    group.add_argument("--permutations", metavar="N|FILE", help="a count or a file (default 100)")


def given_puzzle(options: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name in _PUZZLE_HELP if (value := getattr(options, name)) is not None}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number of at least 1")
    return int(text)


def add_loader_flags(group: Any, names: Iterable[str], **more: Any) -> None:
    """Flags as the loader's options declare them. One that is not given is None."""
    for name in names:
        default, flag = FLAGGED[name].default, FLAGGED[name].metadata["flag"]
        shown = default is not None and "default" not in flag.help
        spelled = f"--{name.replace('_', '-')}"
        if flag.type is bool:
            group.add_argument(spelled, action="store_true", default=None, help=flag.help)
            continue
        group.add_argument(
            spelled,
            type=flag.type,
            choices=flag.choices,
            metavar=flag.metavar or {int: "N", float: "X"}.get(flag.type),
            help=f"{flag.help} (default {default})" if shown else flag.help,
            **more,
        )


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=positive,
        default=usable_cores(),
        metavar="N",
        help="threads (default: the cores)",
    )
    add_loader_flags(parser, ["max_shard_bytes"], default=DEFAULT_SHARD_BYTES)


@contextlib.contextmanager
def data_or_scenes(data: str | None, count: int, size: tuple[int, int]) -> Iterator[Source]:
    """The data that was named, or else synthetic scenes in a temporary folder."""
    if data is not None:
        yield open_source(data)
        return
    with temporary_folder(lambda at: write_scenes(at, range(2000, 2000 + count), size)) as folder:
        yield open_source(folder)
