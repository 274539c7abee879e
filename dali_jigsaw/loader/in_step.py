"""Refuse two loaders that are zipped and shuffle alike, since both have the default seed.

Two DataLoaders draw from the global generator one after the other, and so get unrelated orders.
"""

from __future__ import annotations

import itertools
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import InputError
from ..schedule import Job, Schedule
from ..sources.files import FileStore
from ..sources.shards.store import ShardStore
from ..sources.source import Source

_COMPARED = 16  # samples of each loader in an epoch, so that no one small batch decides
_IN_STEP = (
    "Two loaders are taken in turns, and both have the default seed. They then shuffle alike, so "
    "their batches pair up samples from the same places, which are often of one class. Give each "
    "its own seed, as with seed=0 and seed=1; or the same one, if they are meant to be in step."
)


class _Delivery(NamedTuple):
    number: int  # over all loaders
    source: Source
    schedule: Schedule
    job: Job

    def samples(self) -> dict[int, object]:
        """By their places in the shuffle. A file goes by its name, and an item by its dataset."""
        positions = self.schedule.sorted_positions(self.job.indices).tolist()
        return dict(zip(positions, map(self._identity, self.job.indices.tolist()), strict=True))

    def _identity(self, index: int) -> object:
        part, place = self.source.origin(index)
        if part.watch is None or isinstance(part.store, FileStore | ShardStore):
            return part.store.name(place)
        return id(part.watch.dataset), place


@dataclass
class _Comparison:
    ours: dict[int, object] = field(default_factory=dict)
    theirs: dict[int, object] = field(default_factory=dict)

    def add(self, ours: _Delivery, theirs: _Delivery) -> None:
        if len(self.ours) < _COMPARED:
            self.ours |= ours.samples()
            self.theirs |= theirs.samples()

    @property
    def are_in_step(self) -> bool:
        """The same samples in step are no fault: that is how two loaders are compared."""
        common = self.ours.keys() & self.theirs.keys()
        return 2 * sum(self.ours[at] != self.theirs[at] for at in common) > len(self.ours)


class Turns:
    """The batches of one loader that shuffles with the default seed."""

    def __init__(self) -> None:
        self._latest: _Delivery | None = None
        self._comparisons: dict[int, _Comparison] = {}

    def note(self, source: Source, schedule: Schedule, job: Job) -> None:
        """Compare the batch before this one with those that other loaders have given since."""
        ours, self._latest = self._latest, _Delivery(next(_numbers), source, schedule, job)
        _all.add(self)
        if ours is None or (ours.job.epoch, ours.job.end) != (job.epoch, job.start):
            self._comparisons = {}
            return
        for other in list(_all):
            theirs = other._latest
            if theirs and theirs.number > ours.number and _step(theirs.job) == _step(ours.job):
                comparison = self._comparisons.setdefault(id(other), _Comparison())
                comparison.add(ours, theirs)
                is_enough = len(comparison.ours) >= _COMPARED or job.last
                if is_enough and comparison.are_in_step:
                    raise InputError(_IN_STEP)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Turns, ()


def _step(job: Job) -> tuple[int, int, int]:
    return job.epoch, job.start, job.end


_all: weakref.WeakSet[Turns] = weakref.WeakSet()
_numbers = itertools.count()
