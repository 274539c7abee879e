"""Where each crop lies, which a plan can tell only once the images' sizes are known."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .fields import Range
from .philox import below, between
from .plan import Plan, Plans
from .repeats import Repeats
from .sizes import resized_sizes


class CropBoxes(NamedTuple):
    """Each is [rows, 2], as (y, x). The crop's box lies in the resized image, and is resized in
    turn where its extent is not the crop's size."""

    sizes: np.ndarray
    resized: np.ndarray
    corners: np.ndarray
    extents: np.ndarray


def place_crops(plan: Plan, sizes: np.ndarray) -> CropBoxes:
    """`sizes` are the images', each of which has a row of the plan for each repeat."""
    definition, sizes = plan.definition, plan.repeats.for_each_row(sizes)
    resized = resized_sizes(sizes, plan.resize) if plan.resize else sizes.astype(np.int64)
    position = plan.crop_random_bits[:, :2]
    if definition.mode == "stretch":
        return CropBoxes(sizes, resized, np.zeros_like(resized), resized.copy())
    if definition.scale is None:
        extents = np.full_like(resized, definition.crop_shape)
        if definition.mode == "center":  # a half goes to the even side, as in torchvision
            return CropBoxes(
                sizes, resized, np.rint((resized - extents) / 2).astype(np.int64), extents
            )
        return CropBoxes(sizes, resized, below(position, resized - extents + 1), extents)
    extents, found = _random_extents(
        plan.crop_random_bits[:, 2:], resized, definition.scale, definition.ratio
    )
    room = resized - extents
    corners = np.where(found[:, None], below(position, room + 1), room // 2)
    return CropBoxes(sizes, resized, corners, extents)


def place_batch(plans: Plans, sizes: np.ndarray, is_cropped: np.ndarray) -> dict[str, CropBoxes]:
    """`is_cropped` marks the images that are their finished crops already, one under another:
    each repeat of the first plan, then of the next."""
    boxes_by_cut, top = {}, 0
    for name, plan in plans.items():
        placed = boxes_by_cut[name] = place_crops(plan, sizes)
        shape, draws = plan.definition.crop_shape, np.arange(plan.repeats.count)
        if is_cropped.any():
            rows = plan.rows_of(np.flatnonzero(is_cropped))
            placed.resized[rows], placed.extents[rows] = placed.sizes[rows], shape
            placed.corners[rows] = 0
            plan.repeats.split(placed.corners)[:, is_cropped, 0] = top + shape[0] * draws[:, None]
        top += shape[0] * len(draws)
    return boxes_by_cut


def enclose(
    boxes: list[tuple[np.ndarray, np.ndarray]], repeats: Repeats
) -> tuple[np.ndarray, np.ndarray]:
    """From each cut's starts and ends, those of one box for each image around all its rows."""
    starts = np.concatenate([repeats.split(start) for start, _ in boxes])
    ends = np.concatenate([repeats.split(end) for _, end in boxes])
    return starts.min(axis=0), ends.max(axis=0)


def _random_extents(
    drawn: np.ndarray, resized: np.ndarray, scale: Range, ratio: Range
) -> tuple[np.ndarray, np.ndarray]:
    """RandomResizedCrop's rule: the first attempt that fits, or else the largest box of an allowed
    shape, which is to be centred. Also whether an attempt did fit."""
    area = resized.prod(axis=1, keepdims=True) * between(drawn[:, 0::2], *scale)
    shape = np.exp(between(drawn[:, 1::2], *np.log(ratio)))
    attempts = np.rint(np.sqrt(np.stack([area / shape, area * shape], axis=-1)))
    fits = ((attempts > 0) & (attempts <= resized[:, None])).all(axis=-1)
    first, found = attempts[np.arange(len(fits)), fits.argmax(axis=1)], fits.any(axis=1)
    largest = np.minimum(resized, np.rint(resized[:, ::-1] * [1 / ratio[0], ratio[1]]).clip(1))
    return np.where(found[:, None], first, largest).astype(np.int64), found
