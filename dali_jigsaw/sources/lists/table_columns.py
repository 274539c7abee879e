"""Which columns of a CSV file hold the paths and the labels. It may have no header."""

from __future__ import annotations

import re
from typing import Literal

from ..columns import NO_LABEL_HEADING, ColumnError, is_label_heading, label_column
from .finder import PathFinder

_NO_PHOTOGRAPH = re.compile(r"mask|seg|depth|annot|label|target|^gt", re.IGNORECASE)
_LABEL_WORD = re.compile(r"(?<![a-z])(label|class|target|category|species|synset|wnid)", re.I)


def path_column(headings: list[str], with_paths: list[int]) -> int:
    """The first, unless it is headed as masks are."""
    return min(with_paths, key=lambda at: bool(headings and _NO_PHOTOGRAPH.search(headings[at])))


def stem_column(place: str, headings: list[str], rows: list[list[str]], finder: PathFinder) -> int:
    """Where files are named 0.jpg, 1.jpg and so on, labels and row numbers match files too."""

    def score(at: int) -> tuple[bool, int]:
        found = len({finder.completed(row[at].strip()) for row in rows} - {None})
        is_other = bool(headings) and (not headings[at] or is_label_heading(headings[at]))
        return found > 0 and not is_other, found

    scores = list(map(score, range(len(rows[0]))))
    best = [at for at, own in enumerate(scores) if own == max(scores)]
    if len(best) > 1:
        names = ", ".join(repr(headings[at]) if headings else str(at + 1) for at in best)
        raise ColumnError(
            f"In {place} each of the columns {names} has names of files, without their extensions. "
            "Give the file a header, and name the right one with image_key (--image-key)."
        )
    return best[0]


def label_place(
    place: str, headings: list[str], width: int, paths: list[int], key: str | None
) -> tuple[int, Literal["named", "before", "after"]]:
    """The labels' column, which is `width` if there is none, and why it is taken for theirs."""
    if key:
        return headings.index(label_column(place, headings, headings, key) or ""), "named"
    others = [at for at in range(len(headings)) if at not in paths]
    is_a_coordinate = {"y", "Y"} if {"x", "X"} & {*headings} else set()
    named = [
        at
        for at in others
        if is_label_heading(headings[at]) and headings[at] not in is_a_coordinate
    ]
    if named:
        return min(named, key=lambda at: not _LABEL_WORD.search(headings[at])), "named"
    if headings and (width > 2 or any(NO_LABEL_HEADING.search(headings[at]) for at in others)):
        return width, "named"  # other facts, such as sizes or captions
    if (paths[0], width) == (1, 2) and not headings:
        return 0, "before"
    return paths[0] + 1, "after"
