"""What the names of tars' members show, across all the files of a store."""

from __future__ import annotations

import numpy as np

from ..columns import ColumnError
from ..options import SourceOptions
from .index import ShardIndex


def members_at(indexes: list[ShardIndex], places: np.ndarray) -> list[str] | None:
    """None where some samples go by their row numbers."""
    if any(len(index.names) != index.groups.sum() for index in indexes):
        return None
    starts = np.cumsum([0, *(len(index.names) for index in indexes)])
    files = starts.searchsorted(places, "right") - 1
    rows = zip(files.tolist(), (places - starts[files]).tolist(), strict=True)
    return [indexes[file].names[row] for file, row in rows]


def require_keys(place: str, indexes: list[ShardIndex], options: SourceOptions) -> None:
    """That some member is an image, and that each key that was given names some."""
    image_key, label_key = options.image_key, options.label_key
    keys = sorted({key for index in indexes for key in index.keys.tolist()})
    has_images = any(index.groups.any() for index in indexes)
    has_labels = any(any(index.label_names) for index in indexes)
    ends = f"its members end in {', '.join(keys[:20])}"
    if keys and not (has_images or image_key or any(index.damage for index in indexes)):
        raise ColumnError(
            f"No member of {place} has an image's extension; {ends}. Name the images' "
            "with image_key (--image-key)."
        )
    given = ("image_key", image_key, has_images), ("label_key", label_key, has_labels)
    for option, key, is_found in given:
        if key and keys and not is_found:
            raise ColumnError(f"{option}={key!r} is the extension of no member of {place}; {ends}.")
