"""Try a freshly built operator against the reference before training relies on it.

The trial runs in a process of its own: a failed launch spoils its CUDA context for good.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from nvidia.dali import Pipeline, fn

from ..._system.machine import child_environment
from ...errors import OperatorError
from ...native.toolchain import driver_version
from ...permutations import Permutations
from ...puzzle import NORMALIZATIONS, Puzzle, tiler
from ...puzzle.plan import Planner
from . import graph, layout, libraries

_SECONDS = 300


def require_pass(library: Path, device: torch.device, card: str) -> None:
    """A pass is remembered beside the library, for this kind of card and this driver."""
    key = hashlib.sha256(f"{card} {driver_version()}".encode()).hexdigest()[:12]
    passed = library.with_suffix(f".passed-{key}")
    if passed.exists():
        return
    try:
        done = subprocess.run(
            [sys.executable, "-m", __name__, str(library), str(device)],
            env=child_environment(),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS,
        )
        lines = [line for line in done.stderr.splitlines() if "Error" in line or "error" in line]
        fault = done.returncode and (lines[-1][:300] if lines else f"exit status {done.returncode}")
    except subprocess.TimeoutExpired:
        fault = f"no answer in {_SECONDS} s"
    if fault:
        raise OperatorError(
            f"it failed its self-check on {card} ({fault}). `dali-jigsaw doctor` shows the "
            "compilers and the driver, which must match"
        )
    with contextlib.suppress(OSError):
        passed.touch()


def compare_with_reference(device: torch.device) -> None:
    """Raise unless the loaded operator cuts generated images as the reference tiler does."""
    odd = Puzzle(grid=3, resize=131, crop=131, tile=37, grayscale=0.5, flip=0.5)
    crops = np.random.default_rng(0).integers(0, 256, (8, odd.crop, odd.crop, 3), np.uint8)
    for how in NORMALIZATIONS:
        puzzle = dataclasses.replace(odd, normalize=how)
        plan = Planner(puzzle, np.asarray(Permutations.generate(8)), 0).draw(0, np.arange(8))
        rows = layout.rows_for_crops(puzzle, plan, np.zeros(8, bool))
        pixels, tile_corners, flip, grey = map(
            torch.from_numpy, (crops, plan.tile_corners, plan.flip, plan.grey)
        )
        cut = tiler.cut(pixels, tile_corners, flip, grey, puzzle.tile)
        for dtype in tiler.DTYPES.values():
            expected = tiler.normalize(cut, how, dtype)
            found = _run_operator(crops, rows, puzzle, dtype, device)
            if not torch.allclose(
                found.float(), expected.float(), atol=1e-4, rtol=torch.finfo(dtype).eps
            ):
                raise OperatorError(
                    f"its {dtype} tiles at normalize={how!r} are not the reference's"
                )


def _run_operator(
    crops: np.ndarray, rows: np.ndarray, puzzle: Puzzle, dtype: torch.dtype, device: torch.device
) -> torch.Tensor:
    pipeline = Pipeline(len(crops), 1, device.index, prefetch_queue_depth=1)
    with pipeline:
        images = fn.external_source(lambda: crops, layout="HWC")
        images = images.gpu() if device.type == "cuda" else images
        plans = fn.external_source(lambda: rows)
        pipeline.set_outputs(graph.cut_natively(images, images, plans, puzzle, dtype))
    tiles = pipeline.run()[0].as_cpu().as_tensor()
    return torch.from_numpy(np.array(tiles)).view(dtype)


if __name__ == "__main__":
    on = torch.device(sys.argv[2])
    libraries.load("gpu" if on.type == "cuda" else "cpu", Path(sys.argv[1]))
    compare_with_reference(on)
