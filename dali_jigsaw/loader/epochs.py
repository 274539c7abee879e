"""How a loader runs an epoch: what it takes at the start, and what it checks at each batch."""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

from ..backend import Batch
from ..errors import InputError, UnreadableError
from ..schedule import Job, Schedule, WindowedSchedule
from ..sources.user_calls import Probes
from . import state
from .agreement import check_ranks_agree, describe_for_ranks, require_other_ranks
from .attributes import LoaderAttributes
from .bad_samples import BadSamples
from .batches import BatchStream, close_with
from .cursor import Cursor
from .in_step import Turns
from .placement import RankAndDevice
from .setup import Resolved, Setup, open_stream
from .stats import Stats

NO_GOOD_BATCH = (
    "No batch of this epoch has a readable sample; `dali-jigsaw check` lists the bad ones. With "
    "drop_last, the readable ones may all be in the batch that is dropped."
)
_RANDOM_WITH_A_CACHE = (
    'The dataset is random, so cache="memory" does not keep its images: every epoch would get the '
    "first one's draws. Leave augmentation to the Puzzle to have them cached."
)


class _Epoch(NamedTuple):
    """What an iterator or a peek keeps to, whatever the script changes in the meantime.

    `probes` are those of the user's code, where its images are cached.
    """

    setup: Setup
    schedule: Schedule
    probes: list[Probes]


class _OpenStream(NamedTuple):
    made_for: tuple[Setup, Resolved, list[Probes]]
    stream: BatchStream
    close: Callable[[], object]


class EpochIterator:
    """As a DataLoader's iterator, it has the loader's length."""

    def __init__(self, batches: Generator[Any, None, None], length: int) -> None:
        self._batches, self._length, self.close = batches, length, batches.close

    def __iter__(self) -> EpochIterator:
        return self

    def __next__(self) -> Any:
        return next(self._batches)

    def __len__(self) -> int:
        return self._length


class LoaderEpochs(LoaderAttributes):
    def __init__(self, setup: Setup, rank_and_device: RankAndDevice) -> None:
        super().__init__(setup, rank_and_device)
        options = setup.options
        self.repeated = 0  # samples yielded a second time, to keep this rank in step
        self._bad = BadSamples(setup.source, options.on_error, options.max_bad_share)
        self._cursor = Cursor(self.fixed)
        self._first_data = state.FirstData(setup.source)
        self._this_epoch: dict[str, Any] = {}  # what the cursor's epoch has of its own
        self._turns = Turns() if options.seed is None and not options.fixed else None
        self._agreed: set[str] = set()  # for which uses the other ranks were asked
        self._world_size_at_position = 1  # in which the cursor reached its position
        self._stats = Stats()
        self._warned: set[str] = set()
        self._open: _OpenStream | None = None

    @property
    def epoch(self) -> int:
        """The epoch under way; after its last batch, the next one."""
        return self._cursor.epoch

    @property
    def position(self) -> int:
        """How many of that epoch's samples have been delivered, over all ranks."""
        return self._cursor.position

    @property
    def skipped(self) -> dict[str, str]:
        """The name of each sample or shard that this rank has skipped, and the cause."""
        return dict(self._bad.skipped)

    def _upcoming_jobs(self) -> Iterator[tuple[_Epoch, Job]]:
        """Those of the next `iter`, and of the following epoch too if that starts in mid-epoch."""
        number, position = self._cursor.upcoming()
        starts = [(number, position), (self._cursor.following(number), 0)]
        for number, start in starts[: 2 if position else 1]:
            epoch = self._begin(number, start, advances=False)
            yield from ((epoch, job) for job in epoch.schedule.epoch_jobs(number, start))

    def _begin(self, number: int, position: int, advances: bool) -> _Epoch:
        """Take the dataset and the sampler as they are now."""
        if self._rank_and_device.settle():
            self._agreed = set()
        setup = self._up_to_date(thoroughly=True)
        self._bad.check_shards(setup.source)
        if advances and setup.doubt and self.world_size > 1:
            raise InputError(f"This job has {self.world_size} ranks. {setup.doubt}")
        schedule = setup.epoch_schedule(self.rank, self.world_size, number, advances)
        described = self._first_data.describe_epoch(setup.source, schedule, self.world_size)
        if position:
            state.require_same_epoch(self._this_epoch, described, len(self._first_data.source))
        if advances:
            self._this_epoch = described
        if self._is_frozen and self._open:
            return _Epoch(setup, schedule, self._open.made_for[2])
        return _Epoch(setup, schedule, setup.source.probe() if setup.options.cache else [])

    def _iterate(self) -> Generator[Any, None, None]:
        epoch = self._begin(*self._cursor.upcoming(), advances=True)
        iterator_id, number, position = self._cursor.begin()
        last = epoch.schedule.dealing.count(position) <= 0
        if last:  # with drop_last, a state from a smaller batch size may leave no whole batch
            self._cursor.advance(iterator_id, position, last)
        # Without this, a loop over epochs that waits for a step would never end.
        needs_a_batch = position == 0 and not last
        try:
            while not last:
                asked = time.perf_counter()
                epoch = self._on_present_ranks(epoch, position)
                stream = self._running(epoch, "iterate")
                batch = stream.take(epoch.schedule, number, position)
                received, items = time.perf_counter(), self._deliver(epoch, stream, batch, True)
                self._stats.add(batch.report, asked, received)
                self._check_other_loaders(epoch, batch.job)
                position, last = batch.job.end, batch.job.last
                self._cursor.advance(iterator_id, position, last)
                del batch
                if items is not None:
                    needs_a_batch = False
                    yield items
        finally:
            if self._open:
                self._open.stream.end_epoch(epoch.schedule)
        if needs_a_batch:
            raise UnreadableError(NO_GOOD_BATCH)

    def _on_present_ranks(self, epoch: _Epoch, position: int) -> _Epoch:
        """An iterator may go on in a forked child, or after a process group has appeared."""
        if self._rank_and_device.settle():
            self._agreed = set()
            if epoch.setup.options.sampler is None:
                epoch = epoch._replace(schedule=self._schedule(epoch.setup))
        if position and isinstance(epoch.schedule, WindowedSchedule):
            state.require_same("world_size", self._world_size_at_position, self.world_size)
        self._world_size_at_position = self.world_size
        return epoch

    def _deliver(self, epoch: _Epoch, stream: BatchStream, batch: Batch, counted: bool) -> Any:
        """The batch without its bad samples; None if it has no others and can be passed over."""
        if batch.report.random or None in epoch.probes:
            self._warn_once(_RANDOM_WITH_A_CACHE)
        if batch.report.warning:
            self._warn_once(batch.report.warning)
        if batch.report.failures:
            self._bad.check(batch, epoch.setup.source, epoch.schedule.dealing)
        if len(batch.report.failures) == len(batch.job.indices):
            if self.world_size == 1:
                return None
            batch = stream.substitute(epoch.schedule, batch.job)  # or the other ranks would wait
            self.repeated += counted
        return epoch.setup.outputs.make(batch, self.device, keeps=not counted)

    def _check_other_loaders(self, epoch: _Epoch, job: Job) -> None:
        """Those of this process must not be in step with it, and those of other ranks must run."""
        if self._turns and epoch.schedule.shuffle:
            self._turns.note(epoch.setup.source, epoch.schedule, job)
        if job.last and epoch.setup.shares_unasked and "end" not in self._agreed:
            require_other_ranks(*self._for_other_ranks(epoch, "iterate"))
            self._agreed.add("end")

    def _for_other_ranks(self, epoch: _Epoch, use: str) -> tuple[Any, str, Callable[[], Any]]:
        describe = functools.partial(describe_for_ranks, epoch.setup.source, epoch.schedule)
        return self._rank_and_device.ranks, f"{use}-{self.fixed}-{self.shuffle}", describe

    def _schedule(self, setup: Setup | None = None) -> Schedule:
        setup = setup or self._up_to_date(thoroughly=False)
        self._bad.check_shards(setup.source)
        return setup.schedule(self.rank, self.world_size)

    def _running(self, epoch: _Epoch, use: str) -> BatchStream:
        """The stream, started anew for other data, in a forked child and on other ranks."""
        # peek() has its own check, since often only rank 0 calls it. A sampler needs none.
        if use not in self._agreed and epoch.setup.options.sampler is None:
            check_ranks_agree(*self._for_other_ranks(epoch, use))
            self._agreed.add(use)
        needed, earlier = (epoch.setup, self._resolved(), epoch.probes), self._open
        if earlier and earlier.made_for == needed:
            return earlier.stream
        # Before the earlier one closes, so that a memory cache of the same files lives on.
        stream = open_stream(*needed[:2], may_cache=None not in epoch.probes)
        self._open = _OpenStream(needed, stream, close_with(self, stream))
        self._is_frozen = bool(epoch.setup.options.persistent_workers and self.num_workers)
        if earlier:
            earlier.close()
        return stream

    def _warn_once(self, message: str | Warning) -> None:
        if str(message) not in self._warned:
            self._warned.add(str(message))
            warnings.warn(message, stacklevel=2)
