"""What is done to tiles on the device, once for both backends: colour, a user's transform,
normalisation after either of them, and the mosaic."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch

from .._system.devices import rearranged, send
from ..errors import whole_number
from . import tiler
from .colour import apply_jitter, has_jitter
from .definition import Definition
from .philox import MAX_WORDS, RandomStream
from .plan import TILES, Planner

Random = Callable[[int], torch.Tensor]
Transform = Callable[[torch.Tensor, Random], torch.Tensor]


def finish(
    tiles: torch.Tensor,
    colour: torch.Tensor,
    definition: Definition,
    dtype: torch.dtype,
    transform: tuple[Transform, Random] | None = None,
) -> torch.Tensor:
    """From uint8 tiles as they were cut, to the network's input."""
    if has_jitter(definition):
        tiles = apply_jitter(tiles, colour, definition)
    if transform:
        expected = _described(tiles)
        function, random = transform
        result = function(tiles, random)
        if not isinstance(result, torch.Tensor) or _described(result) != expected:
            raise ValueError(
                f"The transform returned {_described(result)}, but must return what it gets: "
                f"{expected}. End it with .round().clamp(0, 255).to(torch.uint8) if it works in "
                "floats."
            )
        tiles = result
    return tiler.normalize(tiles, definition.normalize, dtype)


def transform_random(
    planner: Planner, epoch: int, indices: np.ndarray, device: torch.device
) -> Random:
    """The `random` that a transform gets with the puzzles of these images."""
    used = 0

    def random(count: int) -> torch.Tensor:
        nonlocal used
        count = whole_number("random's count", count, 0, MAX_WORDS - used)
        drawn = planner.words(epoch, indices, TILES, RandomStream.TRANSFORM, count, used)
        used += count
        uniform = (drawn >> np.uint64(8)).astype(np.float32) / np.float32(2**24)
        return send(torch.from_numpy(uniform), device)

    return random


def mosaic(tiles: torch.Tensor, grid: int) -> torch.Tensor:
    """The slots laid out row by row: [rows, 3, grid × tile, grid × tile]."""
    rows, tile, axes = len(tiles), tiles.shape[-1], (0, 3, 1, 4, 2, 5)
    tiles = tiles.reshape(rows, grid, grid, 3, tile, tile)
    if tiles.is_cpu:
        tiles = rearranged(tiles, lambda array: array.transpose(axes))
    else:
        tiles = tiles.permute(axes)
    return tiles.reshape(rows, 3, grid * tile, grid * tile)


def _described(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"{tiler.dtype_name(value.dtype)} {list(value.shape)} on {value.device}"
    return f"a {type(value).__name__}"
