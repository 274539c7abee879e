"""What is done to tiles once they are cut: colour, blur, a user's transform, normalisation and
the mosaic. The native operator does all but the transform itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from ..errors import InputError, whole_number
from ..machine.devices import rearranged, send
from . import tiler
from .colour import apply_jitter
from .definition import Definition
from .effects import apply_effects
from .fields import Normalization
from .philox import MAX_WORDS, RandomStream
from .plan import TILES, Plan, Planner
from .sizes import Size, pair

Random = Callable[[int], torch.Tensor]
Labels = Mapping[str, torch.Tensor]
Transform = Callable[[torch.Tensor, Random], torch.Tensor | tuple[torch.Tensor, Labels]]


@dataclass(frozen=True)
class Cut:
    """What a backend makes of each image: a puzzle's tiles or a view's one tile, in this form.

    They are [rows, slots, 3, height, width], or as a mosaic one picture in place of the slots.
    """

    definition: Definition
    normalize: Normalization
    dtype: torch.dtype
    as_mosaic: bool = False

    def finish(self, levels: torch.Tensor) -> torch.Tensor:
        """From uint8 tiles that are augmented already."""
        return self.laid_out(tiler.normalize(levels, self.normalize, self.dtype))

    def laid_out(self, tiles: torch.Tensor) -> torch.Tensor:
        return mosaic(tiles, self.definition.grid)[:, None] if self.as_mosaic else tiles


def augmented(tiles: torch.Tensor, plan: Plan) -> torch.Tensor:
    """uint8 tiles as they were cut, with the plan's colour jitter, blur and solarisation."""
    tiles = apply_jitter(tiles, torch.from_numpy(plan.colour), plan.definition)
    return apply_effects(tiles, torch.from_numpy(plan.effects))


def apply_transform(
    transform: Transform,
    tiles: torch.Tensor,
    planner: Planner,
    name: str,
    epoch: int,
    keys: np.ndarray,
) -> tuple[torch.Tensor, Labels]:
    """To the cut `name` of these images. A view's function gets it without the axis of slots. Also
    returns any labels that the function gave."""
    given = tiles if name == TILES else tiles[:, 0]
    expected = _described(given)
    result = transform(given, _random(planner, name, epoch, keys, tiles.device))
    labels: Labels = {}
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping):
        result, labels = result
    for key, value in labels.items():
        if not isinstance(value, torch.Tensor) or value.shape[:1] != tiles.shape[:1]:
            raise InputError(
                f"The transform's label {key!r} is {_described(value)}, but must be a tensor with "
                f"a row for each of the batch's {len(tiles)}."
            )
    if not isinstance(result, torch.Tensor) or _described(result) != expected:
        in_floats = isinstance(result, torch.Tensor) and result.is_floating_point()
        advice = " End it with .round().clamp(0, 255).to(torch.uint8)."
        if not in_floats:
            advice = " A torchvision transform goes in open_source(data).map(transform)."
        raise InputError(
            f"The transform returned {_described(result)}, but must return what it gets: "
            f"{expected}, alone or with a dict of labels.{advice}"
        )
    return result if name == TILES else result[:, None], labels


def _random(
    planner: Planner, name: str, epoch: int, keys: np.ndarray, device: torch.device
) -> Random:
    """The `random` that a transform gets with this cut of these images."""
    used = 0

    def random(count: int) -> torch.Tensor:
        nonlocal used
        count = whole_number("random's count", count, 0, MAX_WORDS - used)
        drawn = planner.words(epoch, keys, name, RandomStream.TRANSFORM, count, used)
        used += count
        uniform = (drawn >> np.uint64(8)).astype(np.float32) / np.float32(2**24)
        return send(torch.from_numpy(uniform), device)

    return random


def mosaic(tiles: torch.Tensor, grid: Size) -> torch.Tensor:
    """The slots laid out row by row, as one picture for each puzzle."""
    (down, across), (height, width), axes = pair(grid), tiles.shape[-2:], (0, 3, 1, 4, 2, 5)
    tiles = tiles.reshape(len(tiles), down, across, 3, height, width)
    if tiles.is_cpu:
        tiles = rearranged(tiles, lambda array: array.transpose(axes))
    else:
        tiles = tiles.permute(axes)
    return tiles.reshape(len(tiles), 3, down * height, across * width)


def _described(value: object) -> str:
    if isinstance(value, torch.Tensor):
        return f"{tiler.dtype_name(value.dtype)} {list(value.shape)} on {value.device}"
    return f"a {type(value).__name__}"
