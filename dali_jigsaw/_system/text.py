"""Read a text file as editors, spreadsheets and Windows save it."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from pathlib import Path

from .retries import open_retrying

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_PADDING = " \r\n\x00\x1a\ufeff\u200b\xa0"


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each line that is neither empty nor Excel's `sep=` hint.

    Bytes that are not UTF-8 come through as surrogates, as they do in file names.
    """
    with open_retrying(path, watched=False) as file:
        encoding = _encoding(file.read(4096))
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    with io.TextIOWrapper(open_retrying(path, watched=False), encoding, errors) as text:
        for number, line in enumerate(text, 1):
            line = line.strip(_PADDING)
            if line.strip(' \t,;|"') and not (number == 1 and line.lstrip('"').startswith("sep=")):
                yield number, line


def from_legacy(text: str) -> str:
    """Read as Windows-1252 the text that was not valid UTF-8."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="surrogateescape").decode("cp1252", errors="replace")
    return text


def _encoding(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    if start.count(0) > len(start) // 4:
        return "utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"
    return "utf-8"
