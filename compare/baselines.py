"""How the same job is done without this package. Each makes the default puzzle, in float32."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from nvidia.dali import Pipeline, fn, math, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from dali_jigsaw import Permutations, Puzzle, open_source
from dali_jigsaw.comparison.contenders import endless
from dali_jigsaw.comparison.timing import Batches
from dali_jigsaw.comparison.usual import TileByTile, usual_loader

GRID, RESIZE, CROP, CELL, TILE, SHIFT, GREY = 3, 256, 255, 85, 64, 2, 0.3
BLURRED = Puzzle(blur=0.5, solarize=0.2)


def tile_by_tile(paths: list[str], puzzle: Puzzle | None = None) -> TileByTile:
    return TileByTile(
        open_source(paths), puzzle or Puzzle(), np.asarray(Permutations.generate(100))
    )


def torchvision_batches(kind: Any, paths: list[str], batch_size: int, workers: int) -> Batches:
    return endless(usual_loader(kind(paths), batch_size, workers))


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
