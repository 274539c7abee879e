"""Which of a table's columns hold the images and the labels."""

from __future__ import annotations

import re
from collections.abc import Sequence

IMAGE_NAMES = ("image", "img", "jpg", "jpeg", "png", "pixel_values")
LABEL_HEADING = re.compile(r"label|class|target|category|species|synset|wnid|^y$|^cls$", re.I)
# Whole words, so that "texture" is no text.
NO_LABEL_HEADING = re.compile(
    r"(?<![a-z])(captions?|texts?|descr[a-z]*|prompts?|title|comments?|sentences?|alt|blip\d?|url)"
    r"(?![a-z])|^(width|height|size|mask)$",
    re.IGNORECASE,
)
PATH_NAMES = ("file_name", "filename", "path", "image_path", "filepath", "file_path", "file")
LABEL_NAMES = ("label", "labels", "target", "class", "cls")


class ColumnError(ValueError):
    """The data may be sound, but `image_key` or `label_key` is wrong or is needed."""


def is_label_heading(name: str) -> bool:
    return bool(LABEL_HEADING.search(name)) and not NO_LABEL_HEADING.search(name)


def image_column(place: str, columns: Sequence[str], likely: Sequence[str], key: str | None) -> str:
    """`likely` are the columns whose content could be images."""
    if key is not None:
        return _given(place, columns, likely, "image_key", key, "images")
    usual = [name for name in likely if name.lower() in IMAGE_NAMES]
    usual = usual or [name for name in likely if name.lower() in PATH_NAMES]
    if len(usual or likely) != 1:
        raise _unclear(place, columns, likely, "image_key", "images")
    return (usual or likely)[0]


def label_column(
    place: str,
    columns: Sequence[str],
    scalars: Sequence[str],
    key: str | None,
    declared: Sequence[str] = (),
) -> str | None:
    """`scalars` are the columns of numbers or text, and `declared` those that have class names."""
    if key is not None:
        return _given(place, columns, scalars, "label_key", key, "labels")
    for name in LABEL_NAMES:
        if name in scalars:
            return name
    likely = declared or [name for name in scalars if is_label_heading(name)]
    if len(likely) > 1:
        raise _unclear(place, columns, likely, "label_key", "labels")
    return likely[0] if likely else None


def _given(
    place: str, columns: Sequence[str], likely: Sequence[str], option: str, key: str, what: str
) -> str:
    if key not in likely:
        fault = f"holds no {what} in" if key in columns else "is no column of"
        raise ColumnError(f"{option}={key!r} {fault} {place}; {_listed(columns)}.")
    return key


def _unclear(
    place: str, columns: Sequence[str], likely: Sequence[str], option: str, what: str
) -> ColumnError:
    found = f"has {what} in each of {', '.join(likely)}" if likely else f"has no column of {what}"
    flag = option.replace("_", "-")
    return ColumnError(f"{place} {found}; {_listed(columns)}. Name one with {option} (--{flag}).")


def _listed(columns: Sequence[str]) -> str:
    return f"its columns are {', '.join(map(repr, columns))}" if columns else "it has no header"
