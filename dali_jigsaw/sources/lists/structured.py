"""List files in JSON, JSON Lines and NumPy's format."""

from __future__ import annotations

import contextlib
import io
import itertools
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...errors import InputError, describe
from ..file_names import names_a_file
from ..labels import label_text
from .table import Row, Table

_RECORDS_LOOKED_AT = 100


def numpy_table(place: str, data: bytes) -> Table:
    try:
        paths = np.load(io.BytesIO(data), allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{place} is no plain NumPy array ({describe(error)}); save the paths with "
            "numpy.save(file, numpy.array(paths, dtype=str))."
        ) from None
    if paths.dtype.kind not in "US" or paths.ndim not in (1, 2) or paths.size > 2 * len(paths):
        raise InputError(
            f"{place} holds {paths.dtype} of shape {paths.shape}, and no paths; to use an array of "
            'images, give numpy.load(file, mmap_mode="r") itself as the source.'
        )
    rows = paths.reshape(len(paths), -1).tolist() if paths.size else []
    cells = (list(map(os.fsdecode, row)) for row in rows)
    return Table([], zip(itertools.count(1), itertools.repeat(""), cells), "item")


def json_table(place: str, lines: Iterator[tuple[int, str]]) -> Table:
    """Each item is a path, a [path, label] pair or an object."""
    unit, items = _items(place, lines)
    head = list(itertools.islice(items, _RECORDS_LOOKED_AT))
    headings = list({name: None for _, item in head if isinstance(item, dict) for name in item})

    def rows() -> Iterator[Row]:
        for number, item in itertools.chain(head, items):
            if headings:
                item = list(map((item if isinstance(item, dict) else {}).get, headings))
            yield number, "", item if isinstance(item, list) else [item]

    return Table(headings, rows(), unit)


def _items(place: str, lines: Iterator[tuple[int, str]]) -> tuple[str, Iterator[tuple[int, Any]]]:
    def parsed(number: int, text: str) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise InputError(
                f"{place}, from line {number}, is no JSON ({cause}); mend it."
            ) from None

    def line_by_line() -> Iterator[tuple[int, Any]]:
        while some := list(itertools.islice(lines, 1024)):  # one call for many is twice as quick
            items = []
            with contextlib.suppress(ValueError, RecursionError):
                items = json.loads(f"[{','.join(text for _, text in some)}]")
            items = items if len(items) == len(some) else [parsed(*line) for line in some]
            yield from zip((number for number, _ in some), items, strict=True)

    start = list(itertools.islice(lines, 2))
    lines = itertools.chain(start, lines)
    if len(start) == 2 and start[0][1].endswith(("}", "]")):
        return "line", line_by_line()
    whole = parsed(start[0][0], "\n".join(text for _, text in lines))
    if isinstance(whole, dict) and isinstance(whole.get("images"), list):  # as COCO has it
        whole = _with_categories(whole["images"], whole.get("annotations"))
    elif isinstance(whole, dict) and all(map(names_a_file, whole)):
        whole = list(map(list, whole.items()))
    elif isinstance(whole, dict):
        nested = [key for key, value in whole.items() if isinstance(value, list | dict)]
        if nested and not any(names_a_file(x) for x in whole.values() if isinstance(x, str)):
            raise InputError(
                f"{place} maps names such as {nested[0][:40]!r} to lists, which may be "
                "classes, splits or columns; save it as a list of [path, label] pairs."
            )
        whole = [whole]
    return "item", enumerate(whole, 1)


def _with_categories(images: list[Any], annotations: Any) -> list[Any]:
    """Each image with the list of categories that its annotations have."""
    categories: dict[str, set[str]] = {}
    for row in annotations if isinstance(annotations, list) else ():
        if isinstance(row, dict) and "category_id" in row:
            categories.setdefault(str(row.get("image_id")), set()).add(
                label_text(row["category_id"])
            )
    if not categories or not all(isinstance(image, dict) for image in images):
        return images
    return [{"category_id": list(categories.get(str(x.get("id")), ())), **x} for x in images]
