"""Run the real graph against the reference, before training on a GPU relies on it.

The trial has a process of its own where it can: a failed launch spoils its CUDA context for good.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from PIL import Image

from ..._system.machine import child_environment
from ..._system.storage import temporary_folder
from ...errors import OperatorError, describe
from ...images import Decoding
from ...native import driver
from ...permutations import Permutations
from ...puzzle import Puzzle, View
from ...puzzle.plan import TILES, Planner
from ...puzzle.tiler import TILE_DTYPES
from ...schedule import Job
from ...sources import open_source
from ..base import BackendConfig, Batch, Cut, DecoderOptions
from ..torch_backend import reference_batch
from . import libraries
from .backend import DaliBackend

_SECONDS = 300
_PUZZLE = Puzzle(resize=131, crop=125, tile=37, grayscale=0.3, flip=0.5, tile_grayscale=0.3)
_VIEW = View(90, scale=(0.1, 1), flip=0.5)
_SIZES = [(131, 150), (50, 41), (333, 500), (700, 523), (131, 131), (9, 300)]  # the last is a strip
# The files alternate between PNGs, which the native operator must match exactly, and JPEGs.
# The batches are mixed, then without JPEGs, then short and all JPEGs.
_BATCHES = [range(12), range(0, 12, 2), range(1, 9, 2)]
_MOST_GAP = 4  # grey levels on average in a puzzle; a wrong puzzle is about 60 off


class SelfCheckError(OperatorError):
    pass


def require_pass(
    library: Path, device: torch.device, card: str, kernels: str, tiler: str = "native"
) -> None:
    """A pass is remembered beside the library, for these kernels, kind of card and driver."""
    key = hashlib.sha256(f"{tiler} {kernels} {card} {driver.version()}".encode()).hexdigest()[:12]
    passed = library.with_suffix(f".passed-{key}")
    if passed.exists():
        return
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(library.with_suffix(f".lock-{key}")))
        if passed.exists():  # another rank ran it while this one waited
            return
        # In exclusive-process mode no child can make a context once this process has one.
        if device.type == "cuda" and driver.is_exclusive(device.index):
            marker = library.with_suffix(f".failed-{key}")
            if tiler == "python":  # with nothing to fall back on, it is always worth trying
                marker.unlink(missing_ok=True)
            fault = _try_here(library, device, tiler, marker)
        else:
            fault = _try_in_a_child(library, device, tiler)
        if fault:
            raise SelfCheckError(
                f"it failed its self-check on {card} ({fault}). `dali-jigsaw doctor` shows the "
                "versions in use"
            )
        with contextlib.suppress(OSError):
            passed.touch()


def _try_in_a_child(library: Path, device: torch.device, tiler: str) -> str | None:
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, str(library), str(device), tiler],
            env=child_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"no answer in {_SECONDS} s"
    if done.returncode == 0:
        return None
    lines = [line for line in done.stderr.splitlines() if "error" in line.lower()]
    return lines[-1][:300] if lines else f"exit status {done.returncode}"


def _try_here(library: Path, device: torch.device, tiler: str, marker: Path) -> str | None:
    """A failure may take this process with it, so the next start must not try again."""
    if marker.exists():
        return f"in an earlier start; delete {marker} to try again"
    with contextlib.suppress(OSError):
        marker.touch()
    try:
        _try(library, device, tiler)
    except Exception as error:
        return describe(error)[:300]
    except KeyboardInterrupt:
        marker.unlink(missing_ok=True)
        raise
    marker.unlink(missing_ok=True)
    return None


def _try(library: Path, device: torch.device, tiler: str) -> None:
    if tiler == "native":
        libraries.load(library)
    compare_with_reference(device, tiler)


def compare_with_reference(device: torch.device, tiler: str = "native") -> None:
    """Raise unless the tiler's graph makes the reference's puzzles of generated files."""
    table = np.asarray(Permutations.generate(8))
    jobs = [Job(0, 0, 0, False, np.array(indices)) for indices in _BATCHES]
    with temporary_folder(_write_files) as folder:
        source = open_source(folder)
        planner = Planner(_PUZZLE, table, 0, {"view": _VIEW}, repeats=2)
        modes = "tile", "none", "imagenet", "none"
        for how, dtype in zip(modes, TILE_DTYPES.values(), strict=True):
            cuts = {TILES: Cut(_PUZZLE, how, dtype), "view": Cut(_VIEW, how, dtype)}
            config = BackendConfig(
                source, Decoding(_PUZZLE.resize), planner, cuts, len(source), device, workers=2
            )
            on_cpu = dataclasses.replace(config, device=torch.device("cpu"))
            with contextlib.closing(DaliBackend(config, tiler, DecoderOptions())) as backend:
                backend.start(itertools.cycle(jobs))
                for job in jobs:
                    _compare(backend.next(), reference_batch(on_cpu, job), how, tiler)
                if backend.runner.rebuilds:  # Pillow has then covered for the graph
                    raise OperatorError("DALI's decoder failed on sound JPEGs")


def _compare(found: Batch, expected: Batch, how: str, tiler: str) -> None:
    level = 1 if how == "none" else 1 / 30  # tiles deviate by about 30 levels or more
    allowed = torch.from_numpy(found.job.indices % 2 | (tiler == "python")) * _MOST_GAP * level
    for name, tiles in found.tiles.items():
        gaps = (tiles.cpu().float() - expected.tiles[name].float()).abs().flatten(1).mean(1)
        if found.report.failures or not (gaps.view(-1, len(allowed)) <= allowed).all():
            raise OperatorError(
                f"its {tiles.dtype} tiles at normalize={how!r} are not the reference's"
            )


def _write_files(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number, (height, width) in enumerate(_SIZES):
        noise = random.integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(noise).save(folder / f"{number}a.png")
        blobs = Image.fromarray(random.integers(0, 256, (12, 12, 3), np.uint8))
        blobs = blobs.resize((width + 40, height + 40)).convert("L" if number == 4 else "RGB")
        options = {"quality": 95, "subsampling": number % 3, "progressive": number == 3}
        exif = Image.Exif()
        exif[0x112] = (1, 6, 3, 8, 1, 1)[number]
        blobs.save(folder / f"{number}b.jpg", "JPEG", exif=exif, **options)


if __name__ == "__main__":
    _try(Path(sys.argv[1]), torch.device(sys.argv[2]), sys.argv[3])
