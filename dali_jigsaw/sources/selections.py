"""Which of its parts' samples a source has. Each step chooses from what the earlier ones left."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from ..errors import InputError

_Value = TypeVar("_Value")


class IndexOutOfRangeError(InputError, IndexError):
    pass


class Chooser:
    """A user's Subset or ConcatDataset, which is asked again for each epoch's samples."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.inner = self._inner()

    def indices(self, sizes: Sequence[int]) -> np.ndarray | None:
        """Into the inner datasets, end to end, which have these sizes. None takes them all."""
        now = self._inner()
        if len(now) != len(self.inner) or not all(map(operator.is_, now, self.inner)):
            raise InputError(
                f"The {type(self.given).__name__} has been given another dataset since it was "
                "opened. Its indices and its datasets' attributes may change; for another "
                "dataset, make a new loader."
            )
        if isinstance(self.given, ConcatDataset):
            return self._of_a_concatenation(sizes)
        indices, subset = np.arange(len(self.given)), self.given
        while subset is not self.inner[0]:
            size = sizes[0] if subset.dataset is self.inner[0] else len(subset.dataset)
            indices = checked_indices("The Subset", subset.indices, size)[indices]
            subset = subset.dataset
        return indices

    def _inner(self) -> list[Any]:
        if isinstance(self.given, ConcatDataset):
            datasets: list[Any] = self.given.datasets
            return [dataset for dataset in datasets if len(dataset)]
        dataset = self.given.dataset
        while is_plain(dataset, Subset):
            dataset = dataset.dataset
        return [dataset]

    def _of_a_concatenation(self, sizes: Sequence[int]) -> np.ndarray | None:
        """torch goes by `cumulative_sizes`, so a dataset that grows keeps its share."""
        shares = np.diff([0, *self.given.cumulative_sizes]).tolist()
        pairs = zip(shares, map(len, self.given.datasets), strict=True)
        spare = [max(0, length - share) for share, length in pairs if length]
        if not any(spare):
            return None
        starts = np.cumsum([0, *sizes]).tolist()
        ends = (end - more for end, more in zip(starts[1:], spare, strict=True))
        return np.concatenate(list(map(np.arange, starts, ends)))


@dataclass(frozen=True, eq=False)
class Selection:
    """One step. `indices` count what is left of this `run` of parts, and None takes all of that.

    `length` is the one that the `chooser` had when it gave them.
    """

    run: range
    indices: np.ndarray | None = None
    chooser: Chooser | None = None
    length: int = 0

    @classmethod
    def by(cls, chooser: Chooser, run: range, sizes: Sequence[int]) -> Selection:
        return cls(run, chooser.indices(sizes), chooser, len(chooser.given))


class _Runs(Generic[_Value]):
    """A value for each run of parts. At first each part is a run, and each step merges some."""

    def __init__(self, values: Iterable[_Value]) -> None:
        self._by_start = {at: (at + 1, value) for at, value in enumerate(values)}

    def take(self, run: range) -> list[_Value]:
        values, start = [], run.start
        while start < run.stop:
            start, value = self._by_start.pop(start)
            values.append(value)
        return values

    def put(self, run: range, value: _Value) -> None:
        self._by_start[run.start] = run.stop, value


def entries_of(selections: Sequence[Selection], starts: np.ndarray) -> np.ndarray | None:
    """Each index's entry, from each part's first entry. None where they are the same."""
    if all(step.indices is None for step in selections):
        return None
    left = _Runs[Any](map(range, starts[:-1].tolist(), starts[1:].tolist()))
    for step in selections:
        pieces = left.take(step.run)
        if all(isinstance(piece, range) for piece in pieces):
            whole = range(pieces[0].start, pieces[-1].stop)
            entries: Any = whole if step.indices is None else whole.start + step.indices
        else:
            arrays = [np.arange(x.start, x.stop) if isinstance(x, range) else x for x in pieces]
            entries = np.concatenate(arrays)
            entries = entries if step.indices is None else entries[step.indices]
        left.put(step.run, entries)
    return entries


def chosen_again(
    selections: Sequence[Selection], old_sizes: Sequence[int], sizes: Sequence[int]
) -> list[Selection]:
    """For parts of these sizes. A step with no chooser keeps its samples, and a step that comes out
    the same is the same object."""
    left, steps = _Runs(sizes), []
    for step in selections:
        pieces, new = left.take(step.run), step
        if step.chooser:
            new = Selection.by(step.chooser, step.run, pieces)
        elif step.indices is not None:
            kept = _moved(step.indices, old_sizes[step.run.start : step.run.stop], pieces)
            new = dataclasses.replace(step, indices=kept)
        is_same = new.length == step.length and np.array_equal(new.indices, step.indices)  # type: ignore[arg-type]
        steps.append(step if is_same else new)
        left.put(step.run, sum(pieces) if new.indices is None else len(new.indices))
    return steps


def _moved(entries: np.ndarray, old_sizes: Sequence[int], sizes: Sequence[int]) -> np.ndarray:
    if list(old_sizes) == list(sizes):
        return entries
    old_starts, starts = np.cumsum([0, *old_sizes]), np.cumsum([0, *sizes])
    parts = old_starts.searchsorted(entries, "right") - 1
    places = entries - old_starts[parts]
    if (places >= np.array(sizes)[parts]).any():
        raise IndexOutOfRangeError(
            "A dataset has lost samples that split, balanced or with_classes chose from it; "
            "choose again, and make a new loader."
        )
    return starts[parts] + places


def is_plain(item: Any, kind: Any) -> bool:
    """A subclass with a `__getitem__` of its own changes its items, and so is called."""
    is_kind = isinstance(item, kind) and type(item).__getitem__ is kind.__getitem__
    return is_kind and len(item) > 0


def checked_indices(whose: str, given: Any, size: int) -> np.ndarray:
    """As int64 from 0. A negative one counts from the end."""
    if isinstance(given, range):
        given = np.arange(given.start, given.stop, given.step)
    elif not isinstance(given, np.ndarray):
        given = given.tolist() if hasattr(given, "tolist") else list(given)
    indices = np.asarray(given).ravel()
    if indices.dtype == bool:
        raise InputError(f"{whose} has a mask for its indices; give np.flatnonzero(mask).")
    indices = indices.astype(np.int64)
    if len(strays := indices[(indices < -size) | (indices >= size)]):
        raise IndexOutOfRangeError(
            f"{whose} has the index {strays[0]}, but its data set has only {size:,} samples."
        )
    return indices % size
