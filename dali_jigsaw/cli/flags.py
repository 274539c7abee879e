"""Flags that several commands share."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from ..machine.resources import usable_cores
from ..options import arguments_for, flagged
from ..puzzle import Puzzle
from ..sources.options import SourceOptions
from ..storage.text import parse_nested
from ..storage.writing import temporary_folder
from ..training.data_paths import DATA_HELP
from ..training.settings import FLAGS, Settings

if TYPE_CHECKING:
    from ..sources.source import Source


def add_flags(group: Any, names: Iterable[str], kind: type = Settings, **more: Any) -> None:
    """Flags as a class's options declare them. One that is not given is absent from the result."""
    for name in names:
        field = flagged(kind)[name]
        flag, spelled = field.metadata["flag"], name.replace("_", "-")
        add = functools.partial(group.add_argument, dest=name, default=argparse.SUPPRESS)
        if flag.type is bool:
            add(f"--{spelled}", action=argparse.BooleanOptionalAction, help=flag.help)
            continue
        count = len(flag.metavar) if isinstance(flag.metavar, tuple) else None
        shows_default = field.default is not None and "default" not in flag.help
        add(
            f"--{spelled}",
            action="append" if flag.repeats else "store",
            type=flag.type,
            choices=flag.choices,
            metavar=flag.metavar or {int: "N", float: "X"}.get(flag.type),
            help=f"{flag.help} (default {field.default})" if shows_default else flag.help,
            **{"nargs": "+" if flag.several else count, **more},
        )
        if field.default is None:  # to undo what a config file or a saved run has
            add(f"--no-{spelled}", action="store_const", const=None, help=argparse.SUPPRESS)


class _OneOrSeveral(argparse.Action):
    """A single path is no list, since `root` applies to a list's items."""

    def __call__(self, parser: Any, options: Any, paths: Any, flag: Any = None) -> None:
        setattr(options, self.dest, paths[0] if len(paths) == 1 else paths or None)


def add_data_argument(
    parser: argparse.ArgumentParser, about: str = DATA_HELP, nargs: str = "+", **more: Any
) -> None:
    more = {"metavar": "DATA", "help": f"{about}; several are read one after another", **more}
    parser.add_argument("data", nargs=nargs, action=_OneOrSeveral, **more)


def given_flags(options: argparse.Namespace, names: Iterable[str]) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if name in options}


def add_puzzle_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("puzzle")
    add = group.add_argument
    add("--image-size", type=positive, metavar="N", help="a geometry for images of this short side")
    add_flags(group, flagged(Puzzle), Puzzle)
    add_flags(group, ["permutations"])
    for name in ("mean", "std"):
        text = f"normalise by this {name}, for pixels from 0 to 1"
        add(f"--{name}", type=float, nargs=3, metavar=("R", "G", "B"), help=text)


def add_views_flag(parser: argparse.ArgumentParser) -> None:
    text = 'views beside the puzzle, such as \'{"image": {"size": 224, "scale": [0.08, 1]}}\''
    parser.add_argument("--views", type=_views, default={}, metavar="JSON", help=text)


def _views(text: str) -> dict[str, object]:
    with contextlib.suppress(ValueError):
        views = parse_nested(json.loads, text)
        if isinstance(views, dict) and all(isinstance(view, dict) for view in views.values()):
            return views
    raise argparse.ArgumentTypeError(f"{text!r} must be JSON, with each view's fields by name")


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as a config file would have them."""
    given = given_flags(options, flagged(Puzzle))
    if options.image_size:
        given["image_size"] = options.image_size
    if options.mean or options.std:
        if "normalize" in given or not (options.mean and options.std):
            raise InputError("--mean and --std go together, in place of --normalize.")
        given["normalize"] = options.mean, options.std
    return given_flags(options, FLAGS) | {"puzzle": given}


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number of at least 1")
    return int(text)


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument_group("how to read the data"), flagged(SourceOptions))


def source_arguments(options: argparse.Namespace) -> dict[str, Any]:
    """As `open_source` takes them."""
    return arguments_for(SourceOptions, vars(options))


def add_threads_flag(parser: argparse.ArgumentParser) -> None:
    text = "threads (default: the cores)"
    parser.add_argument("--workers", type=positive, default=usable_cores(), metavar="N", help=text)


@contextlib.contextmanager
def data_or_scenes(
    options: argparse.Namespace, count: int, size: tuple[int, int]
) -> Iterator[Source]:
    """The data that was named, or else synthetic scenes in a temporary folder."""
    from ..images.synthetic import write_scenes
    from ..sources.opening import open_source

    if options.data is not None:
        yield open_source(options.data, **source_arguments(options))
        return
    with temporary_folder(lambda at: write_scenes(at, range(2000, 2000 + count), size)) as folder:
        yield open_source(folder)
