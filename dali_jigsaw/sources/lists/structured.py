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

from ..._system.urls import is_url
from ...errors import InputError, describe
from ...images.formats import text_in_place_of_an_image
from ..columns import image_column, label_or_doubt, split_column
from ..file_names import names_a_file
from ..labels import label_text
from ..options import SourceOptions
from .finder import PathFinder
from .rows import Rows

_RECORDS_LOOKED_AT = 100


def numpy_rows(place: str, data: bytes) -> Rows:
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
    rows = paths.reshape(len(paths), -1) if paths.size else ()
    entries = ((at, *map(os.fsdecode, [*row.tolist(), ""][:2])) for at, row in enumerate(rows, 1))
    return Rows(entries, "after", "item")  # type: ignore[arg-type]


def json_rows(
    place: str, lines: Iterator[tuple[int, str]], finder: PathFinder, options: SourceOptions
) -> Rows:
    """Each item is a path, a [path, label] pair or an object."""
    unit, items = _items(place, lines)
    head = list(itertools.islice(items, _RECORDS_LOOKED_AT))
    objects = [item for _, item in head if isinstance(item, dict)]
    path_key = label_key = split_key = doubt = None
    if objects:
        columns = list({name: None for item in objects for name in item})

        def holding(kind: Any) -> dict[str, Any]:
            return {k: v for item in objects for k, v in item.items() if isinstance(v, kind)}

        texts, key = holding(str), options.image_key
        named = [name for name, text in texts.items() if names_a_file(text)]
        local = [name for name in named if not is_url(texts[name])] or [
            name
            for name, text in texts.items()
            if (options.root or not named) and (finder.exists(text) or finder.completed(text))
        ]
        for text in () if local or named else texts.values():
            if fault := text_in_place_of_an_image(text.encode(errors="replace")):
                raise InputError(f"Cannot read {place}, which names no image file: {fault}.")
        paths = list(holding(str | int)) if key else local or named
        path_key = image_column(place, columns, key, paths=paths)
        others = [
            name for name in holding(str | int | float | list) if name not in (path_key, *named)
        ]
        label_key, doubt = label_or_doubt(place, columns, options.label_key, others)
        split_key = split_column(others)
    splits: set[str] = set()

    def entries() -> Iterator[tuple[int, str, str]]:
        for number, item in itertools.chain(head, items):
            if isinstance(item, dict):
                path, label = item.get(path_key), item.get(label_key)
                if split_key:
                    splits.add(str(item.get(split_key)))
            else:
                path, label = [*item, None, None][:2] if isinstance(item, list) else (item, None)
            path = str(path) if type(path) is int and options.image_key else path
            if not isinstance(path, str):
                raise InputError(f"{place}, {unit} {number} has no path; mend or remove it.")
            yield number, path, label_text(label)

    return Rows(entries(), "named" if objects else "after", unit, doubt, splits)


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
    elif isinstance(whole, dict):
        whole = list(map(list, whole.items())) if all(map(names_a_file, whole)) else [whole]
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
