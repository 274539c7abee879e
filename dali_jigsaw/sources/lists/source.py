"""From a list file of any kind to its paths and classes."""

from __future__ import annotations

import contextlib
import csv
import itertools
import re
import statistics
import warnings
from array import array
from collections.abc import Iterator

import numpy as np

from ..._system.local_files import open_retrying
from ..._system.text import encoding_of, numbered_lines
from ..._system.urls import is_url, parent, redact, refuse_pipe
from ...errors import InputError
from ...images.formats import foreign_format
from ..file_names import names_a_file
from ..files import FileSource
from ..labels import Labels, number_classes
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from ..remote_files import RemoteFileSource
from ..splits import are_splits, warn_of_a_split_column
from .finder import PathFinder
from .plain import split_plain
from .rows import Rows
from .structured import json_rows, numpy_rows
from .text import text_rows

LIST_EXTENSIONS = (".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl", ".ndjson", ".npy")

_NUMPY = b"\x93NUMPY"
_JSON = re.compile(r'\{\s*("|$)|\[\s*([\[{"]|$)')
_NUMBERS = re.compile(r"(-?\d[-+.\deE ]*)?")
_MOST_CLASSES_OF_ONE_IMAGE = 1000


def read_start_checked(path: str) -> bytes:
    """The whole file, unless its start shows it to be something else, which may be huge."""
    with open_retrying(path, watched=False) as file:
        start = file.peek(512)
        if not start.startswith(_NUMPY) and (foreign := foreign_format(start)):
            raise InputError(f"Cannot read {path}: {foreign}.")
        return b"".join(iter(lambda: file.read(2**24), b""))


def read_list_file(file: str, data: bytes, options: SourceOptions) -> FileSource:
    place, is_numpy = redact(file), data.startswith(_NUMPY)
    encoding = "utf_8" if is_numpy else encoding_of(data)
    finder = PathFinder(options.root or parent(file), options.root is not None, encoding)
    labels: dict[str, int] = {}
    codes, were_completed = array("i"), False

    def paths(rows: Rows) -> Iterator[str]:
        nonlocal were_completed
        for number, path, label in rows.entries:
            codes.append(labels.setdefault(label, len(labels)))
            if "\0" not in path and names_a_file(path):
                yield finder.place(path)
            elif completed := finder.completed(path):
                were_completed = True
                yield completed
            elif path and "\0" not in path and (finder.exists(path) or is_url(path)):
                yield finder.place(path)
            elif (
                path
                and "\0" not in path
                and " " not in path
                and (were_completed or len(codes) < 20)
            ):
                missing.append((number, path))
                yield finder.place(path)
            else:
                raise _stray(place, rows, number, path)

    missing: list[tuple[int, str]] = []
    with _any_cell_size(), _naming(place):
        rows = (
            numpy_rows(place, data) if is_numpy else _rows(place, data, encoding, finder, options)
        )
        names = PackedStrings.pack(paths(rows), finder.root)
    if len(names) == 0:
        raise InputError(f"{place} lists no images.")
    finder.require_some(place, names, options)
    if missing and not were_completed:
        raise _stray(place, rows, *missing[0])
    found = rows.doubt or _labels(
        place, list(labels), np.frombuffer(codes, np.intc), rows, were_completed
    )
    warn_of_a_split_column(place, rows.splits)
    kind = RemoteFileSource if is_url(finder.root) or names.has_urls else FileSource
    return kind(names, found)


def _labels(
    place: str, texts: list[str], by_row: np.ndarray, rows: Rows, were_completed: bool
) -> Labels | None:
    """`texts` has each label once, in the order in which they first came."""
    has_further_columns = rows.has_further_columns
    if rows.labels_are != "named":
        if any(" " in text for text in texts) and all(map(_NUMBERS.fullmatch, texts)):
            firsts = [text.partition(" ")[0] for text in texts]
            places = {text: at for at, text in enumerate(dict.fromkeys(firsts))}
            texts, by_row = list(places), np.array([places[text] for text in firsts])[by_row]
            has_further_columns = True
        if are_splits(filter(None, texts)):
            rows.splits.update(texts)
            return None
        if _are_no_classes(place, texts, len(by_row), rows, were_completed):
            return None
    if has_further_columns:
        warnings.warn(
            f"{place} has further columns after the one beside the path, which is taken for the "
            "label. To choose another, give the list a header and pass label_key (--label-key).",
            stacklevel=2,
        )
    classes, targets = number_classes(texts, place)
    return classes, targets[by_row]


def _rows(
    place: str, data: bytes, encoding: str, finder: PathFinder, options: SourceOptions
) -> Rows:
    lines = numbered_lines(data, encoding, place)
    first = list(itertools.islice(lines, 1))
    refuse_pipe(first[0][1] if first else "")
    is_json = first and _JSON.match(first[0][1]) and not finder.exists(split_plain(first[0][1])[0])
    read = json_rows if is_json else text_rows
    return read(place, itertools.chain(first, lines), finder, options)


def _are_no_classes(
    place: str, labels: list[str], count: int, rows: Rows, were_completed: bool
) -> bool:
    """Whether what stands beside the paths is masks, captions, or a count of the rows."""

    def doubtful(what: str) -> bool:
        warnings.warn(
            f"What follows the paths in {place}, such as {some[0][:40]!r}, is taken for {what} and "
            "not for classes. To use it, give the list as CSV with a column headed label.",
            stacklevel=2,
        )
        return True

    some = [label for label in labels[:1000] if label]
    if not some or all(map(names_a_file, some)):
        return True
    if 2 * len(labels) > count and statistics.median(len(text.split()) for text in some) >= 3:
        return doubtful("captions")
    if len(labels) < max(2, count) or not all(label.isdecimal() for label in labels):
        return False
    steps = np.diff(np.array(labels, float))
    if rows.labels_are == "leading":  # the numbers may have gaps, where rows were taken out
        return bool((steps > 0).all())
    if (steps != 1).any():
        return False
    if were_completed or (rows.labels_are == "before" and count > 2):
        return True
    return count > _MOST_CLASSES_OF_ONE_IMAGE and doubtful("row numbers")


def _stray(place: str, rows: Rows, number: int, path: str) -> InputError:
    remedy = "mend the line, or start it with #" if rows.unit == "line" else "mend or remove it"
    return InputError(
        f"{place}, {rows.unit} {number}: {redact(path)[:80]!r} names no image and no existing "
        f"file; {remedy}."
    )


@contextlib.contextmanager
def _any_cell_size() -> Iterator[None]:
    """A column of run-length masks passes the limit of csv, which is a global."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


@contextlib.contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, csv.Error) as error:
        if place in str(error):
            raise
        raise InputError(f"Cannot read the list {place}: {error}.") from None
