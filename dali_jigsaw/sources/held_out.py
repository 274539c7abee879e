"""Choose the rows that a source's options ask for, and hold a share out."""

from __future__ import annotations

import warnings

import numpy as np

from ..errors import InputError
from . import subsets
from .source import Source
from .splits import splits_to_take
from .strays import excluded_by, refuse_strays, some_neighbours


def chosen_rows(source: Source, place: str) -> Source:
    """Of a source of one part: its options' split, without the files that they exclude."""
    return without_strays(of_the_split(source, place), place)


def without_strays(source: Source, place: str, has_matched: bool = False) -> Source:
    """Of a source of one part. Its patterns may have matched whole shards already."""
    (part,) = source.parts
    if patterns := part.options.exclude:
        if (paths := _paths(source, np.arange(len(source)))) is None:
            if has_matched:
                return source
            raise InputError(f"{place} names no files, so exclude has nothing to match; remove it.")
        is_left_out = np.fromiter(map(bool, map(excluded_by(patterns), paths)), bool)
        if is_left_out.all():
            raise InputError(f"exclude={list(patterns)} leaves out all of {place}; narrow it.")
        if is_left_out.any():
            source = source.take(np.flatnonzero(~is_left_out))
        elif not has_matched:
            warn_of_no_match(patterns, place, paths[0])
    refuse_strays(place, _paths(source, some_neighbours(len(source))) or [], part.options)
    return source


def warn_of_no_match(patterns: tuple[str, ...], place: str, example: str) -> None:
    warnings.warn(
        f"exclude={list(patterns)} matches nothing in {place}, with paths such as {example!r}.",
        stacklevel=2,
    )


def share_of(source: Source, fraction: float | None, groups: np.ndarray | None = None) -> Source:
    """The part of a split with seed 0, where the rest is not wanted and so may be empty."""
    if fraction is None or fraction == 1:
        return source
    targets = source.class_table_if_clear().targets
    groups = source.groups() if groups is None else groups
    return source.take(np.flatnonzero(subsets.share_of_each_class(targets, groups, fraction)))


def of_the_split(source: Source, place: str) -> Source:
    (part,), wanted = source.parts, source.parts[0].options.split
    if wanted == "all" or (wanted is None and part.store.column("split") is None):
        return source
    splits = source.column("split")
    if (taken := splits_to_take(place, splits, wanted, [source.name(0), source.name(-1)])) is None:
        return source
    return source.take(np.flatnonzero([value in taken for value in splits]))


def _paths(source: Source, indices: np.ndarray) -> list[str] | None:
    ((part, _, places),) = source.origins(indices)
    return part.store.relative_paths(places)
