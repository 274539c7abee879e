"""List files in text: find the separator and the header from the first lines."""

from __future__ import annotations

import csv
import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...storage.text import SPREADSHEET_ERROR
from ..columns import is_label_heading, is_path_heading, is_usual_heading, named_by
from ..file_names import KNOWN_EXTENSIONS, names_a_file
from ..options import SourceOptions
from ..split_columns import is_split_heading
from .finder import PathFinder
from .table import ROWS_LOOKED_AT, Table

_EXTENSION = "|".join(map(re.escape, KNOWN_EXTENSIONS))
_HAS_A_PATH = re.compile(rf"({_EXTENSION})\b", re.IGNORECASE)
_PATH_THEN_MORE = re.compile(  # quoted; a URL with a query; or up to the image's extension
    rf"""(?:"((?:[^"]|"")*)"|'(.*?)'|(https?://\S*\?\S*)|(.*(?:{_EXTENSION})))(?:[\s,;|]+(.*))?""",
    re.IGNORECASE,
)
_PATH_HEADING = re.compile(
    r"(?<![a-z])id(?![a-z])|im[ag]|file|name|path|photo|pic|sample|stem|key", re.IGNORECASE
)
_DELIMITERS = ("\t", ",", ";", "|")
_MOST_WORDS_BEFORE_A_PATH = 8

_Line = tuple[int, str]
_Record = tuple[int, str, list[str]]  # its first line's number and text, and its cells


class Spaces(NamedTuple):
    """Splits a line at spaces, though the path and the label may both hold some.

    Attributes:
        before: How many words come before the path.
        short_stems: Whether a path with no extension ends at the first space.
        by_word: Whether each word after the path is a cell, or all are one label. With None they
            are one, unless the first is a number or is quoted, or there are wider gaps.
    """

    before: int = 0
    short_stems: bool = False
    by_word: bool | None = None

    def split(self, text: str) -> list[str]:
        if self.before:
            *cells, text = text.split(maxsplit=self.before)
            rest_of_the_line = Spaces(0, self.short_stems, self.by_word).split(text)
            return [cell.strip('"') for cell in cells] + rest_of_the_line
        path, _, rest = text.rpartition(" ")
        if rest.isdecimal() and path.lower().endswith(KNOWN_EXTENSIONS):  # as most lines are
            return [path, rest]
        if found := _PATH_THEN_MORE.fullmatch(text):
            path, rest = "".join(found.groups("")[:4]).replace('""', '"'), found[5] or ""
        elif self.short_stems:
            path, _, rest = text.replace("\t", " ").partition(" ")
        elif not (path and rest.removeprefix("-").isdecimal()):
            path, rest = text, ""
        if self.by_word or (self.by_word is None and re.match(r'\s*([-+.\d]+\s|")', rest)):
            more = re.findall(r'"[^"]*"|\S+', rest)
        else:
            more = re.split(r"\s{2,}|\t", rest)
        return [cell.strip('"') for cell in (path.rstrip(), *filter(None, more))]


def text_table(lines: Iterator[_Line], finder: PathFinder, options: SourceOptions) -> Table:
    head = list(itertools.islice(lines, 10 * ROWS_LOOKED_AT))  # a quoted cell may span lines
    separator, above, first, at_path = _first_row(head, finder)
    titles = _titles(above, first)
    is_spaced = isinstance(separator, Spaces)
    by_word = separator._replace(by_word=True) if isinstance(separator, Spaces) else separator
    some_rows = [
        cells for number, _, cells in _records(head, by_word, finder) if number >= first[0]
    ]
    candidates = [text for _, text, _ in titles]
    comments = [text[1:] for number, text in head if number < first[0] and text.startswith("#")]
    candidates += [text for text in comments if any(map(is_usual_heading, re.split(r"\W", text)))]
    lines_above = [_heading_cells(text, separator) for text in candidates]
    keys = {options.image_key, options.label_key, options.group_key}
    headings = _headings(lines_above, some_rows or [[]], at_path, keys, is_spaced)
    if headings and isinstance(separator, Spaces):
        separator = separator._replace(by_word=len(headings) > at_path + 2)
    skipped = {text for _, text, _ in titles}  # they come again where two lists were joined
    records = _records(itertools.chain(head, lines), separator, finder)
    if skipped:
        records = (record for record in records if record[1] not in skipped)
    return Table(headings, records, is_text=True)


def _first_row(
    head: list[_Line], finder: PathFinder
) -> tuple[str | Spaces, list[_Record], _Record, int]:
    """The separator that shows a path soonest, the lines above that row, the row, and the path's
    column. A file that exists is the best evidence, since a name may hold a separator."""
    paths = [text for _, text in head if _HAS_A_PATH.search(text) and not text.startswith("#")]
    numbers = [len(list(itertools.takewhile(str.isdecimal, text.split()))) for text in paths]
    usual = [*_DELIMITERS, Spaces(min(numbers, default=0)), Spaces(short_stems=True)]
    trials: list[tuple[Callable[[str], object], Sequence[Any]]] = [
        (finder.exists, [*_DELIMITERS, Spaces()]),
        (finder.exists, [Spaces(before) for before in range(1, _MOST_WORDS_BEFORE_A_PATH + 1)]),
        *((test, usual) for test in finder.path_tests()),
    ]
    for is_path, separators in trials:
        found = []
        for separator in separators:
            records = list(itertools.islice(_records(head, separator, finder), ROWS_LOOKED_AT))
            for row, (_, _, cells) in enumerate(records):
                columns = range(len(cells) if len(cells) > 1 else 0)
                if isinstance(separator, Spaces):
                    columns = range(len(cells))[separator.before : separator.before + 1]
                if hits := [at for at in columns if is_path(cells[at].strip())]:
                    found.append((separator, records[:row], records[row], hits[0]))
                    break
        if found:
            # A row that is a path alone says nothing of the separator.
            return min(found, key=lambda layout: (len(layout[2][2]) == 1, layout[2][0]))
    last = head[-1][1]  # with no paths, the table looks at the cells to say why
    return next((each for each in _DELIMITERS if each in last), Spaces()), [], (0, last, []), 0


def _titles(above: list[_Record], first: _Record) -> list[_Record]:
    """A row whose file is missing would pass for a title, and shift every index."""

    def is_a_row(record: _Record) -> bool:
        _, text, cells = record
        if _HAS_A_PATH.search(first[1]) or _HAS_A_PATH.search(text):
            return bool(_HAS_A_PATH.search(text))
        is_heading = any(_PATH_HEADING.search(cell) or is_label_heading(cell) for cell in cells)
        has_digits = any(map(str.isdecimal, cells[0])) if cells else False
        return len(cells) == len(first[2]) and (has_digits or not is_heading)

    rows = list(itertools.takewhile(is_a_row, reversed(above)))
    return above[: len(above) - len(rows)]


def _heading_cells(text: str, separator: str | Spaces) -> list[str]:
    if isinstance(separator, Spaces):
        return text.replace('"', "").split()
    return [cell.strip(' "') for cell in next(csv.reader([text], delimiter=separator))]


def _headings(
    titles: list[list[str]],
    rows: list[list[str]],
    at_path: int,
    keys: set[str | None],
    is_spaced: bool,
) -> list[str]:
    """Of the lines above the rows, the widest; then the one with the most usual headings."""
    width, widest = statistics.mode(map(_filled, rows)), max(map(len, rows))

    def usual(cells: list[str]) -> int:
        return sum(is_usual_heading(cell) or is_split_heading(cell) for cell in cells)

    def has_a_key(cells: list[str]) -> bool:
        return any(named_by(key, cells) for key in keys)

    def fits(cells: list[str]) -> bool:
        least = 2 if usual(cells) else max(2, width - 1)
        return has_a_key(cells) or least <= _filled(cells) <= widest

    def likeness(cells: list[str]) -> tuple[bool, int, int]:
        return has_a_key(cells), min(_filled(cells), width), usual(cells)

    header = max(filter(fits, reversed(titles)), key=likeness, default=[])
    header = header[: max(_filled(header), width)]
    before_path, over_path = [*["", *header][at_path:], "", ""][:2]
    is_in_place = _PATH_HEADING.search(over_path) and not is_label_heading(over_path)
    if len(header) >= width or (is_in_place and not is_path_heading(before_path)):
        return header
    # R and CelebA write no heading over the first column. Any other short line is a title.
    is_a_title = is_spaced and at_path == 0 and usual(header) and not has_a_key(header)
    return ["", *header] if header and len(header) == width - 1 and not is_a_title else []


def _filled(cells: list[str]) -> int:
    """Spreadsheets end some lines with empty cells, and others not."""
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _records(
    lines: Iterable[_Line], separator: str | Spaces, finder: PathFinder
) -> Iterator[_Record]:
    """A quoted cell may span lines, but a quote that is never closed does not swallow rows."""

    def is_comment(text: str) -> bool:
        is_marked = text.startswith(("#", '"#')) and not SPREADSHEET_ERROR.match(text)
        return is_marked and not finder.exists(Spaces().split(text)[0])

    if isinstance(separator, Spaces):
        split = separator.split
        for number, text in lines:
            if "#" not in text or not is_comment(text):
                yield number, text, split(text)
        return
    start: _Line | None = None

    def is_a_row(text: str) -> bool:
        cells = (text.partition('"')[0] if text.count('"') % 2 else text).split(separator)
        return len(cells) > 1 and any(names_a_file(cell.strip('" ')) for cell in cells)

    def feed() -> Iterator[str]:
        nonlocal start
        for line in lines:
            if start and is_a_row(line[1]):
                yield '"'
            if start or "#" not in line[1] or not is_comment(line[1]):
                start = start or line
                yield line[1].replace("\0", "\ufffd") + "\n"

    for cells in csv.reader(feed(), delimiter=separator, skipinitialspace=True):
        number, text = start or (0, "")
        start = None
        yield number, text, cells
