"""Check that a loader gives the reference's puzzles."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from ..loader.loader import JigsawLoader
from ..puzzle import Puzzle

# In grey levels: the gap in any value, on average in any one puzzle, and on average over all.
# nvJPEG rounds otherwise than libjpeg, so the GPU's are looser: limits that we set, not measured.
_EXACT, _RESIZED_BY_DALI, _DECODED_ON_A_GPU = (0, 0, 0), (48, 1, 0.5), (96, 4, 1.5)


@dataclass(frozen=True)
class Parity:
    images: int
    labels_equal: bool
    largest_gap: float
    worst_puzzle_gap: float
    mean_gap: float
    holds: bool

    def __str__(self) -> str:
        return (
            f"labels {'equal' if self.labels_equal else 'DIFFER'}, pixel gap at most "
            f"{self.largest_gap:g}, and on average {self.mean_gap:.3f} over {self.images} puzzles "
            f"({self.worst_puzzle_gap:.3f} in the worst)"
        )


def _pixel_bounds(loader: JigsawLoader) -> tuple[float, float, float]:
    if loader.backend == "dali" and loader.device.type == "cuda":
        return _DECODED_ON_A_GPU
    return _RESIZED_BY_DALI if loader.tiler == "python" else _EXACT


def _pixels(batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
    """A row for each puzzle, with its views."""
    tiles, _labels, *views, _indices = batch
    return torch.cat([each.cpu().flatten(1) for each in (tiles, *views)], 1)


def measure_parity(source: Any, images: int, **options: Any) -> Parity:
    """Compare at least `images` puzzles, or one epoch, with the torch backend's on the CPU."""
    # Colour jitter would only stretch the gaps that the bounds are about.
    puzzle = options.get("puzzle") or Puzzle()
    puzzle = dataclasses.replace(
        puzzle, normalize="none", color_jitter=None, tile_color_jitter=None
    )
    views = {
        name: dataclasses.replace(view, normalize="none", color_jitter=None)
        for name, view in (options.get("views") or {}).items()
    }
    options = {
        **options,
        "views": views,
        "puzzle": puzzle,
        "return_indices": True,
        "dtype": torch.float32,
        "world_size": 1,
    }
    plain: dict[str, Any] = {
        **options,
        "backend": "torch",
        "device": "cpu",
        "num_workers": 0,
        "cache": None,
        "cache_dir": None,
    }
    equal, largest, means = True, 0.0, list[float]()
    with JigsawLoader(source, **options) as loader, JigsawLoader(source, **plain) as reference:
        for ours, theirs in zip(loader, reference, strict=False):
            equal = all(torch.equal(ours[at].cpu(), theirs[at]) for at in (1, -1))
            if not equal:
                break
            gaps = (_pixels(ours) - _pixels(theirs)).abs().nan_to_num(255)
            largest = max(largest, gaps.max().item())
            means += gaps.mean(1).tolist()
            if len(means) >= images:
                break
        bounds = _pixel_bounds(loader)
    found = largest, max(means, default=0.0), sum(means) / max(1, len(means))
    within = all(gap <= bound for gap, bound in zip(found, bounds, strict=True))
    return Parity(len(means), equal, *found, equal and bool(means) and within)
