"""Files whose values Pillow does not give as they are stored: 16-bit colour, and deep Netpbm."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np
from PIL import Image

_WIDE = re.compile(r"(RGB[AX]?|LA);16([BLN])")
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def has_wide_colour(image: Image.Image) -> bool:
    """Whether Pillow will give only the high bytes. Ask before it is loaded."""
    tiles = getattr(image, "tile", None) or ()
    return image.format in ("PNG", "TIFF") and any(_WIDE.fullmatch(_mode(t[3])) for t in tiles)


def netpbm_maxval(image: Image.Image) -> int:
    """That of a PGM or PPM file that Pillow will rescale, or else 0. Ask before it is loaded."""
    tiles = getattr(image, "tile", None) or ()
    is_scaled = image.mode != "1" and any(tile[0] in ("ppm", "ppm_plain") for tile in tiles)
    return int(tiles[0][3][-1]) if is_scaled else 0  # type: ignore[misc]


def with_low_bytes(high: np.ndarray, unloaded: Any) -> np.ndarray:
    """The whole values. Told the wrong byte order, Pillow's decoder gives the low bytes."""
    bands, order = _mode(unloaded.tile[0][3]).split(";16")
    mode = "RGBA" if bands == "LA" else f"{bands};16{_OTHER_ORDER[order]}"
    for at, tile in enumerate(unloaded.tile):
        arguments = mode if isinstance(tile[3], str) else (mode, *tile[3][1:])
        unloaded.tile[at] = getattr(type(tile), "_make", tuple)((*tile[:3], arguments))
    low = np.asarray(unloaded)[:, :, slice(1, 2) if bands == "LA" else slice(3)]
    return high.astype(np.uint16) << 8 | low


def _mode(arguments: Any) -> str:
    return str(arguments if isinstance(arguments, str) else arguments[0])
