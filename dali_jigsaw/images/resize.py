"""Resize with Pillow, and take the plans' crops.

The two passes are always asked for one by one, across and then down. Left to itself Pillow 13 swaps
them for tall images, which rounds differently, and a puzzle must not change with Pillow's version.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PIL import Image

from ..puzzle.crops import place_crops, resized_sizes
from ..puzzle.plan import Plan

# A strip longer than this is never resized whole: at 4×6000 that would be 98 megapixels.
MAX_ASPECT = 4

_BILINEAR = Image.Resampling.BILINEAR


def is_strip(size: Any) -> Any:
    """`size` is two lengths in either order, or two arrays of them."""
    return (size[0] > MAX_ASPECT * size[1]) | (size[1] > MAX_ASPECT * size[0])


def rgb_pixels(image: Image.Image) -> np.ndarray:
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return np.ndarray((*image.size[::-1], 3), np.uint8, rgb.tobytes())


def resize_to(image: Image.Image, height: int, width: int) -> np.ndarray:
    narrowed = image.resize((width, image.height), _BILINEAR)
    return rgb_pixels(narrowed.resize((width, height), _BILINEAR))


def resize_whole(image: Image.Image, short_side: int) -> np.ndarray:
    return resize_to(image, *resized_sizes(np.array(image.size[::-1]), short_side).tolist())


def crop_of_resized(
    resized: np.ndarray, corner: np.ndarray, extent: np.ndarray, side: int
) -> np.ndarray:
    (y, x), (height, width) = corner.tolist(), extent.tolist()
    box = resized[y : y + height, x : x + width]
    return box if height == width == side else resize_to(Image.fromarray(box), side, side)


def stacked_crops(image: Image.Image, plans: list[Plan]) -> np.ndarray:
    """The crop for each row of each plan, one under another, without resizing the whole image."""
    crops = [
        resize_to(_resized_part(image, *map(np.ndarray.tolist, box)), *[plan.definition.crop] * 2)
        for plan in plans
        for box in zip(*place_crops(plan, np.array([image.size[::-1]]))[1:], strict=True)
    ]
    if len(crops) == 1:
        return crops[0]
    width = max(map(len, crops))
    return np.concatenate([np.pad(c, [(0, 0), (0, width - len(c)), (0, 0)]) for c in crops])


def _resized_part(
    image: Image.Image, resized: list[int], corner: list[int], extent: list[int]
) -> Image.Image:
    """A box of the resized image, computing little else.

    `resize(box=)` would be simpler, but it holds the box in float32 and so rounds some pixels the
    other way. Cropping between the passes keeps every pixel exact.
    """
    (height, width), (y, x), (tall, wide) = resized, corner, extent
    if (width, height) == image.size:
        return image.crop((x, y, x + wide, y + tall))
    top, bottom = _reach(y, tall, image.height / height, image.height)

    if is_strip(image.size):
        across, down = image.width / width, image.height / height
        left, right = _reach(x, wide, across, image.width)
        part = image.crop((left, top, right, bottom))
        box: tuple[float, float, float, float]
        box = x * across - left, 0, min((x + wide) * across - left, part.width), part.height
        part = part.resize((wide, part.height), _BILINEAR, box)
        box = 0, y * down - top, wide, min((y + tall) * down - top, part.height)
        return part.resize((wide, tall), _BILINEAR, box)

    rows = image if height <= width else image.crop((0, top, image.width, bottom))
    top = 0 if height <= width else top
    narrowed = rows.resize((width, rows.height), _BILINEAR)
    # The rows that were left out come back black; no pixel of the box depends on them.
    columns = narrowed.crop((x, -top, x + wide, image.height - top))
    return columns.resize((wide, height), _BILINEAR).crop((0, y, wide, y + tall))


def _reach(start: int, count: int, scale: float, size: int) -> tuple[int, int]:
    """The input pixels that can affect `count` output pixels from `start` on."""
    margin = max(scale, 1) + 1
    first, end = math.floor(start * scale - margin), math.ceil((start + count) * scale + margin)
    return max(0, first), min(size, end)
