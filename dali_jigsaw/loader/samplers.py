"""A DataLoader's samplers: what a script's own one means here, and `loader.sampler`."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from ..errors import InputError
from ..schedule import Schedule
from .cursor import Cursor
from .options import LoaderOptions

_EQUIVALENTS = (
    "To choose samples, give Subset(source, indices) as the source; to weigh classes equally, "
    "open_source(source).balanced(); for an order of your own, a Subset with shuffle=False."
)


def with_sampler_applied(options: LoaderOptions) -> LoaderOptions:
    """The same options, with `sampler` and `generator` turned into the ones that they stand for."""
    sampler, generator, changes = options.sampler, options.generator, dict[str, Any]()
    seed = None if generator is None else generator.initial_seed()
    if _is_plain(sampler, DistributedSampler):
        changes = {"rank": sampler.rank, "world_size": sampler.num_replicas}
        for name, value in changes.items():
            if getattr(options, name) not in (None, value):
                raise InputError(f"The sampler has {name}={value}, so leave {name} out.")
        changes["shuffle"], seed = sampler.shuffle, sampler.seed
    elif _is_plain(sampler, RandomSampler):
        if sampler.replacement or len(sampler) != len(sampler.data_source):
            raise InputError(
                "An epoch here has each sample once, so a RandomSampler can have neither "
                f"replacement nor num_samples. {_EQUIVALENTS}"
            )
        changes["shuffle"] = True
        seed = seed if sampler.generator is None else sampler.generator.initial_seed()
    elif _is_plain(sampler, SequentialSampler):
        changes["shuffle"] = False
    elif sampler is not None:
        raise InputError(
            f"This {type(sampler).__name__} cannot be followed, since an epoch here has each "
            f"sample once, in an order that can be resumed. {_EQUIVALENTS}"
        )
    changes["seed"] = (seed or 0) if options.seed is None else options.seed
    return dataclasses.replace(options, **changes, sampler=None, generator=None)


def follow_sampler(sampler: Any, samples: int, cursor: Cursor) -> None:
    """Check that it covers the source, and pass its `set_epoch` on to the loader's cursor."""
    is_distributed = isinstance(sampler, DistributedSampler)
    covered = len(sampler.dataset if is_distributed else sampler)
    if covered != samples:
        raise InputError(
            f"The sampler draws from {covered:,} samples, and the source has {samples:,}; make it "
            f"from the same data. {_EQUIVALENTS}"
        )
    if is_distributed:
        cursor.set_epoch(sampler.epoch)
        vars(sampler).setdefault("set_epoch", _SetEpoch(sampler)).cursors.append(cursor)


def _is_plain(sampler: Any, kind: Any) -> bool:
    return isinstance(sampler, kind) and type(sampler).__iter__ is kind.__iter__


class _SetEpoch:
    """Takes the place of a DistributedSampler's method. Reading its `epoch` would not tell a
    script that asks for the same epoch again from one that never calls `set_epoch`."""

    def __init__(self, sampler: DistributedSampler[Any]) -> None:
        self._sampler = sampler
        self.cursors: list[Cursor] = []

    def __call__(self, epoch: int) -> None:
        type(self._sampler).set_epoch(self._sampler, epoch)
        for cursor in self.cursors:
            cursor.set_epoch(epoch)


class EpochSampler:
    """`loader.sampler`: the indices that this rank gets in the next `iter`'s whole epoch."""

    def __init__(self, schedule: Callable[[], Schedule], cursor: Cursor) -> None:
        self._schedule, self._cursor = schedule, cursor

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)

    def __len__(self) -> int:
        dealing = self._schedule().dealing
        if dealing.drop_last:
            return dealing.count() * dealing.batch_size
        return dealing.dealt(dealing.size)

    def __iter__(self) -> Iterator[int]:
        jobs = self._schedule().epoch_jobs(self._cursor.upcoming()[0], 0)
        return (index for job in jobs for index in job.indices.tolist())


class DistributedEpochSampler(EpochSampler, DistributedSampler[int]):
    """For a loader that was given a DistributedSampler, since scripts check for that class before
    they call `set_epoch`."""


class NoBatchSampler:
    """accelerate's skip_first_batches would rebuild the loader as a DataLoader around this."""

    def __bool__(self) -> bool:
        return False

    def __iter__(self) -> Iterator[list[int]]:
        raise TypeError(
            "A JigsawLoader has no batch sampler, so skip_first_batches cannot wrap it. It resumes "
            "by itself: use accelerator.register_for_checkpointing(loader), or load_state_dict."
        )

    __len__ = __iter__
