"""Read a text file as editors, spreadsheets and Windows save it."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import InputError, UnplacedError

_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "latin-1",
)
_MOST_NESTING = 100
_PADDING = " \r\n\x00\x1a\ufeff\u200b\xa0"

# Such as #N/A or #REF!, which a spreadsheet writes in place of a value. It starts no comment.
SPREADSHEET_ERROR = re.compile(r'"?#(N/[AD]\b|NV\b|[A-Z/0]+[!?])')


def encoding_of(data: bytes) -> str:
    import chardet

    text = data.rstrip(b"\x1a")  # DOS's end of a file
    found = chardet.detect(text, include_encodings=_ENCODINGS, max_bytes=max(1, len(text)))
    return (found["encoding"] or "utf-8").lower()


def numbered_lines(data: bytes, encoding: str, place: object) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each line that is neither empty nor Excel's `sep=` hint."""
    try:
        for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), 1):
            if not line.isascii() and not encoding.startswith("utf") and _is_utf_8(line, encoding):
                raise UnicodeError
            line = line.strip(_PADDING)
            if line.strip(' \t,;|"') and not (number == 1 and line.lstrip('"').startswith("sep=")):
                yield number, line
    except UnicodeError:
        raise InputError(f"{place} is no text, or mixes encodings; save it as UTF-8.") from None


def _is_utf_8(line: str, encoding: str) -> bool:
    return "\ufffd" not in line.encode(encoding).decode(errors="replace")


def parse_nested(parse: Callable[[Any], Any], text: str | bytes) -> Any:
    """For JSON and TOML, whose parsers and whose values' readers recurse."""
    too_deep = UnplacedError(f"it is nested more than {_MOST_NESTING} deep")
    try:
        level = [content := parse(text)]
    except RecursionError:
        raise too_deep from None
    for _ in range(_MOST_NESTING + 1):
        inner = (
            x.values() if isinstance(x, dict) else x for x in level if isinstance(x, dict | list)
        )
        level = [item for items in inner for item in items]
    if level:
        raise too_deep
    return content
