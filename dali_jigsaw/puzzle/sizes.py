"""Sizes that are one number for a square, or a pair of (height, width); and how to resize."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, whole_number
from ..options import Check

Pair = tuple[int, int]
Size = int | Pair

FILTER_RADIUS = {"bilinear": 1, "bicubic": 2}  # in pixels, before a shrink widens the filter
INTERPOLATIONS = tuple(FILTER_RADIUS)


class Resizing(NamedTuple):
    """How a whole image is resized. As in torchvision, a number is its short side."""

    size: Size
    interpolation: str = "bilinear"

    @property
    def typical_pixels(self) -> int:
        """Of a 4:3 photograph."""
        return area(self.size) * 4 // 3 if isinstance(self.size, int) else area(self.size)


def pair(size: Size) -> Pair:
    return (size, size) if isinstance(size, int) else size


def area(size: Size) -> int:
    height, width = pair(size)
    return height * width


def simplest(height: int, width: int) -> Size:
    """So that a square has one spelling, in comparisons and in what is stored."""
    return height if height == width else (height, width)


def fits_in(inner: Size, outer: Size) -> bool:
    return all(a <= b for a, b in zip(pair(inner), pair(outer), strict=True))


def spelled(size: Size) -> str:
    return "×".join(map(str, pair(size)))


def resized_sizes(sizes: Any, resize: Size) -> np.ndarray:
    """(height, width) once resized. A long side is truncated as torchvision truncates it."""
    sizes = np.asarray(sizes, np.int64)
    if isinstance(resize, int):
        return sizes * resize // sizes.min(axis=-1, keepdims=True)
    return np.full_like(sizes, resize)


def size_from_text(text: str) -> Size:
    """64, or 64x48 for 64 high and 48 wide."""
    height, times, width = text.lower().replace("×", "x").partition("x")
    return (int(height), int(width)) if times else int(height)


def checked_size(name: str, value: Any, least: int, most: int) -> Size:
    """A pair stays one, even of equal sides. It may come as a list, an array or a flag's text."""
    value = value.tolist() if getattr(value, "ndim", 0) == 1 else value
    if isinstance(value, str) and value.lower().replace("x", "", 1).isdecimal():
        value = size_from_text(value) if "x" in value.lower().strip("x") else value
    if isinstance(value, str) or not hasattr(value, "__len__") or hasattr(value, "ndim"):
        return whole_number(name, value, least, most)
    if len(value) != 2 or not hasattr(value, "index"):
        raise InputError(f"{name}={value!r} must be a number, or a pair of (height, width).")
    height, width = value
    return (
        whole_number(f"{name}'s height", height, least, most),
        whole_number(f"{name}'s width", width, least, most),
    )


def size_in_range(least: int, most: int) -> Check:
    return lambda name, value: simplest(*pair(checked_size(name, value, least, most)))
