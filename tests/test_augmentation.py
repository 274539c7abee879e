"""Random resized crops and colour jitter, against torchvision; and how their draws are spread."""

import colorsys
import dataclasses
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import ColorJitter, RandomResizedCrop
from torchvision.transforms import functional as TF

from dali_jigsaw import Permutations, Puzzle, View
from dali_jigsaw.puzzle import colour
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.plan import Planner

from .support import ROOT, picture
from .support.plans import COUNT, TABLE, digest, is_uniform

EVERYTHING = Puzzle(
    flip=0.5,
    scale=(0.08, 1),
    color_jitter=(0.4, 0.4, 0.4, 0.1),
    tile_color_jitter=(0.4, 0, 0, 0),
    tile_grayscale=0.5,
)


def are_alike(first, second):
    """Kolmogorov and Smirnov's two-sample test, at a level of one in 100,000."""
    first, second, values = np.sort(first), np.sort(second), np.union1d(first, second)
    shares = [np.searchsorted(side, values, "right") / len(side) for side in (first, second)]
    return np.abs(shares[0] - shares[1]).max() < 2.47 * np.sqrt(1 / len(first) + 1 / len(second))


def jittered(image, at, factor):
    """[3, H, W] uint8, with one of the four factors fixed."""
    jitter = [(factor, factor) if part == at else 0 for part in range(4)]
    view = View(8, color_jitter=jitter)
    plan = Planner(Puzzle(), TABLE, 0, {"v": view}).draw(0, np.arange(1), "v")
    return colour.apply_jitter(image[None, None], torch.from_numpy(plan.colour), view)[0, 0].int()


@pytest.mark.parametrize(
    ("size", "scale", "ratio"),
    [
        ((256, 341), (0.08, 1), (3 / 4, 4 / 3)),
        ((384, 256), (0.8, 1), (3 / 4, 4 / 3)),  # where the attempts often fail
        ((256, 900), (0.6, 1), (0.5, 1.1)),  # and where they always do
        ((256, 256), (0.2, 0.3), (2, 5)),
    ],
)
def test_crops_are_distributed_as_torchvisions(size, scale, ratio):
    torch.manual_seed(0)
    image = torch.empty(1, *size)
    theirs = np.array([RandomResizedCrop.get_params(image, scale, ratio) for _ in range(4000)])
    plan = Planner(Puzzle(scale=scale, ratio=ratio), TABLE, 0).draw(0, np.arange(COUNT))
    ours = np.concatenate(place_crops(plan, np.array([size]))[2:], axis=1)
    ours, theirs = ([*b.T, b[:, 2] * b[:, 3], b[:, 2] / b[:, 3]] for b in (ours, theirs))
    assert all(map(are_alike, ours, theirs))
    assert not are_alike(ours[2] * 1.05, theirs[2])


@pytest.mark.parametrize("jitter", [(0.4, 1.5, 0.1, 0.2), ((0.5, 3), (0, 1), (1, 2), (-0.1, 0.4))])
def test_factors_are_distributed_as_color_jitters(jitter):
    torch.manual_seed(0)
    made = ColorJitter(*jitter)
    ranges = made.brightness, made.contrast, made.saturation, made.hue
    theirs = np.array([ColorJitter.get_params(*ranges)[1:] for _ in range(3000)])
    drawn = np.random.default_rng(0).integers(2**32, size=(COUNT, 4), dtype=np.uint64)
    ours = colour.jitter_factors(Puzzle(color_jitter=jitter).color_jitter, drawn)
    assert all(map(are_alike, ours.T, theirs.T))


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
@pytest.mark.parametrize("factor", [0, 0.13, 0.6, 0.97, 1, 1.25, 1.4, 2])
def test_three_jitters_are_within_a_level_of_torchvisions(name, factor):
    noise = np.random.default_rng(0).integers(0, 256, (150, 150, 3), np.uint8)
    adjust = getattr(TF, f"adjust_{name}")
    for image in (picture(0), Image.fromarray(noise)):
        levels = TF.pil_to_tensor(image)
        ours = jittered(levels, ["brightness", "contrast", "saturation"].index(name), factor)
        assert (ours - TF.pil_to_tensor(adjust(image, factor))).abs().max() <= (factor != 1)
        # Older releases truncate a tensor's grey where Pillow rounds it, which a factor of 2 shows.
        truncates = TF.rgb_to_grayscale(torch.tensor([0, 1, 0]).byte().view(3, 1, 1)).item() == 0
        allowed = (factor != 1) + (truncates and (name, factor) == ("saturation", 2))
        assert (ours - adjust(levels, factor)).abs().max() <= allowed


@pytest.mark.parametrize("turn", [-0.5, -0.2, 0.05, 1 / 3])
def test_hue_is_a_rotation_in_yiq_that_goes_hsvs_way(turn):
    levels = torch.randint(90, 166, (3, 20, 20), generator=torch.Generator().manual_seed(0))
    found = jittered(levels.byte(), 3, turn).flatten(1).T.tolist()
    for before, after in zip(levels.flatten(1).T.tolist(), found, strict=True):
        (y, i, q), (new_y, new_i, new_q) = (colorsys.rgb_to_yiq(*rgb) for rgb in (before, after))
        turned = complex(i, q) * np.exp(-2j * np.pi * turn)
        assert abs(new_y - y) < 2 and abs(complex(new_i, new_q) - turned) < 2
    red = torch.tensor([180, 100, 100], dtype=torch.uint8).view(3, 1, 1)
    hue = colorsys.rgb_to_hsv(*jittered(red, 3, turn).flatten().tolist())[0]
    assert abs((hue - turn + 0.5) % 1 - 0.5) < 0.06


@pytest.mark.parametrize(("turn", "gap"), [(0.1, 8), (0.2, 9), (0.4, 12)])
@pytest.mark.heavy
def test_on_photographs_hue_is_as_far_from_torchvisions_as_the_manual_says(real_data, turn, gap):
    gaps = []
    for path in sorted((real_data / "photos" / "val").iterdir()):
        levels = TF.pil_to_tensor(Image.open(path).convert("RGB").resize((48, 48)))
        gaps += [(jittered(levels, 3, t) - TF.adjust_hue(levels, t)).abs() for t in (turn, -turn)]
    assert torch.stack(gaps).float().mean() == pytest.approx(gap, abs=0.5)


def test_grey_stays_grey_under_any_jitter():
    puzzle = Puzzle(color_jitter=(0, 0, 5, 0.5), tile_color_jitter=(0, 0, 0.4, 0.5))
    plan = Planner(puzzle, TABLE, 0).draw(0, np.arange(300))
    tiles = torch.arange(256, dtype=torch.uint8).view(16, 16).repeat(300, 9, 3, 1, 1)
    assert torch.equal(colour.apply_jitter(tiles, torch.from_numpy(plan.colour), puzzle), tiles)


def test_draws_are_independent_across_tiles_views_and_repeats():
    view = View(64, scale=(0.08, 1), flip=0.5, color_jitter=(0.4, 0, 0, 0))
    planner = Planner(
        dataclasses.replace(EVERYTHING, grayscale=0), TABLE, 0, {"a": view, "b": view}, 2
    )
    draws = []
    for name in ("tiles", "a", "b"):
        plan = planner.draw(0, np.arange(COUNT // 4), name)
        columns = [plan.flip, *plan.crop_random_bits[:, :4].T, *plan.colour.sum((2, 3)).T]
        columns += [plan.labels, *plan.grey.T] * (name == "tiles")
        draws += [repeat for column in columns for repeat in np.split(column.astype(float), 2)]
    ranks = np.argsort(
        np.argsort(np.array(draws) + np.random.default_rng(0).random(np.shape(draws)) * 1e-9)
    )
    correlations = np.corrcoef(ranks) - np.eye(len(draws))
    assert np.abs(correlations).max() < 5 / np.sqrt(COUNT // 4)


def test_the_shares_of_grey_tiles_and_of_unshuffled_puzzles():
    table = np.roll(np.asarray(Permutations.generate(30).with_identity()), 5, axis=0)
    plain, varied = (
        Planner(Puzzle(grayscale=0, **fields), table, 0).draw(0, np.arange(COUNT))
        for fields in ({}, {"unshuffled": 0.7, "tile_grayscale": 0.1})
    )
    assert varied.grey.mean() == pytest.approx(0.1, abs=0.003)
    assert (varied.labels == 5).mean() == pytest.approx(0.7 + 0.3 / len(table), abs=0.01)
    assert ((varied.labels == 5) | (varied.labels == plain.labels)).all()
    assert is_uniform((varied.labels[varied.labels != 5] - 6) % len(table), len(table) - 1)
    grey = varied.tile_corners[varied.grey]
    assert (grey == grey[:, :1]).all()


def test_released_augmentations_never_change():
    planner = Planner(EVERYTHING, TABLE, 2**40 + 7, {"image": View(224, scale=(0.08, 1))}, 2)
    found = []
    for name in ("tiles", "image"):
        plan = planner.draw(3, np.array([0, 1, 2**33]), name)
        found += [*place_crops(plan, np.array([[375, 500]] * 3)), plan.labels, plan.grey]
        found += [plan.tile_corners, plan.colour * 2**20]
    assert digest(*found) == "ae1393723bd381fb"


def test_with_identity():
    rows = [[1, 0, 2, 3], [0, 1, 2, 3], [3, 2, 1, 0]]
    for given in (rows, rows[::2]):
        assert np.asarray(Permutations(given).with_identity()).tolist() == [rows[1], *rows[::2]]


@pytest.mark.parametrize("grid", [2, 3, 4, 16])
def test_for_size_is_sound_at_every_size(grid):
    for side in [*range(grid, 300), 1024, 8192]:
        puzzle = Puzzle.for_size(side, grid, flip=0.5)
        assert (puzzle.resize, puzzle.grid, puzzle.flip) == (side, grid, 0.5)
        assert side - grid < puzzle.crop <= side and puzzle.tile >= 0.66 * puzzle.cell
    assert Puzzle.for_size(256) == Puzzle()
    assert Puzzle.for_size(96, tile=32) == Puzzle(3, 96, 96, 32, 0)


@pytest.mark.parametrize("fields", [{"resize": 64}, {"crop": 99}, {"tile": 90}, {"grid": 5}])
def test_an_impossible_geometry_suggests_one_that_fits(fields):
    with pytest.raises(ValueError, match="would fit") as caught:
        Puzzle(**fields)
    suggested = str(caught.value).rpartition(": ")[2].removesuffix(" would fit.")
    assert Puzzle(**fields | eval(f"dict({suggested})")).tile > 15


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scale": (1, 0.5)}, "least, most"),
        ({"scale": 0.5}, "least, most"),
        ({"scale": (8, 100)}, "shares"),
        ({"ratio": (0, 1)}, "width over height"),
        ({"color_jitter": 0.4}, "brightness, contrast"),
        ({"color_jitter": (0.4, 0.4, 0.4, 0.6)}, "hue=0.6"),
        ({"tile_color_jitter": (-1, 0, 0, 0)}, "brightness=-1"),
        ({"normalize": ((124, 116, 104), (58, 57, 57))}, "by 255"),
        ({"normalize": ((0.5,) * 3, (0,) * 3)}, "std"),
        ({"unshuffled": 70}, "probability"),
    ],
)
def test_a_wrong_augmentation_is_refused_when_made(fields, message):
    with pytest.raises(ValueError, match=message):
        Puzzle(**fields)


def test_a_puzzle_pickled_by_the_first_release_means_the_defaults():
    stored = (ROOT / "tests" / "stored" / "v1" / "puzzle.pickle").read_bytes()
    puzzle = pickle.loads(stored)
    assert {puzzle, dataclasses.replace(puzzle), Puzzle(**puzzle.as_dict())} == {Puzzle(tile=32)}
