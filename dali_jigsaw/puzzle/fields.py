"""Checks for the fields of a Puzzle and a View.

Each gives plain numbers and tuples, so that values from NumPy or a config file compare, hash and
save as any others do.
"""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from typing import Any, Final, Literal

from ..errors import InputError
from .sizes import Size, checked_size, size_from_text

NORMALIZATIONS = ("tile", "imagenet", "none")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

ORIGINAL: Final = "original"
MAX_GRID, MAX_TILE, MAX_CROP = 32, 4096, 8192  # along a side

Resize = Size | Literal["original"]
Range = tuple[float, float]
Jitter = tuple[float | Range, ...]
Normalization = str | tuple[tuple[float, ...], tuple[float, ...]]

_JITTERS = ("brightness", "contrast", "saturation", "hue")
_LEAST_STD = 1e-3  # so that float16 cannot overflow


def probability(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"{name}={value!r} must be a probability from 0 to 1.")
    return float(value)


def resize(name: str, value: Any) -> Resize:
    if isinstance(value, str) and not value[:1].isdecimal():
        if value != ORIGINAL:
            raise InputError(
                f'{name}={value!r} must be a number of pixels, a pair, or "{ORIGINAL}".'
            )
        return ORIGINAL
    return checked_size(name, value, 1, MAX_CROP)


def size_or_original(text: str) -> Size | str:
    return text if text == ORIGINAL else size_from_text(text)


def area_range(name: str, value: Any) -> Range:
    if (found := _range(value, 0, math.inf)) is None or found[0] > 1 or found[1] == 0:
        raise InputError(
            f"{name}={value!r} must be (least, most), as shares of the image's area, such as "
            "(0.08, 1)."
        )
    return found


def ratio_range(name: str, value: Any) -> Range:
    if (found := _range(value, 1 / 100, 100)) is None:
        raise InputError(
            f"{name}={value!r} must be (least, most) width over height, from 0.01 to 100."
        )
    return found


def sigma_range(name: str, value: Any) -> Range:
    pair = (value, value) if isinstance(value, numbers.Real) else value
    if (found := _range(pair, 0.01, 16)) is None:
        raise InputError(f"{name}={value!r} must be (least, most), from 0.01 to 16 pixels.")
    return found


def jitter(name: str, value: Any) -> Jitter:
    """As ColorJitter's four arguments, each of which is a strength or a range."""
    if isinstance(value, Mapping) and set(value) <= set(_JITTERS):
        value = [value.get(part, 0) for part in _JITTERS]
    if (parts := _items(value, 4)) is None:
        raise InputError(
            f"{name}={value!r} must be ({', '.join(_JITTERS)}), such as (0.4, 0.4, 0.4, 0.1)."
        )
    checked: list[float | Range] = []
    for part, given in zip(_JITTERS, parts, strict=True):
        least, most = (-0.5, 0.5) if part == "hue" else (0, 100)
        if isinstance(given, numbers.Real) and 0 <= float(given) <= most:
            checked.append(float(given))
        elif found := _range(given, least, most):
            checked.append(found)
        else:
            raise InputError(
                f"{name} has {part}={given!r}, which must be a number from 0 to {most}, or "
                f"(least, most) from {least} to {most}."
            )
    return tuple(checked)


def normalization(name: str, value: Any) -> Normalization:
    if isinstance(value, str) and value in NORMALIZATIONS:
        return value
    if isinstance(value, Mapping) and set(value) == {"mean", "std"}:
        value = value["mean"], value["std"]
    pair = _items(value, 2) or [None, None]
    mean, std = _numbers(pair[0], 3, 0, 1), _numbers(pair[1], 3, _LEAST_STD, 1)
    if mean is None or std is None:
        raise InputError(
            f"{name}={value!r} must be one of {', '.join(map(repr, NORMALIZATIONS))}, or (mean, "
            f"std) with three values each, for pixels from 0 to 1 (a std from {_LEAST_STD} up). "
            "Divide values for 0-255 pixels by 255."
        )
    return mean, std


def _range(value: Any, least: float, most: float) -> Range | None:
    found = _numbers(value, 2, least, most)
    return (found[0], found[1]) if found and found[0] <= found[1] < math.inf else None


def _numbers(value: Any, count: int, least: float, most: float) -> tuple[float, ...] | None:
    items = _items(value, count)
    if items and all(isinstance(x, numbers.Real) and least <= float(x) <= most for x in items):
        return tuple(map(float, items))
    return None


def _items(value: Any, count: int) -> list[Any] | None:
    value = value.tolist() if hasattr(value, "tolist") else value  # an array or a tensor
    if isinstance(value, str | Mapping | set) or not hasattr(value, "__len__"):
        return None
    return list(value) if len(value) == count else None
