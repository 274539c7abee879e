"""Where a box of an upright image lies in the JPEG, which EXIF may say is stored turned.

DALI is never asked to turn an image. Pillow defines the puzzle, and the two read EXIF differently.
"""

from __future__ import annotations

import numpy as np

# By orientation: whether the upright image's y and x each run backwards through the stored one.
_REVERSED = np.array([(0, 0), (0, 0), (0, 1), (1, 1), (1, 0), (0, 0), (0, 1), (1, 1), (1, 0)], bool)


def is_transposed(orientations: np.ndarray) -> np.ndarray:
    return orientations >= 5


def mirrored(points: np.ndarray, sizes: np.ndarray, orientations: np.ndarray) -> np.ndarray:
    """Points of the upright image, in the stored one after any transposition."""
    return np.where(_REVERSED[orientations], sizes - points, points)


def stored_box(
    start: np.ndarray, end: np.ndarray, sizes: np.ndarray, orientations: np.ndarray
) -> np.ndarray:
    """[2, rows, 2]: where the boxes start and end as stored."""
    corners = np.sort(mirrored(np.stack([start, end]), sizes, orientations), axis=0)
    return np.where(is_transposed(orientations)[:, None], corners[..., ::-1], corners)
