"""From (seed, epoch, index) to every random choice in a puzzle. Backends only carry plans out."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .definition import Puzzle
from .philox import RandomStream, below, chance, words


@dataclass(frozen=True)
class Plan:
    """The choices for a batch. Pairs are (y, x).

    Attributes:
        crop_random_bits: [B, 2]. The crop's position needs the image's size, so it is still raw.
        tile_corners: [B, slots, 3, 2]. Each channel's corner in the crop, before any mirroring.
    """

    labels: np.ndarray
    crop_random_bits: np.ndarray
    flip: np.ndarray
    grey: np.ndarray
    tile_corners: np.ndarray

    def __getitem__(self, rows: slice) -> Plan:
        return Plan(*(choices[rows] for choices in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Planner:
    """All that decides a puzzle, besides its epoch and index."""

    puzzle: Puzzle
    table: np.ndarray
    seed: int

    def draw(self, epoch: int | np.ndarray, indices: np.ndarray) -> Plan:
        puzzle = self.puzzle
        sample = words(self.seed, epoch, RandomStream.SAMPLE, indices, 5)
        labels = below(sample[:, 0], len(self.table))
        flip, grey = chance(sample[:, 3], puzzle.flip), chance(sample[:, 4], puzzle.grayscale)

        # Four pairs for each cell: the tile's offset, then a shift for each channel.
        tiles = words(self.seed, epoch, RandomStream.TILES, indices, 8 * puzzle.slots)
        tiles = tiles.reshape(-1, puzzle.slots, 4, 2)
        offsets = below(tiles[:, :, :1], puzzle.cell - puzzle.tile - puzzle.channel_shift + 1)
        shifts = below(tiles[:, :, 1:], puzzle.channel_shift + 1)
        shifts[grey] = 0
        cells = np.stack(np.divmod(np.arange(puzzle.slots), puzzle.grid), axis=-1) * puzzle.cell
        tile_corners = cells[:, None] + offsets + shifts

        tile_corners = tile_corners[np.arange(len(labels))[:, None], self.table[labels]]
        tile_corners[flip, :, :, 1] = puzzle.crop - puzzle.tile - tile_corners[flip, :, :, 1]
        return Plan(labels, sample[:, 1:3], flip, grey, tile_corners)


class Placement(NamedTuple):
    """Where each crop lies, once the images' sizes are known. Each is [B, 2], as (y, x)."""

    sizes: np.ndarray
    resized: np.ndarray
    corners: np.ndarray  # in the resized image


def place_crops(
    puzzle: Puzzle, plan: Plan, sizes: np.ndarray, is_crop: np.ndarray | None = None
) -> Placement:
    """`is_crop` marks the images that are their crop already."""
    resized = resized_sizes(puzzle, sizes)
    if is_crop is not None:
        resized[is_crop] = puzzle.crop
    return Placement(sizes, resized, crop_corners(puzzle, plan.crop_random_bits, resized))


def resized_sizes(puzzle: Puzzle, sizes: np.ndarray) -> np.ndarray:
    """(height, width) once the short side is `resize`, truncated as torchvision truncates it."""
    sizes = np.asarray(sizes, np.int64)
    return sizes * puzzle.resize // sizes.min(axis=-1, keepdims=True)


def crop_corners(puzzle: Puzzle, crop_random_bits: np.ndarray, resized: np.ndarray) -> np.ndarray:
    """The crop's (y, x) in the resized image."""
    return below(crop_random_bits, resized - puzzle.crop + 1)
