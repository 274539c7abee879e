import numpy as np
import pytest

from dali_jigsaw import Puzzle
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.philox import philox
from dali_jigsaw.puzzle.plan import Planner
from dali_jigsaw.puzzle.sizes import resized_sizes

from .support.plans import COUNT, TABLE, digest, is_uniform

PUZZLE = Puzzle(flip=0.5)
IDENTITY = np.arange(9)[None]


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [  # the known answers that come with Random123
        ([0] * 4, 0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        ([0xFFFFFFFF] * 4, 2**64 - 1, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
        (
            [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
            0x299F31D0_A4093822,
            [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
        ),
    ],
)
def test_the_generator_is_philox(counter, key, expected):
    assert philox(key, *counter).tolist() == expected


def test_released_puzzles_never_change():
    plan = Planner(PUZZLE, TABLE, 2**40 + 7).draw(3, np.array([0, 1, 2, 1_281_166, 2**33]))
    corners = place_crops(plan, np.array([[256, 341]])).corners
    assert plan.labels.tolist() == [90, 28, 66, 70, 76]
    assert digest(corners, plan.flip, plan.grey[:, 0], plan.tile_corners) == "80d9993123d103f0"


def test_draws_are_uniform():
    plan = Planner(PUZZLE, TABLE, 0).draw(0, np.arange(COUNT))
    assert is_uniform(plan.labels, 100)
    corners = place_crops(plan, np.array([[256, 341]])).corners
    assert is_uniform(corners[:, 0] * 87 + corners[:, 1], 2 * 87)
    assert plan.flip.mean() == pytest.approx(0.5, abs=0.01)
    assert plan.grey.mean() == pytest.approx(0.3, abs=0.01)
    offsets = Planner(Puzzle(grayscale=1), IDENTITY, 0).draw(0, np.arange(COUNT)).tile_corners % 85
    assert is_uniform(offsets[:, 0, 0, 0] * 20 + offsets[:, 0, 0, 1], 400)
    assert is_uniform(offsets[:, 0, 0, 0] * 20 + offsets[:, 8, 0, 0], 400)


def test_channels_shift_independently_and_only_in_colour():
    grey, colour = (
        Planner(Puzzle(grayscale=p), IDENTITY, 0).draw(0, np.arange(COUNT)).tile_corners
        for p in (1, 0)
    )
    assert (grey == grey[:, :, :1]).all()
    shifts = (colour - grey)[:, 4].reshape(COUNT, 6)
    assert is_uniform(shifts @ 3 ** np.arange(6), 3**6)


@pytest.mark.parametrize(
    ("first", "second"),  # each is (seed, epoch, first index)
    [
        ((0, 0, 0), (0, 0, 1)),
        ((0, 0, 0), (0, 1, 0)),
        ((0, 0, 0), (1, 0, 0)),
        ((1, 0, 0), (0, 1, 0)),
        ((0, 1, 0), (0, 0, 1)),
        ((0, 0, 0), (2**32, 0, 0)),
    ],
)
def test_draws_are_independent_across_samples_epochs_and_seeds(first, second):
    a, b = (
        Planner(PUZZLE, TABLE, seed).draw(epoch, np.arange(COUNT) + start).labels
        for seed, epoch, start in (first, second)
    )
    assert is_uniform(a // 10 * 10 + b // 10, 100)


def test_switching_an_augmentation_on_moves_no_other_draw():
    plain, varied = (
        Planner(Puzzle(flip=p, grayscale=p, channel_shift=0), TABLE, 5).draw(2, np.arange(200))
        for p in (0, 0.5)
    )
    assert (plain.labels == varied.labels).all()
    assert (plain.crop_random_bits == varied.crop_random_bits).all()
    assert (plain.tile_corners == varied.tile_corners)[~varied.flip].all()


def test_resized_sizes_are_torchvisions():
    from torchvision.transforms.functional import _compute_resized_output_size

    sizes = np.random.default_rng(0).integers(1, 5000, (2000, 2))
    expected = [_compute_resized_output_size(size, [256]) for size in sizes.tolist()]
    assert resized_sizes(sizes, 256).tolist() == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tile": 84}, "does not fit in a 85-pixel cell"),
        ({"crop": 300}, "crop=300"),
        ({"grid": 0}, "grid=0"),
        ({"tile": 6.5}, "whole number"),
        ({"flip": float("nan")}, "probability"),
        ({"normalize": "batch"}, "one of"),
    ],
)
def test_an_impossible_puzzle_is_refused_when_made(options, message):
    with pytest.raises(ValueError, match=message):
        Puzzle(**options)
