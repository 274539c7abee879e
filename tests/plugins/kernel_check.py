"""Check the CUDA kernels on a card, to the bit. It needs torch alone."""

from __future__ import annotations

import itertools

import numpy as np
import torch
from PIL import Image

from dali_jigsaw.errors import OperatorError
from dali_jigsaw.operator import layout
from dali_jigsaw.permutations import Permutations
from dali_jigsaw.puzzle import NORMALIZATIONS, Puzzle, tiler
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.finish import Cut, augmented
from dali_jigsaw.puzzle.plan import Planner

from . import launcher

_JITTER = 0.4, 0.4, 0.4, 0.2
_PUZZLES = (
    Puzzle(grayscale=0.5, flip=0.5),
    Puzzle(4, 141, 140, 33, 1, 0.5, 0.5),
    Puzzle(2, 141, 100, 47, 1, 0, 0.5, scale=(0.1, 1), tile_grayscale=0.5),
    Puzzle(2, 256, 250, 123, color_jitter=_JITTER, tile_color_jitter=_JITTER),  # two blocks a tile
    Puzzle(2, 256, 250, 123, color_jitter=_JITTER, vertical_flip=0.5, blur=0.7, solarize=0.5),
    Puzzle((2, 3), (150, 200), (141, 190), (61, 47), flip=0.5, blur=0.5, interpolation="bicubic"),
    Puzzle(2, 141, 130, 99, 0, flip=0.5, scale=(0.1, 1), window=(80, 50), interpolation="bicubic"),
)
_FORMS = [*itertools.product(NORMALIZATIONS, tiler.DTYPES.values()), ("none", torch.uint8)]
_SIZES = ((256, 341), (141, 141), (1, 1), (31, 50), (375, 500), (1301, 907), (5, 120), (900, 40))
_PUZZLES_AN_IMAGE = 2


def check_kernels(device: torch.device) -> int:
    """Raise unless they cut what Pillow and the reference tiler do. Returns the launches made."""
    random = np.random.default_rng(0)
    pixels = [random.integers(0, 256, (*size, 3), np.uint8) for size in _SIZES]
    images = [torch.from_numpy(image).to(device) for image in pixels]
    launches = 0
    for puzzle in _PUZZLES:
        plans, levels = _plans_and_tiles(puzzle, pixels)
        for at, (how, dtype) in enumerate(_FORMS):
            cut = Cut(puzzle, how, dtype, as_mosaic=at % 2 == 1)
            tiles = launcher.pack_launch(images, plans, cut).run().cpu()
            if not torch.equal(tiles, cut.finish(levels)):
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
    crop_boxes = place_crops(plan, np.array(_SIZES)[numbers])
    crops = []
    for number, size, (y, x), (height, width) in zip(numbers, *crop_boxes[1:], strict=True):
        box = _resized(pixels[number], size[0], size[1], puzzle)[y : y + height, x : x + width]
        crops.append(_resized(box, *puzzle.crop_shape, puzzle))
    tiles = augmented(tiler.cut_by_plan(torch.from_numpy(np.stack(crops)), plan), plan)
    return layout.plan_rows(plan, crop_boxes, numbers), tiles


def _resized(pixels: np.ndarray, height: int, width: int, puzzle: Puzzle) -> np.ndarray:
    image = Image.fromarray(pixels)
    for size in ((width, image.height), (width, height)):  # across, and then down
        image = image.resize(size, Image.Resampling[puzzle.interpolation.upper()])
    return np.asarray(image)
