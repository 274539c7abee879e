"""Tell a user whose images are smaller than the puzzle expects."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..images.decode import open_header
from ..images.sample import Sample
from ..sources.fingerprints import spread
from ..sources.source import Source
from .sweep import sweep

_LOOKED_AT = 32
_SLIGHTLY = 1.1  # scaling up by less than this factor costs too little to speak of


def sample_short_sides(source: Source) -> list[int]:
    """From the headers of a few images. Of shards that are read whole, those are the first ones."""
    indices = spread(
        min(len(source), _LOOKED_AT) if source.whole_shards else len(source), _LOOKED_AT
    )
    return [side for _, side in sweep(source, indices, _short_side, 4) if isinstance(side, int)]


def warn_if_scaled_up(short_sides: Sequence[int], resize: int | str) -> None:
    small = [side for side in short_sides if isinstance(resize, int) and side * _SLIGHTLY < resize]
    if 2 * len(small) > len(short_sides):
        usual = statistics.median_low(short_sides)
        warnings.warn(
            f"Most images ({len(small):,} of the {len(short_sides):,} looked at) are scaled up to "
            f"resize={resize} from a short side of about {usual} pixels, which costs time and "
            f"adds no detail. Train with --image-size {usual}, which is Puzzle.for_size({usual}), "
            "to cut them as they are.",
            stacklevel=2,
        )


def _short_side(sample: Sample, options: object) -> int:
    if isinstance(sample, np.ndarray):
        return min(sample.shape[:2])
    return min((sample if isinstance(sample, Image.Image) else open_header(bytes(sample))).size)
