"""Flags that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from .._system.machine import usable_cores
from .._system.options import flagged
from .._system.storage import temporary_folder
from ..options.loader import FLAGGED
from ..options.source import DEFAULT_SHARD_BYTES, SOURCE_FLAGS
from ..puzzle import Puzzle

if TYPE_CHECKING:
    from ..sources import Source

DATA_HELP = (
    "a folder of images, a list file, or shards or Parquet (a folder, quoted pattern or URL)"
)

_PUZZLE_FLAGS = flagged(Puzzle)


def add_puzzle_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("puzzle")
    add = group.add_argument
    add("--image-size", type=positive, metavar="N", help="a geometry for images of this short side")
    _add_flags(group, _PUZZLE_FLAGS)
    for name in ("mean", "std"):
        text = f"normalise by this {name}, for pixels from 0 to 1"
        add(f"--{name}", type=float, nargs=3, metavar=("R", "G", "B"), help=text)
    add("--permutations", metavar="N|FILE", help="a count or a file (default 100)")


def given_puzzle(options: argparse.Namespace) -> dict[str, Any]:
    """As `puzzle.overrides.overridden` takes it."""
    names = [*_PUZZLE_FLAGS, "image_size"]
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.mean or options.std:
        if options.normalize or not (options.mean and options.std):
            raise ValueError("--mean and --std go together, in place of --normalize.")
        given["normalize"] = options.mean, options.std
    return given


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number of at least 1")
    return int(text)


def add_loader_flags(group: Any, names: Iterable[str], **more: Any) -> None:
    _add_flags(group, {name: FLAGGED[name] for name in names}, **more)


def _add_flags(group: Any, fields: Mapping[str, dataclasses.Field[Any]], **more: Any) -> None:
    """Flags as their options declare them. One that is not given is None."""
    for name, field in fields.items():
        default, flag = field.default, field.metadata["flag"]
        count: dict[str, Any] = {"nargs": "+"} if flag.several else {}
        if isinstance(flag.metavar, tuple):
            count = {"nargs": len(flag.metavar)}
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
            **count,
            **more,
        )


def add_source_flags(parser: argparse.ArgumentParser, held_out: bool = False) -> None:
    group = parser.add_argument_group("how to read the data")
    _add_flags(group, SOURCE_FLAGS)
    if held_out:
        group.add_argument(
            "--val-root", metavar="DIR", help="as --root, for --val (default: --root)"
        )


def source_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """As `open_source` takes them."""
    names = [*SOURCE_FLAGS, "max_shard_bytes"]
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}


def add_reading_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers",
        type=positive,
        default=usable_cores(),
        metavar="N",
        help="threads (default: the cores)",
    )
    add_loader_flags(parser, ["max_shard_bytes"], default=DEFAULT_SHARD_BYTES)
    add_source_flags(parser)


@contextlib.contextmanager
def data_or_scenes(
    options: argparse.Namespace, count: int, size: tuple[int, int]
) -> Iterator[Source]:
    """The data that was named, or else synthetic scenes in a temporary folder."""
    from ..sources import open_source
    from ..sources.synthetic import write_scenes

    if options.data is not None:
        yield open_source(options.data, **source_arguments(options))
        return
    with temporary_folder(lambda at: write_scenes(at, range(2000, 2000 + count), size)) as folder:
        yield open_source(folder)
