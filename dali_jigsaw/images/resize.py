"""Resize with Pillow, and take the plans' crops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ..puzzle.crops import place_crops
from ..puzzle.definition import Definition
from ..puzzle.plan import Plan
from ..puzzle.sizes import FILTER_RADIUS, Resizing, resized_sizes
from ..puzzle.tiler import resize_to

# A strip longer than this is never resized whole: at 4×6000 that would be 98 megapixels.
MAX_ASPECT = 4

_Pair = Sequence[int]


def is_strip(size: Any) -> Any:
    """`size` is two lengths in either order, or two arrays of them."""
    return (size[0] > MAX_ASPECT * size[1]) | (size[1] > MAX_ASPECT * size[0])


def rgb_pixels(image: Image.Image) -> np.ndarray:
    rgb = image if image.mode == "RGB" else image.convert("RGB")
    return np.ndarray((*image.size[::-1], 3), np.uint8, rgb.tobytes())


def resize_whole(image: Image.Image, resize: Resizing) -> np.ndarray:
    shape = resized_sizes(image.size[::-1], resize.size).tolist()
    return rgb_pixels(resize_to(image, shape, resize.interpolation))


def crop_of(
    pixels: np.ndarray, resized: _Pair, corner: _Pair, extent: _Pair, definition: Definition
) -> np.ndarray:
    """From an image at any size. The pairs are one row of CropBoxes."""
    if pixels.shape[:2] != tuple(resized):
        return _crop_of_an_image(Image.fromarray(pixels), resized, corner, extent, definition)
    (y, x), (height, width) = corner, extent
    box = pixels[y : y + height, x : x + width]
    if (height, width) == definition.crop_shape:
        return box
    method = str(definition.interpolation)
    return rgb_pixels(resize_to(Image.fromarray(box), definition.crop_shape, method))


def stacked_crops(image: Image.Image, plans: list[Plan]) -> np.ndarray:
    """The crop for each row of each plan, one under another, without resizing the whole image."""
    crops = []
    for plan in plans:
        columns = (each.tolist() for each in place_crops(plan, np.array([image.size[::-1]]))[1:])
        for resized, corner, extent in zip(*columns, strict=True):
            crops.append(_crop_of_an_image(image, resized, corner, extent, plan.definition))
    if len(crops) == 1:
        return crops[0]
    width = max(crop.shape[1] for crop in crops)
    return np.concatenate([np.pad(c, [(0, 0), (0, width - c.shape[1]), (0, 0)]) for c in crops])


def _crop_of_an_image(
    image: Image.Image, resized: _Pair, corner: _Pair, extent: _Pair, definition: Definition
) -> np.ndarray:
    box = _resized_part(image, resized, corner, extent, definition)
    return rgb_pixels(resize_to(box, definition.crop_shape, str(definition.interpolation)))


def _resized_part(
    image: Image.Image, resized: _Pair, corner: _Pair, extent: _Pair, definition: Definition
) -> Image.Image:
    """A box of the resized image, computing little else.

    `resize(box=)` would be simpler, but it holds the box in float32 and so rounds some pixels the
    other way. Cropping between the passes keeps every pixel exact.
    """
    (height, width), (y, x), (tall, wide) = resized, corner, extent
    if (width, height) == image.size:
        return image.crop((x, y, x + wide, y + tall))
    method = Image.Resampling[str(definition.interpolation).upper()]
    top, bottom = _reach(y, tall, image.height / height, image.height, method)

    if is_strip(image.size) and isinstance(definition.resize, int):
        across, down = image.width / width, image.height / height
        left, right = _reach(x, wide, across, image.width, method)
        part = image.crop((left, top, right, bottom))
        box: tuple[float, float, float, float]
        box = x * across - left, 0, min((x + wide) * across - left, part.width), part.height
        part = part.resize((wide, part.height), method, box)
        box = 0, y * down - top, wide, min((y + tall) * down - top, part.height)
        return part.resize((wide, tall), method, box)

    rows = image if height <= width else image.crop((0, top, image.width, bottom))
    top = 0 if height <= width else top
    narrowed = rows.resize((width, rows.height), method)
    # The rows that were left out come back black; no pixel of the box depends on them.
    columns = narrowed.crop((x, -top, x + wide, image.height - top))
    return columns.resize((wide, height), method).crop((0, y, wide, y + tall))


def _reach(
    start: int, count: int, scale: float, size: int, method: Image.Resampling
) -> tuple[int, int]:
    """The input pixels that can affect `count` output pixels from `start` on."""
    margin = max(scale, 1) * FILTER_RADIUS[method.name.lower()] + 1
    first, end = math.floor(start * scale - margin), math.ceil((start + count) * scale + margin)
    return max(0, first), min(size, end)
