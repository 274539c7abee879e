"""Write a data set as WebDataset tars, optionally resized. It is never required.

Run the same command again to continue a pack that was interrupted.
"""

from __future__ import annotations

import argparse
from pathlib import Path

from ..options import arguments_for, flagged
from ..preparation.options import PackOptions
from .flags import (
    add_data_argument,
    add_flags,
    add_source_flags,
    add_threads_flag,
    source_arguments,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_argument(parser, metavar="SRC")
    add("out", type=Path, metavar="OUT", help="an empty folder, or that of an unfinished pack")
    add_flags(parser, flagged(PackOptions), PackOptions)
    add_flags(parser, ["on_error"])
    parser.set_defaults(on_error="raise")
    add_threads_flag(parser)
    add_source_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..preparation.pack import pack
    from ..sources.opening import open_source

    how = PackOptions(**arguments_for(PackOptions, vars(options)))
    source = open_source(options.data, **source_arguments(options))
    written, total = pack(source, options.out, how, options.on_error, options.workers)
    print(f"Wrote {written} shard(s); the pack in {options.out} is complete with {total}.")
    return 0
