"""The reference tiler: batched torch operations on either device.

plugins/tile_math.h is its twin in C++. Sums are kept exact, so the two agree to the bit.
"""

from __future__ import annotations

import torch

from .puzzle import IMAGENET_MEAN, IMAGENET_STD

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}

# On a CPU, this many values at a time stay in the cache from one operation to the next.
_CPU_CHUNK = 2**18


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def cut(
    crops: torch.Tensor, windows: torch.Tensor, flip: torch.Tensor, grey: torch.Tensor, tile: int
) -> torch.Tensor:
    """Cut uint8 crops [B, H, W, 3] into uint8 tiles [B, slots, 3, tile, tile]."""
    count, height, width, _ = crops.shape
    planes = crops.permute(0, 3, 1, 2).contiguous().view(-1)
    plane = torch.arange(count * 3, device=crops.device).view(count, 1, 3)
    corners = (plane * height + windows[..., 0]) * width + windows[..., 1]
    row_starts = corners[..., None] + torch.arange(tile, device=crops.device) * width
    # Every run of `tile` values is a row of this view, so one lookup copies whole rows.
    tiles = planes.unfold(0, tile, 1).index_select(0, row_starts.flatten())
    tiles = tiles.view(count, -1, 3, tile, tile)

    for rows in _chunks(grey.nonzero().flatten(), tiles):
        red, green, blue = tiles[rows].int().unbind(2)
        level = (red * 19595).add_(green, alpha=38470).add_(blue, alpha=7471).add_(32768) >> 16
        tiles[rows] = level.to(torch.uint8).unsqueeze(2)
    for rows in _chunks(flip.nonzero().flatten(), tiles):
        tiles[rows] = tiles[rows].flip(-1)
    return tiles


def normalize(tiles: torch.Tensor, how: str, dtype: torch.dtype) -> torch.Tensor:
    """Turn uint8 tiles into the network's input."""
    if how == "none":
        return tiles.to(dtype)
    out = torch.empty(tiles.shape, dtype=dtype, device=tiles.device)
    for part, into in zip(_chunks(tiles, tiles), _chunks(out, tiles), strict=True):
        values = into.copy_(part) if dtype == torch.float32 else part.float()
        mean, deviation = _statistics(values) if how == "tile" else _imagenet(values.device)
        values.sub_(mean.float()[..., None, None])
        torch.mul(values, deviation.reciprocal().float()[..., None, None], out=into)
    return out


def _statistics(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    # A row's sum of squares is exact in float32 while it stays below 2**24.
    exact = values if values.shape[-1] <= 256 else values.double()
    # A tensor, since CUDA turns division by a number into a multiplication that rounds otherwise.
    area = torch.full((), values.shape[-1] ** 2, dtype=torch.float64, device=values.device)
    mean = exact.sum(-2).double().sum(-1) / area
    variance = (exact * exact).sum(-2).double().sum(-1) / area - mean * mean
    return mean, variance.clamp_(min=1).sqrt_()


def _imagenet(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    mean, deviation = torch.tensor([IMAGENET_MEAN, IMAGENET_STD], dtype=torch.float64) * 255
    return mean.to(device), deviation.to(device)


def _chunks(rows: torch.Tensor, tiles: torch.Tensor) -> tuple[torch.Tensor, ...]:
    if len(rows) == 0:
        return ()
    return rows.split(max(1, _CPU_CHUNK // tiles[0].numel())) if tiles.is_cpu else (rows,)
