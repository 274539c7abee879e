"""The tables that the operators and kernels read. plugins/plan.h is the other side."""

from __future__ import annotations

import numpy as np

from ..puzzle.crops import CropBoxes
from ..puzzle.plan import Plan

# The columns of a plan, and within SLOTS those of each slot.
IMAGE, SIZE, RESIZED, CROP, EXTENT = 0, slice(1, 3), slice(3, 5), slice(5, 7), slice(7, 9)
SIDE, ORIGIN, ORIENTATION, FLIP, SLOTS = 9, slice(10, 12), 12, 13, slice(14, None)
CORNERS, GREY, SLOT_COLUMNS = slice(0, 6), 6, 7

# The columns of the image table, as in plugins/gather_operators.h.
ADDRESS, JPEG_BYTES, REGION_START, REGION_END, IMAGE_COLUMNS = 0, 1, slice(2, 4), slice(4, 6), 6


def plan_rows(
    plan: Plan,
    crop_boxes: CropBoxes,
    images: np.ndarray,
    origins: np.ndarray | int = 0,
    orientations: np.ndarray | int = 1,
) -> np.ndarray:
    """The plan as int32. Each repeat is cut from the images with the numbers in `images`, whose
    decoded regions start at `origins` once they are turned upright."""
    count, slots = plan.grey.shape
    rows = np.empty((count, SLOTS.start + slots * SLOT_COLUMNS), np.int32)
    by_repeat = plan.repeats.split(rows)
    by_repeat[..., IMAGE], by_repeat[..., ORIGIN] = images, origins
    by_repeat[..., ORIENTATION] = orientations
    rows[:, SIZE], rows[:, RESIZED], rows[:, CROP], rows[:, EXTENT] = crop_boxes
    rows[:, SIDE], rows[:, FLIP] = plan.definition.crop, plan.flip
    by_slot = rows[:, SLOTS].reshape(count, slots, SLOT_COLUMNS)  # a view, which splits one axis
    by_slot[..., CORNERS], by_slot[..., GREY] = (
        plan.tile_corners.reshape(count, slots, 6),
        plan.grey,
    )
    return rows


def decode_regions(plan: Plan, crop_boxes: CropBoxes) -> tuple[np.ndarray, np.ndarray]:
    """Where the pixels that each row's tiles depend on start and end in its image."""
    sizes, resized, first, extents = crop_boxes
    end = first + extents
    if plan.definition.scale is None:
        end = first + plan.tile_corners.max(axis=(1, 2)) + plan.definition.tile
        first = first + plan.tile_corners.min(axis=(1, 2))
    scale = sizes / resized
    margin = np.maximum(scale, 1) + 2  # the filter's reach, and some for chroma upsampling
    first, end = first * scale - margin, end * scale + margin
    return first.clip(0).astype(np.int32), np.minimum(np.ceil(end), sizes).astype(np.int32)
