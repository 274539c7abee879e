"""Draw a few photographs with their tile windows, their puzzles and any views.

With a checkpoint, also the model's reassembly.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from ..display.terminal import printable
from ..errors import InputError, whole_number
from ..permutations import means_random, permutations_from_flag
from ..puzzle.philox import MAX_EPOCH, MAX_SEED
from ..storage.writing import write_atomically
from ..training.data_paths import DATA_OR_SCENES
from ..training.settings import overlaid, puzzle_of
from .flags import (
    add_data_argument,
    add_puzzle_flags,
    add_source_flags,
    add_views_flag,
    data_or_scenes,
    given_settings,
    positive,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_data_argument(parser, DATA_OR_SCENES, "*")
    add(
        "--out",
        type=Path,
        default=Path("preview.png"),
        metavar="FILE",
        help="(default preview.png)",
    )
    add("--count", type=positive, default=4, metavar="N", help="how many images (default 4)")
    add("--indices", type=int, nargs="+", metavar="I", help="these samples instead")
    add(
        "--checkpoint",
        type=Path,
        metavar="FILE",
        help="last.pt or its folder; it supplies the puzzle",
    )
    add("--seed", type=int, default=0, metavar="N", help="(default 0)")
    add("--epoch", type=int, default=0, metavar="N", help="(default 0)")
    add_views_flag(parser)
    add_source_flags(parser)
    add_puzzle_flags(parser)


def run(options: argparse.Namespace) -> int:
    from ..advice.small_images import advise, sample_sizes
    from ..loader.drawing import draw_puzzles
    from ..loader.options import check_views
    from ..puzzle.plan import Planner
    from ..sources.fingerprints import spread
    from ..sources.read_only import refuse_outputs
    from ..transfer.checkpoint import Checkpoint
    from ..transfer.export import model_of

    kind = Image.registered_extensions().get(options.out.suffix.lower())
    if kind not in ("PNG", "JPEG", "WEBP"):
        raise InputError(f"{options.out} must end in .png, .jpg or .webp.")
    model, given = None, given_settings(options)
    table: np.ndarray | None
    if options.checkpoint:
        if "permutations" in given or given["puzzle"].keys() & {
            "grid",
            "tile",
            "image_size",
            "normalize",
        }:
            raise InputError(
                "The checkpoint fixes --grid, --tile, --image-size, --normalize and "
                "--permutations; leave them out."
            )
        checkpoint = Checkpoint.read(options.checkpoint)
        model, table = model_of(checkpoint), checkpoint.permutations.numpy()
        puzzle = puzzle_of(overlaid({"puzzle": checkpoint.puzzle}, given))
    else:
        puzzle = puzzle_of(given)
        asked = given.get("permutations")
        table = None if means_random(asked) else np.asarray(permutations_from_flag(asked, puzzle))
    seed = whole_number("seed", options.seed, 0, MAX_SEED)
    planner = Planner(puzzle, table, seed, check_views("views", options.views))
    epoch = whole_number("epoch", options.epoch, 0, MAX_EPOCH)
    with data_or_scenes(options, max(16, options.count), (528, 480)) as source:
        refuse_outputs(source, options.out)
        indices = options.indices or spread(len(source), options.count)
        for index in indices:
            whole_number("index", index, 0, len(source) - 1)
        if options.data:
            advise(sample_sizes(source), puzzle)
        sheet, lines = draw_puzzles(source, planner, epoch, indices, model)
    options.out.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(options.out) as file:
        sheet.save(file, kind)
    for line in lines:
        print(printable(line))
    print(f"Drew {options.out}")
    return 0
