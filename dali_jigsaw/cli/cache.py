"""Fill the cache on disk ahead of time, say what it holds, or empty it.

It is what `--cache disk` reads. With no DATA, nothing is filled.
"""

from __future__ import annotations

import argparse
import warnings

from ..display.progress import Progress
from ..display.terminal import printable
from ..options import absolute_path
from ..puzzle import Puzzle
from ..puzzle.fields import ORIGINAL
from .flags import (
    add_data_argument,
    add_flags,
    add_source_flags,
    add_threads_flag,
    given_flags,
    source_arguments,
)

_PUZZLE_FLAGS = "resize", "interpolation"
_LOADER_FLAGS = "cache_dir", "cache_bytes", "max_bad_share"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_argument(parser, nargs="*")
    add_flags(parser.add_argument_group("as training will have them"), _PUZZLE_FLAGS, Puzzle)
    add("--clear", action="store_true", help="first remove the cached images, of all data sets")
    add_flags(parser, _LOADER_FLAGS)
    add_threads_flag(parser)
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..reading.cache_folder import CacheFolder

    given = getattr(options, "cache_dir", None)
    folder = CacheFolder(None if given is None else absolute_path("cache_dir", given))
    if options.clear:
        print(f"Removed {folder.clear():,} images.")
    if options.data is not None:
        _fill(options)
    count, size = folder.count()
    print(printable(f"{folder.root} holds {count:,} images in {size:,} bytes."))
    count, size = folder.count_older()
    if count:
        print(f"An older version left {count:,} more in {size:,} bytes, which --clear removes.")
    return 0


def _fill(options: argparse.Namespace) -> None:
    """An epoch of the smallest puzzles. Bad samples are left out, each with a warning."""
    from ..loader.loader import JigsawLoader
    from ..reading.disk_cache import CacheFullWarning
    from ..sources.opening import open_source

    fields = given_flags(options, _PUZZLE_FLAGS)
    fields["mode"] = "stretch" if fields.get("resize") == ORIGINAL else "center"
    loader = JigsawLoader(
        open_source(options.data, **source_arguments(options)),
        batch_size=128,
        puzzle=Puzzle(grid=1, crop=1, tile=1, channel_shift=0, **fields),
        outputs=("indices",),
        cache="disk",
        shuffle=False,
        on_error="skip",
        device="cpu",
        rank=0,
        world_size=1,
        num_workers=options.workers,
        **given_flags(options, _LOADER_FLAGS),
    )
    bar = Progress(desc="Caching", total=len(loader.dataset), unit=" images")
    with loader, bar, warnings.catch_warnings():
        warnings.simplefilter("error", CacheFullWarning)
        try:
            for (indices,) in loader:
                bar.update(len(indices))
        except CacheFullWarning as warning:
            raise OSError(str(warning)) from None
