"""Every list file becomes a table. This chooses its columns, and reads them."""

from __future__ import annotations

import itertools
import sys
import unicodedata
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...images.formats import text_in_place_of_an_image
from ...storage.urls import is_url, redact
from .. import columns
from ..columns import ColumnError
from ..file_names import names_a_file
from ..labels import ClassTable, key_text, label_text, read_labels
from ..options import SourceOptions
from ..packed_strings import PackedStrings
from ..split_columns import is_split_heading, split_columns, splits_in_columns
from ..splits import exact_split, split_named
from ..store import Role
from .finder import PathFinder

ROWS_LOOKED_AT = 20
_MOST_CLASSES_OF_ONE_IMAGE = 1000

Row = tuple[int, str, Sequence[Any]]  # its line or item number, its text if any, and its cells


class Table(NamedTuple):
    """`headings` is empty where there is no header. `unit` is what the rows' numbers count."""

    headings: list[str]
    rows: Iterator[Row]
    unit: str = "line"
    is_text: bool = False


class Listed(NamedTuple):
    """Ambiguous labels come as an error, to be raised for whoever asks for them."""

    paths: PackedStrings
    table: ClassTable | ColumnError | None
    columns: dict[Role, Sequence[str]]


def read_table(place: str, table: Table, finder: PathFinder, options: SourceOptions) -> Listed:
    headings, first_rows = table.headings, list(itertools.islice(table.rows, ROWS_LOOKED_AT))
    as_text: Callable[[Any], str] = str.strip if table.is_text else label_text
    head = [list(map(as_text, cells)) for _, _, cells in first_rows]
    path_columns, are_stems = _path_columns(place, headings, head, finder, options)
    at_path, at_label, doubt = path_columns[0], None, None
    others = [name for at, name in enumerate(headings) if at not in path_columns]
    try:
        if heading := columns.label_column(place, headings, options.label_key, others):
            at_label = headings.index(heading)
    except ColumnError as error:
        if options.label_key:
            raise
        doubt = error.with_traceback(None)
    is_beside = at_label is None and doubt is None
    group = columns.group_column(place, headings, options.group_key)
    if is_beside and not (group and len(headings) == 2):
        at_label = _column_beside(table, at_path, len(head[0]), options)
    of_splits: dict[str, list[str]] = {name: [] for name in split_columns(others)}
    values: dict[Role, Sequence[str]] = {}
    also_read = [(headings.index(name), column) for name, column in of_splits.items()]
    if group:
        also_read.append((headings.index(group), groups := list[str]()))
        values["group"] = groups
    last = max([at_label or 0, *(at for at, _ in also_read)])
    labels: dict[str, int] = {}
    codes = array("i")

    def paths() -> Iterator[str]:
        for number, text, cells in itertools.chain(first_rows, table.rows):
            count = len(cells)
            if headings and count != len(headings) and (at_label is not None or also_read):
                where = f"{place}, line {number}: the row {redact(text)[:80]!r}"
                _refuse_if_ragged(where, cells, headings, at_path, last)
            for at, column in also_read:
                column.append(sys.intern(key_text(cells[at]).strip()) if at < count else "")
            label = as_text(cells[at_label]) if at_label is not None and at_label < count else ""
            codes.append(labels.setdefault(label, len(labels)))
            path = as_text(cells[at_path]) if at_path < count else ""
            if names_a_file(path):
                yield finder.place(path)
            else:
                yield _without_extension(f"{place}, {table.unit} {number}", path, finder, are_stems)

    names = PackedStrings.pack(paths(), finder.root)
    finder.require_some(place, names, options)
    texts, by_row = list(labels), np.frombuffer(codes, np.intc)
    if group and not options.rules_of_0_2 and not all(map(str.isascii, groups)):
        values["group"] = [unicodedata.normalize("NFKC", key) for key in groups]
    if splits := splits_in_columns(of_splits, options):
        values["split"] = splits
    names_a_split = exact_split if options.rules_of_0_2 else split_named
    if is_beside and any(texts) and all(map(names_a_split, filter(None, texts))):
        return Listed(names, None, {"split": [texts[code] for code in codes], **values})
    if at_label is None:
        return Listed(names, doubt, values)
    if is_beside and _are_no_classes(texts, len(names), at_label < at_path, are_stems):
        return Listed(names, None, values)
    try:
        classes = read_labels(texts, by_row, place, options.label_key is not None)
    except ColumnError as error:
        return Listed(names, error.with_traceback(None), values)
    return Listed(names, classes, values)


def _path_columns(
    place: str,
    headings: list[str],
    head: list[list[str]],
    finder: PathFinder,
    options: SourceOptions,
) -> tuple[list[int], bool]:
    """The images' column and then any others of paths; and whether its paths lack extensions."""
    cells = list(itertools.zip_longest(*head, fillvalue=""))
    if key := options.image_key:
        at = headings.index(columns.image_column(place, headings, key, paths=headings))
        return [at], at < len(cells) and any(map(finder.completed, cells[at]))
    for test in finder.path_tests():
        are_stems = test == finder.completed
        least = 1 if are_stems else len(head) / 2
        found = [at for at, own in enumerate(cells) if sum(map(bool, map(test, own))) >= least]
        if are_stems:  # beside 0.jpg and 1.jpg, labels and row numbers look like stems too
            found = [at for at in found if _may_be_stems(headings[at : at + 1], options.label_key)]
            found = [at for at in found if len(set(cells[at])) == len(head)] or found[:1]
        if found:
            break
    else:
        for cell in itertools.chain(*head):
            if fault := text_in_place_of_an_image(cell.encode(errors="replace")):
                raise InputError(f"Cannot read {place}, which names no image file: {fault}.")
        raise InputError(
            f"{place} lists no images: no column of its first rows has paths with an image's "
            f"extension, or names of files. {finder.advice()}"
        )
    named = {name: at for at, name in enumerate(headings) if at in found}
    if named:
        at = named[columns.image_column(place, headings, None, paths=list(named))]
        return [at] if are_stems or options.label_key else [at, *found], are_stems
    if are_stems and len(found) > 1:
        raise ColumnError(
            f"In {place} each of the columns {', '.join(str(at + 1) for at in found)} has names of "
            "files, without their extensions. Give the file a header, and name the right one with "
            "image_key (--image-key)."
        )
    return found, are_stems


def _may_be_stems(heading: list[str], label_key: str | None) -> bool:
    """`heading` has one name, or none where there is no header."""
    is_label = columns.named_by(label_key, heading) or any(map(columns.is_label_heading, heading))
    return "" not in heading and not is_label


def _column_beside(table: Table, at_path: int, width: int, options: SourceOptions) -> int | None:
    """Where a label may stand that no heading names."""
    if not table.headings:
        return 0 if (at_path, width) == (1, 2) else at_path + 1
    is_a_pair = table.is_text and len(table.headings) == 2 and at_path == 0
    if is_a_pair and is_split_heading(table.headings[1]) and not options.rules_of_0_2:
        return None
    return 1 if is_a_pair and not columns.is_text_or_size(table.headings[1]) else None


def _refuse_if_ragged(
    where: str, cells: Sequence[str], headings: list[str], at_path: int, last_read: int
) -> None:
    """With a cell too many or too few, another column's value may stand in the label's place."""
    is_longer = any(map(str.strip, cells[len(headings) :]))
    if is_longer or (at_path + 1 < last_read < len(cells) < len(headings)):
        raise InputError(
            f"{where} has {len(cells)} cells under {len(headings)} headings, so its label is "
            "unclear; mend it, or quote a cell that holds the separator."
        )


def _without_extension(where: str, path: str, finder: PathFinder, are_stems: bool) -> str:
    """A missing file keeps its index, in a list of stems too, and is reported when it is read."""
    if completed := finder.completed(path):
        return completed
    is_a_name = bool(path) and "\0" not in path
    if is_a_name and (is_url(path) or finder.exists(path) or (are_stems and " " not in path)):
        return finder.place(path)
    raise InputError(
        f"{where}: {redact(path)[:80]!r} names no image and no existing file; mend or remove it."
    )


def _are_no_classes(labels: list[str], rows: int, is_before: bool, are_stems: bool) -> bool:
    """Whether what stands beside the paths is masks, captions, or the rows' numbers."""
    present = [label for label in labels if label]
    if all(map(names_a_file, present)):
        return True
    if rows > ROWS_LOOKED_AT and 2 * sum(" " in label for label in present) > rows:
        return True  # text that differs from row to row
    if len(labels) < max(2, rows) or not all(map(str.isdecimal, labels)):
        return False
    steps = np.diff(np.array(labels, float))
    if is_before:  # the numbers may have gaps, where rows were taken out
        return bool((steps > 0).all())
    return bool((steps == 1).all()) and (are_stems or rows > _MOST_CLASSES_OF_ONE_IMAGE)
