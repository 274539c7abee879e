"""The tables that the operators and kernels read. plugins/plan.h is the other side."""

from __future__ import annotations

import numpy as np

from ..puzzle import Puzzle
from ..puzzle.plan import Placement, Plan

# The columns of a plan.
IMAGE, SIZE, RESIZED, CROP, ORIGIN = 0, slice(1, 3), slice(3, 5), slice(5, 7), slice(7, 9)
FLIP, GREY, CORNERS = 9, 10, slice(11, None)

# The columns of the image table, as in plugins/gather_operators.h.
ADDRESS, JPEG_BYTES, REGION_START, REGION_END, IMAGE_COLUMNS = 0, 1, slice(2, 4), slice(4, 6), 6


def plan_rows(plan: Plan, placement: Placement, images: np.ndarray) -> np.ndarray:
    """One row for each puzzle, which is cut from the whole image with the number in `images`."""
    corners = plan.tile_corners.reshape(len(images), -1)
    rows = np.zeros((len(images), CORNERS.start + corners.shape[1]), np.int32)
    rows[:, IMAGE], rows[:, FLIP], rows[:, GREY] = images, plan.flip, plan.grey
    rows[:, SIZE], rows[:, RESIZED], rows[:, CROP] = placement
    rows[:, CORNERS] = corners
    return rows


def decode_regions(
    puzzle: Puzzle, plan: Plan, placement: Placement
) -> tuple[np.ndarray, np.ndarray]:
    """Where the pixels that the tiles depend on start and end in each image."""
    sizes, resized, corners = placement
    scale = sizes / resized
    margin = np.maximum(scale, 1) + 2  # the filter's reach, and some for chroma upsampling
    first = (corners + plan.tile_corners.min(axis=(1, 2))) * scale - margin
    end = (corners + plan.tile_corners.max(axis=(1, 2)) + puzzle.tile) * scale + margin
    return first.clip(0).astype(np.int32), np.minimum(np.ceil(end), sizes).astype(np.int32)
