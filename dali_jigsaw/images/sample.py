"""What a source gives for an index, and how large it may be."""

from __future__ import annotations

import numpy as np
from PIL import Image

from ..errors import InputError

MAX_PIXELS = 250_000_000
MAX_FILE_BYTES = 2**31

# A sample is an encoded file, or pixels: an array [H, W, 1 to 4] or a Pillow image.
Sample = bytes | memoryview | np.ndarray | Image.Image


def check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise InputError(
            f"it is {width}×{height}, past the limit of {MAX_PIXELS // 10**6} megapixels"
        )
    if height * width == 0:
        raise InputError(f"it is {width}×{height}, so it has no pixels")
