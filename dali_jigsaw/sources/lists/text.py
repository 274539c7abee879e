"""List files in text: find their layout from the first lines, and then read them all."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ...options.source import SourceOptions
from ..columns import LABEL_HEADING, NO_LABEL_HEADING, image_column, label_column
from .finder import PathFinder
from .plain import NUMBER_FIRST, names_a_file, split_first_word, split_number_first, split_plain
from .rows import Rows
from .table_columns import label_place, path_column, stem_column

_MOST_TITLE_LINES, _LINES_LOOKED_AT = 20, 200
_DELIMITERS = ("\t", ",", ";", "|", None)  # None is a plain line
_PATH_HEADING = re.compile(r"id|im[ag]|file|name|path|photo|pic|sample|stem|key", re.IGNORECASE)

_Line = tuple[int, str]
_Record = tuple[int, str, list[str]]  # its first line's number and text, and its cells


@dataclass(frozen=True)
class _Layout:
    delimiter: str | None
    titles: list[_Record]  # whatever comes before the first path
    first: _Record
    path_columns: list[int]  # of a plain line: 0 for all before the label, 1 for the first word
    by_stem: bool = False


def text_rows(
    place: str, lines: Iterator[_Line], finder: PathFinder, options: SourceOptions
) -> Rows:
    head = list(itertools.islice(lines, _LINES_LOOKED_AT))
    if (layout := _find_layout(head, finder)) is None:
        raise ValueError(
            f"{place} lists no images: none of its first lines has a path with an image's "
            f"extension, or the name of a file. {finder.advice()}"
        )
    titles = {text for _, text, _ in layout.titles}  # they come again where two lists were joined
    records = _records(itertools.chain(head, lines), layout.delimiter, finder)
    if titles:
        records = (record for record in records if record[1] not in titles)
    if layout.delimiter is not None:
        return _table_rows(place, layout, records, finder, options)
    if options.image_key:
        image_column(place, _headings(layout), [], options.image_key)
    label_column(place, _headings(layout), [], options.label_key)
    texts = [text for number, text in head if number >= layout.first[0]]
    numbered = not layout.by_stem and _is_numbered(texts, finder)
    usual = split_plain if layout.path_columns[0] == 0 else split_first_word
    split = split_number_first if numbered else usual
    entries = ((number, *split(text)) for number, text, _ in records)
    return Rows(entries, "leading" if numbered else "after")


def _records(
    lines: Iterable[_Line], delimiter: str | None, finder: PathFinder
) -> Iterator[_Record]:
    """A quoted cell may span lines, but a quote that is never closed does not swallow rows."""
    start: _Line | None = None

    def is_comment(text: str) -> bool:
        return text.startswith(("#", '"#')) and not finder.exists(split_plain(text)[0])

    def is_a_row(text: str) -> bool:
        cells = (text.partition('"')[0] if text.count('"') % 2 else text).split(delimiter)
        return len(cells) > 1 and any(names_a_file(cell.strip('" ')) for cell in cells)

    def feed() -> Iterator[str]:
        nonlocal start
        for line in lines:
            if start and is_a_row(line[1]):
                yield '"'
            if start or "#" not in line[1] or not is_comment(line[1]):
                start = start or line
                yield line[1].replace("\0", "\ufffd") + "\n"

    if delimiter is None:
        for number, text in lines:
            if "#" not in text or not is_comment(text):
                yield number, text, []
        return
    for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=True):
        number, text = start or (0, "")
        start = None
        yield number, text, cells


def _find_layout(head: list[_Line], finder: PathFinder) -> _Layout | None:
    """A bare stem counts only if nothing else does, since a heading may be one by chance."""
    if layout := _earliest_path(head, finder, [finder.exists, names_a_file], [split_plain]):
        return layout
    layout = _earliest_path(head, finder, [finder.completed], [split_plain, split_first_word])
    return layout and _with_missing_first_rows(layout)


def _earliest_path(
    head: list[_Line],
    finder: PathFinder,
    tests: list[Callable[[str], object]],
    splits: list[Callable[[str], tuple[str, str]]],
) -> _Layout | None:
    """On one line, an earlier test is the better evidence: a name may hold a delimiter."""
    found: list[tuple[tuple[int, ...], _Layout]] = []
    for order, delimiter in enumerate(_DELIMITERS):
        records = list(itertools.islice(_records(head, delimiter, finder), _MOST_TITLE_LINES))
        for (at, record), (rank, is_path) in itertools.product(
            enumerate(records), enumerate(tests)
        ):
            cells = record[2] if delimiter else [split(record[1])[0] for split in splits]
            if "\0" in record[1] or (delimiter and len(cells) < 2):
                continue
            if columns := [column for column, cell in enumerate(cells) if is_path(cell.strip())]:
                layout = _Layout(delimiter, records[:at], record, columns)
                found.append(((record[0], rank, order), layout))
                break
    return min(found, key=lambda candidate: candidate[0])[1] if found else None


def _with_missing_first_rows(layout: _Layout) -> _Layout:
    """An entry with no extension whose file is missing would pass for a title, and shift every
    index. So a line that is shaped like the rows is one, unless it has a heading's words."""

    def is_a_row(record: _Record) -> bool:
        cells = record[2] or record[1].split()
        is_heading = not any(letter.isdecimal() for letter in cells[0]) and any(
            _PATH_HEADING.search(cell) or LABEL_HEADING.search(cell) for cell in cells
        )
        return len(cells) == len(layout.first[2] or layout.first[1].split()) and not is_heading

    titles = list(itertools.takewhile(is_a_row, reversed(layout.titles)))
    kept = layout.titles[: len(layout.titles) - len(titles)]
    return _Layout(layout.delimiter, kept, layout.first, layout.path_columns, by_stem=True)


def _is_numbered(texts: list[str], finder: PathFinder) -> bool:
    """Whether lines start with a number that is no part of the file's name."""
    texts = [text for text in texts if not text.startswith("#")][:_MOST_TITLE_LINES]
    return all(map(NUMBER_FIRST.fullmatch, texts)) and not any(
        finder.exists(split_plain(text)[0]) for text in texts
    )


def _headings(layout: _Layout) -> list[str]:
    """Of a header and the units or types below it, the row that is most like a header."""

    def likeness(cells: list[str]) -> tuple[bool, bool]:
        known = any(LABEL_HEADING.search(c) or NO_LABEL_HEADING.search(c) for c in cells)
        return bool(cells[layout.path_columns[0]]), known

    rows = [[cell.strip() for cell in cells] for _, _, cells in reversed(layout.titles) if cells]
    return max((row for row in rows if len(row) == len(layout.first[2])), key=likeness, default=[])


def _table_rows(
    place: str,
    layout: _Layout,
    records: Iterator[_Record],
    finder: PathFinder,
    options: SourceOptions,
) -> Rows:
    headings, width = _headings(layout), len(layout.first[2])
    head = list(itertools.islice(records, _LINES_LOOKED_AT))
    records = itertools.chain(head, records)
    if options.image_key:
        column = headings.index(image_column(place, headings, headings, options.image_key))
    elif layout.by_stem:
        column = stem_column(place, headings, [r[2] for r in head if len(r[2]) == width], finder)
    else:
        column = path_column(headings, layout.path_columns)
    paths = [column] if layout.by_stem else [column, *layout.path_columns]
    label, labels_are = label_place(place, headings, width, paths, options.label_key)

    def entries() -> Iterator[tuple[int, str, str]]:
        for number, text, cells in records:
            if len(cells) > column and (len(cells) == width or column > 0):
                yield (
                    number,
                    cells[column].strip(),
                    cells[label].strip() if label < len(cells) else "",
                )
            else:  # no label, or a delimiter in an unquoted name or caption
                path, rest = split_plain(text)
                yield number, path, rest if label == 1 else ""

    return Rows(entries(), labels_are)
