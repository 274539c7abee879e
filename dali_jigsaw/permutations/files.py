"""Permutation files in the forms that other projects and spreadsheets save."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from ..errors import InputError, describe
from ..storage.text import SPREADSHEET_ERROR, encoding_of, numbered_lines
from ..storage.urls import redact
from ..storage.writing import write_atomically

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}
_CELL = re.compile(r"[^\s,;|:\"'\[\]()=]+")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")


def read_rows(path: Path) -> tuple[np.ndarray, list[int] | None]:
    """The file's rows, unchecked, and for a text file the line that each came from."""
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no permutation file {redact(str(path))}; give a file or a count."
        )
    with open(path, "rb") as file:
        start = file.read(6)
    if start == b"\x93NUMPY" or path.suffix.lower() == ".npy":
        return _read_npy(path), None
    if path.suffix.lower() == ".bin":
        return _read_bin(path), None
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"\x80")):
        raise InputError(f"{path} is a workbook, archive or pickle; save it as .csv or .npy.")
    return _read_text(path)


def write_rows(path: Path, table: np.ndarray) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".bin", *_SEPARATORS):
        raise InputError(f"{path} has no known extension; use .npy, .csv, .tsv, .txt or .bin.")
    with write_atomically(path) as file:
        if suffix == ".npy":
            np.save(file, table)
        elif suffix == ".bin":
            file.write(np.concatenate([table.shape, table.ravel() + 1]).astype("<i4").tobytes())
        else:
            np.savetxt(file, table, fmt="%d", delimiter=_SEPARATORS[suffix])


def _read_npy(path: Path) -> np.ndarray:
    try:
        # Mapped, so that a header which claims terabytes is refused and not allocated.
        return np.array(np.lib.format.open_memmap(path, mode="r"))
    except Exception as error:
        raise InputError(
            f"{path} is no plain NumPy table ({describe(error)}); "
            "save an integer array with numpy.save."
        ) from error


def _read_bin(path: Path) -> np.ndarray:
    data = path.read_bytes()
    count, width = map(int, np.frombuffer(data[:8].ljust(8, b"\0"), "<i4"))
    if count < 1 or width < 1 or len(data) != 8 + 4 * count * width:
        raise InputError(
            f"{path} announces {count} rows of {width} but has {len(data)} bytes; the format is "
            "little-endian int32: count, width, then the rows."
        )
    return np.frombuffer(data, "<i4", offset=8).reshape(count, width)


def _read_text(path: Path) -> tuple[np.ndarray, list[int]]:
    rows: list[list[float]] = []
    lines: list[int] = []
    data = path.read_bytes()
    for line, text in numbered_lines(data, encoding_of(data), path):
        if text.lstrip('"').startswith(("#", "%", "//")) and not SPREADSHEET_ERROR.match(text):
            continue
        for cells in _split(text):
            numbers = [float(cell) for cell in cells if _NUMBER.fullmatch(cell)]
            if len(numbers) == len(cells) and (rows or len(cells) >= 4 or _is_a_row(numbers)):
                rows.append(numbers)
                lines.append(line)
            elif rows or (len(numbers) >= 3 and len(numbers) >= len(cells) - 2):
                if not rows and _is_numbered_header(cells, numbers):
                    continue
                word = next((cell for cell in cells if not _NUMBER.fullmatch(cell)), None)
                fault = f"holds {word[:40]!r}, which is no number" if word else "is too short"
                raise InputError(f"{path}: row {len(rows) + 1} (line {line}) {fault}; mend it.")
    if not rows:
        raise InputError(f"{path} has no rows of numbers; put one permutation on each line.")
    if _starts_with_column_numbers(rows):
        del rows[0], lines[0]
    widths = [len(row) for row in rows]
    usual = max(dict.fromkeys(widths), key=lambda n: (widths.count(n), _is_square(n)))
    for row, width in enumerate(widths):
        if width != usual:
            raise InputError(
                f"{path}: row {row + 1} (line {lines[row]}) has {width} numbers where others "
                f"have {usual}; mend it."
            )
    return _without_index_column(np.array(rows)), lines


def _split(text: str) -> list[list[str]]:
    """The cells of each row on a line; a nested list such as JSON's has several."""
    if not SPREADSHEET_ERROR.search(text):
        text = text.partition(" #")[0]
    if re.search(r'[;\t|]|"\d+,\d+"', text.strip(";\t| ")) and not re.search(r"\d,\d+,\d", text):
        text = _DECIMAL_COMMA.sub(".", text)
    return [cells for part in re.split(r"\]\s*,?\s*\[", text) if (cells := _CELL.findall(part))]


def _is_square(count: int) -> bool:
    return math.isqrt(count) ** 2 == count


def _counts_up(values: list[float]) -> bool:
    return values[0] in (0, 1) and all(v == values[0] + at for at, v in enumerate(values))


def _is_a_row(numbers: list[float]) -> bool:
    """Of a small grid. Other short lines of numbers are titles, such as the table's shape."""
    return len(numbers) > 1 and _counts_up(sorted(numbers))


def _has_an_index(rows: list[list[float]]) -> bool:
    """One row such as `0,1,...,9` may be read both ways, and then a square grid is likelier."""
    if len(rows) == 1 and _is_square(len(rows[0]) - 1) and len(rows[0]) > 2:
        return True
    return 2 * sum(_counts_up(sorted(row)) for row in rows) <= len(rows)


def _is_numbered_header(cells: list[str], numbers: list[float]) -> bool:
    """As in `Index,0,1,2,3`."""
    tail = cells[-len(numbers) :]
    return len(numbers) > 1 and all(map(_NUMBER.fullmatch, tail)) and _counts_up(numbers)


def _starts_with_column_numbers(rows: list[list[float]]) -> bool:
    """pandas heads the columns 0, 1, 2, ..., which looks just like the identity permutation.

    It is a header where it cannot be a row: it lacks the index column, counts from another base
    than the rows, or stands again among them. But `0,1,2,...,9` over `1,...` and `2,...` is a row:
    its number, and the identity counted from 1.
    """
    if len(rows) < 2 or not _counts_up(rows[0]):
        return False
    first, second = rows[:2]
    if len(first) != len(second):
        return len(first) == len(second) - 1 and _has_an_index(rows[1:])
    if _has_an_index(rows[1:]):
        return not _counts_up([row[0] for row in rows]) or min(first[1:]) != min(second[1:])
    return all(min(row) != first[0] for row in rows[1:]) or (first[0] == 0 and first in rows[2:])


def _without_index_column(table: np.ndarray) -> np.ndarray:
    """In rows that are no permutations, a column is an index if it counts up or the rest fit."""
    width = table.shape[1] - 1
    if width < 2 or not _has_an_index(table.tolist()):
        return table
    for column in (0, width):
        rest = np.delete(table, column, axis=1)
        ordered = np.sort(rest, axis=1)
        whole = (np.diff(ordered, axis=1) == 1).all(axis=1) & (ordered[:, 0] <= 1)
        if whole.mean() > 0.5 or (len(table) > 1 and _counts_up(table[:, column].tolist())):
            return rest
    return table
