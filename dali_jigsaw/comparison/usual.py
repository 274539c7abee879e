"""The loader that a researcher would otherwise write: torchvision's transforms in a DataLoader."""

from __future__ import annotations

import io
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms
from torchvision.transforms import functional as TF

from ..images.depth import array_levels, as_rgb
from ..puzzle import IMAGENET_MEAN, IMAGENET_STD, Normalization, Puzzle, View
from ..puzzle.definition import Definition, resizes_crop
from ..sources.source import Source

_MOST_BAD_IN_A_ROW = 100


class TileByTile(Dataset[tuple[torch.Tensor, ...]]):
    """The same kind of puzzle as ours, with transforms on each tile in turn, as public jigsaw code
    has it. An item is the tiles, labels and views of `repeats` puzzles, from one decode."""

    def __init__(
        self,
        source: Source,
        puzzle: Puzzle,
        table: np.ndarray,
        repeats: int = 1,
        skip: bool = False,
        views: Mapping[str, View] | None = None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._source, self._puzzle, self._table = source, puzzle, table
        self.repeats, self._skip, self._dtype = repeats, skip, dtype
        self._views = list((views or {}).values())
        cuts: list[Definition] = [puzzle, *self._views]
        # A resized crop comes straight from the decoded image, as people write it.
        self._sides = [None if resizes_crop(cut) else cut.resize or puzzle.resize for cut in cuts]
        self._crops = list(map(_whole_picture, cuts))
        self._tile = _compose(
            transforms.RandomCrop(puzzle.tile + puzzle.channel_shift),
            _jitter(puzzle.tile_color_jitter, puzzle.jitter_probability),
            puzzle.tile_grayscale and transforms.RandomGrayscale(puzzle.tile_grayscale),
            transforms.PILToTensor(),
        )

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        image = self._open(index)
        resized = {side: TF.resize(image, side) if side else image for side in set(self._sides)}
        of_puzzle, *of_views = (
            [crop(resized[side]) for _ in range(self.repeats)]
            for crop, side in zip(self._crops, self._sides, strict=True)
        )
        labels = torch.randint(len(self._table), (self.repeats,))
        tiles = [tile for each in map(self._cut, of_puzzle, labels.tolist()) for tile in each]
        views = [
            torch.stack([self._normalised(TF.pil_to_tensor(p), view.normalize) for p in pictures])
            for view, pictures in zip(self._views, of_views, strict=True)
        ]
        return torch.stack(tiles).unflatten(0, (self.repeats, -1)), labels, *views

    def _open(self, index: int, tries: int = _MOST_BAD_IN_A_ROW) -> Image.Image:
        try:
            sample = self._source.read(index)
            if isinstance(sample, np.ndarray):
                options = self._source.origin(index)[0].options
                return Image.fromarray(as_rgb(array_levels(sample, options)))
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
            tiles.append(self._normalised(torch.stack(channels), puzzle.normalize))
        return tiles

    def _normalised(self, tile: torch.Tensor, how: Normalization) -> torch.Tensor:
        if how == "none":
            return tile.to(self._dtype)
        tile = tile.float()
        if how == "tile":
            mean, std = tile.mean((1, 2)), tile.std((1, 2), correction=0).clamp(min=1)
        else:
            mean, std = 255 * torch.tensor(
                (IMAGENET_MEAN, IMAGENET_STD) if how == "imagenet" else how
            )
        return TF.normalize(tile, mean, std, inplace=True).to(self._dtype)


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


def _whole_picture(cut: Definition) -> Callable[[Any], Any]:
    """All that is done to a view, or to a puzzle's crop before it is cut."""
    crops = {
        "random": transforms.RandomCrop,
        "center": transforms.CenterCrop,
        "stretch": transforms.Resize,
    }
    return _compose(
        transforms.RandomResizedCrop(cut.crop, cut.scale, cut.ratio)
        if cut.scale
        else crops[cut.mode]((cut.crop, cut.crop)),
        cut.flip and transforms.RandomHorizontalFlip(cut.flip),
        _jitter(cut.color_jitter, cut.jitter_probability),
        isinstance(cut, View) and cut.grayscale and transforms.RandomGrayscale(cut.grayscale),
    )


def _jitter(strengths: Any, probability: float) -> Any:
    return strengths and transforms.RandomApply([transforms.ColorJitter(*strengths)], probability)


def _compose(*steps: Any) -> Callable[[Any], Any]:
    return transforms.Compose([step for step in steps if step])
