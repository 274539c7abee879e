"""A DataLoader's samplers: what a script's own one means here, and `loader.sampler`."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterator
from typing import Any

from torch.utils.data import DistributedSampler, RandomSampler, SequentialSampler

from ..errors import InputError
from ..puzzle.philox import MAX_EPOCH
from ..schedule import Schedule
from ..sources.source import Source
from .cursor import Cursor
from .options import LoaderOptions


def with_sampler_applied(options: LoaderOptions, source: Source) -> LoaderOptions:
    """A plain sampler and `generator` become the options that they stand for. Any other sampler
    stays, to be listed for each epoch."""
    sampler, generator = options.sampler, options.generator
    changes: dict[str, Any] = {"shuffle": bool(options.shuffle), "sampler": None, "generator": None}
    seed = None if generator is None else generator.initial_seed()
    if _is_plain(sampler, DistributedSampler) and len(sampler.dataset) == len(source):
        changes["shuffle"], seed = sampler.shuffle, sampler.seed
    elif _is_plain(sampler, RandomSampler) and _takes_each_once(sampler, len(source)):
        changes["shuffle"] = True
        seed = seed if sampler.generator is None else sampler.generator.initial_seed()
    elif _is_plain(sampler, SequentialSampler) and len(sampler) == len(source):
        changes["shuffle"] = False
    elif sampler is not None:
        _refuse_whole_shards(sampler, source)
        changes |= {"shuffle": False, "sampler": sampler}
    changes |= _ranks_of(sampler, options)
    changes["seed"] = seed if options.seed is None else options.seed
    return dataclasses.replace(options, **changes)


def follow_epochs(sampler: Any, cursor: Cursor) -> None:
    """Pass the script's calls of its sampler's `set_epoch` on to the loader's cursor."""
    if hasattr(type(sampler), "set_epoch") and hasattr(sampler, "__dict__"):
        _move(cursor, getattr(sampler, "epoch", None))
        vars(sampler).setdefault("set_epoch", _SetEpoch(sampler)).cursors.append(cursor)


def _is_plain(sampler: Any, kind: Any) -> bool:
    return isinstance(sampler, kind) and type(sampler).__iter__ is kind.__iter__


def _takes_each_once(sampler: Any, samples: int) -> bool:
    return not sampler.replacement and len(sampler) == len(sampler.data_source) == samples


def _ranks_of(sampler: Any, options: LoaderOptions) -> dict[str, int]:
    """Those of a DistributedSampler, or of one that is written like it."""
    found = {"rank": getattr(sampler, "rank", None)}
    found["world_size"] = getattr(sampler, "num_replicas", None)
    ranks = {name: value for name, value in found.items() if isinstance(value, int)}
    if len(ranks) < len(found):
        return {}
    for name, value in ranks.items():
        if getattr(options, name) not in (None, "auto", value):
            raise InputError(f"The sampler has {name}={value}, so leave {name} out.")
    return ranks


def _refuse_whole_shards(sampler: Any, source: Source) -> None:
    if source.reads_shards_whole:
        raise InputError(
            f"Compressed and remote shards, and Parquet's row groups, are read whole, so in the "
            f"order of this {type(sampler).__name__} each sample would cost a shard. Choose "
            "samples with Subset(source, indices) or source.balanced(), or make plain tars with "
            "`dali-jigsaw pack`."
        )


def _move(cursor: Cursor, epoch: Any) -> None:
    if isinstance(epoch, numbers.Integral):  # some scripts pass any number, as a seed
        cursor.set_epoch(int(epoch) & MAX_EPOCH)


class _SetEpoch:
    """Takes the place of a sampler's method. Reading its `epoch` would not tell a script that asks
    for the same epoch again from one that never calls `set_epoch`."""

    def __init__(self, sampler: Any) -> None:
        self._sampler = sampler
        self.cursors: list[Cursor] = []

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = type(self._sampler).set_epoch(self._sampler, *arguments, **keywords)
        for cursor in self.cursors:
            _move(cursor, arguments[0] if arguments else keywords.get("epoch"))
        return result


class EpochSampler:
    """`loader.sampler`: the indices that this rank gets in the next `iter`'s whole epoch.

    Other attributes are those of the plain sampler that it stands for, if the loader was given one.
    """

    def __init__(self, schedule: Callable[[], Schedule], cursor: Cursor, given: Any) -> None:
        self._schedule, self._cursor, self._given = schedule, cursor, given

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or self._given is None:
            return object.__getattribute__(self, name)
        return len(self) if name == "num_samples" else getattr(self._given, name)

    def set_epoch(self, epoch: int) -> None:
        self._cursor.set_epoch(epoch)
        if isinstance(self._given, DistributedSampler):
            self._given.epoch = epoch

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
