"""How far DALI's puzzles may be from the reference's, which Pillow and torch make on the CPU."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch


class Tolerance(NamedTuple):
    """In grey levels: the gap in any value, on average in any one puzzle, and on average in all."""

    largest: float
    worst_puzzle: float
    mean: float

    def exceeded_by(self, gaps: np.ndarray) -> np.ndarray:
        """Which rows of `gaps_between` are to blame."""
        largest, means = gaps.T
        is_off = (largest > self.largest) | (means > self.worst_puzzle)
        if is_off.any() or means.sum() <= self.mean * len(means):
            return is_off
        return means > self.mean


EXACT, RESIZED_BY_DALI = Tolerance(0, 0, 0), Tolerance(48, 1, 0.5)
# By `fancy_upsampling`. These are limits that we set, not measured. A sound decoder that repeats
# chroma and has a fast IDCT is up to 5 off in a puzzle, and a wrong image about 60.
DECODED_ON_A_GPU = {True: Tolerance(128, 10, 5), False: Tolerance(255, 16, 16)}


def gaps_between(found: torch.Tensor, expected: torch.Tensor) -> np.ndarray:
    """For each puzzle, its largest gap and its mean gap. A NaN is as far off as can be."""
    gaps = (found.cpu().float() - expected.float()).abs().nan_to_num(255).flatten(1)
    return torch.stack([gaps.amax(1), gaps.mean(1)], 1).double().numpy()
