"""How repeats lay out a batch's rows. Nothing else knows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Repeats:
    """Each image has `count` rows, and the batch comes draw after draw.

    row     0 1 2 | 3 4 5        count=2, with three images
    image   0 1 2 | 0 1 2
    """

    count: int

    def join(self, draws: list[np.ndarray]) -> np.ndarray:
        """From [images, ...] for each draw to [rows, ...]."""
        return np.concatenate(draws)

    def split(self, by_row: np.ndarray) -> np.ndarray:
        """From [rows, ...] to a view of it as [draws, images, ...]."""
        return by_row.reshape(self.count, len(by_row) // self.count, *by_row.shape[1:])

    def for_each_row(self, by_image: np.ndarray) -> np.ndarray:
        return self.join([by_image] * self.count)
