"""List files: a path on each line, with or without a label."""

from __future__ import annotations

import csv
import itertools
import os
import re
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..._system.retries import is_file
from ..._system.text import from_legacy, numbered_lines
from ..base import number_classes
from ..files import FileSource
from ..formats import EXTENSIONS, RARE_EXTENSIONS
from ..names import Names
from ..shards.index import SHARD_EXTENSIONS

_KNOWN = (*EXTENSIONS, *RARE_EXTENSIONS, *SHARD_EXTENSIONS)
_PATH_THEN_LABEL = re.compile(
    rf"(.*(?:{'|'.join(map(re.escape, _KNOWN))}))[\s,;|]+(.*)", re.IGNORECASE
)
_LABEL_HEADINGS = re.compile(r"label|class|target|category|species|synset|wnid|^y$", re.IGNORECASE)
_MOST_TITLE_LINES = 20

Split = Callable[[str], tuple[str, str]]


def read_list_file(file: Path) -> FileSource:
    root = str(file.parent)
    labels: dict[str, int] = {}
    codes = array("i")

    def paths() -> Iterator[str]:
        for path, label in _entries(file, root):
            codes.append(labels.setdefault(label, len(labels)))
            yield _as_on_disk(path, root) if "\\" in path or not path.isascii() else path

    names = Names.pack(paths(), root)
    classes, targets = number_classes([from_legacy(label) for label in labels])
    return FileSource(names, classes, targets[np.frombuffer(codes, np.intc)])


def _entries(file: Path, root: str) -> Iterator[tuple[str, str]]:
    lines = (
        (number, text)
        for number, text in numbered_lines(file)
        if not text.startswith(("#", '"#')) or _exists(_split_plain(text)[0], root)
    )
    # Whatever comes before the first path is a title or a header.
    header = ""
    for first in itertools.islice(lines, _MOST_TITLE_LINES):
        if split := _find_layout(first[1], header, root):
            break
        header = first[1]
    else:
        raise ValueError(
            f"{file} lists no images: no path is among its first lines. A list file is text with "
            "`path` or `path label` on each line, absolute or relative to the file."
        )
    for number, text in itertools.chain([first], lines):
        path, label = split(text)
        if "\0" in path or not (path.lower().endswith(_KNOWN) or _exists(path, root)):
            if header and text == header:  # two lists joined end to end
                continue
            raise ValueError(
                f"{file}, line {number}: {text[:80]!r} names no image and no existing file; "
                "mend the line, or start it with #."
            )
        yield path, label


def _find_layout(text: str, header: str, root: str) -> Split | None:
    """How to split lines like this one, or None if it holds no path."""
    if "\0" in text:
        return None

    def has_extension(path: str) -> bool:
        return path.lower().endswith(_KNOWN)

    # A file that exists is the better evidence, since a name may hold a delimiter.
    for is_path in (lambda path: _exists(path, root), has_extension):
        for delimiter in "\t,;|":
            cells = _cells(text, delimiter)
            if len(cells) > 1 and (columns := [at for at, c in enumerate(cells) if is_path(c)]):
                return _table_layout(delimiter, columns[0], _cells(header, delimiter), len(cells))
        if is_path(_split_plain(text)[0]):
            return _split_plain
    return None


def _table_layout(delimiter: str, column: int, headings: list[str], width: int) -> Split:
    headings = headings if len(headings) == width else []
    named = [
        at for at, name in enumerate(headings) if at != column and _LABEL_HEADINGS.search(name)
    ]
    if named:
        label_column = named[0]
    elif headings and width > 2:
        label_column = width  # other facts, such as sizes, and no label
    else:  # it follows the path, or in `label,path` stands before it
        label_column = 0 if (column, width) == (1, 2) and not headings else column + 1

    def split(text: str) -> tuple[str, str]:
        cells = _cells(text, delimiter)
        if len(cells) <= column or (len(cells) != width and column == 0):
            return _split_plain(text)  # no label, or a delimiter in an unquoted name
        return cells[column], cells[label_column] if label_column < len(cells) else ""

    return split


def _cells(text: str, delimiter: str) -> list[str]:
    if '"' not in text or len(text) > csv.field_size_limit() or "\0" in text:
        return [cell.strip() for cell in text.split(delimiter)]
    return [c.strip() for c in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def _split_plain(text: str) -> tuple[str, str]:
    """The image extension marks the end of the path, so names and labels may both hold spaces."""
    text = text.strip()
    path, _, label = text.rpartition(" ")
    if label.isdecimal() and path.lower().endswith(_KNOWN) and text[0] not in "\"'":
        return path, label
    if text[:1] in ('"', "'") and (end := text.rfind(text[0], 1, _quote_limit(text))) > 0:
        return text[1:end].replace('""', '"'), _first_cell(text[end + 1 :])
    if text.lower().endswith(_KNOWN):
        return text, ""
    if found := _PATH_THEN_LABEL.fullmatch(text):
        return found[1], _first_cell(found[2])
    return (path.rstrip(), label) if path and label.isdecimal() else (text, "")


def _quote_limit(text: str) -> int:
    """Just past the quote that closes the path: the first one that ends a cell."""
    closing = re.search(rf"{text[0]}(?=$|[\s,;|])", text[1:])
    return closing.end() + 1 if closing else 0


def _first_cell(text: str) -> str:
    return _cells(text.strip(" \t,;|").replace("\t", ",").replace(";", ","), ",")[0]


def _exists(path: str, root: str) -> bool:
    return is_file(os.path.join(root, _as_on_disk(path, root)))


def _as_on_disk(path: str, root: str) -> str:
    """A list from Windows has backslashes, and perhaps a legacy encoding."""
    path, rewritten = (
        os.fsdecode(text.encode(errors="surrogateescape"))  # whatever the locale can spell
        for text in (path, from_legacy(path).replace("\\", "/"))
    )
    return path if rewritten == path or os.path.lexists(os.path.join(root, path)) else rewritten
