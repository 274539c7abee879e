"""The reference tiler: batched torch operations on either device, which never make the host wait.

plugins/tile_math.h is its twin in C++. Sums are kept exact, so the two agree to the bit.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from .._system.devices import send
from .definition import IMAGENET_MEAN, IMAGENET_STD
from .plan import Plan

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}

# On a CPU, this many values at a time stay in the cache from one operation to the next.
_CPU_CHUNK = 2**19


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def cut(
    crops: torch.Tensor,
    tile_corners: torch.Tensor,
    flip: torch.Tensor,
    grey: torch.Tensor,
    tile: int,
) -> torch.Tensor:
    """Cut uint8 crops [B, H, W, 3] into uint8 tiles [B, slots, 3, tile, tile]."""
    count, height, width, _ = crops.shape
    planes = crops.permute(0, 3, 1, 2).contiguous().view(-1)
    plane = torch.arange(count * 3, device=crops.device).view(count, 1, 3)
    corners = (plane * height + tile_corners[..., 0]) * width + tile_corners[..., 1]
    row_starts = corners[..., None] + torch.arange(tile, device=crops.device) * width
    # Every run of `tile` values is a row of this view, so one lookup copies whole rows.
    tiles = planes.unfold(0, tile, 1).index_select(0, row_starts.flatten())
    tiles = tiles.view(count, -1, 3, tile, tile)

    tiles = _change_rows(tiles, grey, _to_grey)
    return _change_rows(tiles, flip, lambda rows: rows.flip(-1))


def cut_by_plan(crops: torch.Tensor, plan: Plan, tile: int) -> torch.Tensor:
    choices = (torch.from_numpy(array) for array in (plan.tile_corners, plan.flip, plan.grey))
    corners, flip, grey = (send(choice, crops.device) for choice in choices)
    return cut(crops, corners, flip, grey, tile)


def normalize(tiles: torch.Tensor, how: str, dtype: torch.dtype) -> torch.Tensor:
    """Turn uint8 tiles into the network's input."""
    return apply_affine(tiles, choose_affine(tiles, how), dtype)


def choose_affine(tiles: torch.Tensor, how: str) -> torch.Tensor:
    """float32 [B, slots, 3, 2]: the mean to take from each tile's channel, and then its scale."""
    if how == "tile":
        return torch.cat([_tile_affine(part) for part in _chunks(tiles, tiles)])
    pairs = [(0.0, 1.0)] * 3
    if how == "imagenet":
        pairs = [(m * 255, 1 / (d * 255)) for m, d in zip(IMAGENET_MEAN, IMAGENET_STD, strict=True)]
    affine = torch.tensor(pairs, dtype=torch.float32, device="cpu")
    return send(affine, tiles.device).expand(*tiles.shape[:3], 2)


def apply_affine(tiles: torch.Tensor, affine: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    mean, scale = affine[..., None, None].unbind(3)
    if not tiles.is_cpu:
        return (tiles - mean).mul_(scale).to(dtype)
    # In NumPy, since torch's threads would spin on the cores that the decoders need.
    out = np.empty(tiles.shape, np.float32)
    levels, means, scales = tiles.numpy(), mean.numpy(), scale.numpy()
    for row, values in enumerate(out):
        values[:] = levels[row]
        values -= means[row]
        values *= scales[row]
    return torch.from_numpy(out).to(dtype)


def _change_rows(
    tiles: torch.Tensor, chosen: torch.Tensor, change: Callable[[torch.Tensor], torch.Tensor]
) -> torch.Tensor:
    if not tiles.is_cpu:  # finding the chosen rows would make the host wait for the device
        return torch.where(chosen.bool().view(-1, 1, 1, 1, 1), change(tiles), tiles)
    for rows in _chunks(torch.from_numpy(np.flatnonzero(chosen.numpy())), tiles):
        tiles[rows] = change(tiles[rows])
    return tiles


def _to_grey(tiles: torch.Tensor) -> torch.Tensor:
    red, green, blue = tiles.int().unbind(2)
    level = (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471).add_(32768) >> 16
    return level.to(torch.uint8).unsqueeze(2)


def _tile_affine(tiles: torch.Tensor) -> torch.Tensor:
    # A column's sum of squares is exact in float32 while it stays below 2**24.
    values = tiles.to(torch.float32 if tiles.shape[-2] <= 256 else torch.float64)
    # A tensor, since CUDA turns division by a number into a multiplication that rounds otherwise.
    area = torch.full(
        (), tiles.shape[-2] * tiles.shape[-1], dtype=torch.float64, device=tiles.device
    )
    mean = values.sum(-2).double().sum(-1) / area
    variance = values.mul_(values).sum(-2).double().sum(-1) / area - mean * mean
    return torch.stack([mean, variance.clamp_(min=1).sqrt_().reciprocal_()], dim=-1).float()


def _chunks(rows: torch.Tensor, tiles: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if len(rows) == 0:
        return ()
    return rows.split(max(1, _CPU_CHUNK // tiles[0].numel())) if tiles.is_cpu else (rows,)
