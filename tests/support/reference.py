"""Puzzles and views made step by step with torchvision, from a plan's choices alone."""

import dataclasses

import numpy as np
import torch
from PIL import Image
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as TF

from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.plan import Planner


def resized(image, size, interpolation="bilinear"):
    """Across and then down. Pillow 13 would at times swap its passes: see test_resize.py."""
    method = InterpolationMode(interpolation)
    return TF.resize(TF.resize(image, [image.height, size[1]], method), list(size), method)


def by_definition(loader, index, name="tiles", repeat=0, epoch=0):
    """The float tiles, before any colour jitter or normalisation, and the label."""
    table = np.asarray(loader.permutations)
    file, puzzle = Image.open(loader.dataset.name(index)), loader.puzzle
    if file.mode == "L":
        puzzle = dataclasses.replace(puzzle, grayscale=1)
    planner = Planner(puzzle, table, loader.seed, loader.views, loader.repeats)
    plan = planner.draw(epoch, np.array([index]), name)
    cut, whole = plan.definition, file.convert("RGB")
    image = resized(whole, TF.resize(whole, loader.puzzle.resize).size[::-1])
    crop_boxes = place_crops(plan, np.array([image.size[::-1]]))
    image = TF.crop(image, *crop_boxes.corners[repeat], *crop_boxes.extents[repeat])
    image = resized(TF.resize(image, [image.height, cut.crop]), [cut.crop] * 2)
    image = TF.hflip(image) if plan.flip[repeat] else image
    colour, grey = (TF.pil_to_tensor(i).float() for i in (image, TF.to_grayscale(image, 3)))
    tiles = []
    for windows, is_grey in zip(plan.tile_corners[repeat], plan.grey[repeat], strict=True):
        for channel, (y, x) in enumerate(windows):
            x = cut.crop - cut.tile - x if plan.flip[repeat] else x
            tiles.append((grey if is_grey else colour)[channel, y : y + cut.tile, x : x + cut.tile])
    return torch.stack(tiles).unflatten(0, (-1, 3)), int(plan.labels[repeat])
