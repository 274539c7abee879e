"""Bring arrays and tensors of any usual layout to [H, W, bands]."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..errors import InputError, OptionNeededError
from .depth import stack_bands
from .resize import is_strip
from .sample import check_size

_USUAL_BANDS = (1, 2, 3, 4)


def channels_first(shape: tuple[int, ...], by_default: bool) -> bool:
    """Whether a three-axis shape is CHW. `by_default` settles shapes such as (3, 3, 3)."""
    first, middle, last = shape
    if first in _USUAL_BANDS and last in _USUAL_BANDS:
        return by_default if (first == 3) == (last == 3) else first == 3
    if first in _USUAL_BANDS or last in _USUAL_BANDS:
        return first in _USUAL_BANDS
    if first != last and middle in (first, last):  # a square image
        return middle == last
    if 2 * min(first, last) > min(middle, max(first, last)):
        raise OptionNeededError(
            f"its shape {shape} does not show which axis has the channels; give three bands of it"
        )
    return first < last


def to_pixels(value: np.ndarray | torch.Tensor) -> np.ndarray:
    """The image, with its bands last."""
    is_tensor = isinstance(value, torch.Tensor)
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if value.ndim == 2:
        value = value[:, :, None]
    elif value.ndim != 3:
        raise InputError(f"its shape is {value.shape}, but an image is HW, HWC or CHW")
    elif channels_first(value.shape, by_default=is_tensor):
        value = value.transpose(1, 2, 0)
    check_size(*value.shape[:2])
    if value.dtype.kind not in "fiub":
        raise InputError(f"its values are {value.dtype}, not numbers")
    return value if value.flags.c_contiguous else stack_bands(value, value.shape[2])


def gather_rgb(images: Any, places: np.ndarray, most_pixels: int) -> tuple[np.ndarray, bool] | None:
    """Some of an array's images as [n, H, W, 3], and whether they are grey. None unless they are
    8-bit grey or RGB, small enough, and no strips."""
    is_tensor = isinstance(images, torch.Tensor)
    if is_tensor and images.dtype == torch.uint8 and images.is_cpu:
        images = images.numpy()
    if not isinstance(images, np.ndarray) or images.dtype != np.uint8:
        return None
    if images.ndim == 3:
        images = images[..., None]
    elif images.ndim != 4 or not {images.shape[1], images.shape[3]} & {1, 3}:
        return None
    elif channels_first(images.shape[1:], by_default=is_tensor):
        images = images.transpose(0, 2, 3, 1)
    _, height, width, bands = images.shape
    if bands not in (1, 3) or not 0 < height * width <= most_pixels or is_strip((height, width)):
        return None
    chosen = images[places]
    if bands == 3 and chosen.flags.c_contiguous:
        return chosen, False
    return stack_bands(chosen, 3), bands == 1
