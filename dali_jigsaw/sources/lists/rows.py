"""What the reader of each kind of list gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rows:
    """A list's content.

    Attributes:
        entries: For each image, its line or item number, its path, and its label or "".
        labels_are: "named" if a heading or the user says that they are labels. Otherwise they only
            stand in the column "before" the path, or "after" it, or are a number "leading" the
            line, and may prove to be something else.
    """

    entries: Iterator[tuple[int, str, str]]
    labels_are: Literal["named", "before", "after", "leading"] = "named"
    unit: str = "line"
