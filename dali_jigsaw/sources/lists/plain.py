"""A line that is `path` or `path label`, with no more than a space between them."""

from __future__ import annotations

import csv
import re

from ..._system.urls import is_http
from ..file_names import KNOWN_EXTENSIONS

_PATH_THEN_LABEL = re.compile(
    rf"(.*(?:{'|'.join(map(re.escape, KNOWN_EXTENSIONS))}))[\s,;|]+(.*)", re.IGNORECASE
)
NUMBER_FIRST = re.compile(r"(-?\d+)\s+(.+)")


def split_plain(text: str) -> tuple[str, str]:
    """The image extension marks the end of the path, so names and labels may both hold spaces."""
    text = text.strip()
    if "?" in text and is_http(text) and "?" in (url := text.split()[0]):  # a query has no spaces
        return url, _first_cell(text[len(url) :])
    path, _, label = text.rpartition(" ")
    is_usual = label.isdecimal() and path and text[0] not in "\"'"
    if is_usual and ("." not in path or path.lower().endswith(KNOWN_EXTENSIONS)):
        return path.rstrip(), label
    if text[:1] in ('"', "'") and (end := text.rfind(text[0], 1, _quote_limit(text))) > 0:
        return text[1:end].replace('""', '"'), _first_cell(text[end + 1 :])
    if text.lower().endswith(KNOWN_EXTENSIONS):
        return text, ""
    if found := _PATH_THEN_LABEL.fullmatch(text):
        return found[1], _first_cell(found[2])
    return (path.rstrip(), label) if path and label.removeprefix("-").isdecimal() else (text, "")


def split_number_first(text: str) -> tuple[str, str]:
    """`12 path`, or `12 path label`. Where there is no label, the number is given as one."""
    if not (found := NUMBER_FIRST.fullmatch(text)):
        return split_plain(text)
    path, label = split_plain(found[2])
    return path, label or found[1]


def split_first_word(text: str) -> tuple[str, str]:
    """For a stem with no extension to mark its end."""
    stem, *words = text.split() or [""]
    return stem, " ".join(words)


def _quote_limit(text: str) -> int:
    """Just past the quote that closes the path: the first one that ends a cell."""
    closing = re.search(rf"{text[0]}(?=$|[\s,;|])", text[1:])
    return closing.end() + 1 if closing else 0


def _first_cell(text: str) -> str:
    text = text.strip(" \t,;|").replace("\t", ",").replace(";", ",")
    return [*next(csv.reader([text], skipinitialspace=True)), ""][0].strip()
