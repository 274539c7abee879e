"""Turn arrays and tensors of any usual layout into uint8 [H, W, 3]."""

from __future__ import annotations

import numpy as np
import torch

from .sample import check_size

CHANNEL_COUNTS = (1, 2, 3, 4)


def channels_first(shape: tuple[int, ...], by_default: bool) -> bool:
    """Whether a three-axis shape is CHW. `by_default` settles shapes such as (3, 3, 3)."""
    first, last = shape[0] in CHANNEL_COUNTS, shape[2] in CHANNEL_COUNTS
    if not (first or last):
        raise ValueError(f"its shape {shape} has no axis of 1 to 4 channels, first or last")
    if first and last:
        return by_default if (shape[0] == 3) == (shape[2] == 3) else shape[0] == 3
    return first


def to_pixels(value: np.ndarray | torch.Tensor) -> np.ndarray:
    """A copy of the image as RGB. Floats lie in 0–1; alpha is dropped."""
    is_tensor = isinstance(value, torch.Tensor)
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    if value.ndim == 2:
        value = value[:, :, None]
    elif value.ndim != 3:
        raise ValueError(f"its shape is {value.shape}, but an image is HW, HWC or CHW")
    elif channels_first(value.shape, by_default=is_tensor):
        value = value.transpose(1, 2, 0)
    check_size(*value.shape[:2])
    if value.dtype == np.uint8 and value.shape[2] == 3 and value.flags.c_contiguous:
        return value.copy()
    colours = _to_uint8(value[:, :, : 3 if value.shape[2] >= 3 else 1])
    pixels = np.empty((*colours.shape[:2], 3), np.uint8)
    for channel in range(3):  # several times quicker than one copy whose inner axis is 3 long
        pixels[:, :, channel] = colours[:, :, channel % colours.shape[2]]
    return pixels


def _to_uint8(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.uint16:
        return ((values.astype(np.uint32) + 128) // 257).astype(np.uint8)
    if values.dtype.kind not in "fiub":
        raise ValueError(f"its values are {values.dtype}, not numbers")
    low, high = float(values.min()), float(values.max())
    scale = 255 if values.dtype.kind in "fb" else 1
    if not (low * scale > -0.5 and high * scale < 255.5):
        raise ValueError(
            f"its {values.dtype} values run from {low:g} to {high:g}, but must lie in "
            f"0–{255 // scale}; leave normalisation to the Puzzle"
        )
    return (values.astype(np.float32) * scale).round().astype(np.uint8)
