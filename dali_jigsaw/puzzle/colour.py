"""Colour jitter, as one matrix for a puzzle or a tile.

Brightness, contrast and saturation are torchvision's, and hue is a rotation in YIQ. With no
clipping between them the four commute, so there is no order to draw. A matrix takes a pixel's red,
green and blue and the picture's mean grey level, and gives red, green and blue.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..machine.devices import send
from .definition import Definition
from .fields import Jitter
from .philox import between

_GREY_WEIGHTS = 19595, 38470, 7471  # BT.601 in 16-bit fixed point, as Pillow has it
_TO_YIQ = np.array(
    [np.divide(_GREY_WEIGHTS, 2**16), [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]]
)
_LUMA = np.tile(_TO_YIQ[0], (3, 1))
# A quarter turn of the chroma, from red towards green as HSV's hue goes.
_QUARTER_TURN = np.array([[0, 0, 0], [0, 0, 1], [0, -1, 0]])
_TURNED = (np.linalg.inv(_TO_YIQ) @ _QUARTER_TURN @ _TO_YIQ).round(12)
_COLUMNS = 2**14  # few enough for BLAS to stay on one thread, and for a float32 sum to be exact


def jitter_factors(jitter: Jitter, drawn: np.ndarray) -> np.ndarray:
    """(brightness, contrast, saturation, hue), from four words on a last axis."""
    ranges = [
        part
        if isinstance(part, tuple)
        else (-part, part)
        if at == 3
        else (max(0, 1 - part), 1 + part)
        for at, part in enumerate(jitter)
    ]
    return between(drawn, *np.transpose(ranges))


def jitter_matrices(jitter: Jitter, drawn: np.ndarray) -> np.ndarray:
    """float32 [..., 3, 4]."""
    factors = np.moveaxis(jitter_factors(jitter, drawn), -1, 0)[..., None, None]
    brightness, contrast, saturation, hue = factors
    chroma = np.cos(2 * np.pi * hue) * (np.eye(3) - _LUMA) + np.sin(2 * np.pi * hue) * _TURNED
    mean = np.broadcast_to(1 - contrast, (*contrast.shape[:-2], 3, 1))
    matrices = brightness * np.concatenate([contrast * (_LUMA + saturation * chroma), mean], -1)
    # On a grid this coarse, float32 adds the products exactly, so every device gives the same bits.
    # It is the running sums that are rounded, which keeps grey pixels grey.
    largest = 256 * np.abs(matrices).sum(-1).max(-1)[..., None, None]
    step = np.ldexp(1.0, np.frexp(largest)[1] - 24)
    return np.diff(np.rint(matrices.cumsum(-1) / step) * step, prepend=0).astype(np.float32)


def apply_jitter(tiles: torch.Tensor, colour: torch.Tensor, definition: Definition) -> torch.Tensor:
    """uint8 [rows, slots, 3, height, width] in and out. `colour` is the plan's."""
    if not (definition.color_jitter or definition.tile_color_jitter):
        return tiles
    mix, colour = _mix_on_a_cpu if tiles.is_cpu else _mix, send(colour, tiles.device)
    if definition.color_jitter:
        tiles = mix(tiles, colour[:, :1])
    if definition.tile_color_jitter:
        tiles = mix(tiles, colour[:, -definition.slots :])
    return tiles


def grey_level(red: Any, green: Any, blue: Any, *, count: int = 1) -> Any:
    """Rounded as Pillow does, of integer pixels or of the sums of `count` of them."""
    weighted = red * _GREY_WEIGHTS[0] + green * _GREY_WEIGHTS[1] + blue * _GREY_WEIGHTS[2]
    return (weighted + count * 2**15) // (count * 2**16)


def _mean_grey(sums: Any, area: int, shared: bool) -> Any:
    """[..., slots, 3] to [..., slots or 1, 1, 1], in 256ths of a level."""
    if shared:
        sums, area = sums.sum(-2)[..., None, :], area * sums.shape[-2]
    return grey_level(*(256 * sums[..., c] for c in range(3)), count=area)[..., None, None]


def _mix(tiles: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    """Without a matrix product, which TF32 and autocast would round."""
    levels = tiles.flatten(3)
    sums = tiles.sum(-1, dtype=torch.int32).sum(-1)  # torch first copies the batch to that dtype
    mean = _mean_grey(sums, levels.shape[-1], matrices.shape[1] == 1)
    mixed = matrices[..., :1] * levels[:, :, :1]
    for channel in (1, 2):
        mixed.addcmul_(matrices[..., channel, None], levels[:, :, channel, None])
    mixed += matrices[..., 3:] * (mean.float() / 256)
    return mixed.clamp_(0, 255).to(torch.uint8).view(tiles.shape)  # down, as torchvision rounds


def _mix_on_a_cpu(tiles: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
    levels = tiles.numpy().reshape(*tiles.shape[:3], -1)
    out, (values, mixed) = np.empty_like(levels), np.empty((2, *levels.shape[1:]), np.float32)
    area, shared = levels.shape[-1], matrices.shape[1] == 1
    parts = [
        (values[..., a : a + _COLUMNS], mixed[..., a : a + _COLUMNS])
        for a in range(0, area, _COLUMNS)
    ]
    for row, matrix in enumerate(matrices.numpy()):
        values[:] = levels[row]
        sums = np.zeros(values.shape[:2], np.int64)
        for given, result in parts:
            sums += np.einsum("scx->sc", given).astype(np.int64)
            np.matmul(matrix[..., :3], given, out=result)
        mixed += matrix[..., 3:] * (_mean_grey(sums, area, shared).astype(np.float32) / 256)
        out[row] = mixed.clip(0, 255, out=mixed)
    return torch.from_numpy(out).view(tiles.shape)
