"""The one value that says how a sample becomes pixels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ..puzzle.crops import resized_sizes
from .decode import TURNS, decoded, open_image, orientation, room_for
from .depth import Conversion, Ranges, ValueRange
from .resize import is_strip
from .sample import Sample


@dataclass(frozen=True)
class Decoding:
    """It is the cache key's other half, so all that changes an image's pixels belongs here.

    Attributes:
        resize: The short side of the image that cuts are taken from. None is its own size.
        value_range, bands, draft: As in `open_source`.
    """

    resize: int | None = None
    value_range: ValueRange = None
    bands: tuple[int, ...] | None = None
    draft: bool = False

    @classmethod
    def of(cls, options: Conversion, resize: int | None = None) -> Decoding:
        return cls(resize, options.value_range, options.bands, options.draft)

    @contextlib.contextmanager
    def open(self, sample: Sample, ranges: Ranges = None) -> Iterator[Image.Image]:
        """Yield the sample upright, as grey or RGB: at its own size, or at `resize` if drafted.

        Reduce it inside the block, which bounds memory.
        """
        if self.draft and isinstance(sample, bytes | memoryview) and sample[:3] == b"\xff\xd8\xff":
            image = open_image(bytes(sample))
            if self.resize and self._drafts(image.size):
                yield _drafted(image, self.resize, len(sample))
                return
        with decoded(sample, self, ranges) as image:
            yield image

    def needs_pillow(self, size: Any) -> Any:
        """Whether DALI's decode will not do. `size` is two lengths, or two arrays of them."""
        return self.bands is not None or self._drafts(size)

    def _drafts(self, size: Any) -> Any:
        if not (self.draft and self.resize) or self.bands:
            return False
        return (np.minimum(*size) >= 2 * self.resize) & np.logical_not(is_strip(size))


def _drafted(image: Any, resize: int, file_bytes: int) -> Image.Image:
    """libjpeg skips the detail that resizing would throw away."""
    width, height = resized_sizes(np.array(image.size), resize).tolist()
    with room_for(image.size):
        _, (_, _, right, bottom) = image.draft(None, (resize, resize))
        image.decodermaxblock = file_bytes  # one call, which needs the GIL only once
        turn = TURNS.get(orientation(image))
        image = image if image.mode in ("L", "RGB") else image.convert("RGB")
    # The last row and column may stand for fewer pixels than the others, which the box allows for.
    bilinear = Image.Resampling.BILINEAR
    image = image.resize((width, image.height), bilinear, (0, 0, right, image.height))
    image = image.resize((width, height), bilinear, (0, 0, width, bottom))
    return image if turn is None else image.transpose(turn)
