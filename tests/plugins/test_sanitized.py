"""The CUDA kernel's source and the CPU operator's core, run on the host under sanitizers."""

import dataclasses
import io
import itertools
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dali_jigsaw import Permutations, Puzzle
from dali_jigsaw.backends.dali import layout
from dali_jigsaw.puzzle import tiler
from dali_jigsaw.puzzle.plan import Planner, crop_corners, resized_sizes
from dali_jigsaw.reading.decode import orientation

from ..reading.test_odd_files import odd_files
from ..support import ROOT, encode, picture

pytestmark = [
    pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++"),
    pytest.mark.xdist_group("sanitized"),  # so that each harness is compiled once
]

KERNEL, CPU, PORTABLE, PROBE = range(4)
DTYPES, MODES = [torch.float32, torch.float16, torch.bfloat16], ["none", "tile", "imagenet"]
GAPLESS = Puzzle(2, 66, 66, 33, 0, grayscale=0.5, flip=0.5)
GEOMETRIES = [GAPLESS, Puzzle(grayscale=0.5, flip=0.5), Puzzle(2, 13, 11, 3, 2, 0.5, 0.5)]


def compile_harness(folder, sanitizer, plant=None):
    sources = shutil.copytree(ROOT / "plugins", folder / "plugins")
    if plant:
        kernel = (sources / "kernel.cuh").read_text()
        assert kernel.count(plant[0]) == 1
        (sources / "kernel.cuh").write_text(kernel.replace(*plant))
    flags = ["-std=c++20", "-O1", "-ffp-contract=off", "-Wall", "-Werror", "-pthread"]
    flags += [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", f"-I{sources}"]
    source = Path(__file__).with_name("harness.cc")
    subprocess.run(["g++", *flags, source, "-o", folder / "harness"], check=True)
    return folder / "harness"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    return compile_harness(tmp_path_factory.mktemp("address"), "address,undefined")


@pytest.fixture(scope="module")
def thread(tmp_path_factory):
    return compile_harness(tmp_path_factory.mktemp("thread"), "thread")


def run(harness, data):
    # Older sanitizers cannot start under the address randomisation of newer kernels.
    fixed = ["setarch", "-R"]
    usable = shutil.which("setarch") and subprocess.run([*fixed, "true"]).returncode == 0
    environment = {**os.environ, "TSAN_OPTIONS": "halt_on_error=1"}
    command = [*(fixed if usable else []), harness]
    done = subprocess.run(command, input=data, capture_output=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr.decode()[:3000]
    return done.stdout


def pack_case(engine, puzzle, dtype, images, rows):
    header = [engine, DTYPES.index(dtype), MODES.index(puzzle.normalize), puzzle.slots, puzzle.tile]
    parts = [np.array([*header, len(images)], np.int32)]
    for image, row in zip(images, rows, strict=True):
        parts += [np.array(image.shape[:2], np.int32), row, image]
    return b"".join(part.tobytes() for part in parts)


def make_case(puzzle, sizes, windowed=False):
    """Noise images, their plans, and the tiles that Pillow and the reference make of them."""
    count, sizes = len(sizes), np.array(sizes)
    table = np.asarray(Permutations.generate(20, puzzle.slots))
    plan = Planner(puzzle, table, 1).draw(0, np.arange(count))
    plan.flip[:2], plan.grey[:2] = (False, True), (False, True)
    plan.tile_corners[1] = plan.tile_corners[1, :, :1]
    rng = np.random.default_rng(0)
    images = [rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes]
    resized = resized_sizes(puzzle, sizes)
    corners = crop_corners(puzzle, plan.crop_random_bits, resized)
    crops = [
        np.asarray(Image.fromarray(image).resize((w, h), 2))[y:, x:][: puzzle.crop, : puzzle.crop]
        for image, (h, w), (y, x) in zip(images, resized.tolist(), corners, strict=True)
    ]
    rows = layout.rows_for_crops(puzzle, plan, np.zeros(count, bool))
    layout.add_resize(rows, sizes, resized, corners)
    if windowed:
        start, end = layout.decode_regions(puzzle, plan, sizes, resized, corners)
        rows[:, layout.ORIGIN] = start
        images = [i[a[0] : b[0], a[1] : b[1]] for i, a, b in zip(images, start, end, strict=True)]
    inputs = map(torch.from_numpy, (np.stack(crops), plan.tile_corners, plan.flip, plan.grey))
    return images, rows, tiler.cut(*inputs, puzzle.tile)


def assert_reference(harness, engine, puzzle, dtype, sizes, windowed=False):
    images, rows, tiles = make_case(puzzle, sizes, windowed)
    expected = tiler.normalize(tiles, puzzle.normalize, dtype).view(torch.uint8).numpy().tobytes()
    same = run(harness, pack_case(engine, puzzle, dtype, images, rows)) == bytes(4) + expected
    assert same, "the tiles are not the reference's"


def check_kernel(harness, puzzle, dtype=torch.float32):
    assert_reference(harness, KERNEL, puzzle, dtype, [(puzzle.resize, puzzle.resize)] * 2)


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
@pytest.mark.parametrize("puzzle", GEOMETRIES, ids=lambda puzzle: f"tile {puzzle.tile}")
def test_the_kernel_equals_the_reference_to_the_bit(request, sanitizer, puzzle):
    for dtype, mode in itertools.product(DTYPES, MODES):
        check_kernel(
            request.getfixturevalue(sanitizer), dataclasses.replace(puzzle, normalize=mode), dtype
        )


@pytest.mark.parametrize(
    ("sanitizer", "plant", "symptom"),
    [
        ("address", ("tile - 1 - x", "tile - x"), "AddressSanitizer|not the reference"),
        ("thread", ("      __syncthreads();\n      if", "      if"), "ThreadSanitizer: data race"),
        ("thread", ("  __syncthreads();\n  const", "  const"), "ThreadSanitizer: data race"),
    ],
    ids=["off by one", "no barrier in the sum", "no barrier after it"],
)
def test_a_planted_fault_is_caught(tmp_path, sanitizer, plant, symptom):
    harness = compile_harness(tmp_path, sanitizer, plant)
    with pytest.raises(AssertionError, match=symptom):
        check_kernel(harness, GAPLESS)


@pytest.mark.parametrize("engine", [CPU, PORTABLE])
@pytest.mark.parametrize("windowed", [False, True])
def test_the_cpu_core_equals_pillow_and_the_reference_to_the_bit(address, engine, windowed):
    sizes = [(1, 1), (2, 7), (66, 66), (256, 300), (375, 500), (501, 333), (900, 1300)]
    for puzzle, dtype, mode in zip(GEOMETRIES * 3, DTYPES * 3, sorted(MODES * 3), strict=True):
        assert_reference(
            address, engine, dataclasses.replace(puzzle, normalize=mode), dtype, sizes, windowed
        )


@pytest.mark.parametrize("engine", [KERNEL, CPU])
def test_a_wild_plan_is_an_error_and_never_a_stray_read(address, engine):
    puzzle = dataclasses.replace(GEOMETRIES[2], normalize="none")
    images, rows, tiles = make_case(
        puzzle, [(13, 13), (13, 20) if engine == KERNEL else (31, 40)], True
    )
    cases = []
    for field, value in itertools.product(
        [*range(1, 9), 11, 12, 33, 34], [-(2**31), -1, 0, 12, 99, 2**31 - 1]
    ):
        wild = rows[1].copy()
        wild[field] = value
        cases.append((field, value, pack_case(engine, puzzle, torch.float32, images[1:], [wild])))
    output = run(address, b"".join(data for _, _, data in cases))
    refused = np.frombuffer(output, np.int32)[:: 1 + tiles[0].numel()]
    for (field, value, _), was_refused in zip(cases, refused, strict=True):
        assert was_refused or value != -(2**31), field
        assert was_refused or value != 99 or field < 5, field


@pytest.mark.filterwarnings("ignore")
def test_the_probe_accepts_only_what_pillow_sees_as_upright_and_that_size(address):
    rng = np.random.default_rng(0)
    ordinary = [encode(picture(0)), encode(picture(0).convert("L"), progressive=True)]
    odd = odd_files()
    ordinary += [odd[name] for name in ("JPEG0", "JPEG1", "upright xmp", "trailer", "restarts")]
    files = ordinary + list(odd.values()) + [odd["JPEG1"][:cut] for cut in range(len(odd["JPEG1"]))]
    for _ in range(3000):
        changed = np.frombuffer(odd[f"JPEG{rng.choice([1, 6])}"], np.uint8).copy()
        changed[rng.integers(0, 250, 2)] = rng.choice([0, 1, 6, 255, rng.integers(256)], 2)
        files.append(changed.tobytes())
    data = b"".join(np.array([PROBE, len(file)], np.int32).tobytes() + file for file in files)
    sizes = np.frombuffer(run(address, data), np.int32).reshape(-1, 2).tolist()
    assert sizes[: len(ordinary)] == [[70, 90]] * len(ordinary)
    for file, (height, width) in zip(files, sizes, strict=True):
        if height:
            assert b"\xff\xd9" in file
            try:
                image = Image.open(io.BytesIO(file))
            except (OSError, Image.DecompressionBombError):
                continue  # DALI then fails on it too, and its batch is redone
            assert (image.size, orientation(image), image.mode != "CMYK") == (
                (width, height),
                1,
                True,
            )
