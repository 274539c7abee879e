"""Resize with Pillow, and take the plan's crop.

The two passes are always asked for one by one, across and then down. Left to itself Pillow 13 swaps
them for tall images, which rounds differently, and a puzzle must not change with Pillow's version.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PIL import Image

from ..puzzle import Puzzle
from ..puzzle.plan import crop_corners, resized_sizes

# A strip longer than this is never resized whole: at 4×6000 that would be 98 megapixels.
MAX_ASPECT = 4

_BILINEAR = Image.Resampling.BILINEAR


def is_strip(size: Any) -> Any:
    """`size` is two lengths in either order, or two arrays of them."""
    return (size[0] > MAX_ASPECT * size[1]) | (size[1] > MAX_ASPECT * size[0])


def resize_whole(image: Image.Image, puzzle: Puzzle) -> np.ndarray:
    height, width = resized_sizes(puzzle, np.array([image.height, image.width])).tolist()
    narrowed = image.resize((width, image.height), _BILINEAR)
    return np.asarray(narrowed.resize((width, height), _BILINEAR))


def crop_of_resized(
    resized: np.ndarray, puzzle: Puzzle, crop_random_bits: np.ndarray
) -> np.ndarray:
    y, x = crop_corners(puzzle, crop_random_bits, np.array(resized.shape[:2]))
    return resized[y : y + puzzle.crop, x : x + puzzle.crop]


def resized_crop(image: Image.Image, puzzle: Puzzle, crop_random_bits: np.ndarray) -> Image.Image:
    """The crop of the resized image, computing little else.

    `resize(box=)` would be simpler, but it holds the box in float32 and so rounds some pixels the
    other way. Cropping between the passes keeps every pixel exact.
    """
    resized = resized_sizes(puzzle, np.array([image.height, image.width]))
    height, width = resized.tolist()
    y, x = crop_corners(puzzle, crop_random_bits, resized).tolist()
    side = puzzle.crop
    top, bottom = _reach(y, side, image.height / height, image.height)

    if is_strip(image.size):
        across, down = image.width / width, image.height / height
        left, right = _reach(x, side, across, image.width)
        part = image.crop((left, top, right, bottom))
        box = x * across - left, 0, min((x + side) * across - left, part.width), part.height
        part = part.resize((side, part.height), _BILINEAR, box)
        box = 0, y * down - top, side, min((y + side) * down - top, part.height)
        return part.resize((side, side), _BILINEAR, box)

    rows = image if height <= width else image.crop((0, top, image.width, bottom))
    top = 0 if height <= width else top
    narrowed = rows.resize((width, rows.height), _BILINEAR)
    # The rows that were left out come back black; no pixel of the crop depends on them.
    columns = narrowed.crop((x, -top, x + side, image.height - top))
    return columns.resize((side, height), _BILINEAR).crop((0, y, side, y + side))


def _reach(start: int, count: int, scale: float, size: int) -> tuple[int, int]:
    """The input pixels that can affect `count` output pixels from `start` on."""
    margin = max(scale, 1) + 1
    first, end = math.floor(start * scale - margin), math.ceil((start + count) * scale + margin)
    return max(0, first), min(size, end)
