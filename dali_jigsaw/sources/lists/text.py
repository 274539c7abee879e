"""List files in text: find their layout from the first lines, and then read them all."""

from __future__ import annotations

import csv
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ..._system.text import SPREADSHEET_ERROR
from ..._system.urls import is_url
from ...errors import InputError
from ...images.formats import text_in_place_of_an_image
from ..columns import is_label_heading, is_text_or_size
from ..file_names import names_a_file
from ..options import SourceOptions
from .finder import PathFinder
from .plain import NUMBER_FIRST, split_first_word, split_number_first, split_plain
from .rows import Rows
from .table import Record, table_rows

_MOST_TITLE_LINES, _LINES_LOOKED_AT = 20, 200
_DELIMITERS = ("\t", ",", ";", "|", None)  # None is a plain line
_PATH_HEADING = re.compile(r"id|im[ag]|file|name|path|photo|pic|sample|stem|key", re.IGNORECASE)

_Line = tuple[int, str]
_Split = Callable[[str], tuple[str, str]]


@dataclass(frozen=True)
class _Layout:
    delimiter: str | None
    titles: list[Record]  # whatever comes before the first path
    first: Record
    path_columns: list[int]  # of a plain line: 0 for all before the label, 1 for the first word
    by_stem: bool = False


def text_rows(
    place: str, lines: Iterator[_Line], finder: PathFinder, options: SourceOptions
) -> Rows:
    head = list(itertools.islice(lines, _LINES_LOOKED_AT))
    if (layout := _find_layout(head, finder, bool(options.root))) is None:
        for cell in re.split(r'[\s,;|"]+', head[-1][1]) if head else ():
            if fault := text_in_place_of_an_image(cell.encode(errors="replace")):
                raise InputError(f"Cannot read {place}, which names no image file: {fault}.")
        raise InputError(
            f"{place} lists no images: none of its first lines has a path with an image's "
            f"extension, or the name of a file. {finder.advice()}"
        )
    titles = {text for _, text, _ in layout.titles}  # they come again where two lists were joined
    records = _records(itertools.chain(head, lines), layout.delimiter, finder)
    if titles:
        records = (record for record in records if record[1] not in titles)
    if layout.delimiter is not None:
        headings = _headings(layout, options)
        return table_rows(
            place, headings, layout.path_columns, layout.by_stem, records, finder, options
        )
    texts = [text for number, text in head if number >= layout.first[0]]
    numbered = not layout.by_stem and _is_numbered(texts, finder)
    usual = split_plain if layout.path_columns[0] == 0 else split_first_word
    split = split_number_first if numbered else usual
    headings = [] if numbered else _plain_headings(layout, split, options)
    if headings or options.image_key or options.label_key:
        cells = ((n, text, _plain_cells(split(text), len(headings))) for n, text, _ in records)
        return table_rows(place, headings, [0], False, cells, finder, options)
    entries = ((number, *split(text)) for number, text, _ in records)
    return Rows(entries, "leading" if numbered else "after")


def _records(lines: Iterable[_Line], delimiter: str | None, finder: PathFinder) -> Iterator[Record]:
    """A quoted cell may span lines, but a quote that is never closed does not swallow rows."""
    start: _Line | None = None

    def is_comment(text: str) -> bool:
        is_marked = text.startswith(("#", '"#')) and not SPREADSHEET_ERROR.match(text)
        return is_marked and not finder.exists(split_plain(text)[0])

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


def _find_layout(head: list[_Line], finder: PathFinder, has_root: bool) -> _Layout | None:
    """A bare stem counts only if nothing else does, since a heading may be one by chance. But with
    a root it counts before a URL, which is then where the file once came from."""
    named = _earliest_path(head, finder, [finder.exists, names_a_file], [split_plain])
    cells = named.first[2] if named else []
    is_of_urls = named and cells and all(is_url(cells[at].strip()) for at in named.path_columns)
    if named and not (has_root and is_of_urls):
        return named
    stems = _earliest_path(head, finder, [finder.completed], [split_plain, split_first_word])
    return _with_missing_first_rows(stems) if stems else named


def _earliest_path(
    head: list[_Line],
    finder: PathFinder,
    tests: list[Callable[[str], object]],
    splits: list[_Split],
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

    def is_a_row(record: Record) -> bool:
        cells = record[2] or record[1].split()
        is_heading = not any(letter.isdecimal() for letter in cells[0]) and any(
            _PATH_HEADING.search(cell) or is_label_heading(cell) for cell in cells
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


def _headings(layout: _Layout, options: SourceOptions) -> list[str]:
    """Of a header and the units or types below it, the row that is most like a header."""
    width, keys = len(layout.first[2]), {options.image_key, options.label_key}

    def fits(cells: list[str]) -> bool:
        """Spreadsheets end some lines with empty cells, and others not."""
        is_wider = len(cells) > width and bool(keys & {*cells})
        return len(cells) == width or _filled(cells) == _filled(layout.first[2]) > 1 or is_wider

    def likeness(cells: list[str]) -> tuple[bool, bool]:
        known = any(is_label_heading(cell) or is_text_or_size(cell) for cell in cells)
        return bool(cells[layout.path_columns[0]]), known

    rows = [[cell.strip() for cell in cells] for _, _, cells in reversed(layout.titles) if cells]
    # R writes no heading over the rows' names.
    rows = [["", *row] if keys & {*row} and not fits(row) else row for row in rows]
    return max(
        ([*row, *[""] * width][:width] for row in rows if fits(row)), key=likeness, default=[]
    )


def _filled(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _plain_headings(layout: _Layout, split: _Split, options: SourceOptions) -> list[str]:
    """The words over the first line, if they name its columns. CelebA has none over the paths."""
    words = layout.titles[-1][1].split() if layout.titles else []
    width = 1 + len(split(layout.first[1])[1].split())
    is_asked_for = bool({options.image_key, options.label_key} & {*words})
    if len(words) == width - 1 and is_asked_for and not _PATH_HEADING.search(words[0]):
        return ["", *words]
    return (
        words
        if is_asked_for or (len(words) == width > 2 and any(map(is_label_heading, words)))
        else []
    )


def _plain_cells(line: tuple[str, str], width: int) -> list[str]:
    path, rest = line
    return [path, *rest.split(maxsplit=width - 2), *[""] * width][: max(2, width)]
