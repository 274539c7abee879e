"""A sample's way through Pillow and the cache: the torch backend's, and DALI's for odd files."""

from __future__ import annotations

import numpy as np
from PIL import Image

from ..reading.decode import decoded
from ..reading.resize import crop_of_resized, is_strip, resize_whole, resized_crop
from ..sources.sample import Sample
from .base import BackendConfig

PrefetchedSample = Sample | Exception | None  # None: not read yet


def sample_of(config: BackendConfig, index: int, given: PrefetchedSample) -> Sample:
    if isinstance(given, Exception):
        raise given
    return config.source.read(index) if given is None else given


def fill_cache(config: BackendConfig, index: int, image: Image.Image) -> np.ndarray | None:
    """The resized image, now cached; None if there is no room for it."""
    if config.cache is None or config.cache.full or is_strip(image.size):
        return None
    resized = resize_whole(image, config.planner.puzzle)
    config.cache.put(index, resized)
    return resized


def load_crop(
    config: BackendConfig, index: int, given: PrefetchedSample, crop_random_bits: np.ndarray
) -> np.ndarray:
    puzzle = config.planner.puzzle
    with decoded(sample_of(config, index, given)) as image:
        resized = fill_cache(config, index, image)
        if resized is None:
            # Channel by channel, so that the tiler's planes are plain copies.
            crop = resized_crop(image, puzzle, crop_random_bits)
            planes = np.frombuffer(b"".join(crop.tobytes("raw", band) for band in "RGB"), np.uint8)
            return planes.reshape(3, puzzle.crop, puzzle.crop).transpose(1, 2, 0)
    return crop_of_resized(resized, puzzle, crop_random_bits)
