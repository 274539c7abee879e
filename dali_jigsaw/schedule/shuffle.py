"""A seeded shuffle that can be read at any position. Golden values pin it."""

from __future__ import annotations

import numpy as np

from ..puzzle.philox import RandomStream, words

# Up to here sorting random keys is quick, and exactly uniform. Above it, a cipher over the indices
# costs no memory and no pause between epochs, however large the data set.
_MOST_SORTED = 2**16
_ROUNDS = 8


def shuffled(seed: int, epoch: int, stream: RandomStream, items: np.ndarray) -> np.ndarray:
    """`items`, which are distinct whole numbers, in random order."""
    high, low = words(seed, epoch, stream, items, 2).T
    return items[np.argsort(high << np.uint64(32) | low, kind="stable")]


class EpochOrder:
    """One epoch's order of `size` samples."""

    def __init__(self, seed: int, epoch: int, size: int) -> None:
        self._size = size
        if size <= _MOST_SORTED:
            self._order = shuffled(seed, epoch, RandomStream.ORDER, np.arange(size))
        else:
            self._keys = words(seed, epoch, RandomStream.ORDER, [size], _ROUNDS)[0].astype(
                np.uint32
            )

    def at(self, positions: np.ndarray) -> np.ndarray:
        if self._size <= _MOST_SORTED:
            return self._order[positions]
        values = self._encipher(positions)
        # The cipher permutes a power of two; applying it again brings the strays back in range.
        while len(strays := np.flatnonzero(values >= self._size)):
            values[strays] = self._encipher(values[strays])
        return values

    def _encipher(self, values: np.ndarray) -> np.ndarray:
        """A Feistel network, whose halves may differ by a bit in width."""
        bits = (self._size - 1).bit_length()
        left_bits, right_bits = bits // 2, bits - bits // 2
        left = (values >> right_bits).astype(np.uint32)
        right = (values & (2**right_bits - 1)).astype(np.uint32)
        for key in self._keys:
            mixed = (right ^ key) * np.uint32(0x9E3779B1)
            mixed = (mixed ^ (mixed >> np.uint32(15))) * np.uint32(0x85EBCA6B)
            mixed = (mixed ^ (mixed >> np.uint32(13))) * np.uint32(0xC2B2AE35)
            left, right = right, left ^ (mixed >> np.uint32(32 - left_bits))
            left_bits, right_bits = right_bits, left_bits
        return left.astype(np.int64) << right_bits | right
