"""Choose samples by class, for a source's `split`, `with_classes` and `balanced`."""

from __future__ import annotations

import difflib
import numbers
import warnings
from collections.abc import Iterable, Set

import numpy as np

from ..errors import InputError, whole_number
from ..puzzle.philox import MAX_SEED, RandomStream, words
from .labels import ClassTable

_MOST_BALANCED_SAMPLES = 10**8  # each takes 8 bytes, and 8 more for its target


def split(table: ClassTable, fraction: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the rest, and those of the part."""
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
        raise InputError(f"fraction={fraction!r} must lie between 0 and 1, or a side is empty.")
    targets = table.targets
    in_part = share_of_each_class(targets, float(fraction), whole_number("seed", seed, 0, MAX_SEED))
    if in_part.all():
        raise InputError(
            f"fraction={fraction!r} takes all {len(targets):,} samples, since it takes at least "
            "one of each class, and so leaves the rest empty; lower it, or give more data."
        )
    if emptied := np.setdiff1d(targets[in_part], targets[~in_part]).tolist():
        first = "the unlabelled one" if emptied[0] < 0 else repr(table.names[emptied[0]])
        warnings.warn(
            f"The split leaves {len(emptied):,} class(es) with no sample in the rest, such as "
            f"{first}, since the part takes at least one of each.",
            stacklevel=3,
        )
    return np.flatnonzero(~in_part), np.flatnonzero(in_part)


def share_of_each_class(targets: np.ndarray, fraction: float, seed: int = 0) -> np.ndarray:
    """A mask, with at least one sample of each class."""
    high, low = words(seed, 0, RandomStream.SPLIT, np.arange(len(targets)), 2).T
    shuffled = np.argsort(high << np.uint64(32) | low, kind="stable")
    ranks, counts = _within_classes(targets[shuffled])
    in_part = np.zeros(len(targets), bool)
    in_part[shuffled] = ranks < np.maximum(1, np.floor(fraction * counts + 0.5))
    return in_part


def checked_names(table: ClassTable, given: Iterable[str | int]) -> list[str]:
    if isinstance(given, str | Set):
        raise TypeError(
            f"with_classes takes a list of names in order, not a {type(given).__name__}."
        )
    names = list(map(str, given))
    if not names or len(set(names)) < len(names):
        raise InputError("with_classes takes one class name or more, and each only once.")
    known = table.occurring()
    if unknown := sorted(set(names).difference(known)):
        some = ", ".join(map(repr, difflib.get_close_matches(unknown[0], known) or known[:5]))
        raise InputError(
            f"No sample has the class {unknown[0]!r}; the data has {len(known):,} classes"
            + (f", such as {some}." if some else ".")
        )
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
