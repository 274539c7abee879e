"""Views for evaluation, crops from the original, and random orders."""

import collections
import dataclasses

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import functional as TF

from dali_jigsaw import Permutations, Puzzle, View, open_source
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.plan import Planner

from ..support import SMALL, assert_same, puzzles
from ..support.reference import resized

OUTPUTS = ("image", "labels", "indices")


def plain(size, **fields):
    return View(size, normalize="none", **fields)


def pictures(loader):
    return [Image.open(loader.dataset.name(index)).convert("RGB") for index in range(23)]


def assert_pixels(loader, expected):
    found = puzzles(loader)
    wanted = {i: (TF.pil_to_tensor(image), found[i][1]) for i, image in enumerate(expected)}
    assert_same(found, wanted, loader)


@pytest.mark.parametrize(
    ("view", "steps"),
    [
        (plain(40, resize=47, mode="center"), [transforms.Resize(47), transforms.CenterCrop(40)]),
        (plain(41, mode="center"), [transforms.Resize(52), transforms.CenterCrop(41)]),
        (plain(45, resize="original", mode="stretch"), [lambda image: resized(image, (45, 45))]),
        (
            plain(30, resize=64, mode="stretch"),
            [transforms.Resize(64), lambda image: resized(image, (30, 30))],
        ),
    ],
    ids=["centre", "centre at the puzzle's resize", "stretch of the original", "stretch"],
)
def test_a_fixed_view_is_torchvisions(make_loader, way, view, steps):
    views = {"other": plain(20, resize=90), "image": view}
    loader = make_loader(views=views, outputs=OUTPUTS, **way)
    assert_pixels(loader, map(transforms.Compose(steps), pictures(loader)))


def test_a_crop_from_the_original_is_resampled_once(make_loader, way):
    view = plain(33, resize="original", scale=(0.1, 1))
    loader, expected = make_loader(views={"image": view}, outputs=OUTPUTS, **way), []
    planner = Planner(SMALL, np.asarray(loader.permutations), 0, loader.views, 1)
    for index, image in enumerate(pictures(loader)):
        box = place_crops(planner.draw(0, np.array([index]), "image"), np.array([image.size[::-1]]))
        expected.append(resized(TF.crop(image, *box.corners[0], *box.extents[0]), (33, 33)))
    assert_pixels(loader, expected)


def test_a_cut_depends_on_its_own_resize_alone(make_loader, way):
    views = {"a": plain(20, resize="original", scale=(0.5, 1)), "b": plain(20, resize=90)}
    loader = make_loader(views=views, **way)
    beside_others = puzzles((tiles, labels, indices) for tiles, labels, _, _, indices in loader)
    assert_same(beside_others, puzzles(make_loader()), loader)


def test_views_that_cannot_be_made_are_refused(make_loader, photos):
    drafted = open_source(photos, draft=True)
    for make, message in [
        (lambda: View(20, mode="center", scale=(0.5, 1)), "takes no scale"),
        (lambda: View(20, resize="original"), "needs a scale"),
        (lambda: Puzzle(resize="original"), "needs a scale"),
        (lambda: View(20, resize=19), "does not fit"),
        (lambda: make_loader(drafted, views={"a": View(20, resize=30)}), "one size"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()


@pytest.mark.heavy
def test_jitter_probability_leaves_the_other_tiles_as_they_were(make_loader, way):
    def tiles(**fields):
        puzzle = dataclasses.replace(SMALL, **fields)
        return make_loader(puzzle=puzzle, batch_size=23, **way).peek()[0].flatten(2)

    jitter = {"tile_color_jitter": ((0.2, 0.6), 0, 0, 0)}
    sometimes = tiles(**jitter, jitter_probability=0.3)
    jittered, untouched = ((sometimes == other).all(2) for other in (tiles(**jitter), tiles()))
    assert (jittered ^ untouched).all() and 0.2 < jittered.float().mean() < 0.4


def test_each_output_has_its_own_transform_and_random_numbers(make_loader):
    drawn = []

    def invert(pixels, random):
        drawn.append((pixels.dtype, tuple(pixels.shape), random(2)))
        return 255 - pixels

    views = {"a": plain(20), "b": plain(30)}
    changed = make_loader(views=views, transform={"a": invert, "tiles": invert}).peek()
    tiles, _, a, b, _ = make_loader(views=views).peek()
    assert changed[0].equal(255 - tiles) and changed[2].equal(255 - a) and changed[3].equal(b)
    assert drawn[1][:2] == (torch.uint8, (5, 3, 20, 20)) and not drawn[0][2].equal(drawn[1][2])
    with pytest.warns(UserWarning, match="never called"):
        make_loader(views=views, outputs=["a"], transform=invert)


@pytest.mark.parametrize("permutations", ["random", 5])
@pytest.mark.parametrize("grid", [2, 7])
@pytest.mark.heavy
def test_order_says_which_cell_each_slot_holds(make_loader, way, grid, permutations):
    puzzle = Puzzle(grid, 56, 56, 56 // grid, 0, normalize="none")
    options = {"puzzle": puzzle, "outputs": ("tiles", "order"), "batch_size": 23, **way}
    tiles, order, _ = make_loader(permutations=permutations, **options).peek()
    identity = Permutations(np.arange(grid**2)[None])
    in_order = make_loader(permutations=identity, **options).peek()[0]
    assert order.dtype == torch.int64 and len(order.unique(dim=0)) > 3
    assert tiles.equal(in_order[torch.arange(23)[:, None], order])


@pytest.mark.heavy
def test_random_orders_are_uniform(make_loader):
    puzzle = Puzzle(2, 8, 8, 2, 0)
    loader = make_loader(puzzle=puzzle, permutations="random", repeats=200, batch_size=23)
    assert loader.outputs == ("tiles", "order", "indices")
    seen = collections.Counter(map(tuple, loader.peek()[1].tolist()))
    expected = 23 * 200 / 24
    chi_square = sum((count - expected) ** 2 / expected for count in seen.values())
    assert len(seen) == 24 and chi_square < 50  # which 23 degrees of freedom pass 1 time in 1,000
    with pytest.raises(ValueError, match='"order"'):
        make_loader(permutations="random", outputs=["labels"])
