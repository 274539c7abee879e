"""Held-out data: choosing a split's rows, holding a share out, and refusing what leaks."""

from __future__ import annotations

import numpy as np

from ..errors import InputError
from . import subsets
from .labels import NO_LABEL
from .source import Source
from .splits import must_choose, split_named
from .store import Role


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
    relations: dict[Role, str] = {"file": "are also among", "group": "share their group with"}
    for role, relation in relations.items():
        known = set(fitted.column(role)) - NO_LABEL
        if shared := [at for at, value in enumerate(held_out.column(role)) if value in known]:
            raise InputError(
                f"{len(shared):,} of the {len(held_out):,} held-out samples {relation} those that "
                f"are trained on, such as {held_out.name(shared[0])}, so the score would be too "
                f"high. {remedy}"
            )
