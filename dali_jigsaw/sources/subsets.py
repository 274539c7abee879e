"""Choose samples by class, for a source's `split`, `with_classes` and `balanced`."""

from __future__ import annotations

import difflib
import numbers
import warnings
from collections.abc import Iterable, Sequence, Set
from typing import Any

import numpy as np

from ..errors import InputError, whole_number
from ..puzzle.philox import MAX_SEED, RandomStream, words
from .files import FolderName
from .labels import NO_LABEL, ClassTable

_MOST_BALANCED_SAMPLES = 10**8  # each takes 8 bytes, and 8 more for its target
_FEW_NAMES = 3


def split(
    table: ClassTable, groups: np.ndarray, fraction: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the rest, and those of the part."""
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
        raise InputError(f"fraction={fraction!r} must lie between 0 and 1, or a side is empty.")
    targets, seed = table.targets, whole_number("seed", seed, 0, MAX_SEED)
    in_part = share_of_each_class(targets, groups, float(fraction), seed)
    if in_part.all():
        raise InputError(
            f"fraction={fraction!r} takes all {len(targets):,} samples, since it takes at least "
            "one sample or group of each class, and so leaves the rest empty; lower it, or give "
            "more data."
        )
    if emptied := np.setdiff1d(targets[in_part], targets[~in_part]).tolist():
        first = "the unlabelled one" if emptied[0] < 0 else repr(table.names[emptied[0]])
        warnings.warn(
            f"The split leaves {len(emptied):,} class(es) with no sample in the rest, such as "
            f"{first}, since the part takes at least one of each.",
            stacklevel=3,
        )
    return np.flatnonzero(~in_part), np.flatnonzero(in_part)


def require_enough_names(keys: Sequence[Any], fraction: Any) -> None:
    """In a layout such as patient/images/, the folders' names are not the patients."""
    if not (keys and isinstance(keys[0], FolderName) and isinstance(fraction, numbers.Real)):
        return
    names, share = set(keys), float(fraction)
    if len(names) == 1 or (
        len(names) <= _FEW_NAMES and 0 < len(names) * min(share, 1 - share) < 0.5
    ):
        folders = {getattr(key, "path", key) for key in keys}
        if len(folders) > len(names):
            raise InputError(
                f'group_key="folder" goes by name, and the {len(folders):,} folders are all called '
                f"{' or '.join(map(repr, sorted(names)))}, which is too few groups to split. Pass "
                'group_key="folder_path" (--group-key folder_path) to make each folder a group.'
            )


def share_of_each_class(
    targets: np.ndarray, groups: np.ndarray, fraction: float, seed: int = 0
) -> np.ndarray:
    """A mask of whole groups, with at least one of each class. `groups` has the first index of each
    sample's group, and that sample gives the group its class."""
    firsts = np.flatnonzero(groups == np.arange(len(groups)))
    high, low = words(seed, 0, RandomStream.SPLIT, np.arange(len(firsts)), 2).T
    shuffled = firsts[np.argsort(high << np.uint64(32) | low, kind="stable")]
    ranks, counts = _within_classes(targets[shuffled])
    in_part = np.zeros(len(targets), bool)
    in_part[shuffled] = ranks < np.maximum(1, np.floor(fraction * counts + 0.5))
    return in_part[groups]


def linked_groups(*columns: Sequence[Any]) -> np.ndarray:
    """Samples that share a value in any column are one group. Returns each one's first index."""
    groups = np.arange(len(columns[0]))
    links = [first for first in map(_first_of_the_same, columns) if (first != groups).any()]
    while True:
        least = groups.copy()
        for first in links:
            np.minimum.at(least, first, least.copy())
            least = least[first]
        if np.array_equal(least := least[least], groups):
            return groups
        groups = least


def _first_of_the_same(values: Sequence[Any]) -> np.ndarray:
    """For each value, where it first stands. An empty one is like no other."""
    count = len(values)
    hashes = np.sort(np.fromiter(map(hash, values), np.int64, count))
    if (hashes[1:] != hashes[:-1]).all():  # much quicker than the dict
        return np.arange(count)
    firsts = dict(zip(reversed(values), reversed(range(count)), strict=True))
    for empty in NO_LABEL:
        firsts.pop(empty, None)
    return np.fromiter(map(firsts.get, values, range(count)), np.int64, count)


def checked_names(table: ClassTable, given: Iterable[str | int]) -> list[str]:
    if isinstance(given, str | Set):
        raise TypeError(
            f"with_classes takes a list of names in order, not a {type(given).__name__}."
        )
    names = list(map(str, given))
    if not names or len(set(names)) < len(names):
        raise InputError("with_classes takes one class name or more, and each only once.")
    known = table.occurring()
    if lacking := sorted(set(names).difference(known)):
        some = ", ".join(map(repr, difflib.get_close_matches(lacking[0], known) or known[:5]))
        found = f"No sample has the class {lacking[0]!r}; the data has {len(known):,} classes"
        found += f", such as {some}." if some else "."
        if len(lacking) == len(names):
            raise InputError(found)
        warnings.warn(f"{found} {len(lacking):,} such class(es) keep their numbers.", stacklevel=3)
    return names


def balanced(table: ClassTable) -> np.ndarray:
    """The indices, each as often as it is to come. Unlabelled samples come once."""
    targets = table.targets
    if (targets < 0).all():
        raise InputError(
            "The data has no classes to balance; they come from subfolders, a list file's labels, "
            ".cls members or a dataset."
        )
    ranks, counts = _within_classes(targets)
    largest = counts[targets >= 0].max()
    copies = np.where(targets < 0, 1, (ranks + 1) * largest // counts - ranks * largest // counts)
    if copies.sum() > max(_MOST_BALANCED_SAMPLES, 2 * len(targets)):
        raise InputError(
            f"Repeating each class up to the largest one's {largest:,} samples would make "
            f"{copies.sum():,} out of {len(targets):,}, past the limit of "
            f"{_MOST_BALANCED_SAMPLES:,}; choose fewer classes first, with with_classes."
        )
    return np.repeat(np.arange(len(targets)), copies)


def _within_classes(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many of its class come before it, and how many there are in all."""
    by_class = np.argsort(targets, kind="stable")
    _, firsts, sizes = np.unique(targets[by_class], return_index=True, return_counts=True)
    ranks, counts = np.empty((2, len(targets)), np.int64)
    ranks[by_class] = np.arange(len(targets)) - np.repeat(firsts, sizes)
    counts[by_class] = np.repeat(sizes, sizes)
    return ranks, counts
