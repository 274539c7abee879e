"""The reference tiler: cut, grey, mirror and normalise.

On a CPU it works a few puzzles at a time in NumPy, since torch's threads would spin on the cores
that the decoders need. Elsewhere it is batched torch operations, which never make the host wait.
plugins/tile_math.h is its twin in C++. Sums are kept exact, so all three agree to the bit.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

from ..errors import InputError
from ..machine.devices import convert_into, send
from .colour import grey_level
from .definition import Definition
from .fields import IMAGENET_MEAN, IMAGENET_STD, Normalization
from .plan import Plan

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
TILE_DTYPES = {**DTYPES, "uint8": torch.uint8}  # a network runs in DTYPES alone

_VALUES_AT_ONCE = 2**17


def check_dtype(dtype: torch.dtype, how: Normalization, whose: str) -> None:
    if dtype == torch.uint8 and how != "none":
        raise InputError(
            f"dtype=torch.uint8 cannot hold the values of normalize={how!r}, which {whose} has; "
            'give it normalize="none", or choose a float dtype.'
        )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def cut_one(image: np.ndarray, corners: np.ndarray, flips: np.ndarray, out: np.ndarray) -> None:
    """Cut uint8 [H, W, 3] into `out`, uint8 [slots, 3, height, width]."""
    height, width = out.shape[2:]
    down, across = (-1 if flip else 1 for flip in flips.tolist())
    tiles = out[..., ::down, ::across]
    for tile, (red, green, blue) in zip(tiles, corners.tolist(), strict=True):
        if red == green == blue:
            y, x = red
            tile[:] = image[y : y + height, x : x + width].transpose(2, 0, 1)
            continue
        for channel, (y, x) in enumerate((red, green, blue)):
            tile[channel] = image[y : y + height, x : x + width, channel]


def make_grey(tiles: np.ndarray, grey: np.ndarray) -> None:
    """In place, those of uint8 [rows, slots, 3, height, width] that `grey` marks."""
    rows, slots = np.nonzero(grey)
    step = _rows_at_once(tiles[0])
    for at in range(0, len(rows), step):
        chosen = rows[at : at + step], slots[at : at + step]
        tiles[chosen] = grey_level(*tiles[chosen].astype(np.int32).swapaxes(0, 1))[:, None]


def _rows_at_once(array: np.ndarray) -> int:
    """As many as stay in the processor's cache, which spreads NumPy's cost for a call."""
    return max(1, _VALUES_AT_ONCE // math.prod(array.shape[1:]))


def resize_to(image: Image.Image, shape: Sequence[int], interpolation: str) -> Image.Image:
    """Across and then down. Left to itself Pillow 13 swaps the passes for tall images, which rounds
    differently, and a puzzle must not change with Pillow's version."""
    (height, width), method = shape, Image.Resampling[interpolation.upper()]
    for size in ((width, image.height), (width, height)):
        image = image if size == image.size else image.resize(size, method)
    return image


def windows_to_tiles(windows: torch.Tensor, definition: Definition) -> torch.Tensor:
    """uint8 [rows, slots, 3, height, width] in and out. Only a CPU has Pillow's very bits."""
    (height, width), method = definition.tile_shape, str(definition.interpolation)
    if definition.window_shape == (height, width):
        return windows
    if not windows.is_cpu:
        levels = windows.flatten(0, 1).float()
        for size in ((levels.shape[2], width), (height, width)):
            levels = (
                F.interpolate(levels, size, mode=method, antialias=True).round_().clamp_(0, 255)
            )
        return levels.to(torch.uint8).unflatten(0, windows.shape[:2])
    tiles = np.empty((*windows.shape[:3], height, width), np.uint8)
    for planes, out in zip(windows.numpy(), tiles, strict=True):
        # A pass works along rows, so a puzzle's planes take it together, one under another.
        narrowed = _rows_resized(planes, width, method)
        out[:] = _rows_resized(narrowed.swapaxes(-1, -2), height, method).swapaxes(-1, -2)
    return torch.from_numpy(tiles)


def _rows_resized(planes: np.ndarray, length: int, interpolation: str) -> np.ndarray:
    rows = Image.fromarray(planes.reshape(-1, planes.shape[-1]))
    resized = resize_to(rows, (rows.height, length), interpolation)
    return np.asarray(resized).reshape(*planes.shape[:-1], length)


def cut_batch(
    crops: torch.Tensor,
    corners: torch.Tensor,
    flips: torch.Tensor,
    grey: torch.Tensor,
    definition: Definition,
) -> torch.Tensor:
    """Cut uint8 crops [B, H, W, 3] into uint8 tiles [B, slots, 3, height, width]."""
    (count, height, width, _), (tall, wide) = crops.shape, definition.window_shape
    if crops.is_cpu:
        out = np.empty((*corners.shape[:3], tall, wide), np.uint8)
        for row in zip(*(part.numpy() for part in (crops, corners, flips)), out, strict=True):
            cut_one(*row)
        make_grey(out, grey.numpy())
        return windows_to_tiles(torch.from_numpy(out), definition)

    planes = crops.permute(0, 3, 1, 2).contiguous().view(-1)
    plane = torch.arange(count * 3, device=crops.device).view(count, 1, 3)
    starts = (plane * height + corners[..., 0]) * width + corners[..., 1]
    row_starts = starts[..., None] + torch.arange(tall, device=crops.device) * width
    # Every run of `wide` values is a row of this view, so one lookup copies whole rows.
    tiles = planes.unfold(0, wide, 1).index_select(0, row_starts.flatten())
    tiles = tiles.view(count, -1, 3, tall, wide)
    # Every row is computed both ways: finding the chosen ones would make the host wait.
    levels = grey_level(*tiles.int().unbind(2)).to(torch.uint8).unsqueeze(2)
    tiles = torch.where(grey[..., None, None, None], levels, tiles)
    for axis in (-2, -1):
        tiles = torch.where(flips[:, axis, None, None, None, None], tiles.flip(axis), tiles)
    return windows_to_tiles(tiles, definition)


def cut_by_plan(crops: torch.Tensor, plan: Plan) -> torch.Tensor:
    choices = plan.tile_corners, plan.flips, plan.grey
    corners, flips, grey = (send(torch.from_numpy(choice), crops.device) for choice in choices)
    return cut_batch(crops, corners, flips, grey, plan.definition)


def normalize(tiles: torch.Tensor, how: Normalization, dtype: torch.dtype) -> torch.Tensor:
    """Turn uint8 tiles into the network's input."""
    return apply_affine(tiles, choose_affine(tiles, how), dtype)


def fixed_affine(how: Normalization) -> list[tuple[float, float]]:
    """Each channel's mean and scale, where they do not depend on the tile."""
    if how in ("none", "tile"):
        return [(0.0, 1.0)] * 3
    mean, std = (IMAGENET_MEAN, IMAGENET_STD) if isinstance(how, str) else how
    return [(m * 255, 1 / (d * 255)) for m, d in zip(mean, std, strict=True)]


def choose_affine(tiles: torch.Tensor, how: Normalization) -> torch.Tensor:
    """float32 [B, slots, 3, 2]: the mean to take from each tile's channel, and then its scale."""
    if how == "tile":
        return _tile_affine(tiles)
    affine = torch.tensor(fixed_affine(how), dtype=torch.float32, device="cpu")
    return send(affine, tiles.device).expand(*tiles.shape[:3], 2)


def apply_affine(tiles: torch.Tensor, affine: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.uint8:  # which goes with normalize="none" alone
        return tiles
    mean, scale = affine[..., None, None].unbind(3)
    if not tiles.is_cpu:
        return (tiles - mean).mul_(scale).to(dtype)
    out = np.empty(tiles.shape, f"i{dtype.itemsize}")  # NumPy's memory comes in huge pages
    converted, levels = torch.from_numpy(out).view(dtype), tiles.numpy()
    step, means, scales = _rows_at_once(levels), mean.numpy(), scale.numpy()
    spare = np.empty(levels[:step].shape, np.float32)
    for rows in (slice(at, at + step) for at in range(0, len(out), step)):
        is_final = dtype == torch.float32
        values = out[rows].view(np.float32) if is_final else spare[: len(out[rows])]
        values[:] = levels[rows]
        values -= means[rows]
        values *= scales[rows]
        if not is_final:
            convert_into(converted[rows], values)
    return converted


def _tile_affine(tiles: torch.Tensor) -> torch.Tensor:
    # A column's sum of squares is exact in float32 while it stays below 2**24.
    narrow, area = tiles.shape[-2] <= 256, tiles.shape[-2] * tiles.shape[-1]
    if not tiles.is_cpu:
        values = tiles.to(torch.float32 if narrow else torch.float64)
        sums = torch.stack([values.sum(-2), values.square().sum(-2)]).double().sum(-1)
        # By a tensor: CUDA turns division by a number into a multiplication that rounds otherwise.
        mean, squares = sums / torch.full((), area, dtype=torch.float64, device=tiles.device)
        scale = (squares - mean * mean).clamp_(min=1).sqrt_().reciprocal_()
        return torch.stack([mean, scale], dim=-1).float()
    columns = np.empty((2, *tiles.shape[:3], tiles.shape[-1]))
    step = _rows_at_once(levels := tiles.numpy())
    for rows in (slice(at, at + step) for at in range(0, len(levels), step)):
        floats: np.ndarray = levels[rows].astype(np.float32 if narrow else np.float64)
        columns[0, rows] = np.einsum("rscyx->rscx", floats)
        columns[1, rows] = np.einsum("rscyx,rscyx->rscx", floats, floats)
    means, mean_squares = columns.sum(-1) / area
    scales = 1 / np.sqrt((mean_squares - means * means).clip(min=1))
    return torch.from_numpy(np.stack([means, scales], axis=-1).astype(np.float32))
