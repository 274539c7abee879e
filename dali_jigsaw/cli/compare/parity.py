"""Check that a loader gives the reference's puzzles."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from ...loader import JigsawLoader
from ...puzzle import Puzzle

# (largest, mean) gap in grey levels. nvJPEG rounds otherwise than libjpeg and has its own chroma
# upsampling, so the GPU's bound is looser. It is a limit that we set, and not a measurement.
_BOUNDS = {"exact": (1.0, 0.5), "resized by DALI": (255.0, 0.5), "decoded on a GPU": (255.0, 1.5)}


@dataclass(frozen=True)
class Parity:
    images: int
    labels_equal: bool
    largest_gap: float
    mean_gap: float
    holds: bool

    def __str__(self) -> str:
        return (
            f"labels {'equal' if self.labels_equal else 'DIFFER'}, pixel gap at most "
            f"{self.largest_gap:g} and {self.mean_gap:.3f} on average, over {self.images} puzzles"
        )


def pixel_bounds(loader: JigsawLoader) -> tuple[float, float]:
    """The largest and the mean gap from the reference that this loader may have."""
    if loader.backend == "dali" and loader.device.type == "cuda":
        return _BOUNDS["decoded on a GPU"]
    return _BOUNDS["resized by DALI" if loader.tiler == "python" else "exact"]


def measure_parity(source: Any, images: int, **options: Any) -> Parity:
    """Compare at least `images` puzzles, or one epoch, with the torch backend's on the CPU."""
    puzzle = dataclasses.replace(options.get("puzzle") or Puzzle(), normalize="none")
    options = {
        **options,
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
    }
    seen, equal, largest, total = 0, True, 0.0, 0.0
    with JigsawLoader(source, **options) as loader, JigsawLoader(source, **plain) as reference:
        for ours, theirs in zip(loader, reference, strict=False):
            tiles, labels, indices = (item.cpu() for item in ours)
            equal = torch.equal(indices, theirs[2]) and torch.equal(labels, theirs[1])
            if not equal:
                break
            gaps = (tiles - theirs[0]).abs().nan_to_num(255).flatten(1)
            largest, total = max(largest, gaps.max().item()), total + gaps.mean(1).sum().item()
            if (seen := seen + len(labels)) >= images:
                break
        most, most_on_average = pixel_bounds(loader)
    mean = total / max(1, seen)
    return Parity(
        seen,
        equal,
        largest,
        mean,
        equal and seen > 0 and largest <= most and mean <= most_on_average,
    )
