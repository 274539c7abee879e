"""Read a text file as editors, spreadsheets and Windows save it."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Iterator

_ENCODINGS = ["utf_8", "utf_32", "utf_16", "utf_16_le", "utf_16_be", "cp1252", "latin_1"]
_PADDING = " \r\n\x00\x1a\ufeff\u200b\xa0"


def encoding_of(data: bytes) -> str:
    """The library would choose the reading that is most like prose. Paths and numbers are none, so
    every valid reading is let through, and the one with the most ASCII is taken."""
    import charset_normalizer

    def likeness(encoding: str) -> tuple[float, int]:
        text = data[:4096].decode(encoding, "ignore")
        share = sum("\t" <= letter <= "~" for letter in text) / max(1, len(text))
        return share, -_ENCODINGS.index(encoding)

    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
    )
    return max((match.encoding for match in matches), key=likeness)


def numbered_lines(data: bytes, encoding: str) -> Iterator[tuple[int, str]]:
    """Yield (line number, text) for each line that is neither empty nor Excel's `sep=` hint."""
    for number, line in enumerate(io.TextIOWrapper(io.BytesIO(data), encoding), 1):
        if encoding in ("cp1252", "latin_1") and not line.isascii():
            with contextlib.suppress(UnicodeError):  # a file joined from two systems has UTF-8 too
                line = line.encode(encoding).decode()
        line = line.strip(_PADDING)
        if line.strip(' \t,;|"') and not (number == 1 and line.lstrip('"').startswith("sep=")):
            yield number, line
