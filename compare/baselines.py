"""How the same job is done without this package. Each makes the default puzzle, in float32."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn, math, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from PIL import Image
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import transforms
from torchvision.transforms import functional as TF

from dali_jigsaw import Permutations
from dali_jigsaw.cli.compare.contenders import endless
from dali_jigsaw.cli.compare.timing import Batches

GRID, RESIZE, CROP, CELL, TILE, SHIFT, GREY = 3, 256, 255, 85, 64, 2, 0.3


class TileByTile(Dataset[tuple[torch.Tensor, int]]):
    """torchvision transforms on each tile in turn, as public jigsaw code has it."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths
        self.table = np.asarray(Permutations.generate(100))
        self.whole = transforms.Compose([transforms.Resize(RESIZE), transforms.RandomCrop(CROP)])
        self.tile = transforms.Compose(
            [transforms.RandomCrop(TILE + SHIFT), transforms.PILToTensor()]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        image = self.whole(Image.open(self.paths[index]).convert("RGB"))
        grey = bool(torch.rand(()) < GREY)
        if grey:
            image = TF.to_grayscale(image, 3)
        label = int(torch.randint(len(self.table), ()))
        tiles = []
        for cell in self.table[label]:
            tile = self.tile(TF.crop(image, cell // GRID * CELL, cell % GRID * CELL, CELL, CELL))
            shifts = torch.randint(1 if grey else SHIFT + 1, (3, 2)).tolist()
            channels = [tile[c, y : y + TILE, x : x + TILE] for c, (y, x) in enumerate(shifts)]
            tile = torch.stack(channels).float()
            mean, deviation = tile.mean((1, 2)), tile.std((1, 2), correction=0).clamp(min=1)
            tiles.append(TF.normalize(tile, mean, deviation, inplace=True))
        return torch.stack(tiles), label


def torchvision_batches(kind: Any, paths: list[str], batch_size: int, workers: int) -> Batches:
    # One long epoch, which spares the baseline the pause that a DataLoader makes between epochs.
    dataset = kind(paths)
    sampler = RandomSampler(dataset, num_samples=10**9)
    return endless(DataLoader(dataset, batch_size, sampler=sampler, num_workers=workers))


def stock_dali_pipeline(paths: list[str], batch_size: int, threads: int) -> Any:
    """No custom operator and no Python in the graph."""
    table = np.asarray(Permutations.generate(100))
    corners = np.stack(np.divmod(table, GRID), axis=-1).astype(np.int32) * CELL

    def whole_numbers(count: int, shape: list[int] | None = None) -> Any:
        return fn.random.uniform(values=list(range(count)), shape=shape, dtype=types.INT32)

    pipeline = Pipeline(batch_size, threads, None, seed=0)
    with pipeline:
        jpegs, _ = fn.readers.file(files=paths, random_shuffle=True, initial_fill=batch_size)
        position = fn.random.uniform(range=(0, 1), shape=[2])
        images = fn.resize(fn.decoders.image(jpegs), resize_shorter=RESIZE)
        images = fn.crop(images, crop=(CROP, CROP), crop_pos_y=position[0], crop_pos_x=position[1])
        colour = fn.random.coin_flip(probability=1 - GREY)
        images = fn.saturation(images, saturation=fn.cast(colour, dtype=types.FLOAT))
        planes = fn.transpose(images, perm=[2, 0, 1])
        label = whole_numbers(len(table))
        cells = types.Constant(corners)[label] + whole_numbers(CELL - TILE - SHIFT + 1, [9, 2])
        starts = fn.expand_dims(cells, axes=[1])
        starts = starts + whole_numbers(SHIFT + 1, [9, 3, 2]) * colour
        channels = [planes[channel] for channel in range(3)]
        windows = [
            fn.slice(
                channels[channel], start=starts[slot, channel], shape=[TILE, TILE], axes=[0, 1]
            )
            for slot, channel in itertools.product(range(9), range(3))
        ]
        tiles = fn.reshape(fn.stack(*windows), shape=[9, 3, TILE, TILE])
        mean = fn.reductions.mean(tiles, axes=[2, 3], keep_dims=True)
        deviation = math.max(fn.reductions.std_dev(tiles, mean, axes=[2, 3], keep_dims=True), 1.0)
        pipeline.set_outputs(fn.normalize(tiles, mean=mean, stddev=deviation), label)
    return pipeline


def stock_dali_batches(paths: list[str], batch_size: int, threads: int) -> Batches:
    iterator = DALIGenericIterator(
        stock_dali_pipeline(paths, batch_size, threads), ["tiles", "labels"]
    )
    return endless((batch[0]["tiles"],) for batch in iterator)
