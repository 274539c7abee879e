"""The CUDA kernel's own source, run on the host under sanitizers with the launchers' arguments."""

import dataclasses
import shutil

import numpy as np
import pytest
import torch

from dali_jigsaw import Puzzle

from ..support import NEEDS_CXX, ROOT
from . import launcher
from .harness import (
    BLURRED,
    ELEMENTS,
    FORMS,
    GAPLESS,
    GEOMETRIES,
    JITTERED,
    SCALED_UP,
    SHAPED,
    TINY_TILES,
    assert_wild_plans_are_refused,
    make_case,
    run,
    sanitized,
)

# One group, so that each harness is compiled once.
pytestmark = [pytest.mark.heavy, NEEDS_CXX, pytest.mark.xdist_group("kernel harness")]

OPERATOR, LAUNCHER = range(2)
# Up, down, far down, odd sizes, a single pixel, and a strip each way.
SIZES = [(31, 50), (375, 500), (701, 467), (1, 1), (5, 90), (400, 30)]
SYNC = "__syncthreads();"
WRONG, STRAY, RACE = "not the reference", "AddressSanitizer|runtime error", "ThreadSanitizer"
FAULTS = {  # the sanitizer, the text, what replaces it, and the symptom
    "mirror off by one": ("address", "box.width - 1 - x", "box.width - x", f"{STRAY}|{WRONG}"),
    "a tap too many": ("address", "x < columns", "x <= columns", f"{STRAY}|{WRONG}"),
    "a row too many": (
        "address",
        "at < box.height * box.width",
        "at < (box.height + 1) * box.width",
        STRAY,
    ),
    "no rounding between the passes": (
        "address",
        "ResampledLevel(sum[c])",
        "ResampledLevel(sum[c] - kOneHalf)",
        WRONG,
    ),
    "both steps in one scratch": ("address", "StepWords(step)", "int64_t{0}", f"{STRAY}|{WRONG}"),
    "no barrier after the filters": ("thread", f"{SYNC}  // the filters", "", RACE),
    "no barrier after resampling": ("thread", f"{SYNC}  // the pixels", "", RACE),
    "no barrier after the sums": ("thread", f"{SYNC}  // the partial", "", RACE),
    "no barrier before the jitter": ("thread", f"{SYNC}  // the channels' sums", "", RACE),
    "a jitter by stale sums": ("address", "arguments.pass - 1", "0", WRONG),
    "a blur past the edge": (
        "address",
        "Reflected(at + tap, side)",
        "at + tap",
        f"{STRAY}|{WRONG}",
    ),
    "a blur in place": ("address", "arguments.across", "arguments.levels", WRONG),
    "no barrier after the affines": ("thread", f"{SYNC}  // the affines", "", RACE),
}


@pytest.fixture(scope="module")
def harnesses(tmp_path_factory):
    """By sanitizer and by whether faults are planted, each of which $PLANTED switches on."""
    faulty = shutil.copytree(ROOT / "plugins", tmp_path_factory.mktemp("faulty") / "plugins")
    kernel = (faulty / "kernel.cuh").read_text()
    for number, (_, right, wrong, _) in enumerate(FAULTS.values()):
        assert kernel.count(right) == 1
        planted = f"(Planted({number}) ? {wrong} : {right})"
        kernel = kernel.replace(right, planted if wrong else f"if (!Planted({number})) {right}")
    assert kernel.count(SYNC) == kernel.count(f")) {SYNC}")  # every barrier has its fault
    (faulty / "kernel.cuh").write_text(kernel)
    return {
        (name, plugins == faulty): sanitized(
            "kernel_harness.cc", tmp_path_factory.mktemp(name), flags, plugins=plugins
        )
        for name, flags in {"address": "address,undefined", "thread": "thread"}.items()
        for plugins in (ROOT / "plugins", faulty)
    }


def from_the_launcher(case, dtype):
    images = list(map(torch.from_numpy, case.images))
    launch = launcher.pack_launch(images, case.plans, case.cut(dtype))
    for unwritten in launch.buffers[:5]:  # stale bytes might pass for addresses
        unwritten.view(torch.uint8).fill_(0x55)
    buffers = [(0, bytes(launch.arguments))]
    buffers += [(b.data_ptr(), b.view(torch.uint8).numpy().tobytes()) for b in launch.buffers]
    header = [ELEMENTS.index(dtype), launch.blocks, launcher.BLOCK_SIZE, len(buffers)]
    header.append(sum(1 << each for each in launch.passes))
    parts = [np.int32(LAUNCHER).tobytes(), np.array(header, np.int64).tobytes()]
    for address, content in buffers:
        parts += [np.array([address, len(content)], np.int64).tobytes(), content]
    return b"".join(parts)


def check_kernel(harness, packer, puzzle, dtype, sizes, as_mosaic=False, **environment):
    case = make_case(puzzle, sizes, jpegs=len(sizes) // 2)
    case.as_mosaic = as_mosaic
    request = from_the_launcher(case, dtype) if packer == LAUNCHER else case.request(packer, dtype)
    case.check(run(harness, request, **environment), dtype)


@pytest.mark.parametrize("packer", [OPERATOR, LAUNCHER], ids=["launch.h", "launcher.py"])
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
@pytest.mark.parametrize("puzzle", GEOMETRIES, ids=lambda puzzle: f"tile {puzzle.tile}")
def test_the_kernel_resamples_as_pillow_does_to_the_bit(harnesses, sanitizer, packer, puzzle):
    sizes = [*SIZES, (puzzle.resize, puzzle.resize + 7)]
    check_kernel(harnesses[sanitizer, False], packer, puzzle, torch.float32, sizes)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
@pytest.mark.parametrize("puzzle", GEOMETRIES[::3], ids=lambda puzzle: f"tile {puzzle.tile}")
def test_the_kernel_equals_the_reference_in_each_dtype_and_mode(harnesses, sanitizer, puzzle):
    for dtype, mode in FORMS:
        changed, sizes = dataclasses.replace(puzzle, normalize=mode), [(puzzle.resize,) * 2]
        check_kernel(harnesses[sanitizer, False], LAUNCHER, changed, dtype, sizes)


@pytest.mark.parametrize("packer", [OPERATOR, LAUNCHER], ids=["launch.h", "launcher.py"])
@pytest.mark.parametrize("sanitizer", ["address", "thread"])
@pytest.mark.parametrize("puzzle", JITTERED, ids=["the puzzle's", "the tiles'", "both, in bands"])
def test_the_kernels_colour_and_mosaic_equal_the_reference(harnesses, sanitizer, packer, puzzle):
    harness, as_mosaic = harnesses[sanitizer, False], sanitizer == "address"
    check_kernel(harness, packer, puzzle, torch.float32, SIZES[:2], as_mosaic)


@pytest.mark.parametrize(("sanitizer", "packer"), [("address", OPERATOR), ("thread", LAUNCHER)])
@pytest.mark.parametrize("name", BLURRED)
def test_the_kernels_blur_and_vertical_flip_equal_the_reference(harnesses, sanitizer, packer, name):
    check_kernel(harnesses[sanitizer, False], packer, BLURRED[name], torch.float32, SIZES[:2])


@pytest.mark.parametrize(
    ("sanitizer", "packer"), [("address", OPERATOR), ("address", LAUNCHER), ("thread", OPERATOR)]
)
@pytest.mark.parametrize("name", SHAPED)
def test_the_kernel_cuts_each_shape_as_pillow_does(harnesses, sanitizer, packer, name):
    harness, as_mosaic = harnesses[sanitizer, False], packer == LAUNCHER
    check_kernel(harness, packer, SHAPED[name], torch.float32, SIZES[::2], as_mosaic)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(harnesses, fault):
    sanitizer, *_, symptom = FAULTS[fault]
    puzzle = SCALED_UP if "steps" in fault else JITTERED[1] if "jitter" in fault else GAPLESS
    puzzle = BLURRED["wider than a tile"] if "blur" in fault else puzzle
    arguments = harnesses[sanitizer, True], LAUNCHER, puzzle, torch.float32, [(100, 100)]
    check_kernel(*arguments)
    with pytest.raises(AssertionError, match=symptom):
        check_kernel(*arguments, PLANTED=str(list(FAULTS).index(fault)))


def test_the_launcher_leaves_room_for_both_steps_at_random_sizes(harnesses):
    rng = np.random.default_rng(0)
    for resize, crop in rng.integers(4, 90, (12, 2)).tolist():
        puzzle = Puzzle(2, resize, crop, crop // 2 - 1, 1, scale=(0.01, 1), ratio=(0.2, 5))
        sizes = rng.integers(5, 200, (1, 2)).tolist()
        check_kernel(harnesses["address", False], LAUNCHER, puzzle, torch.float32, sizes)


@pytest.mark.parametrize("puzzle", [GAPLESS, SCALED_UP], ids=["a window", "scaled"])
def test_the_kernel_turns_images_upright(harnesses, puzzle):
    case = make_case(puzzle, [*SIZES, (66, 80), (75, 50)], jpegs=8, turned=True)
    answer = run(harnesses["address", False], case.request(OPERATOR, torch.float32))
    case.check(answer, torch.float32)


def test_a_wild_plan_never_reaches_the_kernel(harnesses):
    assert_wild_plans_are_refused(harnesses["address", False], OPERATOR)


@pytest.mark.parametrize(
    ("field", "value"),
    [(0, 2), (0, -1), (1, 99), (3, 5), (5, -9), (7, 99), (11, 6), (14, 99)],
)
def test_the_launcher_refuses_a_wild_plan(field, value):
    case = make_case(TINY_TILES, [(13, 20), (31, 40)])
    case.plans[0, field] = value
    with pytest.raises(ValueError, match="outside its image"):
        from_the_launcher(case, torch.float32)
