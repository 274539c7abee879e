"""`draft`: let libjpeg skip the detail that resizing would throw away."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from ..puzzle.crops import resized_sizes
from ..sources.sample import Sample
from .decode import TURNS, open_image, orientation, room_for
from .resize import is_strip


def is_worth_drafting(size: Any, resize: int) -> Any:
    """`size` is two lengths, or two arrays of them."""
    return (np.minimum(*size) >= 2 * resize) & ~is_strip(size)


def drafted(sample: Sample, resize: int) -> np.ndarray | None:
    """A large JPEG, upright and at the size that it has without `draft`. None for other samples."""
    if not isinstance(sample, bytes | memoryview) or sample[:3] != b"\xff\xd8\xff":
        return None
    image: Any = open_image(bytes(sample))
    if not is_worth_drafting(image.size, resize):
        return None
    width, height = resized_sizes(np.array(image.size), resize).tolist()
    with room_for(image):
        _, (_, _, right, bottom) = image.draft(None, (resize, resize))
        image.decodermaxblock = len(sample)  # one call, which needs the GIL only once
        turn = TURNS.get(orientation(image))
        image = image if image.mode == "RGB" else image.convert("RGB")
    # The last row and column may stand for fewer pixels than the others, which the box allows for.
    bilinear = Image.Resampling.BILINEAR
    image = image.resize((width, image.height), bilinear, (0, 0, right, image.height))
    image = image.resize((width, height), bilinear, (0, 0, width, bottom))
    return np.asarray(image if turn is None else image.transpose(turn))
