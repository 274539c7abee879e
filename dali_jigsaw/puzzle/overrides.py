"""Lay a command's flags over a stored puzzle."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .definition import Puzzle

SET_BY_IMAGE_SIZE = ("resize", "crop", "tile", "channel_shift")


def overridden(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Puzzle:
    """`given` holds Puzzle's fields, and perhaps `image_size` for `Puzzle.for_size`."""
    given = dict(given)
    if (side := given.pop("image_size", None)) is None:
        return Puzzle(**{**stored, **given})
    kept = {name: value for name, value in stored.items() if name not in SET_BY_IMAGE_SIZE}
    return Puzzle.for_size(side, **{**kept, **given})
