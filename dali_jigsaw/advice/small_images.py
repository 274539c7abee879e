"""Notice images that are too small for the puzzle: scaled up, or solvable by JPEG's block grid."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..images.decode import open_header
from ..images.sample import Sample
from ..puzzle import Puzzle
from ..puzzle.sizes import fits_in, pair
from ..reading.sweep import sweep
from ..sources.fingerprints import spread
from ..sources.source import Source

SCALE, SCALE_FLAG = (0.4, 1.0), "--scale 0.4 1"
BLOCK_GRID = (
    "in JPEGs this small a tile hardly moves against the 8-pixel blocks, from which a network "
    "would read its place and learn nothing else"
)
_JPEG_BLOCK = 8
_LOOKED_AT = 32
_SLIGHTLY = 1.1  # scaling up by less than this factor costs too little to speak of


class Size(NamedTuple):
    short_side: int
    is_jpeg: bool


def sample_sizes(source: Source) -> list[Size]:
    """From the headers of a few images. Of shards that are read whole, those are the first ones."""
    among = min(len(source), _LOOKED_AT) if source.whole_shards else len(source)
    found = sweep(source, spread(among, _LOOKED_AT), _size, 4)
    return [
        # The user's code may have decoded it, so that only the name shows the format.
        Size(size.short_side, size.is_jpeg or source.name(at).lower().endswith((".jpg", ".jpeg")))
        for at, size in found
        if isinstance(size, Size)
    ]


def shows_block_grid(sizes: Sequence[Size], puzzle: Puzzle) -> bool:
    """Whether most are JPEGs in which a tile's position varies by less than one block."""
    if puzzle.scale or puzzle.mode != "random" or not isinstance(puzzle.resize, int):
        return False
    if puzzle.max_offset is not None or not fits_in(puzzle.window_shape, puzzle.cell):
        return False  # the user has asked for fixed positions
    room = max(np.subtract(pair(puzzle.cell), puzzle.window_shape))
    play = (puzzle.resize - min(puzzle.crop_shape) + room) / puzzle.resize
    return 2 * sum(is_jpeg and play * side < _JPEG_BLOCK for side, is_jpeg in sizes) > len(sizes)


def advise(sizes: Sequence[Size], puzzle: Puzzle) -> None:
    if not warn_if_scaled_up(sizes, puzzle) and shows_block_grid(sizes, puzzle):
        warnings.warn(f"Use {SCALE_FLAG}, as train does by default: {BLOCK_GRID}.", stacklevel=2)


def warn_if_scaled_up(sizes: Sequence[Size], puzzle: Puzzle) -> bool:
    resize = puzzle.resize if isinstance(puzzle.resize, int) else 0
    small = sum(size.short_side * _SLIGHTLY < resize for size in sizes)
    if 2 * small <= len(sizes):
        return False
    usual = max(3, statistics.median_low(size.short_side for size in sizes))
    flag = field = ""
    if shows_block_grid(sizes, Puzzle.for_size(usual)):
        flag, field = f" {SCALE_FLAG}", ", scale=(0.4, 1)"
    warnings.warn(
        f"Most images ({small:,} of the {len(sizes):,} looked at) are scaled up to resize={resize} "
        f"from a short side of about {usual} pixels, which costs time and adds no detail. Train "
        f"with --image-size {usual}{flag}, which is Puzzle.for_size({usual}{field}), to cut them "
        "as they are.",
        stacklevel=2,
    )
    return True


def _size(sample: Sample, options: object) -> Size:
    if isinstance(sample, np.ndarray):
        return Size(min(sample.shape[:2]), False)
    header = sample if isinstance(sample, Image.Image) else open_header(bytes(sample))
    return Size(min(header.size), header.format in ("JPEG", "MPO"))
