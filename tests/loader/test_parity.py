"""Promise 1: the same puzzles, whatever makes them."""

import dataclasses

import numpy as np
import pytest
import torch
from torchvision.transforms import functional as TF

from dali_jigsaw import Puzzle

from ..support import SMALL, assert_same, order, puzzles
from ..support.reference import by_definition

GEOMETRIES = {
    "default": Puzzle(normalize="none"),
    "paper": Puzzle(crop=225, flip=0.5, normalize="none"),
    "gapless": Puzzle(resize=99, crop=99, tile=33, channel_shift=0, flip=0.5, normalize="none"),
    "2x2": Puzzle(grid=2, resize=40, crop=37, tile=13, channel_shift=5, normalize="none"),
    "4x4": Puzzle(grid=4, resize=90, crop=70, tile=16, channel_shift=1, flip=1, normalize="none"),
    "scaled": Puzzle(scale=(0.08, 1), flip=0.5, tile_grayscale=0.3, normalize="none"),
    "past resize": Puzzle(2, 40, 99, 45, 3, scale=(0.5, 1), ratio=(0.5, 2), normalize="none"),
    "far down": Puzzle(2, 300, 31, 13, 1, scale=(0.5, 1), normalize="none"),
}


@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.heavy
def test_puzzles_are_what_torchvision_makes_of_the_definition(make_loader, way, geometry):
    loader = make_loader(puzzle=GEOMETRIES[geometry], seed=3, **way)
    assert_same(puzzles(loader), {i: by_definition(loader, i) for i in range(23)}, loader)


@pytest.mark.parametrize(
    ("folder", "geometry"), [("photos/val", "default"), ("flowers/val", "scaled")]
)
@pytest.mark.heavy
def test_real_photographs(make_loader, real_data, way, folder, geometry):
    loader = make_loader(real_data / folder, puzzle=GEOMETRIES[geometry], batch_size=32, **way)
    expected = {i: by_definition(loader, i) for i in range(len(loader.dataset))}
    assert_same(puzzles(loader), expected, loader)


@pytest.mark.parametrize("grid", [2, 3, 4])
@pytest.mark.parametrize("flip", [0, 1])
def test_each_slot_holds_the_cell_that_its_label_names(make_loader, way, grid, flip):
    puzzle = Puzzle(grid, 122, 122, 20, 3, grayscale=0, flip=flip, normalize="none")
    y, x = np.mgrid[:122, :122].astype(np.uint8)
    loader = make_loader([np.stack([y, x, x], -1)] * 40, puzzle=puzzle, batch_size=16, **way)
    steps, shifts = torch.arange(20.0), set()
    for tiles, label in puzzles(loader).values():
        for tile, cell in zip(tiles, np.asarray(loader.permutations)[label], strict=True):
            rows, columns = tile[0], 121 - tile[1:] if flip else tile[1:]
            assert (rows == rows[0, 0] + steps[:, None]).all()
            assert (columns == columns[:, :1, :1] + steps).all()
            assert (rows // puzzle.cell == cell // grid).all()
            assert (columns // puzzle.cell == cell % grid).all()
            shifts.add(int(columns[0, 0, 0] - columns[1, 0, 0]))
    assert shifts == set(range(-3, 4))


@pytest.mark.parametrize(("batch_size", "workers"), [(1, 1), (7, 3), (64, 0)])
def test_batch_size_and_workers_change_nothing(make_loader, way, batch_size, workers):
    loader = make_loader(**{**way, "batch_size": batch_size, "num_workers": workers})
    found, expected = list(loader), list(make_loader())
    assert order(found) == order(expected)
    assert_same(puzzles(found), puzzles(expected), loader)


@pytest.mark.heavy
def test_spawned_workers_give_the_same(make_loader):
    loader = make_loader(num_workers=1, multiprocessing_context="spawn", cache="memory")
    reference = make_loader()
    for _ in range(2):
        assert_same(puzzles(loader), puzzles(reference))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("how", ["tile", "imagenet", "none", ((0.1, 0.5, 0.9), (1, 0.5, 0.01))])
@pytest.mark.heavy
def test_normalisation_and_dtype(make_loader, way, how, dtype):
    values = make_loader(**way).peek()[0].double()
    if how == "tile":
        deviation, mean = torch.std_mean(values, (3, 4), correction=0, keepdim=True)
        values = (values - mean) / deviation.clamp(min=1)
    elif how == "imagenet":
        values = TF.normalize(values / 255, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    elif how != "none":
        values = TF.normalize(values / 255, *how)
    loader = make_loader(puzzle=dataclasses.replace(SMALL, normalize=how), dtype=dtype, **way)
    tiles, labels, indices = loader.peek()
    assert (tiles.dtype, labels.dtype, indices.dtype) == (dtype, torch.int64, torch.int64)
    assert tiles.device == labels.device == indices.device == loader.device
    torch.testing.assert_close(tiles, values.to(dtype))


def test_a_flat_tile_is_zero_and_not_noise(make_loader, way):
    flat = [np.full((60, 60, 3), 200, np.uint8)]
    loader = make_loader(flat, puzzle=dataclasses.replace(SMALL, normalize="tile"), **way)
    assert (loader.peek()[0] == 0).all()
