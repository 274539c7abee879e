"""The CPU operator's core and the JPEG header check, under sanitizers."""

import dataclasses
import io
import itertools

import numpy as np
import pytest
from PIL import Image

from dali_jigsaw import Puzzle
from dali_jigsaw.images.decode import orientation

from ..support import NEEDS_CXX, encode, picture
from ..support.odd_images import odd_files
from .harness import (
    BLURRED,
    DTYPES,
    FORMS,
    GEOMETRIES,
    JITTERED,
    SHAPED,
    assert_wild_plans_are_refused,
    make_case,
    run,
    sanitized,
)

# One group, so that the harness is compiled once.
pytestmark = [pytest.mark.heavy, NEEDS_CXX, pytest.mark.xdist_group("cpu harness")]

VECTOR, PORTABLE, HEADER = range(3)
SIZES = [(1, 1), (2, 7), (66, 66), (256, 300), (375, 500), (501, 333), (900, 1300), (5, 70)]


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return sanitized("cpu_harness.cc", tmp_path_factory.mktemp("address"), "address,undefined")


@pytest.mark.parametrize("engine", [VECTOR, PORTABLE])
@pytest.mark.parametrize(("jpegs", "regions"), [(0, False), (8, False), (8, True), (4, True)])
def test_the_cpu_core_equals_pillow_and_the_reference_to_the_bit(address, engine, jpegs, regions):
    for puzzle, (dtype, mode) in zip(GEOMETRIES * 2, FORMS, strict=True):
        case = make_case(dataclasses.replace(puzzle, normalize=mode), SIZES, jpegs, regions, True)
        case.check(run(address, case.request(engine, dtype)), dtype)


@pytest.mark.parametrize("engine", [VECTOR, PORTABLE])
@pytest.mark.parametrize("as_mosaic", [False, True])
def test_colour_and_the_mosaic_equal_the_reference_to_the_bit(address, engine, as_mosaic):
    for puzzle, (dtype, mode) in zip(itertools.cycle(JITTERED), FORMS):
        case = make_case(dataclasses.replace(puzzle, normalize=mode), SIZES[2:6], jpegs=2)
        case.as_mosaic = as_mosaic
        case.check(run(address, case.request(engine, dtype)), dtype)


@pytest.mark.parametrize("engine", [VECTOR, PORTABLE])
@pytest.mark.parametrize("name", BLURRED)
def test_blur_solarisation_and_the_vertical_flip_equal_the_reference(address, engine, name):
    case = make_case(BLURRED[name], SIZES, jpegs=4, turned=True)
    case.check(run(address, case.request(engine, DTYPES[0])), DTYPES[0])


@pytest.mark.parametrize("engine", [VECTOR, PORTABLE])
@pytest.mark.parametrize("name", SHAPED)
def test_bicubic_rectangles_and_windows_equal_pillow(address, engine, name):
    case = make_case(SHAPED[name], SIZES, jpegs=4, regions=True, turned=True)
    case.as_mosaic = engine == VECTOR
    case.check(run(address, case.request(engine, DTYPES[0])), DTYPES[0])


def test_it_is_right_at_random_sizes(address):
    rng = np.random.default_rng(0)
    for scale in [None, (0.02, 1)] * 30:
        tile, shift, slack = rng.integers([1, 0, 0], [40, 4, 9])
        side = 2 * (tile + shift) + slack
        puzzle = Puzzle(2, side + slack, side, tile, shift, 0.5, 0.5, scale=scale)
        puzzle = dataclasses.replace(puzzle, interpolation=rng.choice(["bilinear", "bicubic"]))
        case = make_case(puzzle, rng.integers(8, 6 * side + 9, (4, 2)).tolist(), 2, regions=True)
        case.check(run(address, case.request(VECTOR, DTYPES[0])), DTYPES[0])


def test_the_sums_of_a_large_white_tile_do_not_overflow(address):
    case = make_case(Puzzle(2, 1600, 1600, 800, 0), [(1600, 1600)])
    case.images[0][:], case.tiles[:] = 255, 255
    case.check(run(address, case.request(VECTOR, DTYPES[0])), DTYPES[0])


def test_a_wild_plan_is_an_error_and_never_a_stray_read(address):
    assert_wild_plans_are_refused(address, VECTOR)


@pytest.mark.filterwarnings("ignore")
def test_the_header_check_gives_only_the_size_and_orientation_that_pillow_sees(address):
    rng = np.random.default_rng(0)
    ordinary = [encode(picture(0)), encode(picture(0).convert("L"), progressive=True)]
    odd = odd_files()
    ordinary += [odd[name] for name in ("JPEG0", "JPEG1", "upright xmp", "trailer", "restarts")]
    files = ordinary + list(odd.values()) + [odd["JPEG1"][:cut] for cut in range(len(odd["JPEG1"]))]
    for _ in range(3000):
        changed = np.frombuffer(odd[rng.choice(["JPEG1", "JPEG6", "camera"])], np.uint8).copy()
        changed[rng.integers(0, 250, 2)] = rng.choice([0, 1, 6, 255, rng.integers(256)], 2)
        files.append(changed.tobytes())
    data = b"".join(np.array([HEADER, len(file)], np.int32).tobytes() + file for file in files)
    sizes = np.frombuffer(run(address, data), np.int32).reshape(-1, 4).tolist()
    assert [size[:3] for size in sizes[: len(ordinary)]] == [[70, 90, 1]] * len(ordinary)
    assert sizes[files.index(odd["camera"])] == [90, 70, 6, 0]
    for file, (height, width, turn, is_grey) in zip(files, sizes, strict=True):
        if height:
            assert b"\xff\xd9" in file
            try:
                image = Image.open(io.BytesIO(file))
            except (OSError, Image.DecompressionBombError):
                continue  # DALI then fails on it too, and its batch is redone
            assert (image.size, orientation(image), image.mode) == (
                (width, height) if turn < 5 else (height, width),
                turn,
                "L" if is_grey else "RGB",
            )
