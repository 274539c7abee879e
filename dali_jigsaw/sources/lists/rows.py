"""What the reader of each kind of list gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..columns import ColumnError


@dataclass(frozen=True)
class Rows:
    """A list's content.

    Attributes:
        entries: For each image, its line or item number, its path, and its label or "".
        labels_are: "named" if a heading or the user says that they are labels. Otherwise they only
            stand in the column "before" the path, or "after" it, or are a number "leading" the
            line, and may prove to be something else.
        doubt: Why the labels' column is unclear.
        splits: The values in a column of splits, as far as `entries` has got.
    """

    entries: Iterator[tuple[int, str, str]]
    labels_are: Literal["named", "before", "after", "leading"] = "named"
    unit: str = "line"
    doubt: ColumnError | None = None
    splits: set[str] = field(default_factory=set)
    has_further_columns: bool = False
