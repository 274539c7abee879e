"""The one value that says how a sample becomes pixels."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ..puzzle.sizes import Resizing, pair, resized_sizes
from .decode import TURNS, decoded, open_image, orientation, room_for
from .depth import Conversion, Ranges, ValueRange
from .resize import is_strip
from .sample import Sample


@dataclass(frozen=True)
class Decoding:
    """It is the cache key's other half, so all that changes an image's pixels belongs here.

    Attributes:
        resize: That of the image that cuts are taken from. None is its own size.
        value_range, bands, draft: As in `open_source`.
    """

    resize: Resizing | None = None
    value_range: ValueRange = None
    bands: tuple[int, ...] | None = None
    draft: bool = False

    @classmethod
    def of(cls, options: Conversion, resize: Resizing | None = None) -> Decoding:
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
        is_large = np.minimum(*size) >= 2 * max(pair(self.resize.size))
        return is_large & np.logical_not(is_strip(size))


def _drafted(image: Any, resize: Resizing, file_bytes: int) -> Image.Image:
    """libjpeg skips the detail that resizing would throw away."""
    stored_as, least = orientation(image), max(pair(resize.size))
    way_round = 1 if stored_as >= 5 else -1  # from (width, height) as stored to upright (y, x)
    width, height = resized_sizes(image.size[::way_round], resize.size).tolist()[::way_round]
    with room_for(image.size):
        _, (_, _, right, bottom) = image.draft(None, (least, least))
        image.decodermaxblock = file_bytes  # one call, which needs the GIL only once
        image = image if image.mode in ("L", "RGB") else image.convert("RGB")
    # The last row and column may stand for fewer pixels than the others, which the box allows for.
    method, turn = Image.Resampling[resize.interpolation.upper()], TURNS.get(stored_as)
    image = image.resize((width, image.height), method, (0, 0, right, image.height))
    image = image.resize((width, height), method, (0, 0, width, bottom))
    return image if turn is None else image.transpose(turn)
