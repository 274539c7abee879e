"""Lay a subset or a mixture out shard by shard, for the windowed schedule."""

from __future__ import annotations

import numpy as np

from ..puzzle.philox import RandomStream
from .shuffle import shuffled


def group_by_shard(
    shard_of_sample: np.ndarray, shards: int, shuffle: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(bounds, order): shard s goes with the samples order[bounds[s] : bounds[s + 1]].

    A loose sample has the shard -1. With `shuffle` the loose samples are spread evenly between
    the others, so that batches stay mixed. Without it each follows the sample before it.

    shard     A A A A B B - - -
    shuffle   A A - A A - | B B -
    """
    order = np.argsort(shard_of_sample, kind="stable")
    loose, held = np.split(order, [np.count_nonzero(shard_of_sample < 0)])
    if shuffle and len(held):
        loose = shuffled(0, 0, RandomStream.LOOSE_ORDER, loose)
        order = np.insert(
            held, (np.arange(len(loose)) + 1) * len(held) // max(1, len(loose)), loose
        )
        groups = np.maximum.accumulate(shard_of_sample[order])
    else:
        groups = np.where(
            shard_of_sample < 0, np.maximum.accumulate(shard_of_sample), shard_of_sample
        )
        order = np.argsort(groups, kind="stable")
    first = shard_of_sample[held[0]] if len(held) else 0  # which takes those that follow no shard
    return np.cumsum([0, *np.bincount(groups.clip(first), minlength=shards)]), order
