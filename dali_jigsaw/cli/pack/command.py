"""Write a data set as WebDataset tars, optionally resized. It is never required.

Run the same command again to continue a pack that was interrupted.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ...options.training import DATA_HELP
from ..flags import add_flags, add_source_flags, add_threads_flag, positive, source_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SRC", help=DATA_HELP)
    add("out", type=Path, metavar="OUT", help="an empty folder, or that of an unfinished pack")
    add(
        "--shard-size",
        type=positive,
        default=2000,
        metavar="N",
        help="samples in a shard (default 2000)",
    )
    add(
        "--resize",
        type=positive,
        metavar="N",
        help="shrink the short side to this; 256 suits the default puzzle",
    )
    add(
        "--format",
        choices=["jpeg", "png"],
        default="jpeg",
        help="for resized images; png loses nothing (default jpeg)",
    )
    add("--quality", type=positive, default=95, metavar="N", help="for resized JPEGs (default 95)")
    add_flags(parser, ["on_error"])
    parser.set_defaults(on_error="raise")
    add_threads_flag(parser)
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ...sources import open_source
    from .packing import PackOptions, pack

    how = PackOptions(
        shard_size=options.shard_size,
        resize=options.resize,
        format=options.format,
        quality=options.quality,
    )
    source = open_source(options.source, **source_arguments(options))
    written, total = pack(source, options.out, how, options.on_error, options.workers)
    print(f"Wrote {written} shard(s); the pack in {options.out} is complete with {total}.")
    return 0
