"""The tables that the operators and kernels read. plugins/plan.h is the other side."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..puzzle.crops import CropBoxes
from ..puzzle.definition import Definition, resizes_crop
from ..puzzle.effects import effect_columns
from ..puzzle.finish import Cut
from ..puzzle.plan import Plan
from ..puzzle.sizes import FILTER_RADIUS, pair
from ..puzzle.tiler import fixed_affine

# The columns of a plan. From FIRST_SLOT on come each slot's, the colour matrices, and the effects.
IMAGE, SIZE, RESIZED, CROP, EXTENT = 0, slice(1, 3), slice(3, 5), slice(5, 7), slice(7, 9)
ORIGIN, ORIENTATION, FLIPS, FIRST_SLOT = slice(9, 11), 11, slice(12, 14), 14
CORNERS, GREY, SLOT_COLUMNS = slice(0, 6), 6, 7

# The columns of the image table, as in plugins/gather_operators.h.
ADDRESS, JPEG_BYTES, REGION_START, REGION_END, IMAGE_COLUMNS = 0, 1, slice(2, 4), slice(4, 6), 6


def geometry(cut: Cut) -> dict[str, Any]:
    """The fields of Geometry, in their order."""
    definition = cut.definition
    return {
        "slots": definition.slots,
        "crop": definition.crop_shape,
        "window": definition.window_shape,
        "tile": definition.tile_shape,
        "mosaic": pair(definition.grid if cut.as_mosaic else 1),
        "bicubic": int(definition.interpolation == "bicubic"),
        "puzzle_jitter": int(bool(definition.color_jitter)),
        "tile_jitter": int(bool(definition.tile_color_jitter)),
        "effect_columns": effect_columns(definition),
        "by_tile": int(cut.normalize == "tile"),
        "affine": tuple(value for pair in fixed_affine(cut.normalize) for value in pair),
    }


def slot_columns(rows: Any, slots: int) -> Any:
    """A view of an array or a tensor of plans, as [rows, slots, SLOT_COLUMNS]."""
    end = FIRST_SLOT + slots * SLOT_COLUMNS
    return rows[:, FIRST_SLOT:end].reshape(len(rows), slots, SLOT_COLUMNS)


def colour_columns(rows: Any, definition: Definition) -> Any:
    """Likewise, the bits of their float32 colour matrices, as [rows, n, 3, 4]."""
    start = FIRST_SLOT + definition.slots * SLOT_COLUMNS
    columns = rows[:, start : rows.shape[1] - effect_columns(definition)]
    return columns.reshape(len(rows), columns.shape[1] // 12, 3, 4)


def effects_of(rows: Any, definition: Definition) -> Any:
    return rows[:, rows.shape[1] - effect_columns(definition) :]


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
    length = FIRST_SLOT + slots * SLOT_COLUMNS + plan.colour[0].size + plan.effects.shape[1]
    rows = np.empty((count, length), np.int32)
    by_repeat = plan.repeats.split(rows)
    by_repeat[..., IMAGE], by_repeat[..., ORIGIN] = images, origins
    by_repeat[..., ORIENTATION] = orientations
    rows[:, SIZE], rows[:, RESIZED], rows[:, CROP], rows[:, EXTENT] = crop_boxes
    rows[:, FLIPS] = plan.flips
    slot_columns(rows, slots)[..., CORNERS] = plan.tile_corners.reshape(count, slots, 6)
    slot_columns(rows, slots)[..., GREY] = plan.grey
    colour_columns(rows, plan.definition)[:] = plan.colour.view(np.int32)
    effects_of(rows, plan.definition)[:] = plan.effects
    return rows


def decode_regions(plan: Plan, crop_boxes: CropBoxes) -> tuple[np.ndarray, np.ndarray]:
    """Where the pixels that each row's tiles depend on start and end in its image."""
    sizes, resized, first, extents = crop_boxes
    end = first + extents
    if not resizes_crop(plan.definition):
        end = first + plan.tile_corners.max(axis=(1, 2)) + plan.definition.window_shape
        first = first + plan.tile_corners.min(axis=(1, 2))
    scale = sizes / resized
    reach = FILTER_RADIUS[str(plan.definition.interpolation)]
    margin = reach * np.maximum(scale, 1) + 2  # and some for chroma upsampling
    first, end = first * scale - margin, end * scale + margin
    return first.clip(0).astype(np.int32), np.minimum(np.ceil(end), sizes).astype(np.int32)
