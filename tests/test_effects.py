"""Blur, solarisation and the vertical flip, against torchvision."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from torchvision.transforms import functional as TF

from dali_jigsaw import Puzzle, View
from dali_jigsaw.puzzle import effects
from dali_jigsaw.puzzle.plan import Planner

from .support import AUGMENTED, SMALL, assert_same, puzzles
from .support.plans import TABLE

EFFECTS = {"vertical_flip": 0.5, "blur": 0.5, "solarize": 0.3}
NOISE = np.random.default_rng(0).integers(0, 2, (3, 200, 200, 3), np.uint8) * np.uint8(255)


@pytest.mark.parametrize("sigma", [0.1, 0.34, 0.7, 1, 2, 5.5, 16])
def test_each_tile_is_blurred_as_torchvision_does(make_loader, sigma):
    plain = Puzzle(3, 200, 198, 60, normalize="none", color_jitter=(0.4, 0.4, 0, 0))
    sharp = make_loader(NOISE, puzzle=plain).peek()[0].flatten(0, 1)
    puzzle = dataclasses.replace(plain, blur=1, blur_sigma=sigma)
    found = make_loader(NOISE, puzzle=puzzle).peek()[0].flatten(0, 1)
    expected = TF.gaussian_blur(sharp, 2 * math.ceil(3 * sigma) + 1, sigma)
    assert (found - expected).abs().max() < 1.5 and abs((found - expected).mean()) < 0.1


def test_solarisation_follows_the_blur_and_comes_before_normalising(make_loader):
    def view(**fields):
        views = {"v": View(40, blur=1, **{"normalize": "none", **fields})}
        return make_loader(views=views, outputs=("v",)).peek()[0]

    expected = TF.solarize(view().to(torch.uint8), 128)
    assert torch.equal(view(solarize=1), expected.float())
    halves = (0.5,) * 3
    torch.testing.assert_close(view(solarize=1, normalize=(halves, halves)), expected / 127.5 - 1)


def test_the_crop_is_turned_upside_down_before_it_is_cut(make_loader):
    plain = dataclasses.replace(SMALL, crop=48, tile=16, channel_shift=0, unshuffled=1)
    options = {"permutations": "random", "outputs": ("mosaic",)}
    turned = make_loader(puzzle=dataclasses.replace(plain, vertical_flip=1), **options).peek()[0]
    assert torch.equal(turned, TF.vflip(make_loader(puzzle=plain, **options).peek()[0]))


def test_the_draws_are_spread_as_asked_and_move_no_others():
    def plan(**fields):
        return Planner(Puzzle(flip=0.5, **fields), TABLE, 0).draw(0, np.arange(8000))

    found, plain = plan(**EFFECTS, blur_sigma=(1, 2)), plan()
    solarised, centre, first = found.effects[:, :3].T
    blurred = first > 0
    events = np.stack([found.flip, found.vertical_flip, blurred, solarised])
    assert events.mean(axis=1) == pytest.approx([0.5, 0.5, 0.5, 0.3], abs=0.02)
    assert np.abs(np.corrcoef(events) - np.eye(4)).max() < 0.04
    sigmas = (2 * np.log(centre[blurred] / first[blurred])) ** -0.5
    assert np.quantile(sigmas, [0, 0.25, 0.5, 1]) == pytest.approx([1, 1.25, 1.5, 2], abs=0.03)
    upright = ~found.vertical_flip
    assert np.array_equal(found.tile_corners[upright], plain.tile_corners[upright])
    assert np.array_equal(found.labels, plain.labels)
    assert np.array_equal(plan(solarize=0.3).effects[:, 0], solarised)


@pytest.mark.parametrize("cache", [None, "memory"])
def test_every_backend_gives_the_same(make_loader, way, cache):
    puzzle = dataclasses.replace(AUGMENTED, **EFFECTS)
    loader = make_loader(puzzle=puzzle, cache=cache, **way)
    assert_same(puzzles(loader), puzzles(make_loader(puzzle=puzzle)), loader)


def test_the_torch_operations_for_a_gpu_give_the_cpus_bits():
    rows = Planner(Puzzle(**EFFECTS), TABLE, 0).draw(0, np.arange(20)).effects
    tiles = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (20, 9, 3, 5, 5), np.uint8))
    reflected = torch.from_numpy(np.pad(np.arange(5), 6, "reflect"))
    found = effects._on_a_device(tiles, torch.from_numpy(rows), [reflected] * 2)
    assert torch.equal(found, effects.apply_effects(tiles, torch.from_numpy(rows)))


@pytest.mark.parametrize("sigma", [0, (2, 1), (1, 17), "1"])
def test_a_wrong_sigma_is_refused(sigma):
    with pytest.raises(ValueError, match="blur_sigma="):
        Puzzle(blur_sigma=sigma)
