"""The loader that a researcher would otherwise write: torchvision's transforms in a DataLoader."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms
from torchvision.transforms import functional as TF

from ...puzzle import IMAGENET_MEAN, IMAGENET_STD, Puzzle
from ...sources import Source
from ...sources.depth import array_to_rgb

_MOST_BAD_IN_A_ROW = 100


class TileByTile(Dataset[tuple[torch.Tensor, torch.Tensor]]):
    """The same kind of puzzle as ours, with transforms on each tile in turn, as public jigsaw code
    has it. An item is the tiles and labels of `repeats` puzzles, from one decode."""

    def __init__(
        self,
        source: Source,
        puzzle: Puzzle,
        table: np.ndarray,
        repeats: int = 1,
        skip: bool = False,
    ) -> None:
        self._source, self._puzzle, self._table = source, puzzle, table
        self._repeats, self._skip = repeats, skip
        self._resize = _compose(puzzle.scale is None and transforms.Resize(puzzle.resize))
        self._whole = _compose(
            transforms.RandomResizedCrop(puzzle.crop, puzzle.scale, puzzle.ratio)
            if puzzle.scale
            else transforms.RandomCrop(puzzle.crop),
            puzzle.flip and transforms.RandomHorizontalFlip(puzzle.flip),
            puzzle.color_jitter and transforms.ColorJitter(*puzzle.color_jitter),
        )
        self._tile = _compose(
            transforms.RandomCrop(puzzle.tile + puzzle.channel_shift),
            puzzle.tile_color_jitter and transforms.ColorJitter(*puzzle.tile_color_jitter),
            puzzle.tile_grayscale and transforms.RandomGrayscale(puzzle.tile_grayscale),
            transforms.PILToTensor(),
        )

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = self._resize(self._open(index))
        labels = torch.randint(len(self._table), (self._repeats,))
        tiles = [tile for label in labels.tolist() for tile in self._cut(self._whole(image), label)]
        return torch.stack(tiles).unflatten(0, (self._repeats, -1)), labels

    def _open(self, index: int, tries: int = _MOST_BAD_IN_A_ROW) -> Image.Image:
        try:
            sample = self._source.read(index)
            if isinstance(sample, np.ndarray):
                return Image.fromarray(
                    array_to_rgb(sample, self._source.origin(index)[0].options, [])
                )
            image = sample if isinstance(sample, Image.Image) else Image.open(io.BytesIO(sample))
            return image.convert("RGB")
        except (OSError, ValueError):
            if not (self._skip and tries):
                raise
            return self._open((index + 1) % len(self), tries - 1)

    def _cut(self, image: Image.Image, label: int) -> list[torch.Tensor]:
        puzzle, tiles = self._puzzle, []
        grid, side, cell = puzzle.grid, puzzle.tile, puzzle.crop // puzzle.grid
        if grey := bool(torch.rand(()) < puzzle.grayscale):
            image = TF.to_grayscale(image, 3)
        for number in self._table[label].tolist():
            tile = self._tile(
                TF.crop(image, number // grid * cell, number % grid * cell, cell, cell)
            )
            shifts = torch.randint(1 if grey else puzzle.channel_shift + 1, (3, 2)).tolist()
            channels = [tile[c, y : y + side, x : x + side] for c, (y, x) in enumerate(shifts)]
            tiles.append(self._normalised(torch.stack(channels).float()))
        return tiles

    def _normalised(self, tile: torch.Tensor) -> torch.Tensor:
        how = self._puzzle.normalize
        if how == "none":
            return tile
        if how == "tile":
            mean, std = tile.mean((1, 2)), tile.std((1, 2), correction=0).clamp(min=1)
        else:
            mean, std = 255 * torch.tensor(
                (IMAGENET_MEAN, IMAGENET_STD) if how == "imagenet" else how
            )
        return TF.normalize(tile, mean, std, inplace=True)


def usual_loader(
    dataset: Any, batch_size: int, workers: int, shuffle: bool = True, pin: bool = False
) -> DataLoader[Any]:
    """A shuffled one has one long epoch, which spares it a DataLoader's pause between epochs."""
    return DataLoader(
        dataset,
        batch_size,
        sampler=RandomSampler(dataset, num_samples=10**9) if shuffle else None,
        num_workers=workers,
        pin_memory=pin,
        persistent_workers=workers > 0,
    )


def _compose(*steps: Any) -> Callable[[Any], Any]:
    return transforms.Compose([step for step in steps if step])
