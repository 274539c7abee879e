"""Held-out data: choosing a split's rows, holding a share out, and refusing what leaks."""

from __future__ import annotations

import numpy as np

from ..errors import InputError
from . import subsets
from .source import Source
from .splits import must_choose, split_named


def chosen_rows(source: Source, place: str) -> Source:
    """Of a source of one part, the split that its options ask for."""
    (part,), wanted = source.parts, source.parts[0].options.split
    if wanted == "all" or (wanted is None and part.store.column("split") is None):
        return source
    splits = source.column("split")
    if not must_choose(place, splits, wanted, [source.name(0), source.name(-1)]):
        return source
    taken = {value for value in set(splits) if split_named(value) == wanted}
    return source.take(np.flatnonzero([value in taken for value in splits]))


def share_of(source: Source, fraction: float | None, groups: np.ndarray | None = None) -> Source:
    """The part of a split with seed 0, where the rest is not wanted and so may be empty."""
    if fraction is None or fraction == 1:
        return source
    targets = source.class_table_if_clear().targets
    groups = source.groups() if groups is None else groups
    return source.take(np.flatnonzero(subsets.share_of_each_class(targets, groups, fraction)))


def refuse_shared_files(fitted: Source, held_out: Source, remedy: str) -> None:
    files = set(fitted.column("file"))
    if shared := [at for at, file in enumerate(held_out.column("file")) if file in files]:
        raise InputError(
            f"{len(shared):,} of the {len(held_out):,} held-out samples are also among those that "
            f"are trained on, such as {held_out.name(shared[0])}, so the score would be too high. "
            f"{remedy}"
        )
