"""Bring values of any depth and any number of bands to 8-bit grey or RGB."""

from __future__ import annotations

from typing import Literal, NamedTuple, Protocol

import numpy as np

from ..errors import OptionNeededError

ValueRange = tuple[float, float] | Literal["image"] | None

_FEW_LEVELS = 65  # what 14-bit values keep when they are taken for 16-bit ones
_CHOOSE_BANDS = "choose three with open_source(..., bands=) or --bands"


class Conversion(Protocol):
    """Those of `open_source`'s options that say how stored values become RGB."""

    @property
    def value_range(self) -> ValueRange: ...

    @property
    def bands(self) -> tuple[int, ...] | None: ...

    @property
    def draft(self) -> bool: ...


class DeepRange(NamedTuple):
    """A deep image's least and greatest value, and whether it was stretched without being asked."""

    low: float
    high: float
    is_stretched: bool


Ranges = list[DeepRange] | None  # for a caller that wants to hear of deep images


def array_levels(pixels: np.ndarray, conversion: Conversion, ranges: Ranges = None) -> np.ndarray:
    """uint8 [H, W, 1 or 3]. With no `value_range`, floats must lie in 0–1, and integers but uint16
    in 0–255. Floats are never stretched unasked: a dark one is a transform's dark picture."""
    values = select_bands(pixels, conversion.bands)
    if values.dtype == np.uint8:
        return values
    value_range = None if values.dtype == bool else conversion.value_range
    top = 65535 if values.dtype.kind == "u" and values.itemsize == 2 else 255
    top = 1 if values.dtype.kind in "fb" else top
    low, high = float(values.min()), float(values.max())
    if not value_range and not (low > -top / 510 and high < top + top / 510):
        raise OptionNeededError(
            f"its {values.dtype} values run from {low:g} to {high:g}, but must lie in 0–{top}; "
            'leave normalisation to the Puzzle, or pass value_range=(low, high) or "image" to '
            "open_source (--value-range)"
        )
    if top == 1 and not value_range:
        return _scaled(values, top)
    return to_8_bits(values, top, value_range, ranges)


def select_bands(values: np.ndarray, bands: tuple[int, ...] | None, colours: int = 0) -> np.ndarray:
    """From [H, W, any] to [H, W, 1 or 3]. `colours` are the bands that the format declares."""
    count = values.shape[2]
    if bands and max(bands) >= count:
        raise OptionNeededError(
            f"it has {count} band(s), numbered from 0, so bands={bands} does not fit"
        )
    if bands:
        return values[:, :, list(bands)]
    if count in (1, 3) or colours:
        return values[:, :, : colours or count]
    if count in (2, 4) and values[:, :, -1].min() == values[:, :, -1].max():  # as if opaque
        return values[:, :, :-1]
    or_alpha = ", or if the last is alpha, give a PNG or a PIL image" if count < 5 else ""
    raise OptionNeededError(f"it has {count} bands; {_CHOOSE_BANDS}{or_alpha}")


def as_rgb(levels: np.ndarray) -> np.ndarray:
    return levels if levels.shape[2] == 3 and levels.flags.c_contiguous else stack_bands(levels, 3)


def stack_bands(values: np.ndarray, count: int) -> np.ndarray:
    """`count` bands, repeating those of `values` if it has fewer."""
    pixels = np.empty((*values.shape[:-1], count), values.dtype)
    for band in range(count):  # several times quicker than one copy whose inner axis is 3 long
        pixels[..., band] = values[..., band % values.shape[-1]]
    return pixels


def usual_top(values: np.ndarray) -> int:
    """The value in a file that becomes 255 where there is no `value_range`."""
    if values.dtype.kind == "f":
        return 1 if np.nan_to_num(values).max() <= 1 else 255
    return 255 if values.itemsize == 1 else 65535


def to_8_bits(
    values: np.ndarray,
    top: float,
    value_range: ValueRange,
    ranges: Ranges,
    usual: np.ndarray | None = None,
) -> np.ndarray:
    """With no `value_range`, `top` becomes 255, which gives the `usual` levels. Where that would
    clip the image or leave it few levels, its own range is taken."""
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
    is_stretched = False
    if value_range is None:
        usual = _scaled(values, top) if usual is None else usual
        is_clipped = low < -top / 510 or high > top + top / 510
        is_stretched = low < high and (is_clipped or _loses_levels(values, usual))
    if ranges is not None:
        ranges.append(DeepRange(low, high, is_stretched))
    if usual is not None and not (value_range or is_stretched):
        return usual
    low, high = value_range if isinstance(value_range, tuple) else (low, high)
    scaled = (values.astype(np.float64) - low) * 255 / ((high - low) or 1)
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def on_white(levels: np.ndarray, opacity: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """`opacity` is [H, W, 1], from 0 to 1."""
    colour = levels if is_premultiplied else levels * opacity
    return (colour + 255 * (1 - opacity)).clip(0, 255).round().astype(np.uint8)


def _scaled(values: np.ndarray, top: float) -> np.ndarray:
    if top == 65535:
        return ((values.astype(np.int64).clip(0, 65535) + 128) // 257).astype(np.uint8)
    scaled = np.nan_to_num(values.astype(np.float32)).clip(0, top) * (255 // top)
    return scaled.round().astype(np.uint8)


def _loses_levels(values: np.ndarray, levels: np.ndarray) -> bool:
    """A dark photograph that was 8-bit to begin with has few levels too, and loses none."""
    if int(levels.max()) - int(levels.min()) >= _FEW_LEVELS:
        return False
    step = max(1, min(values.shape[:2]) // 64)
    some = np.nan_to_num(values[::step, ::step])
    return len(np.unique(some)) > len(np.unique(levels[::step, ::step])) or np.ptp(levels) == 0
