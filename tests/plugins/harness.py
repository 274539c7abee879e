"""Build and drive the C++ harnesses, and make the cases that they run."""

import dataclasses
import itertools
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dali_jigsaw import Puzzle
from dali_jigsaw.operator import layout, toolchain
from dali_jigsaw.permutations import resolve_permutations
from dali_jigsaw.puzzle import tiler
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.finish import Cut, augmented
from dali_jigsaw.puzzle.plan import Planner

from ..support import ROOT
from ..support.reference import resized

DTYPES, MODES = [torch.float32, torch.float16, torch.bfloat16], ["none", "tile", "imagenet"]
ELEMENTS = [*DTYPES, torch.uint8]
FORMS = [*itertools.product(DTYPES, MODES), (torch.uint8, "none")]
GAPLESS = Puzzle(2, 66, 66, 33, 0, grayscale=0.5, flip=0.5)
TINY_TILES = Puzzle(2, 13, 11, 3, 2, 0.5, 0.5)
SCALED_UP = Puzzle(2, 50, 70, 31, 3, 0, 0.5, scale=(0.01, 1), tile_grayscale=0.5)
SCALED_DOWN = Puzzle(2, 120, 21, 9, 1, 0, 0.5, scale=(0.3, 1), ratio=(0.2, 5))
GEOMETRIES = [GAPLESS, Puzzle(grayscale=0.5, flip=0.5), TINY_TILES, SCALED_UP, SCALED_DOWN]
JITTER = 0.9, 0.9, 0.9, 0.5
BANDED = Puzzle(2, 120, 190, 91, 3, 0.3, 0.5, scale=(0.3, 1))  # a tile takes two blocks
JITTERED = [
    dataclasses.replace(TINY_TILES, color_jitter=JITTER),
    dataclasses.replace(GAPLESS, tile_color_jitter=JITTER),
    dataclasses.replace(BANDED, color_jitter=JITTER, tile_color_jitter=JITTER),
]
EFFECTS = {"vertical_flip": 0.5, "blur": 0.8, "solarize": 0.5}
BLURRED = {
    "wider than a tile": dataclasses.replace(TINY_TILES, **EFFECTS, blur_sigma=(2, 5)),
    "one pixel": Puzzle(2, 13, 11, 1, **EFFECTS),
    "solarised alone": dataclasses.replace(GAPLESS, solarize=0.7),
    "jittered, in bands": dataclasses.replace(BANDED, **EFFECTS, color_jitter=JITTER),
}
_CUBIC = {"interpolation": "bicubic", "flip": 0.5, "vertical_flip": 0.5}
SHAPED = {
    "bicubic": dataclasses.replace(GAPLESS, **_CUBIC),
    "bicubic twice": dataclasses.replace(SCALED_DOWN, **_CUBIC),
    "oblong": Puzzle(
        (2, 3), (50, 77), (44, 75), (17, 21), 2, **_CUBIC, blur=0.8, tile_color_jitter=JITTER
    ),
    "one column": Puzzle((3, 1), 40, (39, 35), (12, 33), 1, max_offset=0, **EFFECTS),
    "windows": Puzzle(2, 60, 58, (37, 11), 0, window=(20, 27), **_CUBIC),
    "three steps, in bands": dataclasses.replace(
        BANDED, channel_shift=0, window=(150, 40), **_CUBIC
    ),
}


def compile_cxx(source, out, *flags, plugins=ROOT / "plugins"):
    common = ["-std=c++20", "-O1", "-ffp-contract=off", "-Wall", "-Werror", "-pthread"]
    headers = [f"-I{plugins}", *toolchain.cuda_include_flags()]
    subprocess.run(
        ["g++", *common, *headers, *flags, Path(__file__).with_name(source), "-o", out], check=True
    )
    return out


def sanitized(source, folder, sanitizer, **options):
    flags = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"
    return compile_cxx(source, folder / "harness", *flags, **options)


def run(harness, data, **more):
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    fixed = ["setarch", "-R"]
    usable = shutil.which("setarch") and subprocess.run([*fixed, "true"]).returncode == 0
    environment = {**os.environ, "TSAN_OPTIONS": "halt_on_error=1", **more}
    command = [*(fixed if usable else []), harness]
    done = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    return done.stdout


@dataclass
class Case:
    puzzle: Puzzle
    images: list
    plans: np.ndarray
    jpegs: int
    tiles: torch.Tensor
    as_mosaic: bool = False

    def cut(self, dtype):
        return Cut(self.puzzle, self.puzzle.normalize, dtype, self.as_mosaic)

    def request(self, engine, dtype, plans=None):
        """As cases.h reads it."""
        plans = self.plans if plans is None else plans
        *geometry, affine = layout.geometry(self.cut(dtype)).values()
        header = [engine, ELEMENTS.index(dtype), len(plans), self.jpegs, len(self.images)]
        parts = [np.int32(np.hstack([header, *geometry])), np.float32(affine), plans]
        for image in self.images:
            parts += [np.array(image.shape[:2], np.int32), image]
        return b"".join(part.tobytes() for part in parts)

    def check(self, answer, dtype):
        expected = self.cut(dtype).laid_out(
            tiler.normalize(self.tiles, self.puzzle.normalize, dtype)
        )
        same = answer == bytes(4) + expected.view(torch.uint8).numpy().tobytes()
        assert same, "the tiles are not the reference's"


STORED = {  # by EXIF orientation: how an upright image lies in its file
    1: lambda a: a,
    2: lambda a: a[:, ::-1],
    3: lambda a: a[::-1, ::-1],
    4: lambda a: a[::-1],
    5: lambda a: a.swapaxes(0, 1),
    6: lambda a: np.rot90(a),
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def make_case(puzzle, sizes, jpegs=0, regions=False, turned=False):
    """Noise images, their plans, and the tiles that Pillow and the reference make of them.

    The plans name the images in reverse. Unless only `regions` are decoded, one is named twice.
    If `turned`, the JPEGs have the orientations from 8 downwards.
    """
    numbers = np.array([*range(len(sizes))[::-1], *[0] * (not regions)])
    table = np.asarray(resolve_permutations(None, puzzle.grid))
    plan = Planner(puzzle, table, 1).draw(0, np.arange(len(numbers)))
    plan.flip[:2], plan.grey[:2, 0] = (False, True), (False, True)
    plan.tile_corners[1, 0] = plan.grey_corners[1, 0]  # a grey tile has no channel shift
    if puzzle.vertical_flip:
        plan.vertical_flip[:2] = True, False
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    crop_boxes = place_crops(plan, np.array(sizes)[numbers])
    crops = []
    for number, (height, width), (y, x), (tall, wide) in zip(numbers, *crop_boxes[1:], strict=True):
        image = resized(Image.fromarray(images[number]), (height, width), puzzle.interpolation)
        image = image.crop((x, y, x + wide, y + tall))
        crops.append(np.asarray(resized(image, puzzle.crop_shape, puzzle.interpolation)))
    plans = layout.plan_rows(plan, crop_boxes, numbers)
    if regions:
        for row, start, end in zip(plans, *layout.decode_regions(plan, crop_boxes), strict=True):
            if (number := row[layout.IMAGE]) < jpegs:
                row[layout.ORIGIN] = start
                images[number] = images[number][start[0] : end[0], start[1] : end[1]]
    for number in range(jpegs if turned else 0):
        plans[numbers == number, layout.ORIENTATION] = 8 - number
        images[number] = STORED[8 - number](images[number])
    tiles = tiler.cut_by_plan(torch.from_numpy(np.stack(crops)), plan)
    tiles = augmented(tiles, plan)
    return Case(puzzle, images, plans, jpegs, tiles)


def assert_wild_plans_are_refused(harness, engine):
    """Or else they run, but in no case is there a stray read."""
    values, fields = [-(2**31), -1, 0, 12, 99, 2**31 - 1], [*range(12), 14, 15, 39, 40]
    for jpegs, scale in itertools.product((0, 2), (None, (0.3, 0.6))):
        case = make_case(
            dataclasses.replace(TINY_TILES, scale=scale), [(13, 20), (31, 40)], jpegs, regions=True
        )
        changes, requests = [(field, value) for field in fields for value in values], []
        for field, value in changes:
            wild = case.plans[:1].copy()
            wild[0, field] = value
            requests.append(case.request(engine, torch.float32, wild))
        refused = np.frombuffer(run(harness, b"".join(requests)), np.int32)
        refused = refused[:: 1 + case.tiles[0].numel()]
        for (field, value), was_refused in zip(changes, refused, strict=True):
            unused = jpegs == 0 and field in (9, 10, 11)  # only a JPEG has an origin or a turn
            if (value == -(2**31) or (value == 99 and field not in (1, 2, 3, 4))) and not unused:
                assert was_refused, (field, value)
