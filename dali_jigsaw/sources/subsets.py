"""Choose a source's samples by class: `split`, `with_classes` and `balanced`."""

from __future__ import annotations

import difflib
import numbers
import warnings
from collections.abc import Iterable, Set

import numpy as np

from ..errors import InputError, whole_number
from ..puzzle.philox import MAX_SEED, RandomStream, words
from .base import Source, labels_if_clear
from .derived import SubsetSource


def split(source: Source, fraction: float, seed: int) -> tuple[Source, Source]:
    if not isinstance(fraction, numbers.Real) or not 0 < float(fraction) < 1:
        raise InputError(f"fraction={fraction!r} must lie between 0 and 1, or a side is empty.")
    seed, (classes, targets) = whole_number("seed", seed, 0, MAX_SEED), labels_if_clear(source)
    in_part = _in_part(targets, float(fraction), seed)
    if in_part.all():
        raise InputError(
            f"fraction={fraction!r} takes all {len(source):,} samples, since it takes at least one "
            "of each class, and so leaves the rest empty; lower it, or give more data."
        )
    if emptied := np.setdiff1d(targets[in_part], targets[~in_part]).tolist():
        first = "that of the unlabelled samples" if emptied[0] < 0 else repr(classes[emptied[0]])
        warnings.warn(
            f"The split leaves {len(emptied):,} class(es) with no sample in the rest, such as "
            f"{first}, since the part takes at least one of each.",
            stacklevel=3,
        )
    rest, part = (SubsetSource(source, np.flatnonzero(side)) for side in (~in_part, in_part))
    return rest, part


def share_of(source: Source, fraction: float | None) -> Source:
    """The part of a split with seed 0, where the rest is not wanted and so may be empty."""
    if fraction is None or fraction == 1:
        return source
    return SubsetSource(source, np.flatnonzero(_in_part(labels_if_clear(source)[1], fraction, 0)))


def _in_part(targets: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    high, low = words(seed, 0, RandomStream.SPLIT, np.arange(len(targets)), 2).T
    shuffled = np.argsort(high << np.uint64(32) | low, kind="stable")
    ranks, counts = _within_classes(targets[shuffled])
    in_part = np.zeros(len(targets), bool)
    in_part[shuffled] = ranks < np.maximum(1, np.floor(fraction * counts + 0.5))
    return in_part


def with_classes(source: Source, given: Iterable[str | int]) -> Source:
    if isinstance(given, str | Set):
        raise TypeError(
            f"with_classes takes a list of names in order, not a {type(given).__name__}."
        )
    names = list(map(str, given))
    if not names or len(set(names)) < len(names):
        raise InputError("with_classes takes one class name or more, and each only once.")
    known = occurring_classes(source)
    if unknown := sorted(set(names).difference(known)):
        some = ", ".join(map(repr, difflib.get_close_matches(unknown[0], known) or known[:5]))
        raise InputError(
            f"No sample has the class {unknown[0]!r}; the data has {len(known):,} classes"
            + (f", such as {some}." if some else ".")
        )
    return renumbered(source, names)


def occurring_classes(source: Source) -> list[str]:
    classes, targets = source.labels
    return list(dict.fromkeys(classes[target] for target in np.unique(targets[targets >= 0])))


def renumbered(source: Source, names: list[str]) -> Source:
    """The samples of these classes, with each one's place in `names` as its target."""
    (classes, targets), places = source.labels, {name: at for at, name in enumerate(names)}
    occurring, codes = np.unique(targets, return_inverse=True)
    new = np.array([places.get(classes[old], -1) if old >= 0 else -1 for old in occurring])[codes]
    kept = np.flatnonzero(new >= 0)
    return SubsetSource(source, kept, (names, new[kept]))


def balanced(source: Source) -> Source:
    """Unlabelled samples come once."""
    targets = source.labels[1]
    if (targets < 0).all():
        raise InputError(
            f"{source!r} has no classes to balance; they come from subfolders, a list file's "
            "labels, .cls members or a dataset."
        )
    ranks, counts = _within_classes(targets)
    largest = counts[targets >= 0].max()
    copies = (ranks + 1) * largest // counts - ranks * largest // counts
    return SubsetSource(source, np.repeat(np.arange(len(source)), np.where(targets < 0, 1, copies)))


def _within_classes(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each sample, how many of its class come before it, and how many there are in all."""
    by_class = np.argsort(targets, kind="stable")
    _, firsts, sizes = np.unique(targets[by_class], return_index=True, return_counts=True)
    ranks, counts = np.empty((2, len(targets)), np.int64)
    ranks[by_class] = np.arange(len(targets)) - np.repeat(firsts, sizes)
    counts[by_class] = np.repeat(sizes, sizes)
    return ranks, counts
