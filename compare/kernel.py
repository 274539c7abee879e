"""Check the CUDA kernel on a card, and print its speed beside a copy's: python -m compare.kernel

It needs torch and a GPU, and neither DALI nor a C++ compiler.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import torch

from dali_jigsaw import Permutations, Puzzle, View
from dali_jigsaw.operator import driver, layout
from dali_jigsaw.puzzle.crops import place_crops
from dali_jigsaw.puzzle.finish import Cut
from dali_jigsaw.puzzle.plan import TILES, Planner
from dali_jigsaw.puzzle.tiler import DTYPES, dtype_name
from tests.plugins import launcher
from tests.plugins.kernel_check import check_kernels

from .report import markdown

_BATCH, _REPEATS = 256, 50
_SIZES = {"341×256, as cached": (256, 341), "500×375": (375, 500), "4000×3000": (3000, 4000)}
_VIEWS = {
    "view": View(224, scale=(0.08, 1)),
    "jittered view": View(224, scale=(0.08, 1), color_jitter=(0.4, 0.4, 0.4, 0.1)),
}


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit(f"Nothing was run, since {driver.why_torch_has_no_gpu()}.")
    device = torch.device("cuda", torch.cuda.current_device())
    launches = check_kernels(device)
    print(f"{torch.cuda.get_device_name(device)}: {launches} launches equal the reference.\n")
    outputs = [(TILES, dtype) for dtype in DTYPES.values()]
    outputs += [(name, torch.float32) for name in _VIEWS]
    rows = [
        [name, cut, dtype_name(dtype), *_measure(make_launch(size, dtype, device, _BATCH, cut))]
        for (name, size), (cut, dtype) in itertools.product(_SIZES.items(), outputs)
    ]
    print(markdown(["images", "output", "dtype", "images/s", "GB/s written", "by a copy"], rows))


def make_launch(
    size: tuple[int, int], dtype: torch.dtype, device: torch.device, count: int, cut: str = TILES
) -> launcher.Launch:
    """Default puzzles or views from noise, which takes 1 GiB at most: large images are shared."""
    distinct = min(count, 2**30 // (3 * size[0] * size[1]))
    images = torch.randint(256, (distinct, *size, 3), dtype=torch.uint8, device=device)
    planner = Planner(Puzzle(), np.asarray(Permutations.generate(100)), 0, _VIEWS)
    plan = planner.draw(0, np.arange(count), cut)
    crop_boxes = place_crops(plan, np.tile(size, (count, 1)))
    plans = layout.plan_rows(plan, crop_boxes, np.arange(count) % distinct)
    return launcher.pack_launch(
        list(images), plans, Cut(plan.definition, plan.definition.normalize, dtype)
    )


def _measure(launch: launcher.Launch) -> list[str]:
    tiles, copy = launch.tiles, torch.empty_like(launch.tiles)
    kernel, copying = _seconds(launch.run), _seconds(lambda: copy.copy_(tiles))
    rates = len(tiles) / kernel, tiles.nbytes / kernel / 1e9, tiles.nbytes / copying / 1e9
    return [f"{rate:,.0f}" for rate in rates]


def _seconds(work: Callable[[], object]) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    work()
    start.record()
    for _ in range(_REPEATS):
        work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000 / _REPEATS


if __name__ == "__main__":
    main()
