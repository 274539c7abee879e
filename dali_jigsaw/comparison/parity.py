"""Check that a loader gives the reference's puzzles."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..loader.loader import JigsawLoader
from ..pipeline.tolerance import DECODED_ON_A_GPU, EXACT, RESIZED_BY_DALI, Tolerance, gaps_between
from ..puzzle import Puzzle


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


def _tolerance(loader: JigsawLoader) -> Tolerance:
    if loader.backend == "dali" and loader.device.type == "cuda":
        return DECODED_ON_A_GPU[True]
    return RESIZED_BY_DALI if loader.tiler == "python" else EXACT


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
        "outputs": None,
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
    equal, gaps = True, np.empty((0, 2))
    with JigsawLoader(source, **options) as loader, JigsawLoader(source, **plain) as reference:
        for ours, theirs in zip(loader, reference, strict=False):
            equal = all(torch.equal(ours[at].cpu(), theirs[at]) for at in (1, -1))
            if not equal or len(gaps) >= images:
                break
            gaps = np.concatenate([gaps, gaps_between(_pixels(ours), _pixels(theirs))])
        holds = equal and len(gaps) > 0 and not _tolerance(loader).exceeded_by(gaps).any()
    largest, worst = gaps.max(axis=0, initial=0).tolist()
    return Parity(
        len(gaps), equal, largest, worst, float(gaps[:, 1].sum()) / max(1, len(gaps)), holds
    )
