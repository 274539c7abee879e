"""The one rule for the columns of every table: CSV, JSON, Parquet and datasets."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection, Iterable, Sequence

from ..errors import OptionNeededError
from ..storage.urls import redact

# The usual headings, as `words_of` gives them. Of several, the earliest here is taken.
IMAGE_HEADINGS = ("image", "img", "jpg", "jpeg", "png", "pixel_values")
_PATH_HEADINGS = ("file_name", "filename", "path", "image_path", "filepath", "file_path", "file")
_LABEL_WORDS = ("label", "labels", "target", "class", "cls")  # these come before a ClassLabel
_LABEL_HEADINGS = [
    word + end
    for end in ("", "_id", "_idx", "_index", "_name")
    for word in (*_LABEL_WORDS, "category", "species", "synset", "wnid")
]
BY_FOLDER = ("folder", "folder_path")  # as a group_key: the folder's name, and its whole path

_QUALIFIED_LABEL = re.compile(r"_(label|class|category|species)(_id|_idx|_index|_name)?$")
_NO_PHOTOGRAPH = re.compile(r"mask|seg|depth|annot|label|target|^gt|url")
_TEXT_OR_SIZE = re.compile(
    r"(^|_)(captions?|texts?|descr[a-z]*|prompts?|title|comments?|sentences?|alt|blip\d?|url)($|_)"
    r"|^(width|height|size|mask)$"
)


class ColumnError(OptionNeededError):
    """The data may be sound, but `image_key` or `label_key` is wrong or is needed."""


def image_column(
    place: str,
    columns: Sequence[str],
    key: str | None,
    files: Sequence[str] = (),
    paths: Sequence[str] = (),
) -> str:
    """`files` are the columns that hold images themselves, and `paths` those that may name them."""
    candidates = [*files, *paths]
    if key is not None:
        return _given(place, columns, candidates, "image_key", key, "images")
    photographs = [name for name in candidates if not _NO_PHOTOGRAPH.search(words_of(name))]
    found = (
        usual_column(files, IMAGE_HEADINGS)
        or usual_column(paths, IMAGE_HEADINGS)
        or [name for name in photographs if name in files]
        or usual_column(paths, _PATH_HEADINGS)
        or photographs
        or candidates
    )
    if len(found) != 1:
        raise _unclear(place, columns, found, "image_key", "images")
    return found[0]


def label_column(
    place: str,
    columns: Sequence[str],
    key: str | None,
    candidates: Sequence[str],
    declared: Sequence[str] = (),
) -> str | None:
    """`candidates` hold numbers or text, and `declared` are those with a ClassLabel."""
    if key is not None:
        return _given(place, columns, candidates, "label_key", key, "labels")
    has_coordinates = bool(usual_column(candidates, ["x"]))
    found = (
        usual_column(candidates, _LABEL_WORDS)
        or list(declared)
        or usual_column(candidates, _LABEL_HEADINGS)
        or [name for name in candidates if _QUALIFIED_LABEL.search(words_of(name))]
        or usual_column(candidates, [] if has_coordinates else ["y"])
    )
    if len(found) > 1:
        raise _unclear(place, columns, found, "label_key", "labels")
    return found[0] if found else None


def group_column(place: str, columns: Sequence[str], key: str | None) -> str | None:
    """None where samples go by their folders, or by nothing."""
    if key == "folder_path" and key not in columns and "folder" in columns:
        return "folder"  # stored settings that named this column were upgraded to "folder_path"
    if key is None or (key in BY_FOLDER and not named_by(key, columns)):
        return None
    return _given(place, columns, columns, "group_key", key, "groups")


def require_group_by_folder(key: str | None, what: str) -> None:
    if key not in (None, *BY_FOLDER):
        raise ColumnError(
            f"{what} have no column for group_key={key!r}. Give a list file with that column, or "
            'pass group_key="folder" to keep each folder together.'
        )


def named_by(key: str | None, columns: Collection[str]) -> list[str]:
    """The column that is written so, or else those that differ in case or in outer spaces."""
    if key is None or key in columns:
        return [key] if key else []
    return [name for name in columns if str(name).strip().casefold() == key.strip().casefold()]


@functools.lru_cache(maxsize=1024)
def is_image_heading(name: str) -> bool:
    return words_of(name) in IMAGE_HEADINGS


def is_label_heading(name: str) -> bool:
    return words_of(name) in (*_LABEL_HEADINGS, "y") or bool(
        _QUALIFIED_LABEL.search(words_of(name))
    )


def is_path_heading(name: str) -> bool:
    return words_of(name) in (*IMAGE_HEADINGS, *_PATH_HEADINGS)


def is_usual_heading(name: str) -> bool:
    return is_path_heading(name) or is_label_heading(name)


def is_text_or_size(name: str) -> bool:
    """Whether a heading is that of captions, URLs or sizes, which are no labels."""
    return bool(_TEXT_OR_SIZE.search(words_of(name)))


def words_of(heading: object) -> str:
    """ClassId, "Class ID" and class-id are all class_id."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(heading))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def usual_column(columns: Sequence[str], headings: Iterable[str]) -> list[str]:
    """The column with the first of these headings, if any."""
    by_words = {words_of(name): name for name in reversed(columns)}
    return [by_words[heading] for heading in headings if heading in by_words][:1]


def _given(
    place: str, columns: Sequence[str], candidates: Sequence[str], option: str, key: str, what: str
) -> str:
    named = named_by(key, columns)
    if len(named) > 1:
        raise ColumnError(
            f"{option}={key!r} could mean {' or '.join(map(repr, named))} of {place}; write it as "
            "that heading is written."
        )
    if not named or named[0] not in candidates:
        fault = f"holds no {what} in" if named else "is no column of"
        raise ColumnError(f"{option}={key!r} {fault} {place}; {_listed(columns)}.")
    return named[0]


def _unclear(
    place: str, columns: Sequence[str], found: Sequence[str], option: str, what: str
) -> ColumnError:
    fault = (
        f"has {what} in each of {', '.join(redact(str(x)) for x in found)}"
        if found
        else f"has no column of {what}"
    )
    flag = option.replace("_", "-")
    return ColumnError(f"{place} {fault}; {_listed(columns)}. Name one with {option} (--{flag}).")


def _listed(columns: Sequence[str]) -> str:
    names = ", ".join(repr(redact(str(name))) for name in columns)
    return f"its columns are {names}" if columns else "it has no header"
