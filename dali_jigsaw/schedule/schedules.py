"""The schedules: one shuffle of everything, shards mixed within a window, or a sampler's list."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..puzzle.philox import MAX_EPOCH, RandomStream
from .dealing import Dealing
from .shuffle import EpochOrder, shuffled

_LOOKUP = 8192  # samples looked up in the order at a time, to spread NumPy's cost for a call
_RANK_STEP = 0x9E3779B1  # 2**32 over the golden ratio, so that any ranks' occurrences lie far apart


def following_epoch(epoch: int, fixed: bool) -> int:
    return epoch if fixed else (epoch + 1) & MAX_EPOCH


@dataclass(frozen=True, eq=False)
class Job:
    """One batch for one rank.

    Attributes:
        start, end: The epoch's position, over all ranks, before and after this step.
        last: Whether the step ends the epoch.
        shards: On the windowed schedule, the shards needed now and those needed next.
        listed_keys: The `keys`, where they are not the indices.
    """

    epoch: int
    start: int
    end: int
    last: bool
    indices: np.ndarray
    shards: tuple[int, ...] = ()
    listed_keys: np.ndarray | None = None

    @property
    def keys(self) -> np.ndarray:
        """What each sample's random draws go by, beside the seed and the epoch."""
        return self.indices if self.listed_keys is None else self.listed_keys

    def only(self, rows: np.ndarray) -> Job:
        return dataclasses.replace(self, indices=self.indices[rows], listed_keys=self.keys[rows])


@dataclass(frozen=True, eq=False)
class Schedule(ABC):
    dealing: Dealing
    seed: int
    shuffle: bool
    fixed: bool

    def following(self, epoch: int) -> int:
        return following_epoch(epoch, self.fixed)

    def jobs(self, epoch: int, start: int) -> Iterator[Job]:
        """Every job from here on, without end, so that prefetching runs into the next epoch."""
        while True:
            yield from self.epoch_jobs(epoch, start)
            epoch, start = self.following(epoch), 0

    @abstractmethod
    def epoch_jobs(self, epoch: int, start: int) -> Iterator[Job]: ...

    def substitutes(self, job: Job) -> Iterator[int]:
        """The samples that may stand in for this job's, nearest first."""
        size = self.dealing.size
        return ((int(job.indices[0]) + step) % size for step in range(1, size))

    def sorted_positions(self, indices: np.ndarray) -> np.ndarray:
        """Where these would stand in the epoch's different indices, in rising order."""
        return indices


class GlobalSchedule(Schedule):
    """Shuffle all samples and deal them to the ranks."""

    def epoch_jobs(self, epoch: int, start: int) -> Iterator[Job]:
        dealing = self.dealing
        order = EpochOrder(self.seed, epoch, dealing.size) if self.shuffle else None
        steps = dealing.steps(start)
        while group := list(itertools.islice(steps, max(1, _LOOKUP // dealing.batch_size))):
            shares = [np.arange(*dealing.share(first, end)) for first, end, _ in group]
            if order is not None:
                cuts = np.cumsum([len(share) for share in shares[:-1]], dtype=np.int64)
                shares = np.split(order.at(np.concatenate(shares)), cuts)
            for step, indices in zip(group, shares, strict=True):
                yield Job(epoch, *step, indices)


@dataclass(frozen=True, eq=False)
class ListedSchedule(Schedule):
    """One epoch of one rank, as a sampler has listed it. So its dealing has a single rank.

    A key has the index in its low word. Its high word tells an index's occurrences and ranks apart,
    and is 0 for the first on rank 0.
    """

    indices: np.ndarray
    rank: int

    def epoch_jobs(self, epoch: int, start: int) -> Iterator[Job]:
        for first, end, last in self.dealing.steps(start):
            yield Job(epoch, first, end, last, self.indices[first:end], (), self._keys[first:end])

    def substitutes(self, job: Job) -> Iterator[int]:
        return map(int, np.roll(self.indices, -job.end))

    def sorted_positions(self, indices: np.ndarray) -> np.ndarray:
        return self._different.searchsorted(indices)

    @functools.cached_property
    def _different(self) -> np.ndarray:
        return np.unique(self.indices)

    @functools.cached_property
    def _keys(self) -> np.ndarray:
        by_index = np.argsort(self.indices, kind="stable")
        rising, occurrences = self.indices[by_index], np.empty_like(self.indices)
        occurrences[by_index] = np.arange(len(rising)) - rising.searchsorted(rising)
        return self.indices ^ (occurrences + self.rank * _RANK_STEP) << 32


@dataclass(frozen=True, eq=False)
class WindowedSchedule(Schedule):
    """Lay the shuffled shards end to end, give each rank one run, and mix within windows.

    shards   C C C A A A A D | D D B B B E E E        world_size=2, window=2
    rank 0  [C C C A A A A][D]
    rank 1                    [D D B B B][E E E]

    Only a shard on the border between two ranks is read twice.
    """

    bounds: np.ndarray  # shard s holds the samples from bounds[s] to bounds[s + 1]
    window: int
    order: np.ndarray | None = None  # if given, the bounds are positions in it

    def epoch_jobs(self, epoch: int, start: int) -> Iterator[Job]:
        windows = self._windows(epoch)
        edges = np.cumsum([0] + [sum(map(len, window.values())) for window in windows])
        windows.append(self._windows(self.following(epoch))[0])
        mixed: dict[int, np.ndarray] = {}
        for step in self.dealing.steps(start):
            first, end = self.dealing.dealt(step[0]), self.dealing.dealt(step[1])
            low, high = np.searchsorted(edges, [first, end - 1], side="right") - 1
            mixed = {
                at: mixed[at] if at in mixed else self._mix(epoch, windows[at])
                for at in range(low, high + 1)
            }
            parts = [mixed[at][max(0, first - edges[at]) : end - edges[at]] for at in mixed]
            shards = dict.fromkeys(shard for window in windows[low : high + 2] for shard in window)
            yield Job(epoch, *step, np.concatenate(parts), tuple(shards))

    def _windows(self, epoch: int) -> list[dict[int, range]]:
        """This rank's run: for each window, the samples that it takes from each shard."""
        shards = np.arange(len(self.bounds) - 1)
        if self.shuffle:
            shards = shuffled(self.seed, epoch, RandomStream.SHARD_ORDER, shards)
        first, end = self.dealing.share(0, self.dealing.size)
        pieces = []
        for shard in shards.tolist():
            samples = range(self.bounds[shard], self.bounds[shard + 1])
            if piece := samples[max(0, first) : max(0, end)]:
                pieces.append((shard, piece))
            first, end = first - len(samples), end - len(samples)
        return [dict(pieces[at : at + self.window]) for at in range(0, len(pieces), self.window)]

    def _mix(self, epoch: int, window: dict[int, range]) -> np.ndarray:
        samples = np.concatenate([np.arange(part.start, part.stop) for part in window.values()])
        samples = samples if self.order is None else self.order[samples]
        return (
            shuffled(self.seed, epoch, RandomStream.WINDOW_ORDER, samples)
            if self.shuffle
            else samples
        )
