"""Philox4x32-10 (Salmon et al., 2011): random words as a pure function of a key and a counter.

Every random choice in the package comes from here. Changing anything in this file changes every
puzzle of every user, so golden values pin it.
"""

from __future__ import annotations

import hashlib
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

MAX_SEED = 2**64 - 1
MAX_EPOCH = 2**32 - 1
MAX_WORDS = 4 * 2**24  # for one index in one stream

_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)
_MULTIPLIERS = np.array([[0xCD9E8D57], [0xD2511F53]], np.uint64)
_KEY_STEPS = np.outer(range(10), [0x9E3779B9, 0xBB67AE85]).astype(np.uint64)[:, :, None]


class RandomStream(IntEnum):
    """What the words are for. A new use takes a new number, and so moves no other's words."""

    SAMPLE = 0
    TILES = 1
    ORDER = 2
    SHARD_ORDER = 3
    WINDOW_ORDER = 4
    PERMUTATIONS = 5
    DATASET = 6  # seeds for the generators, while a dataset makes a sample
    CROP = 7  # a random resized crop's area and shape
    JITTER = 8
    TILE_JITTER = 9
    TILE_GREY = 10
    TRANSFORM = 11
    SPLIT = 12
    JITTER_CHANCE = 13
    TILE_ORDER = 14  # of permutations="random"
    LOOSE_ORDER = 15  # in which samples that are in no shard are shared out among the shards
    VERTICAL_FLIP = 16
    EFFECTS = 17  # blur and solarisation
    SAMPLER = 18  # seeds for the global generators, while a sampler lists an epoch
    WORKERS = 19  # get_worker_info().seed


def philox(key: int, *counter: ArrayLike) -> np.ndarray:
    """The four 32-bit words (as uint64, on a last axis) for four broadcast counter words."""
    shape = np.broadcast_shapes(*map(np.shape, counter))
    # Words 0 and 2 go together, as do 1 and 3, which makes a round three NumPy calls.
    even, odd = np.empty((2, 2, *shape), np.uint32)
    even[0], odd[0], even[1], odd[1] = counter
    even, odd = even.reshape(2, -1), odd.reshape(2, -1)
    keys = (np.array([[key & 0xFFFFFFFF], [key >> 32]], np.uint64) + _KEY_STEPS).astype(np.uint32)
    for round_key in keys:
        halves = (even[::-1] * _MULTIPLIERS).astype("<u8", copy=False).view("<u4")
        even, odd = halves[:, 1::2] ^ odd ^ round_key, halves[:, ::2]
    drawn = np.empty((even.shape[1], 4), np.uint64)
    drawn[:, 0], drawn[:, 1], drawn[:, 2], drawn[:, 3] = even[0], odd[0], even[1], odd[1]
    return drawn.reshape(*shape, 4)


def words(
    seed: int,
    epoch: ArrayLike,
    stream: RandomStream,
    indices: ArrayLike,
    count: int,
    skip: int = 0,
) -> np.ndarray:
    """`count` words for each index, after its first `skip`, as [indices, count].

    The key is the seed; the counter is (index low, index high, epoch, stream << 24 | block).
    """
    index = np.asarray(indices).astype(np.uint64).reshape(-1, 1)
    blocks = np.arange(skip // 4, -(-(skip + count) // 4), dtype=np.uint64) | np.uint64(
        stream << 24
    )
    drawn = philox(seed, index & _LOW, index >> _HALF, epoch, blocks)
    return drawn.reshape(len(index), 4 * len(blocks))[:, skip % 4 : skip % 4 + count]


def derived_seed(seed: int, repeat: int, view: str | None) -> int:
    """The key for a further puzzle of the same image, or for a view, which goes by its name."""
    if repeat == 0 and view is None:
        return seed
    text = f"{seed} {repeat}" if view is None else f"{seed} {repeat} {view}"
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")


def below(drawn: np.ndarray, bound: ArrayLike) -> np.ndarray:
    """Scale words to whole numbers in [0, bound). The bias is at most bound / 2**32."""
    return ((drawn * np.asarray(bound, np.uint64)) >> _HALF).astype(np.int64)


def between(drawn: np.ndarray, least: ArrayLike, most: ArrayLike) -> np.ndarray:
    """Scale words to float64 in [least, most)."""
    return least + drawn / 2**32 * np.subtract(most, least)


def chance(drawn: np.ndarray, probability: float) -> np.ndarray:
    return drawn < np.uint64(round(probability * 2**32))
