import numpy as np
import pytest
from PIL import Image
from torchvision.transforms import functional as TF

from dali_jigsaw import Puzzle
from dali_jigsaw.images.resize import resize_whole, stacked_crops
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.plan import Planner
from dali_jigsaw.puzzle.sizes import Resizing

from ..support.properties import QUICK, given, st

WORD = st.sampled_from([0, 2**31, 2**32 - 1]) | st.integers(0, 2**32 - 1)


@QUICK
@given(
    short=st.integers(1, 400),
    aspect=st.floats(1, 4),
    upright=st.booleans(),
    resize=st.integers(8, 300),
    words=st.tuples(WORD, WORD),
    levels=st.sampled_from([[0, 255], [254, 255], range(256)]),
)
@pytest.mark.heavy
def test_the_crop_is_that_of_torchvisions_whole_resize(
    short, aspect, upright, resize, words, levels
):
    size = (int(short * aspect), short)[:: 1 if upright else -1]
    image = Image.fromarray(np.random.default_rng(short).choice(np.uint8(levels), (*size, 3)))
    puzzle, words = Puzzle(2, resize, resize - 3, 1, 0), np.array(words, np.uint64)
    theirs = TF.resize(image, resize)
    whole = np.asarray(TF.resize(TF.resize(image, [image.height, theirs.width]), theirs.size[::-1]))
    # Pillow may take the passes in the other order for a tall image.
    assert np.abs(whole - np.asarray(theirs, int)).max() <= (upright and aspect > 1.5)
    assert np.array_equal(resize_whole(image, Resizing(resize)), whole)
    plan = Planner(puzzle, np.arange(4)[None], 0).draw(0, np.arange(1))
    plan.crop_random_bits[0] = words
    y, x = words.astype(int) * (np.array(whole.shape[:2]) - puzzle.crop + 1) >> 32
    expected = whole[y : y + puzzle.crop, x : x + puzzle.crop]
    assert np.array_equal(stacked_crops(image, [plan]), expected)


@QUICK
@given(
    short=st.integers(1, 60),
    aspect=st.floats(4.1, 30),
    upright=st.booleans(),
    resize=st.integers(8, 90),
)
@pytest.mark.heavy
def test_a_strip_is_within_two_levels_of_torchvision(short, aspect, upright, resize):
    size = (int(short * aspect), short)[:: 1 if upright else -1]
    image = Image.fromarray(np.random.default_rng(short).integers(0, 256, (*size, 3), np.uint8))
    plan = Planner(Puzzle(2, resize, resize, 1, 0), np.arange(4)[None], short).draw(0, np.arange(1))
    y, x = place_crops(plan, np.array([size])).corners[0]
    expected = np.asarray(TF.resize(image, resize), int)[y : y + resize, x : x + resize]
    assert np.abs(stacked_crops(image, [plan]) - expected).max() <= 2
