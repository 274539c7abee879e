"""All that test modules share. This file has data to test on, and ways of comparing batches."""

import dataclasses
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dali_jigsaw import Puzzle
from dali_jigsaw.pipeline import why_no_dali

ROOT = Path(__file__).parents[2]
SMALL = Puzzle(resize=52, crop=49, tile=12, flip=0.5, normalize="none")
AUGMENTED = dataclasses.replace(
    SMALL,
    scale=(0.3, 1),
    color_jitter=((0.5, 1), (0.5, 1), 0.2, 0.1),
    tile_color_jitter=(0.1, 0.1, 0.4, 0.2),
    tile_grayscale=0.2,
)
WAYS = {
    "torch": {"backend": "torch", "num_workers": 2},
    "native": {"backend": "dali", "tiler": "native", "num_workers": 2},
    "python": {"backend": "dali", "tiler": "python", "num_workers": 2},
}
# A network and a puzzle small enough for hundreds of steps a second.
TINY = ["--width", "0.03", "--resize", "52", "--crop", "49", "--tile", "12", "--workers", "1"]
NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch sees no GPU")
NEEDS_CXX = pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")
NEEDS_DALI = pytest.mark.skipif(bool(why_no_dali()), reason="DALI is not installed")


def picture(seed, height=70, width=90):
    """Smooth shapes with some grain, like no other seed's."""
    rng = np.random.default_rng(seed)
    coarse = Image.fromarray(rng.integers(0, 256, (6, 7, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    grain = rng.normal(0, 5, (height, width, 1))
    return Image.fromarray((smooth + grain).clip(0, 255).astype(np.uint8))


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_photos(folder, count, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    sizes = [(70, 90), (131, 77), (52, 52), (40, 33), (200, 310), (52, 101)]
    for number in range(first, first + count):
        image = picture(number, *sizes[number % len(sizes)])
        image = image.convert("L") if number % 7 == 6 else image
        options = {"subsampling": number % 3, "progressive": number % 5 == 4, "quality": 90}
        image.save(folder / f"{number:03d}.jpg", **options)
    return folder


def copy_of(folder):
    """The same pictures in other files, which may be held out beside the first."""
    copy = folder.with_name(f"{folder.name}-copy")
    return copy if copy.exists() else shutil.copytree(folder, copy)


def write_stripes(folder, count):
    """Two classes, in turn: stripes that run across, and stripes that run down."""
    stripes = (np.arange(64)[:, None, None] // 8 % 2 * 150).astype(np.uint8)
    for number in range(count):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        pixels = np.rot90(np.asarray(picture(number, 64, 64)) // 4 + stripes, number % 2)
        Image.fromarray(pixels).save(folder / str(number % 2) / f"{number}.png")
    return folder


def write_tar(path, members):
    with tarfile.open(path, "w:gz" if path.name.endswith("gz") else "w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return path


def order(batches):
    return [index for batch in batches for index in batch[2].tolist()]


def puzzles(batches):
    """{index: (tiles, label)}, with no index twice."""
    found = {}
    for tiles, labels, indices in batches:
        assert len(tiles) == len(labels) == len(indices) > 0
        for row, index in enumerate(indices.tolist()):
            assert index not in found
            found[index] = tiles[row].cpu(), int(labels[row])
    return found


def tolerance(loader):
    """For each puzzle, in grey levels: the largest gap in any value, and the mean gap."""
    if loader is None or loader.backend == "torch":
        return 0, 0
    if loader.device.type == "cuda":  # nvJPEG; these are limits that we set, not measurements
        return 96, 4
    return (32, 1) if loader.tiler == "python" else (0, 0)  # DALI's resize


def assert_same(found, expected, loader=None):
    """To the bit, except where this loader has DALI resize or a GPU decode."""
    assert {i: label for i, (_, label) in found.items()} == {i: p[1] for i, p in expected.items()}
    largest, mean = tolerance(loader)
    for index, (tiles, _) in expected.items():
        gaps = (found[index][0].float() - tiles.float()).abs()
        assert gaps.max() <= largest and gaps.mean() <= mean, (index, gaps.max(), gaps.mean())


def python(code, *arguments, cwd=None, timeout=240, **environment):
    """Run code in a fresh interpreter, and return the finished process, which must succeed."""
    command = [str(code)] if isinstance(code, Path) else ["-c", textwrap.dedent(code)]
    done = subprocess.run(
        [sys.executable, *command, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}
