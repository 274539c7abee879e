"""Blur and solarisation, which follow the colour jitter. plugins/tile_math.h is the twin in C++.

A plan has a row of int32 for each puzzle: 1 if it is solarised, and then the blur's weights from
the centre outwards. They are whole numbers, so every device gives the same bits. A puzzle that is
not blurred has all its weight in the centre.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ..machine.devices import send
from .definition import Definition
from .philox import between, chance

_WEIGHT_BITS = 15


def effect_columns(definition: Definition) -> int:
    """The length of a row, which is 0 where there is neither effect."""
    if definition.blur:
        return 2 + math.ceil(3 * definition.blur_sigma[1])
    return 2 if definition.solarize else 0


def draw_effects(definition: Definition, drawn: np.ndarray) -> np.ndarray:
    """From three random words for each puzzle."""
    sigma = between(drawn[:, :1], *definition.blur_sigma)
    radius = np.ceil(3 * sigma) * chance(drawn[:, 1:2], definition.blur)
    offsets = np.arange(1, effect_columns(definition) - 1)
    gaussian = np.exp(-0.5 * (offsets / sigma) ** 2) * (offsets <= radius)
    share = gaussian / (1 + 2 * gaussian.sum(axis=1, keepdims=True))
    sides = np.rint(share * 2**_WEIGHT_BITS)
    centre = 2**_WEIGHT_BITS - 2 * sides.sum(axis=1, keepdims=True)
    return np.hstack([chance(drawn[:, 2:], definition.solarize), centre, sides]).astype(np.int32)


def apply_effects(tiles: torch.Tensor, effects: torch.Tensor) -> torch.Tensor:
    """uint8 [rows, slots, 3, height, width] in and out. `effects` is the plan's."""
    if effects.shape[1] == 0:
        return tiles
    radius = effects.shape[1] - 2
    reflected = [np.pad(np.arange(tiles.shape[axis]), radius, "reflect") for axis in (-1, -2)]
    if not tiles.is_cpu:
        lines = [send(torch.from_numpy(line), tiles.device) for line in reflected]
        return _on_a_device(tiles, send(effects, tiles.device), lines)
    out = tiles.numpy().copy()
    for levels, (solarize, *weights) in zip(out, effects.tolist(), strict=True):
        if len(weights := np.trim_zeros(weights, "b")) > 1:
            levels[:] = _blurred(levels.astype(np.int32), weights, reflected)
        if solarize:
            np.minimum(levels, 255 - levels, out=levels)
    return torch.from_numpy(out)


def _on_a_device(tiles: torch.Tensor, effects: torch.Tensor, reflected: Any) -> torch.Tensor:
    """Every row is computed both ways: finding the chosen ones would make the host wait."""
    solarize, *weights = effects.T[..., None, None, None, None]
    levels = _blurred(tiles.int(), weights, reflected)
    levels = torch.where(solarize.bool(), torch.minimum(levels, 255 - levels), levels)
    return levels.to(torch.uint8).contiguous()


def _blurred(levels: Any, weights: Any, reflected: Any) -> Any:
    """Of an int32 array or tensor: across and then down, with whole levels between the passes."""
    for line in reflected:
        side = levels.shape[-1]
        margin = (len(line) - side) // 2
        padded = levels.swapaxes(-1, -2)[..., line, :]  # so that a shift moves whole rows
        total = 2 ** (_WEIGHT_BITS - 1)
        for offset in range(1 - len(weights), len(weights)):
            start = margin + offset
            total = total + weights[abs(offset)] * padded[..., start : start + side, :]
        levels = total >> _WEIGHT_BITS
    return levels
