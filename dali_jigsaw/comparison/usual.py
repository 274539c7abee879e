"""The loader that a researcher would otherwise write: torchvision's transforms in a DataLoader."""

from __future__ import annotations

import functools
import io
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms
from torchvision.transforms import InterpolationMode
from torchvision.transforms import functional as TF
from torchvision.utils import make_grid

from ..images.depth import array_levels, as_rgb
from ..puzzle import IMAGENET_MEAN, IMAGENET_STD, Normalization, Puzzle, View
from ..puzzle.definition import Definition, resizes_crop
from ..puzzle.plan import window_ranges
from ..puzzle.sizes import pair
from ..sources.source import Source

_MOST_BAD_IN_A_ROW = 100


class TileByTile(Dataset[tuple[torch.Tensor, ...]]):
    """The same kind of puzzle as ours, with transforms on each tile in turn, as public jigsaw code
    has it. An item is the `outputs` of `repeats` puzzles, from one decode."""

    def __init__(
        self,
        source: Source,
        puzzle: Puzzle,
        table: np.ndarray,
        repeats: int = 1,
        skip: bool = False,
        views: Mapping[str, View] | None = None,
        dtype: torch.dtype = torch.float32,
        outputs: Sequence[str] = (),
    ) -> None:
        self._source, self._puzzle, self._table = source, puzzle, table
        self.repeats, self._skip, self._dtype = repeats, skip, dtype
        self._outputs = outputs or ["tiles", "labels", *(views or {})]
        self._views = {n: v for n, v in (views or {}).items() if n in self._outputs}
        cuts: dict[str, Definition] = {**self._views}
        if {"tiles", "mosaic", "uncut"} & {*self._outputs} - {*self._views}:
            cuts["tiles"] = puzzle
        self._crops = {}
        for name, cut in cuts.items():
            method = InterpolationMode(cut.interpolation or puzzle.interpolation)
            # A resized crop comes straight from the decoded image, as people write it.
            resize = None if resizes_crop(cut) else cut.resize or puzzle.resize
            self._crops[name] = (resize, method), _whole_picture(cut, method)
        self._regions = _regions_of_the_windows(puzzle)
        method = InterpolationMode(puzzle.interpolation)
        self._targets = source.targets if "targets" in self._outputs else None
        self._tile = _compose(
            transforms.RandomCrop([side + puzzle.channel_shift for side in puzzle.window_shape]),
            puzzle.window and transforms.Resize(puzzle.tile_shape, method),
            _jitter(puzzle.tile_color_jitter, puzzle.jitter_probability),
            puzzle.tile_grayscale and transforms.RandomGrayscale(puzzle.tile_grayscale),
            transforms.PILToTensor(),
        )

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, ...]:
        image = self._open(index)
        ways = {way for way, _ in self._crops.values()}
        resized = {way: TF.resize(image, *way) if way[0] else image for way in ways}
        draws = [self._draw(index, resized) for _ in range(self.repeats)]
        return tuple(torch.stack(parts) for parts in zip(*draws, strict=True))

    def _draw(self, index: int, resized: Mapping[Any, Image.Image]) -> list[torch.Tensor]:
        pictures = {name: crop(resized[way]) for name, (way, crop) in self._crops.items()}
        label, puzzle = int(torch.randint(len(self._table), ())), self._puzzle
        made: dict[str, Any] = {"labels": label, "order": self._table[label], "indices": index}
        made["domains"] = self._source.origin(index)[0].domain
        made["targets"] = self._targets and self._targets[index]
        if grey := "tiles" in pictures and bool(torch.rand(()) < puzzle.grayscale):
            pictures["tiles"] = TF.to_grayscale(pictures["tiles"], 3)
        made["boxes"] = self._regions[self._table[label]]  # of the right shape, for timing
        if {"tiles", "mosaic"} & {*self._outputs}:
            made["tiles"] = torch.stack(self._cut(pictures["tiles"], label, grey))
        if "mosaic" in self._outputs:
            made["mosaic"] = make_grid(made["tiles"], pair(puzzle.grid)[1], padding=0)
        if "uncut" in self._outputs and "uncut" not in self._views:
            made["uncut"] = self._normalised(TF.pil_to_tensor(pictures["tiles"]), puzzle.normalize)
        for name, view in self._views.items():
            made[name] = self._normalised(TF.pil_to_tensor(pictures[name]), view.normalize)
        parts = (torch.as_tensor(made[name]) for name in self._outputs)
        return [part if part.is_floating_point() else part.long() for part in parts]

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

    def _cut(self, image: Image.Image, label: int, grey: bool) -> list[torch.Tensor]:
        puzzle, tiles = self._puzzle, []
        height, width = puzzle.tile_shape
        for region in self._regions[self._table[label]].tolist():
            tile = self._tile(TF.crop(image, *region))
            shifts = torch.randint(1 if grey else puzzle.channel_shift + 1, (3, 2)).tolist()
            channels = [tile[c, y : y + height, x : x + width] for c, (y, x) in enumerate(shifts)]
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


def _regions_of_the_windows(puzzle: Puzzle) -> np.ndarray:
    """The top, left, height and width of the part of each cell in which its window may lie."""
    starts, choices = window_ranges(puzzle)
    sizes = choices - 1 + puzzle.window_shape + puzzle.channel_shift
    return np.hstack([starts, np.broadcast_to(sizes, starts.shape)])


def _whole_picture(cut: Definition, method: InterpolationMode) -> Callable[[Any], Any]:
    """All that is done to a view, or to a puzzle's crop before it is cut."""
    crops = {
        "random": transforms.RandomCrop,
        "center": transforms.CenterCrop,
        "stretch": functools.partial(transforms.Resize, interpolation=method),
    }
    return _compose(
        transforms.RandomResizedCrop(cut.crop_shape, cut.scale, cut.ratio, method)
        if cut.scale
        else crops[cut.mode](cut.crop_shape),
        cut.flip and transforms.RandomHorizontalFlip(cut.flip),
        cut.vertical_flip and transforms.RandomVerticalFlip(cut.vertical_flip),
        _jitter(cut.color_jitter, cut.jitter_probability),
        cut.blur and transforms.RandomApply([functools.partial(_blur, cut.blur_sigma)], cut.blur),
        cut.solarize and transforms.RandomSolarize(128, cut.solarize),
        isinstance(cut, View) and cut.grayscale and transforms.RandomGrayscale(cut.grayscale),
    )


def _blur(sigmas: tuple[float, float], image: Image.Image) -> Image.Image:
    """With Pillow, as MoCo's and DINO's code does. torchvision's own blur is slower."""
    return image.filter(ImageFilter.GaussianBlur(random.uniform(*sigmas)))


def _jitter(strengths: Any, probability: float) -> Any:
    return strengths and transforms.RandomApply([transforms.ColorJitter(*strengths)], probability)


def _compose(*steps: Any) -> Callable[[Any], Any]:
    return transforms.Compose([step for step in steps if step])
