"""A sampler whose order is its own: it is listed once an epoch."""

from __future__ import annotations

import contextlib
import operator
from typing import Any

from ..errors import InputError
from ..puzzle.philox import RandomStream, words
from ..schedule import ListedSchedule
from ..schedule.dealing import Dealing
from ..sources.generators import Generators
from ..sources.selections import checked_indices
from ..sources.snapshot import Snapshot
from .options import LoaderOptions


def listed_schedule(
    options: LoaderOptions, samples: int, seed: int, epoch: int, rank: int, advances: bool
) -> ListedSchedule:
    """Unless it `advances`, the sampler is left as it was, and so gives the same order again.

    The sampler's own generators are not seeded, so it has the order that a DataLoader would get.
    """
    sampler = options.sampler
    with contextlib.ExitStack() as undo:
        if options.fixed or not advances:
            undo.callback(Snapshot(sampler).restore)
            undo.enter_context(Generators(sampler).restored_afterwards())
        seeds = words(seed, epoch, RandomStream.SAMPLER, [rank], 6)[0].tolist()
        listed, is_shuffled = Generators().call(lambda: list(iter(sampler)), seeds)
    indices = checked_indices(f"The {type(sampler).__name__}", _whole_numbers(listed), samples)
    dealing = Dealing(len(indices), options.batch_size, 0, 1, options.drop_last)
    return ListedSchedule(dealing, seed, is_shuffled, options.fixed, indices, rank)


def _whole_numbers(listed: list[Any]) -> list[int]:
    try:
        return list(map(operator.index, listed))
    except TypeError as error:
        raise InputError(
            f"The sampler must give one whole number for each sample ({error}); it begins with "
            f"{listed[0]!r:.60}. For a sampler of batches, give its indices one by one, with the "
            "same batch_size."
        ) from None
