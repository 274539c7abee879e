"""A list's lines, once they are split into cells. It may have no header."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ..columns import (
    ColumnError,
    image_column,
    is_label_heading,
    is_text_or_size,
    label_or_doubt,
    split_column,
)
from ..options import SourceOptions
from .finder import PathFinder
from .plain import split_plain
from .rows import Rows

_LINES_LOOKED_AT = 200

Record = tuple[int, str, list[str]]  # its first line's number and text, and its cells


def table_rows(
    place: str,
    headings: list[str],
    path_columns: list[int],
    by_stem: bool,
    records: Iterator[Record],
    finder: PathFinder,
    options: SourceOptions,
) -> Rows:
    head = list(itertools.islice(records, _LINES_LOOKED_AT))
    width, column = len(headings or head[0][2]), path_columns[0]
    if options.image_key:
        column = headings.index(image_column(place, headings, options.image_key, paths=headings))
    elif by_stem:
        column = _stem_column(place, headings, [r[2] for r in head if len(r[2]) == width], finder)
    elif headings:
        paths = [headings[at] for at in path_columns]
        column = path_columns[paths.index(image_column(place, headings, None, paths=paths))]
    taken = [column] if by_stem or options.label_key else [column, *path_columns]
    others = [name for at, name in enumerate(headings) if at not in taken]
    heading, doubt = label_or_doubt(place, headings, options.label_key, others)

    labels_are: Any = "named"
    if heading is not None:
        label = headings.index(heading)
    elif headings and (width > 2 or any(map(is_text_or_size, others))):
        label = width  # none: the others are facts such as sizes or captions
    else:
        is_before = (column, width) == (1, 2) and not headings
        label, labels_are = (0, "before") if is_before else (column + 1, "after")
    split_heading, splits = split_column(others), set[str]()
    split = headings.index(split_heading) if split_heading else width

    def entries() -> Iterator[tuple[int, str, str]]:
        for number, text, cells in itertools.chain(head, records):
            if split < min(width, len(cells)):
                splits.add(cells[split].strip())
            if len(cells) > column and (len(cells) == width or column > 0):
                yield (
                    number,
                    cells[column].strip(),
                    cells[label].strip() if label < len(cells) else "",
                )
            else:  # no label, or a delimiter in an unquoted name or caption
                path, rest = split_plain(text)
                yield number, path, rest if label == 1 else ""

    is_wider = labels_are == "after" and any(map(str.strip, head[0][2][label + 1 :]))
    return Rows(entries(), labels_are, "line", doubt, splits, has_further_columns=is_wider)


def _stem_column(place: str, headings: list[str], rows: list[list[str]], finder: PathFinder) -> int:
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
