"""Bring pixels of any depth to 8-bit RGB, and notice what that loses."""

from __future__ import annotations

from typing import Literal, Protocol

import numpy as np

from ..errors import InputError

ValueRange = tuple[float, float] | Literal["image"] | None

_FEW_LEVELS = 65  # what 14-bit values keep when they are taken for 16-bit ones
_CLIPPED_SHARE = 0.01
_CHOOSE_BANDS = "choose three with open_source(..., bands=) or --bands"
_ADVICE = (
    'pass value_range=(low, high) or value_range="image" to open_source (--value-range) for full '
    "contrast"
)


class Conversion(Protocol):
    """Those of `open_source`'s options that say how stored values become RGB."""

    @property
    def value_range(self) -> ValueRange: ...

    @property
    def bands(self) -> tuple[int, ...] | None: ...

    @property
    def draft(self) -> bool: ...


def array_to_rgb(pixels: np.ndarray, conversion: Conversion, notes: list[str]) -> np.ndarray:
    """With no `value_range`, floats must lie in 0–1, and integers but uint16 in 0–255."""
    values = select_bands(pixels, conversion.bands, notes)
    if values.dtype != np.uint8:
        value_range = None if values.dtype == bool else conversion.value_range
        top = 65535 if values.dtype.kind == "u" and values.itemsize == 2 else 255
        top = 1 if values.dtype.kind in "fb" else top
        if not value_range:
            _require_within(values, top)
        values = to_8_bits(values, top, value_range, notes)
    return values if values.shape[2] == 3 and values.flags.c_contiguous else stack_bands(values, 3)


def select_bands(
    values: np.ndarray, bands: tuple[int, ...] | None, notes: list[str], has_alpha: bool = False
) -> np.ndarray:
    """From [H, W, any] to [H, W, 1 or 3]."""
    count = values.shape[2]
    if bands and max(bands) >= count:
        raise InputError(f"it has {count} band(s), numbered from 0, so bands={bands} does not fit")
    if bands:
        return values[:, :, list(bands)]
    if count > 4:
        raise InputError(f"it has {count} bands; {_CHOOSE_BANDS}")
    if not has_alpha and (count == 2 or (count == 4 and not _is_alpha(values[:, :, 3]))):
        notes.append(
            f"of its {count} bands only the first {'three are' if count == 4 else 'is'} used, and "
            f"the last one, which is no alpha channel, is dropped; {_CHOOSE_BANDS}"
        )
    return values[:, :, : 3 if count >= 3 else 1]


def stack_bands(values: np.ndarray, count: int) -> np.ndarray:
    """`count` bands, repeating those of `values` if it has fewer."""
    pixels = np.empty((*values.shape[:2], count), values.dtype)
    for band in range(count):  # several times quicker than one copy whose inner axis is 3 long
        pixels[:, :, band] = values[:, :, band % values.shape[2]]
    return pixels


def usual_top(values: np.ndarray) -> int:
    """The value in a file that becomes 255 where there is no `value_range`."""
    if values.dtype.kind == "f":
        return 1 if np.nan_to_num(values).max() <= 1 else 255
    return 255 if values.itemsize == 1 else 65535


def to_8_bits(
    values: np.ndarray, top: int, value_range: ValueRange, notes: list[str]
) -> np.ndarray:
    """`top` is the value that becomes 255 where there is no `value_range`."""
    if value_range:
        return _stretch(values, value_range)
    if top == 65535:
        levels = ((values.astype(np.int64).clip(0, top) + 128) // 257).astype(np.uint8)
    else:
        scaled = np.nan_to_num(values.astype(np.float32)).clip(0, top) * (255 // top)
        levels = scaled.round().astype(np.uint8)
    note_lost_contrast(values, levels, top, notes)
    return levels


def note_lost_contrast(values: np.ndarray, levels: np.ndarray, top: int, notes: list[str]) -> None:
    step = max(1, min(values.shape[:2]) // 64)
    some, kept = values[::step, ::step], levels[::step, ::step]
    some = some[np.isfinite(some)].astype(np.float64)
    if some.size == 0:
        return
    clipped = np.mean((some < -top / 510) | (some > top + top / 510))
    span = int(levels.max()) - int(levels.min()) + 1
    if clipped > _CLIPPED_SHARE:
        loss = f"{clipped:.0%} of them are clipped"
    elif span <= _FEW_LEVELS and len(np.unique(some)) > len(np.unique(kept)):
        loss = f"it is left with {span} grey level(s)"
    else:
        return
    low, high = _extremes(values)
    notes.append(
        f"its values run from {low:g} to {high:g} but are read as 0–{top}, so {loss}; {_ADVICE}"
    )


def _stretch(values: np.ndarray, value_range: tuple[float, float] | str) -> np.ndarray:
    low, high = _extremes(values) if isinstance(value_range, str) else value_range
    scaled = (values.astype(np.float64) - low) * 255 / ((high - low) or 1)
    return np.nan_to_num(scaled, copy=False).clip(0, 255).round().astype(np.uint8)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)] if values.dtype.kind == "f" else values
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def _require_within(values: np.ndarray, top: int) -> None:
    low, high = float(values.min()), float(values.max())
    if not (low > -top / 510 and high < top + top / 510):
        raise InputError(
            f"its {values.dtype} values run from {low:g} to {high:g}, but must lie in 0–{top}; "
            f"leave normalisation to the Puzzle, or {_ADVICE}"
        )


def _is_alpha(band: np.ndarray) -> bool:
    """Transparency is mostly nothing or all, which a measured band such as infrared is not."""
    return np.isin(band[::4, ::4], (0, band.max())).mean() >= 0.5
