"""A run's data: a path, which is saved with its settings, or from Python any other source."""

from __future__ import annotations

import os
from collections.abc import MutableSequence
from typing import Any

from ..errors import InputError
from ..options import absolute_path
from ..storage.urls import redact

DATA_HELP = (
    "a folder of images, a list file, or shards or Parquet (a folder, quoted pattern or URL)"
)
DATA_OR_SCENES = f"{DATA_HELP}; by default synthetic scenes"
NO_PATH = "<given in Python, with no path>"  # what is saved in place of a dataset object
_MOST_PATHS_SAVED = 1000


def path_or_source(name: str, value: Any) -> Any:
    """A path, or from Python anything else that `open_source` takes."""
    if isinstance(value, str | os.PathLike):
        return value if value == NO_PATH else absolute_path(name, value)
    if not hasattr(value, "__len__") or (isinstance(value, dict) and 0 not in value):
        raise InputError(f"{name} must be a path or a data set, and not a {type(value).__name__}.")
    return list(value) if is_saved_list(value) else value


def is_saved_list(value: Any) -> bool:
    return (
        isinstance(value, MutableSequence | tuple)
        and 0 < len(value) <= _MOST_PATHS_SAVED
        and all(isinstance(item, str | os.PathLike) for item in value)
    )


def has_a_path(data: Any) -> bool:
    return isinstance(data, str) or is_saved_list(data)


def data_name(data: Any) -> str:
    """For a message, and so without credentials."""
    if not has_a_path(data):
        return f"a {type(data).__name__}"
    first, *others = map(os.fspath, [data] if isinstance(data, str) else data)
    return f"{redact(first)} and {len(others):,} more" if others else redact(first)
