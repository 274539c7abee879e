"""The two schedules: one shuffle of everything, or runs of shards mixed within a window."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..puzzle.philox import MAX_EPOCH, RandomStream
from .dealing import Dealing
from .shuffle import EpochOrder, shuffled

_LOOKUP = 8192  # samples looked up in the order at a time, to spread NumPy's cost for a call


def following_epoch(epoch: int, fixed: bool) -> int:
    return epoch if fixed else (epoch + 1) & MAX_EPOCH


@dataclass(frozen=True, eq=False)
class Job:
    """One batch for one rank.

    Attributes:
        start, end: The epoch's position, over all ranks, before and after this step.
        last: Whether the step ends the epoch.
        shards: On the windowed schedule, the shards needed now and those needed next.
    """

    epoch: int
    start: int
    end: int
    last: bool
    indices: np.ndarray
    shards: tuple[int, ...] = ()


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
