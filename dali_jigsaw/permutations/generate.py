"""Choose permutations that lie far apart. Golden values pin the sets, since they are the labels."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from ..errors import one_of, whole_number
from ..puzzle.fields import MAX_GRID
from ..puzzle.philox import MAX_SEED, RandomStream, below, words

METHODS = ("max-mean", "max-min")
MAX_COUNT = 100_000

_SAMPLED_CANDIDATES = 200_000


def generate(count: int, tiles: int, seed: int, method: str) -> np.ndarray:
    tiles = whole_number("tiles", tiles, 1, MAX_GRID**2)
    count = whole_number("permutations", count, 1, min(MAX_COUNT, math.factorial(tiles)))
    one_of("method", method, METHODS)
    return _generate(count, tiles, whole_number("seed", seed, 0, MAX_SEED), method).copy()


@functools.lru_cache(maxsize=8)
def _generate(count: int, tiles: int, seed: int, method: str) -> np.ndarray:
    candidates = _candidates(count, tiles, seed, method)
    slots = np.ascontiguousarray(candidates.T)
    # How often each candidate agrees with the chosen ones: in all, and with its nearest.
    total = np.zeros(len(candidates), np.int32)
    nearest = np.zeros(len(candidates), candidates.dtype)
    taken = 2**30
    # Ties go to the first candidate at or after a random one, so that no region is favoured.
    starts = below(words(seed, 0, RandomStream.PERMUTATIONS, [0], count)[0], len(candidates))
    chosen = []
    for start in starts:
        cost = total if method == "max-mean" else np.where(nearest == nearest.min(), total, taken)
        after = start + int(cost[start:].argmin())
        before = int(cost[: start + 1].argmin())
        best = after if cost[after] <= cost[before] else before
        chosen.append(best)
        agreements = np.zeros_like(nearest)
        for slot, tile in zip(slots, candidates[best], strict=True):
            agreements += (slot == tile).view(np.uint8)
        total += agreements
        np.maximum(nearest, agreements, out=nearest)
        same = agreements == tiles  # candidates that are sampled may repeat
        total[same], nearest[same] = taken, np.iinfo(nearest.dtype).max
    return candidates[chosen].astype(np.int64)


def _candidates(count: int, tiles: int, seed: int, method: str) -> np.ndarray:
    if tiles > 9:
        size = _SAMPLED_CANDIDATES * 16 // tiles + count
        keys = words(seed, 1, RandomStream.PERMUTATIONS, np.arange(size), tiles)
        return np.argsort(keys, axis=1, kind="stable").astype(
            np.uint8 if tiles < 256 else np.uint16
        )
    if tiles == 9 and method == "max-min" and count <= 1512:
        return _projective_group(with_frobenius=count > 504)
    return _all_permutations(tiles)


def _all_permutations(tiles: int) -> np.ndarray:
    table = np.zeros((1, 0), np.uint8)
    for size in range(tiles):
        table = np.concatenate([np.insert(table, at, size, axis=1) for at in range(size + 1)])
    return table


def _projective_group(with_frobenius: bool) -> np.ndarray:
    """The maps x → (ax + b) / (cx + d) on the nine points of the projective line over GF(8).

    Two members of this group, PGL(2,8), agree on at most two points. With x → x² as well it is
    PΓL(2,8), whose members agree on at most three.
    """
    powers, infinity = [1, 2, 4, 3, 6, 7, 5], 8  # of a generator, with x³ = x + 1

    def times(a: int, b: int, sign: int = 1) -> int:
        return a and b and powers[(powers.index(a) + sign * powers.index(b)) % 7]

    def ratio(top: int, bottom: int) -> int:
        return times(top, bottom, -1) if bottom else infinity

    maps = {
        (*(ratio(times(a, x) ^ b, times(c, x) ^ d) for x in range(8)), ratio(a, c))
        for a, b, c, d in itertools.product(range(8), repeat=4)
        if times(a, d) != times(b, c)
    }
    group = np.array(sorted(maps), np.uint8)
    square = [*(times(x, x) for x in range(8)), infinity]
    if with_frobenius:
        return np.concatenate([group, group[:, square], group[:, square][:, square]])
    return group
