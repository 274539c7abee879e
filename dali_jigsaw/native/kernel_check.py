"""Check the CUDA kernels on a card, to the bit. It needs torch alone."""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np
import torch
from PIL import Image

from ..errors import OperatorError
from ..permutations import Permutations
from ..puzzle import NORMALIZATIONS, Puzzle, tiler
from ..puzzle.plan import Planner, place_crops
from . import launcher, layout

_PUZZLES = (Puzzle(grayscale=0.5, flip=0.5), Puzzle(4, 141, 140, 33, 1, 0.5, 0.5))
_SIZES = ((256, 341), (141, 141), (1, 1), (31, 50), (375, 500), (1301, 907), (5, 120), (900, 40))
_PUZZLES_AN_IMAGE = 2


def check_kernels(device: torch.device) -> int:
    """Raise unless they cut what Pillow and the reference tiler do. Returns the launches made."""
    random = np.random.default_rng(0)
    pixels = [random.integers(0, 256, (*size, 3), np.uint8) for size in _SIZES]
    images = [torch.from_numpy(image).to(device) for image in pixels]
    launches = 0
    for puzzle in _PUZZLES:
        plans, cut = _plans_and_tiles(puzzle, pixels)
        for how, dtype in itertools.product(NORMALIZATIONS, tiler.DTYPES.values()):
            launch = launcher.pack_launch(
                images, plans, dataclasses.replace(puzzle, normalize=how), dtype
            )
            if not torch.equal(launch.run().cpu(), tiler.normalize(cut, how, dtype)):
                raise OperatorError(
                    f"the kernel's {dtype} tiles of {puzzle.tile} pixels at normalize={how!r} are "
                    "not the reference's"
                )
            launches += 1
    return launches


def _plans_and_tiles(puzzle: Puzzle, pixels: list[np.ndarray]) -> tuple[np.ndarray, torch.Tensor]:
    numbers = np.arange(len(pixels) * _PUZZLES_AN_IMAGE) % len(pixels)
    table = np.asarray(Permutations.generate(20, puzzle.slots))
    plan = Planner(puzzle, table, 0).draw(0, np.arange(len(numbers)))
    placement = place_crops(puzzle, plan, np.array(_SIZES)[numbers])
    crops = []
    for number, (height, width), (y, x) in zip(numbers, *placement[1:], strict=True):
        image = Image.fromarray(pixels[number])
        for size in ((width, image.height), (width, height)):  # across, and then down
            image = image.resize(size, Image.Resampling.BILINEAR)
        crops.append(np.asarray(image)[y : y + puzzle.crop, x : x + puzzle.crop])
    tiles = tiler.cut_by_plan(torch.from_numpy(np.stack(crops)), plan, puzzle.tile)
    return layout.plan_rows(plan, placement, numbers), tiles
