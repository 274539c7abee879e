"""The reference tiler: cut, grey, mirror and normalise.

On a CPU it works a puzzle at a time in NumPy, since torch's threads would spin on the cores that
the decoders need. Elsewhere it is batched torch operations, which never make the host wait.
plugins/tile_math.h is its twin in C++. Sums are kept exact, so all three agree to the bit.
"""

from __future__ import annotations

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from ..errors import InputError
from ..machine.devices import convert_into, send
from .colour import grey_level
from .fields import IMAGENET_MEAN, IMAGENET_STD, Normalization
from .plan import Plan

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}
TILE_DTYPES = {**DTYPES, "uint8": torch.uint8}  # a network runs in DTYPES alone

_CHANNELS = np.arange(3)


def check_dtype(dtype: torch.dtype, how: Normalization, whose: str) -> None:
    if dtype == torch.uint8 and how != "none":
        raise InputError(
            f"dtype=torch.uint8 cannot hold the values of normalize={how!r}, which {whose} has; "
            'give it normalize="none", or choose a float dtype.'
        )


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def cut_one(
    image: np.ndarray, corners: np.ndarray, flips: np.ndarray, grey: np.ndarray, out: np.ndarray
) -> None:
    """Cut uint8 [H, W, 3] into `out`, uint8 [slots, 3, tile, tile]."""
    squares = sliding_window_view(image, out.shape[2:], axis=(0, 1))
    tiles = squares[corners[..., 0], corners[..., 1], _CHANNELS]
    if grey.any():
        tiles[grey] = grey_level(*tiles[grey].astype(np.int32).swapaxes(0, 1))[:, None]
    down, across = np.where(flips, -1, 1)
    out[:] = tiles[..., ::down, ::across]


def cut_batch(
    crops: torch.Tensor, corners: torch.Tensor, flips: torch.Tensor, grey: torch.Tensor, tile: int
) -> torch.Tensor:
    """Cut uint8 crops [B, H, W, 3] into uint8 tiles [B, slots, 3, tile, tile]."""
    count, height, width, _ = crops.shape
    if crops.is_cpu:
        out = np.empty((*corners.shape[:3], tile, tile), np.uint8)
        for row in zip(*(part.numpy() for part in (crops, corners, flips, grey)), out, strict=True):
            cut_one(*row)
        return torch.from_numpy(out)

    planes = crops.permute(0, 3, 1, 2).contiguous().view(-1)
    plane = torch.arange(count * 3, device=crops.device).view(count, 1, 3)
    starts = (plane * height + corners[..., 0]) * width + corners[..., 1]
    row_starts = starts[..., None] + torch.arange(tile, device=crops.device) * width
    # Every run of `tile` values is a row of this view, so one lookup copies whole rows.
    tiles = planes.unfold(0, tile, 1).index_select(0, row_starts.flatten())
    tiles = tiles.view(count, -1, 3, tile, tile)
    # Every row is computed both ways: finding the chosen ones would make the host wait.
    levels = grey_level(*tiles.int().unbind(2)).to(torch.uint8).unsqueeze(2)
    tiles = torch.where(grey[..., None, None, None], levels, tiles)
    for axis in (-2, -1):
        tiles = torch.where(flips[:, axis, None, None, None, None], tiles.flip(axis), tiles)
    return tiles


def cut_by_plan(crops: torch.Tensor, plan: Plan) -> torch.Tensor:
    choices = plan.tile_corners, plan.flips, plan.grey
    corners, flips, grey = (send(torch.from_numpy(choice), crops.device) for choice in choices)
    return cut_batch(crops, corners, flips, grey, plan.definition.tile)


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
    converted, spare = torch.from_numpy(out).view(dtype), np.empty(tiles.shape[1:], np.float32)
    for row, (levels, means, scales) in enumerate(
        zip(tiles.numpy(), mean.numpy(), scale.numpy(), strict=True)
    ):
        values = out[row].view(np.float32) if dtype == torch.float32 else spare
        values[:] = levels
        values -= means
        values *= scales
        if values is spare:
            convert_into(converted[row], values)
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
    for row, levels in enumerate(tiles.numpy()):
        floats = levels.astype(np.float32 if narrow else np.float64)
        columns[0, row] = np.einsum("scyx->scx", floats)
        columns[1, row] = np.einsum("scyx,scyx->scx", floats, floats)
    means, mean_squares = columns.sum(-1) / area
    scales = 1 / np.sqrt((mean_squares - means * means).clip(min=1))
    return torch.from_numpy(np.stack([means, scales], axis=-1).astype(np.float32))
