"""Plans as the rows of int32 that the operators read. plugins/plan.h is the other side."""

from __future__ import annotations

import numpy as np

from ...puzzle import Puzzle
from ...puzzle.plan import Plan

FROM_PIXELS, SIZE, RESIZED, CROP, ORIGIN = 0, slice(1, 3), slice(3, 5), slice(5, 7), slice(7, 9)
FLIP, GREY, WINDOWS = 9, 10, slice(11, None)


def rows_for_crops(puzzle: Puzzle, plan: Plan, from_pixels: np.ndarray) -> np.ndarray:
    """For inputs that are the crop already."""
    count = len(plan.labels)
    rows = np.zeros((count, WINDOWS.start + 6 * puzzle.slots), np.int32)
    rows[:, FROM_PIXELS] = from_pixels
    rows[:, SIZE] = rows[:, RESIZED] = puzzle.crop
    rows[:, FLIP], rows[:, GREY] = plan.flip, plan.grey
    rows[:, WINDOWS] = plan.tile_corners.reshape(count, -1)
    return rows


def add_resize(
    rows: np.ndarray, sizes: np.ndarray, resized: np.ndarray, corners: np.ndarray
) -> None:
    """Make the rows describe whole images, which the CPU operator resizes itself."""
    rows[:, SIZE], rows[:, RESIZED], rows[:, CROP] = sizes, resized, corners


def decode_regions(
    puzzle: Puzzle, plan: Plan, sizes: np.ndarray, resized: np.ndarray, corners: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the pixels that the tiles depend on start and end in each image."""
    scale = sizes / resized
    margin = np.maximum(scale, 1) + 2  # the filter's reach, and some for chroma upsampling
    first = (corners + plan.tile_corners.min(axis=(1, 2))) * scale - margin
    end = (corners + plan.tile_corners.max(axis=(1, 2)) + puzzle.tile) * scale + margin
    return first.clip(0).astype(np.int32), np.minimum(np.ceil(end), sizes).astype(np.int32)


def resize_arguments(
    puzzle: Puzzle, sizes: np.ndarray, resized: np.ndarray, corners: np.ndarray, wanted: np.ndarray
) -> tuple[np.ndarray, ...]:
    """roi_start, roi_end and size for fn.resize: the crop, or one pixel where it is not wanted."""
    scale, wanted = sizes / resized, wanted[:, None]
    start = np.where(wanted, corners * scale, 0)
    end = np.where(wanted, np.minimum((corners + puzzle.crop) * scale, sizes), 1)
    size = np.where(wanted, [puzzle.crop, puzzle.crop], 1)
    return tuple(values.astype(np.float32) for values in (start, end, size))
